/* The CPU kernels and their contracts. None allocates, fails or starts a thread. Strides count
 * elements. A head's size is a multiple of HEAD_UNIT, up to MAX_HEAD_SIZE. */
#pragma once

#include "base/cpu.h"
#include "kernels/layout.h"

#define HEAD_UNIT ((size_t)16)
#define MAX_HEAD_SIZE ((size_t)256)
#define MAX_TAPS ((size_t)8)
#define DELTA_CHUNK ((size_t)16)
#define SEGMENT_KEYS (4 * PAGE_TOKENS)

/* x * rsqrt(mean x^2 + epsilon) * weight; with no weight, x itself. A bias makes it a LayerNorm,
 * which only pack_row and layer_norm take. */
typedef struct {
    const float *weight;
    float epsilon;
    const float *bias;
} gander_norm;

typedef enum { GANDER_LINEAR, GANDER_GELU_TANH, GANDER_GELU_ERF } gander_activation;

typedef enum {
    GANDER_STORE,
    GANDER_ADD,
    GANDER_SWIGLU, /* a panel is 16 gates, then their 16 ups, and gives 16 of silu(gate) * up; no
                      bias */
} gander_epilogue;

/* Writes whole panels, so `out` needs room for the padding. A result's bits depend only on its
 * own row and column. */
typedef struct {
    const gander_matrix *matrix;
    gander_range panels;
    const uint8_t *packed; /* [rows] in the matrix's format */
    size_t rows;
    gander_epilogue epilogue;
    float *out;
    size_t out_stride;
} gander_matmul_args;

/* In place, x[t] = silu(sum_j weight[j] * input[t - taps + 1 + j]). Then the window rolls. */
typedef struct {
    float *x;            /* [rows][stride] */
    const float *weight; /* [taps][width] */
    float *window;       /* [taps - 1][width]: the inputs before x */
    size_t rows, stride, width, taps;
    gander_range channels; /* in whole HEAD_UNITs */
} gander_conv_args;

/* One value head. For each row: S *= decay; S += beta (v - S k) k'; out = S q. */
typedef struct {
    const float *q, *k, *v;    /* [rows][stride] */
    const float *decay, *beta; /* [rows] */
    float *state;              /* [value_size][key_size] */
    float *out;                /* [rows][out_stride] */
    size_t rows, stride, out_stride, key_size, value_size;
    float *scratch; /* DELTA_SCRATCH floats, for the chunkwise form */
} gander_delta_args;

#define DELTA_SCRATCH \
    (MAX_HEAD_SIZE * (MAX_HEAD_SIZE + 5 * DELTA_CHUNK) + 2 * DELTA_CHUNK * DELTA_CHUNK)

/* Turns x[i] with x[i + pairs]. */
typedef struct {
    const float *cos, *sin;
    size_t pairs;
} gander_rope;

/* A softmax that is still open: the result is its weighted values divided by `sum`. */
typedef struct {
    float max, sum;
} gander_softmax;

/* Queries of one K/V head against a run of keys. Row r sees keys up to position + r / group. */
typedef struct {
    const float *q; /* [rows][head_size] */
    size_t rows, group, position, head_size;
    float scale;
    const uint8_t *cache; /* this head in page 0 */
    size_t page_bytes;
    const uint32_t *pages;
    gander_range keys;       /* starts at a multiple of SEGMENT_KEYS */
    float *values;           /* out: [rows][head_size] */
    gander_softmax *softmax; /* out: [rows] */
    size_t padding; /* an even number of zeroes at the end of each query, which need no work */
} gander_attend_args;

/* Closes one row's softmax over its segments, in order, and multiplies by sigmoid(gate). */
typedef struct {
    const float *values;           /* [segments][rows][head_size] */
    const gander_softmax *softmax; /* [segments][rows] */
    size_t segments, rows, head_size;
    const float *gate; /* may be NULL */
    float *out;
} gander_merge_args;

typedef struct {
    gander_isa isa;
    size_t streams; /* panels that a product of few rows reads at once */

    size_t (*row_bytes)(const gander_format *format);
    /* Rotates and rounds activation(norm(x)), and pads it with zeroes. It reads only format->inputs
     * values. One that is not finite gives NaN products. */
    void (*pack_row)(uint8_t *row, const gander_format *format, const float *x, gander_norm norm,
                     gander_activation activation);
    void (*layer_norm)(float *out, const float *x, size_t size, gander_norm norm);
    /* One output's weights, from format.inputs finite values. Every target writes the same bits. */
    void (*pack_weights)(const gander_matrix *matrix, size_t output, const float *x);
    /* Writes format.depth values. Only for a matrix with no gains. */
    void (*unpack_weights)(float *x, const gander_matrix *matrix, size_t output);
    void (*matmul)(const gander_matmul_args *args);
    /* Multiplies in registers alone, and returns the operations done. */
    double (*spin_products)(gander_type type, size_t rounds);
    /* Reads whole KiB, as one stream or several: CPUs differ in which is faster. */
    float (*stream)(const uint8_t *data, size_t bytes, bool several);

    void (*conv)(const gander_conv_args *args);
    /* In place, x * scale * rsqrt(sum x^2 + 1e-6). */
    void (*l2_norm)(float *x, size_t size, float scale);
    /* Several rows give the same bits as one call for each. */
    void (*delta_recurrent)(const gander_delta_args *args);
    void (*delta_chunkwise)(const gander_delta_args *args);
    /* In place, norm(x) * silu(gate). */
    void (*gated_norm)(float *x, const float *gate, size_t size, gander_norm norm);

    /* rope(norm(x)) */
    void (*turn_head)(float *out, const float *x, size_t size, gander_norm norm, gander_rope rope);
    /* Slots must be written in order, since an even one clears the value that it is paired with. */
    void (*append)(uint8_t *page, size_t head_size, size_t slot, const float *key,
                   const float *value);
    /* A row's bits do not depend on the other rows. Slots past the last row may hold anything. */
    void (*attend)(const gander_attend_args *args);
    void (*merge)(const gander_merge_args *args);

    /* NaN if any value is not finite. */
    float (*largest)(const float *x, size_t n);
    /* In place, exp((x - top) * scale). Returns the sum. */
    float (*exponentiate)(float *x, size_t n, float top, float scale);
} gander_kernels;

/* `isa` must be no higher than gander_cpu_best_isa(). */
void gander_kernels_init(gander_kernels *kernels, gander_isa isa);
