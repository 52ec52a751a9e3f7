/* Small products of any shape, for kernels that build on them: C = diag(keep) C + A B. */
#pragma once

#include "kernels/layout.h"
#include "plan/cpu.h"
#include "simd/simd.h"

typedef struct {
    size_t rows, columns, steps; /* columns: in whole vectors */
    const void *a;
    size_t a_stride;           /* in floats, or in operands against bf16 */
    const void *const *b;      /* in parts that may lie apart, each of `part_steps` */
    size_t part_steps;         /* 0: there is one part */
    size_t b_stride, c_stride; /* in four-byte units */
    size_t b_block_stride;     /* from a column to the one VALUE_BLOCK after it; 0: adjacent */
    float *c;
    const float *keep; /* NULL: C is not read */
    size_t keep_stride;
    const void *const *ahead; /* bf16 only: parts as large as B's, to prefetch; may be NULL */
} product_args;

#define multiply_f32 PER_ISA(gander_product_f32)
#define multiply_bf16 PER_ISA(gander_product_bf16)
void multiply_f32(const product_args *args);
void multiply_bf16(const product_args *args);
