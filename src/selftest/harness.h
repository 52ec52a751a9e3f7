/* What the kernel checks share: seeded inputs, guarded memory and a running worst error.
 *
 * Each check draws one random case, and compares a kernel with naive float64 code of its own. */
#pragma once

#include "base/bits.h"
#include "base/memory.h"
#include "base/random.h"
#include "gpu/launch.h"
#include "kernels/operands.h"
#include "kernels/table.h"

#define FLOAT_UNIT 0x1p-24 /* the relative error of one rounding */
#define BF16_UNIT 0x1p-8
#define MAX_BLOCKS 96

typedef struct {
    gander_kernels kernels;
    gander_runtime *runtime; /* for the same instruction set, with units in a random order */
    gander_gpu *gpu;         /* the runtime's, if it has one; it reaches all test memory */
    bool plain; /* this case has what a GPU's tuned kernels want: one type, and no odd size or
                   stride */
    gander_dtype plain_type;
    uint64_t random;
    double worst; /* as a share of its tolerance */
    gander_region blocks[MAX_BLOCKS];
    size_t usable_bytes[MAX_BLOCKS], block_count;
    gander_error error;
    void *escape; /* a jmp_buf, for running out of memory */
} harness;

/* Zeroes that last until the case ends. Touching the byte after them faults. */
void *gander_test_memory(harness *h, size_t bytes);
/* Bytes that are NaN in every type. */
void *gander_test_nans(harness *h, size_t bytes);
/* Uniform in [-range, range]. */
float *gander_test_floats(harness *h, size_t count, float range);
void *gander_test_copy(harness *h, const void *data, size_t bytes);

void gander_test_close(harness *h, double got, double want, double tolerance);
void gander_test_same(harness *h, const void *got, const void *want, size_t bytes);

static inline size_t draw(harness *h, size_t low, size_t high)
{
    return random_between(&h->random, low, high);
}

/* Also waits for a GPU. */
static inline void succeeds(harness *h, gander_status status)
{
    if (h->gpu && !status)
        status = gander_gpu_wait(h->gpu, *h->error.message ? NULL : &h->error);
    gander_test_close(h, status, GANDER_OK, 0);
}

static inline size_t draw_head_size(harness *h)
{
    static const size_t tuned[] = {16, 32, 64, 72, 128, 256};
    return h->plain || draw(h, 0, 1) ? tuned[draw(h, 0, COUNT_OF(tuned) - 1)]
                                     : draw(h, 1, draw(h, 0, 5) ? 40 : MAX_HEAD_SIZE);
}

/* Mostly fp32, whose results show the smallest errors. */
static inline gander_dtype draw_type(harness *h)
{
    if (h->plain)
        return h->plain_type;
    return draw(h, 0, 1) ? GANDER_FLOAT32 : (gander_dtype)draw(h, GANDER_BFLOAT16, GANDER_FLOAT16);
}

/* ---- Operands ---- */

double gander_test_value(gander_dtype type, const void *p);
void gander_test_put(gander_dtype type, void *p, double value);
/* The most that storing a value can change it. */
double gander_test_rounding(gander_dtype type, double value);

static inline double get(const gander_tensor *t, size_t row, size_t head, size_t i)
{
    return gander_test_value(t->type, element_at(tensor_at(t, row, head), t->type, i));
}

static inline void put(const gander_tensor *t, size_t row, size_t head, size_t i, double value)
{
    gander_test_put(t->type, element_at(tensor_at(t, row, head), t->type, i), value);
}

/* With random strides, and NaN in the gaps; with a `range` of 0, everywhere. */
gander_tensor gander_test_tensor(harness *h, gander_dtype type, size_t rows, size_t heads,
                                 size_t size, double range);
/* Sequences of a few rows, or within one of a multiple of `edge`. Only the first is never empty. */
gander_ragged gander_test_batch(harness *h, size_t edge);
gander_slots gander_test_slots(harness *h, gander_dtype type, size_t count, size_t elements);
/* From zeroes, in place or apart, and with some checkpoints. */
gander_states gander_test_states(harness *h, const gander_ragged *batch, gander_dtype type,
                                 size_t elements);
/* A copy of the states that go in, as [sequences][elements]. */
double *gander_test_initial(harness *h, const gander_states *states, gander_dtype type,
                            size_t sequences, size_t elements);

/* ---- Formulas ---- */

static inline double silu64(double x) { return x / (1 + exp(-x)); }

static inline double activated64(double x, gander_activation activation)
{
    if (activation == GANDER_GELU_TANH)
        return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    return activation == GANDER_GELU_ERF ? x * (1 + erf(x / sqrt(2))) / 2 : x;
}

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

/* For the checks of products. Outputs are whole panels, and start as `before` or as zeroes. */
uint8_t *gander_test_pack_rows(harness *h, const gander_format *f, size_t rows, const float *x,
                               gander_norm norm);
float *gander_test_multiply(harness *h, const gander_matrix *m, const uint8_t *packed, size_t rows,
                            gander_epilogue epilogue, const float *before);
void gander_test_epilogues(harness *h, const gander_matrix *m, const uint8_t *packed, size_t rows,
                           const float *plain);

typedef void check_fn(harness *h);
check_fn gander_check_q8, gander_check_bf16, gander_check_q8_extremes, gander_check_weights;
check_fn gander_check_blocks, gander_check_add_scaled;
check_fn gander_check_codes, gander_check_coded_product, gander_check_compensation;
check_fn gander_check_conv, gander_check_recurrent, gander_check_chunkwise, gander_check_rollback,
    gander_check_head_parts, gander_check_conv_rollback;
check_fn gander_check_fusions, gander_check_fp8, gander_check_casts;
check_fn gander_check_heads, gander_check_attention, gander_check_exact_rows, gander_check_logits;
check_fn gander_check_gpu_stream, gander_check_gpu_product, gander_check_gpu_embedding,
    gander_check_gpu_sampling;
