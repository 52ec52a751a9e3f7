#include "kernels/fp8.h"

#include <float.h>
#include <stdbool.h>

static float cast_row(uint8_t *out, size_t out_stride, const float *x, size_t columns)
{
    float peak = FLT_MIN * FP8_MAX;
    for (size_t i = 0; i < columns; i++)
        peak = fmaxf(peak, fabsf(x[i]));
    const float scale = peak / FP8_MAX;
    for (size_t i = 0; i < columns; i++)
        out[i] = fp8_from_float(x[i] / scale);
    memset(out + columns, 0, out_stride - columns);
    return scale;
}

void gander_fp8_cast(const gander_fp8_cast_args *a)
{
    for (size_t matrix = 0, at = 0; matrix < a->matrices; matrix++) {
        for (size_t row = 0; row < a->out_rows; row++, at++) {
            bool real = row < a->rows;
            const float *x = real ? a->x + (matrix * a->stride_rows + row) * a->stride : NULL;
            a->scales[at] =
                cast_row(a->out + at * a->out_stride, a->out_stride, x, real ? a->columns : 0);
        }
    }
}
