/* Casts to and from FP8 E4M3: bias 7, no infinity, NaN at 0x7f, and 448 the largest value. */
#pragma once

#include "base/bits.h"
#include "base/size.h"

#define FP8_MAX 448.0f

static inline float float_from_fp8(uint8_t code)
{
    uint32_t sign = (uint32_t)(code & 0x80) << 24, magnitude = code & 0x7f;
    float value = magnitude < 8 ? (float)magnitude * 0x1p-9f
                                : float_from_bits((magnitude + (120 << 3)) << 20);
    return magnitude == 0x7f ? NAN : float_from_bits(sign | float_to_bits(value));
}

/* Rounds to nearest, ties to even, and saturates. */
static inline uint8_t fp8_from_float(float x)
{
    uint32_t sign = float_to_bits(x) >> 24 & 0x80, bits = float_to_bits(fminf(fabsf(x), FP8_MAX));
    uint32_t code = fabsf(x) < 0x1p-6f ? (uint32_t)rintf(fabsf(x) * 0x1p9f)
                                       : ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - (120 << 3);
    return (uint8_t)(isnan(x) ? 0x7f : sign | code);
}

/* Of each matrix only `rows` x `columns` is read, and all of `out_rows` x `out_stride` is written.
 */
typedef struct {
    const float *x; /* [matrices][stride_rows][stride] */
    size_t matrices, rows, columns, stride_rows, stride;
    uint8_t *out;  /* [matrices][out_rows][out_stride] */
    float *scales; /* out: [matrices][out_rows]; a value is its code times its row's scale */
    size_t out_rows, out_stride;
} gander_fp8_cast_args;

void gander_fp8_cast(const gander_fp8_cast_args *args);
