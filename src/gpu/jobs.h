/* Each kernel's one argument, and the sizes that it and its launcher share. Every pointer here is
 * to the GPU's memory. */
#pragma once

#include "kernels/fp8.h"
#include "kernels/fusions.h"
#include "kernels/layout.h"
#include "kernels/operands.h"
#include "kernels/patches.h"
#include "kernels/pick.h"
#include "plan/gpu.h"

#define TEAM 32U         /* lanes that work together, whether a wave is one team or two */
#define ROW_THREADS 256U /* in a block, unless a kernel says otherwise */

/* Divides a number below 2^31 by multiplying it. */
typedef struct {
    uint32_t magic, shift;
} gpu_divisor;

/* ---- Gated DeltaNet ---- */

#define CONV_RING 128U /* rows of TEAM channels */
#define CONV_RUN 8U    /* rows for a thread of the conv of four taps */

#define RECURRENT_THREADS 64U
#define RECURRENT_VALUES 32U /* rows of a state that a block of the recurrent form holds */
#define PLAIN_KEYS 128U      /* the key size that it is tuned for */

#define CHUNK 32U
#define CHUNK_PITCH (CHUNK + GPU_ROW_PADDING)
#define CHUNK_VALUES 32U   /* rows of a state that a block of the chunkwise form holds */
#define CHUNK_HELPERS 128U /* threads that fetch for it, after its four waves */

typedef struct {
    gander_conv_args args; /* with its slice and window_rows set */
    unsigned row_lanes; /* for four taps: threads along a block's rows, which is a power of two */
} conv_job;

/* The key sizes that kernels are built for. */
static inline unsigned delta_key_class(size_t size) { return size <= 128 ? 128 : 256; }

typedef struct {
    uint32_t first, count;
    int32_t checkpoint; /* to write after it, or -1 */
} delta_chunk;

/* All that a chunk of a head needs, besides its q, k and v and the state. The lengths of q and k
 * are folded in. */
typedef struct __attribute__((aligned(16))) {
    /* Both are operands, in the order of the lanes that load them. */
    uint16_t solve[CHUNK * CHUNK];            /* inv(A) diag(beta) */
    uint16_t read[CHUNK * CHUNK];             /* scale lower(D o Q K') */
    float key_gain[CHUNK], query_gain[CHUNK]; /* on what k and q read from the state */
    float carry[CHUNK];                       /* how much of an update outlasts the chunk */
    float decay;
    delta_chunk chunk;
} chunk_record;

/* For each row of a chunk that is being prepared. */
typedef struct {
    float key[CHUNK], query[CHUNK]; /* squared lengths, and then the factors that they give */
    float log_decay[CHUNK], beta[CHUNK];
} row_facts;

static inline size_t chunk_keys_bytes(size_t key_class)
{
    return 2 * sizeof(uint16_t) * CHUNK * (key_class + GPU_ROW_PADDING);
}

/* What the chunkwise form keeps in shared memory for one chunk. */
static inline size_t chunk_stage_bytes(size_t key_class)
{
    return sizeof(chunk_record) + chunk_keys_bytes(key_class) +
           sizeof(uint16_t[CHUNK][CHUNK_PITCH]);
}

/* The state and a chunk's updates, as they pass between waves. */
static inline size_t chunk_handover_bytes(size_t key_class)
{
    return sizeof(uint16_t) * CHUNK_VALUES * (key_class + CHUNK);
}

/* Copies heads to bf16, with zeroes up to the strides of `to`. */
typedef struct {
    gander_tensor to[3], from[3];
    unsigned rows, heads[3], sizes[3];
} narrow_job;

typedef struct {
    gander_delta_args args; /* with its slice and scale set */
    gander_tensor raw;      /* receives the output before its norm and gate */
    const delta_chunk *chunks;
    const uint32_t *first_chunks; /* [sequences + 1]; a sequence with none is recurrent */
    chunk_record *records;        /* [chunks][heads of the slice] */
    unsigned stages;              /* chunks in shared memory, 2 or 4, with half as many handovers */
    bool plain_raw;               /* it is fp32 or bf16, in aligned pairs and whole CHUNK_VALUES */
} delta_job;

/* ---- Attention ---- */

#define MERGE_LANES 8U /* when there are many segments */

typedef struct {
    gander_attention_args args; /* with its plan and scale set */
    unsigned query_tiles;       /* for each K/V head of the longest sequence */
    float *partials;            /* [rows][heads][segments][partial_floats] */
    unsigned group;             /* query heads to a K/V head */
    unsigned merge_lanes; /* of a block, across a row's quads; the others share out the segments */
    gpu_divisor by_group, by_page, by_tile, by_segments;
    bool whole_cache;    /* it is bf16 or FP8, in aligned runs of 8 */
    bool copies_queries; /* they are bf16, likewise */
    bool plain_out;      /* so is the output, and it has no gate or padding */
} attention_job;

/* A segment's largest logit, its sum, two spare floats, and its weighted values. */
static inline size_t partial_floats(size_t head_size) { return 4 + round_up(head_size, 4); }

/* In place, rope(norm(x)) for the heads of q and then of k. */
typedef struct {
    gander_tensor q, k;
    gander_norm q_norm, k_norm;
    unsigned rows, q_heads, k_heads, size, pairs;
    const float *turns; /* [period], each cosines | sines */
    size_t turn_stride;
    unsigned period;
} rope_job;

/* ---- Products ---- */

#define SPAN 256U /* the most values of a row that a team holds */
#define MATVEC_COLUMNS 16U
#define MATVEC_THREADS 512U

/* [outputs][depth] of bf16, or of bytes plus 128 and then [groups][outputs] of scales. */
typedef struct {
    gander_format format;
    unsigned outputs; /* in whole panels */
    uint8_t *values;
} gpu_matrix;

/* A span is whole groups. */
static inline unsigned span_of(const gander_format *f)
{
    return f->type == GANDER_TYPE_BF16 || f->scale_width == ROTATION_BLOCK
               ? SPAN
               : (unsigned)f->scale_width;
}

static inline unsigned span_count(const gander_format *f)
{
    return ((unsigned)f->depth + span_of(f) - 1) / span_of(f);
}

/* [rows][spans] of partial sums and a sum of squares. */
static inline size_t matvec_shared_bytes(const gander_format *f, size_t rows)
{
    return rows * span_count(f) * (MATVEC_COLUMNS + 1) * sizeof(float);
}

typedef struct {
    gpu_matrix matrix;
    gander_tensor out, in; /* of fp32, and `in` in whole 32 bytes */
    unsigned rows;
    gander_norm norm; /* with no bias */
    gander_epilogue epilogue;
    unsigned spans;
    float input_share; /* 1 / inputs */
} matvec_job;

/* out = activation(norm(in)), in the format's basis, with zeroes up to `width`. */
typedef struct {
    gander_format format;
    gander_tensor out, in;
    unsigned width;
    gander_norm norm;
    gander_activation activation;
} pack_job;

/* Between some outputs of a matrix and other memory: panels come in, and bf16 rows go out. */
typedef struct {
    gpu_matrix matrix;
    gander_range outputs;
    void *other;
} matrix_job;

typedef struct {
    gpu_matrix table;
    gander_tensor out;
    const int32_t *tokens;
    const float *const *embeddings; /* it, or any of its items, may be NULL */
} embed_job;

/* ---- Rows ---- */

/* For copy_rows, row r comes from `from`'s row r % period. For keep_rows, from picks[r]. */
typedef struct {
    gander_tensor out, from;
    unsigned rows, columns, period;
    gander_epilogue epilogue;
    const uint32_t *picks;
} rows_job;

typedef struct {
    gander_tensor out;
    gander_patches patches;
} patch_job;

/* ---- Sampling ---- */

#define SAMPLE_THREADS 1024U

typedef struct {
    const gander_pick *picks;
    float *logits; /* a picked row is overwritten */
    size_t stride;
    unsigned vocabulary;
    int32_t *candidates; /* [picks][vocabulary] */
    int32_t *tokens;     /* out: -1 where a logit is not finite */
} sample_job;
