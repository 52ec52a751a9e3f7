/* Casts matrices to FP8, with a scale for each row. */
#pragma once

#include "base/bits.h"
#include "base/size.h"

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
