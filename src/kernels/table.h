/* The CPU kernels and their contracts. None allocates, fails or starts a thread. Strides count
 * elements. Those that take the structs of gander/kernels.h do one unit of a valid call. */
#pragma once

#include "base/cpu.h"
#include "kernels/fusions.h"
#include "kernels/layout.h"
#include "plan/cpu.h"

#define MAX_HEAD_SIZE ((size_t)GANDER_MAX_HEAD_SIZE)
#define CONV_CHANNELS ((size_t)512)
#define DELTA_CHUNK ((size_t)32)
#define SCORE_STRIDE                                                            \
    (MAX_STEP_KEYS + 32) /* so that rows of scores fall in different cache sets \
                          */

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
    uint8_t *room; /* matmul_room_bytes, on a cache line; only codes and blocks need it */
} gander_matmul_args;

/* An expanded panel. Blocks take more room than q8. */
static inline size_t matmul_room_bytes(size_t inputs)
{
    return round_up(inputs, ROTATION_BLOCK) / BLOCK_RUN * WIDE_RUN_BYTES;
}

/* The upper triangle of a square matrix. What lies below it is undefined. */
typedef struct {
    float *data;
    size_t size, stride; /* the size is a multiple of ROTATION_BLOCK */
} gander_triangle;

#define TRIANGLE_BAND ((size_t)16) /* rows that are worked on together */

typedef struct {
    _Alignas(CACHE_LINE) float weights[GANDER_MAX_TAPS][CONV_CHANNELS], bias[CONV_CHANNELS];
    float out[CONV_CHANNELS], ring[GANDER_MAX_WINDOW_ROWS + HEAD_UNIT][CONV_CHANNELS];
} gander_conv_scratch;

typedef struct {
    _Alignas(CACHE_LINE) float state[MAX_HEAD_SIZE * MAX_HEAD_SIZE];
    float kq[2 * DELTA_CHUNK * MAX_HEAD_SIZE], v_out[2 * DELTA_CHUNK * MAX_HEAD_SIZE];
    /* The rest is for the chunkwise form. */
    float k_across[MAX_HEAD_SIZE * DELTA_CHUNK];  /* K' */
    float overlap[2 * DELTA_CHUNK * DELTA_CHUNK]; /* K K', then Q K' */
    float reads[2 * DELTA_CHUNK * MAX_HEAD_SIZE]; /* K S, then Q S */
    float carried[DELTA_CHUNK * MAX_HEAD_SIZE];   /* what the chunk adds to the state */
    /* Words of two bf16, which lie along the axis that a product sums over. */
    float narrow_state[MAX_HEAD_SIZE / 2 * MAX_HEAD_SIZE], narrow_kq[DELTA_CHUNK * MAX_HEAD_SIZE];
    float narrow_k[DELTA_CHUNK / 2 * MAX_HEAD_SIZE];
} gander_delta_scratch;

/* One value head of one sequence. */
typedef void gander_delta_kernel(const gander_delta_args *args, size_t sequence, size_t head,
                                 gander_delta_scratch *scratch);

/* Turns x[i] with x[i + pairs]. */
typedef struct {
    const float *cos, *sin;
    size_t pairs;
} gander_rope;

/* What the tiles of one call share. */
typedef struct {
    const gander_attention_args *args;
    gander_plan plan;
    size_t group;  /* query heads to a K/V head */
    size_t stride; /* the head size, in whole HEAD_UNITs */
    float scale;
    bool pairs;  /* the products take pairs of bf16, and not floats */
    bool scaled; /* the cache has scales */
    bool biased; /* scores are turned into logits before the softmax, and not within it */
} gander_attention_job;

static inline size_t staged_page_bytes(const gander_attention_job *job)
{
    return page_values(job->stride) * (job->pairs ? sizeof(uint16_t) : sizeof(float));
}

/* The same queries of each K/V head. They count through the group's heads, then the rows. */
typedef struct {
    size_t sequence;
    gander_range kv_heads; /* more than one only if `direct` */
    gander_range rows;     /* all of the sequence's */
    gander_range queries;
    gander_range keys; /* that any of them sees */
    size_t step_keys;  /* for one step of the softmax; steps start at its multiples */
    bool direct;       /* it is for attend_rows */
} gander_attention_tile;

static inline size_t tile_queries(const gander_attention_tile *tile)
{
    return tile->kv_heads.count * tile->queries.count;
}

typedef struct {
    float max, sum;
} gander_softmax;

/* A tile's softmaxes while they are open: a result is its weighted values divided by its sum. */
typedef struct {
    float *values;           /* [queries][stride] */
    gander_softmax *softmax; /* [queries] */
} gander_partial;

/* A query's bits do not depend on the others. */
typedef void gander_attend_kernel(gander_partial out, const gander_attention_job *job,
                                  const gander_attention_tile *tile, const void *queries,
                                  gander_range keys, uint8_t *room);

typedef struct {
    gander_isa isa;
    size_t lanes;
    bool multiplies_bf16;
    size_t streams;       /* panels that a product of few rows reads at once */
    bool streams_unaided; /* prefetch instructions would slow a light stream */

    size_t (*row_bytes)(const gander_format *format);
    /* Rotates and rounds activation(norm(x)), and pads it with zeroes. It reads only format->inputs
     * values. One that is not finite gives NaN products. */
    void (*pack_row)(uint8_t *row, const gander_format *format, const float *x, gander_norm norm,
                     gander_activation activation);
    void (*layer_norm)(float *out, const float *x, size_t size, gander_norm norm);
    /* One output's weights, from format.inputs finite values. Every target writes the same bits. */
    void (*pack_weights)(const gander_matrix *matrix, size_t output, const float *x);
    /* The same for blocks, over zeroes, from a code for each input and finite factors for each
     * span. */
    void (*pack_blocks)(const gander_matrix *matrix, size_t output, const uint8_t *codes,
                        const float *scales, const float *offsets);
    /* Writes format.depth values, or but for bf16 adds them. Not for gains or blocks. */
    void (*unpack_weights)(float *x, const gander_matrix *matrix, size_t output,
                           gander_epilogue epilogue);
    /* Writes the format.depth values that a packer of activations or of weights would round. */
    void (*rotate)(float *out, const gander_format *format, const float *x, bool weights);
    /* Adds X' X to one band of rows. X is [count][moments.stride]. */
    void (*add_moments)(gander_triangle moments, size_t band, const float *x, size_t count);
    /* Turns the moments of some inputs into the feedback that pack_compensated takes. */
    void (*find_feedback)(gander_triangle moments, float damping);
    /* Rounds a coded panel's inputs from `first`, a whole number of groups, so that each makes up
     * for the errors of others. `weights` is rotated, as [feedback.size][PANEL_COLUMNS], and has as
     * much room again after it. It is overwritten. */
    void (*pack_compensated)(const gander_matrix *matrix, size_t panel, size_t first,
                             float *weights, gander_triangle feedback);
    void (*matmul)(const gander_matmul_args *args);
    /* Multiplies in registers alone, and returns the operations done. */
    double (*spin_products)(gander_type type, size_t rounds);
    /* Reads whole KiB, as one stream or several: CPUs differ in which is faster. */
    float (*stream)(const uint8_t *data, size_t bytes, bool several);

    /* At most CONV_CHANNELS. */
    void (*conv)(const gander_conv_args *args, size_t sequence, gander_range channels,
                 gander_conv_scratch *scratch);
    gander_delta_kernel *delta_recurrent, *delta_replay;
    /* For only some of the head's values, it leaves the output's norm and gate to delta_finish. */
    void (*delta_chunkwise)(const gander_delta_args *args, size_t sequence, size_t head,
                            gander_range values, gander_delta_scratch *scratch);
    gander_delta_kernel *delta_finish; /* in place */

    /* In place, rope(norm(x)). */
    void (*turn_head)(float *x, size_t size, gander_norm norm, gander_rope rope);
    void (*cache_write)(const gander_cache_write_args *args, size_t sequence, size_t head,
                        gander_range keys);
    /* `queries` has room for [queries][stride] floats. */
    void (*load_queries)(void *queries, const gander_attention_job *job,
                         const gander_attention_tile *tile);
    gander_attend_kernel *attend_pages; /* `room` holds a step's staged keys and values */
    gander_attend_kernel
        *attend_rows; /* one segment; `room` holds a row of scores for each query */
    /* Adds later keys' results. Those of keys that a query does not see change none of its bits. */
    void (*fold)(gander_partial total, gander_partial part, const gander_attention_job *job,
                 size_t queries);
    /* Closes the softmaxes, and writes the output. */
    void (*finish)(gander_partial total, const gander_attention_job *job,
                   const gander_attention_tile *tile);

    /* y += factor * x */
    void (*add_scaled)(float *y, const float *x, float factor, size_t n);
    /* NaN if any value is not finite. */
    float (*largest)(const float *x, size_t n);
    /* For each whole panel, the largest of x + factor * spread. */
    void (*panel_peaks)(float *peaks, const float *x, const float *spread, float factor,
                        size_t panels);
    /* In place, exp((x - top) * scale). Returns the sum. */
    float (*exponentiate)(float *x, size_t n, float top, float scale);
} gander_kernels;

/* This CPU must have `isa`. */
void gander_kernels_init(gander_kernels *kernels, gander_isa isa);
