/* What the kernel checks share: seeded inputs, guarded memory and a running worst error.
 *
 * Each check draws one random case, and compares a kernel with naive float64 code of its own. */
#pragma once

#include "base/bits.h"
#include "base/memory.h"
#include "base/random.h"
#include "kernels/table.h"

#define FLOAT_UNIT 0x1p-24 /* the relative error of one rounding */
#define BF16_UNIT 0x1p-8
#define MAX_BLOCKS 64

typedef struct {
    gander_kernels kernels;
    uint64_t random;
    double worst; /* as a share of its tolerance */
    gander_region blocks[MAX_BLOCKS];
    size_t block_count;
    void *escape; /* a jmp_buf, for running out of memory */
} harness;

/* Zeroes that last until the case ends. Touching the byte after them faults. */
void *gander_test_memory(harness *h, size_t bytes);
/* Uniform in [-range, range]. */
float *gander_test_floats(harness *h, size_t count, float range);
void *gander_test_copy(harness *h, const void *data, size_t bytes);

void gander_test_close(harness *h, double got, double want, double tolerance);
void gander_test_same(harness *h, const void *got, const void *want, size_t bytes);

static inline size_t draw(harness *h, size_t low, size_t high)
{
    return random_between(&h->random, low, high);
}

static inline size_t draw_head_size(harness *h)
{
    return HEAD_UNIT * draw(h, 1, draw(h, 0, 3) ? 4 : MAX_HEAD_SIZE / HEAD_UNIT);
}

static inline double silu64(double x) { return x / (1 + exp(-x)); }

static inline double squares64(const float *x, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)x[i] * x[i];
    return sum;
}

/* Element i of an RMS norm, given the sum of squares. */
static inline double normed64(const float *x, size_t i, size_t count, double squares,
                              gander_norm norm)
{
    return norm.weight ? x[i] / sqrt(squares / (double)count + norm.epsilon) * norm.weight[i]
                       : x[i];
}

typedef void check_fn(harness *h);
check_fn gander_check_q8, gander_check_bf16, gander_check_q8_extremes, gander_check_weights;
check_fn gander_check_conv, gander_check_recurrent, gander_check_chunkwise, gander_check_norms;
check_fn gander_check_fusions, gander_check_fp8;
check_fn gander_check_heads, gander_check_attention, gander_check_logits;
