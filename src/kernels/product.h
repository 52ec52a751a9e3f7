/* Small products of any shape, for kernels that build on them: C = diag(keep) C + A B. */
#pragma once

#include "kernels/layout.h"
#include "simd/simd.h"

typedef struct {
    size_t rows, columns, steps; /* columns: a multiple of 16 */
    const void *a, *b;
    size_t a_stride;           /* in floats, or in operands against bf16 */
    size_t b_stride, c_stride; /* in four-byte units */
    size_t b_block_stride;     /* from a column to the one VALUE_BLOCK after it; 0: adjacent */
    float *c;
    const float *keep; /* NULL: C is not read */
    size_t keep_stride;
    const uint8_t
        *ahead; /* bf16 only: as many bytes as B has, to prefetch meanwhile; may be NULL */
} product_args;

#define multiply_f32 PER_ISA(gander_product_f32)
#define multiply_bf16 PER_ISA(gander_product_bf16)
void multiply_f32(const product_args *args);
void multiply_bf16(const product_args *args);
