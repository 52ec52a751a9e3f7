/* Gander's kernels: Gated DeltaNet, unified attention and its planner. They need only libc, libm
 * and threads.
 *
 * Each operation takes one struct. Start with all zeroes, and set the fields that you need. A call
 * that fails names the field, and has written nothing. Strides count elements. Buffers need only
 * the alignment of their type, and one that is written may overlap another only where stated. */
#ifndef GANDER_KERNELS_H
#define GANDER_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "gander/status.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define GANDER_MAX_THREADS 1024
#define GANDER_MAX_HEAD_SIZE 256
#define GANDER_MAX_HEADS 65536
#define GANDER_MAX_TAPS 8
#define GANDER_MAX_WINDOW_ROWS 48
#define GANDER_MAX_CHOSEN_SLOTS 8192 /* in one gander_slots with `indices` or `each` */
#define GANDER_EXACT_ROWS 16  /* up to this many rows of a sequence give decoding's exact bits */
#define GANDER_PAGE_TOKENS 64 /* of a packed cache */

/* ---- The runtime ---- */

typedef struct {
    size_t first, count;
} gander_range;

/* Does a run of a job's units. No two running tasks share a `thread`. */
typedef void gander_task(void *job, gander_range units, size_t thread);

typedef void gander_openmp_fn(void (*work)(void *), void *data, unsigned threads, unsigned flags);

typedef struct {
    size_t threads;  /* 0: the cores that affinity and container quotas allow */
    const char *isa; /* a name that gander_selftest reports; NULL: the best here */
    /* Replaces Gander's own threads. It must run units 0 to count - 1 once each, in any order, with
     * `thread` below `threads`, and return when they are done. */
    void (*parallel_for)(void *user, gander_task *task, void *job, size_t count);
    void *user;
    /* Or borrows the threads of an OpenMP library that the program uses, as PyTorch does, so that
     * two sets do not spin against each other. */
    gander_openmp_fn *gomp_parallel;
    /* "cuda" or "cuda:N"; NULL: "cpu". On a GPU, calls are queued on `stream`, and may return
     * before they are done. Tensors, states and caches are in the GPU's memory. Arrays of indices
     * or pointers stay on the host, where they are checked, and may be reused once a call returns.
     */
    const char *device;
    void *stream; /* a CUstream; NULL: the default one */
} gander_runtime_options;

/* Working memory, and either threads or a GPU's stream. It takes one call at a time. */
typedef struct gander_runtime gander_runtime;

/* `options` may be NULL. */
gander_status gander_runtime_create(gander_runtime **runtime, const gander_runtime_options *options,
                                    gander_error *error);
void gander_runtime_destroy(gander_runtime *runtime);

/* ---- Operands ---- */

typedef enum {
    GANDER_FLOAT32,
    GANDER_BFLOAT16,
    GANDER_FLOAT16,
    GANDER_FLOAT8, /* E4M3, with no infinity; writing it saturates at 448 */
    GANDER_DTYPE_COUNT,
} gander_dtype;

/* [rows][heads][size], with the last axis contiguous. Where there are two axes, the second takes
 * `head_stride`. An input may repeat itself with a stride of 0. */
typedef struct {
    void *data;
    gander_dtype type;
    size_t row_stride, head_stride;
} gander_tensor;

/* A tensor with no gaps. For two axes, `size` is 1. */
gander_tensor gander_dense(const void *data, gander_dtype type, size_t heads, size_t size);

/* Which rows belong to each sequence. Other rows are neither read nor written. */
typedef struct {
    size_t sequences, rows;
    const int32_t *starts;  /* [sequences + 1], never falling; NULL: equal shares of the rows */
    const int32_t *lengths; /* [sequences]: take only so many rows of each; NULL: all */
} gander_ragged;

/* ---- Gated DeltaNet ---- */

/* One buffer for each sequence or checkpoint: slots of a pool, or `each` at its own address. */
typedef struct {
    void *data;
    size_t count, stride;   /* of the pool's slots */
    const int32_t *indices; /* NULL: slots 0, 1, 2 and so on */
    void *const *each;
} gander_slots;

/* Where a recurrence starts, and where it leaves its state. */
typedef struct {
    gander_slots in;          /* unset: zeroes */
    gander_slots out;         /* a sequence's own `in`, or other memory; unset: it is not kept */
    gander_slots checkpoints; /* the states after chosen rows */
    const int32_t *checkpoint_rows; /* rising, among all the rows; NULL: 0, 1, 2 and so on */
    size_t checkpoint_count;
} gander_states;

/* out[t] = silu(bias + sum_j weight[j] x[t - taps + 1 + j]), for each channel. The state is a
 * window of the latest inputs, oldest first, as [window_rows][channels]. */
typedef struct {
    gander_ragged batch;
    size_t channels, taps;
    gander_tensor x;      /* [rows][channels] */
    gander_tensor out;    /* likewise, and may be x itself; unset: only roll the windows */
    gander_tensor weight; /* [taps][channels] */
    gander_tensor bias;   /* [1][channels]; may be unset */
    bool linear;          /* no SiLU */
    gander_states windows;
    gander_dtype window_type;
    size_t window_rows;  /* at least taps - 1; 0: that many */
    bool channels_first; /* a window is [channels][window_rows], which is slower */
    gander_range slice;  /* of the channels; all zeroes: all */
} gander_conv_args;

typedef enum {
    GANDER_ANY_FORM,  /* the planner's choice */
    GANDER_RECURRENT, /* any number of rows gives the bits of one call for each */
    GANDER_CHUNKWISE,
} gander_delta_form;

/* For each value head and row, with S the fp32 state as [value_size][key_size]:
 *
 *     S *= exp(g);  S += beta (v - S k) k';  out = scale S q
 *
 * A state slot is [value_heads] of S. */
typedef struct {
    gander_ragged batch;
    size_t key_heads, value_heads, key_size, value_size;
    bool interleaved;      /* value head h reads key head h % key_heads, and not h / ratio */
    gander_tensor q, k;    /* [rows][key_heads][key_size] */
    gander_tensor v, out;  /* [rows][value_heads][value_size] */
    gander_tensor g, beta; /* [rows][value_heads] */
    gander_states states;
    bool keys_first; /* S is stored transposed, as FLA and transformers keep it */
    float scale;     /* 0: 1 / sqrt(key_size) */

    bool l2_norm;                 /* q and k are first multiplied by rsqrt(sum x^2 + 1e-6) */
    const float *a_log, *dt_bias; /* [value_heads]: g becomes -exp(a_log) softplus(g + dt_bias) */
    float beta_sigmoid;           /* unless 0, beta becomes this times sigmoid(beta) */
    const float *norm_weight;     /* [value_size]: out goes through an RMS norm */
    float norm_epsilon;
    gander_tensor gate; /* like out, which is then multiplied by silu(gate); may be unset */

    /* Receives each row's k, update and decay, for gander_delta_replay, as
     * [rows][value_heads][key_size + value_size + 1]. It implies the recurrent form. */
    float *trace;
    gander_range slice; /* of the value heads; all zeroes: all */
    gander_delta_form form;
    /* The chunkwise form may round what it multiplies to bf16, where that is faster. The state and
     * all sums stay fp32. */
    bool round_to_bf16;
} gander_delta_args;

gander_status gander_conv(gander_runtime *runtime, const gander_conv_args *args,
                          gander_error *error);
gander_status gander_delta(gander_runtime *runtime, const gander_delta_args *args,
                           gander_error *error);
/* Rolls back: takes the states through the traced rows again, to the same bits, reading no tensor.
 * Verify with `states.out` unset, then replay with `batch.lengths` set to the accepted rows. */
gander_status gander_delta_replay(gander_runtime *runtime, const gander_delta_args *args,
                                  gander_error *error);

/* ---- The planner ---- */

typedef enum {
    GANDER_CHIP_CPU,
    GANDER_CHIP_NVIDIA,
    GANDER_CHIP_GFX942,
    GANDER_CHIP_GFX950,
    GANDER_CHIP_GFX1250,
    GANDER_CHIP_COUNT,
} gander_chip;

typedef struct {
    gander_chip chip;
    size_t units;       /* threads, multiprocessors or compute units */
    size_t wave;        /* lanes that move together */
    size_t local_bytes; /* a core's second cache, or a workgroup's shared memory */
    bool multiplies_bf16;
} gander_target;

/* "cpu" for this machine, "nvidia", "sm_80", "sm_86", "sm_90", "gfx942", "gfx950" or "gfx1250". A
 * CPU takes its threads and instruction set from `options`, which may be NULL. */
gander_status gander_target_find(gander_target *target, const char *name,
                                 const gander_runtime_options *options, gander_error *error);

typedef enum { GANDER_HEADS_IN_TOKENS, GANDER_TOKENS_IN_HEADS, GANDER_PACKED } gander_layout;

typedef struct {
    size_t sequences;
    size_t queries, keys; /* the most in one sequence */
    size_t heads, kv_heads, head_size;
    size_t window; /* the most keys that a query sees; 0: all */
    gander_dtype cache_type;
    gander_layout layout; /* of a page */
    bool biased;          /* by a softcap, ALiBi or a query-query bias */
    uint64_t cache_bytes; /* that addresses must span; 0: just what the keys fill */
} gander_problem;

typedef enum { GANDER_ANY_PATH, GANDER_TILED, GANDER_SPLIT } gander_attention_path;

typedef enum {
    GANDER_ANY_INSTRUCTION,
    GANDER_FMA,
    GANDER_DOT_BF16, /* rounds queries, keys, values and probabilities to bf16 */
    GANDER_MMA_16X8X16,
    GANDER_MFMA_16X16X16,
    GANDER_MFMA_32X32X8,
    GANDER_MFMA_16X16X32,
    GANDER_MFMA_32X32X16,
    GANDER_WMMA_16X16X32,
    GANDER_INSTRUCTION_COUNT,
} gander_instruction;
const char *gander_instruction_name(gander_instruction instruction);

typedef enum {
    GANDER_ANY_SCORES,
    GANDER_SCORES_LOCAL,      /* they pass through the cache or shared memory */
    GANDER_SCORES_REGISTERS,  /* the first product's result is the second's operand */
    GANDER_SCORES_TRANSPOSED, /* likewise, with keys as the rows */
} gander_scores;

typedef struct {
    gander_attention_path path;
    size_t tile_heads;   /* K/V heads that are read together */
    size_t tile_queries; /* for each of them; a query is one head of one row */
    size_t tile_keys;    /* for one step of the softmax */
    size_t segments;     /* runs of keys that go in parallel */
    size_t wave, waves;
    gander_instruction instruction;
    gander_scores scores;
    size_t key_buffers, value_buffers; /* with 2, the next tile is fetched during this one */
    size_t address_bits;
    const char *rule, *reason; /* the rule that matched, before any override */
    const char *kernel;        /* its name in a GPU's build; NULL on a CPU */
} gander_plan;

/* A pure function. Each field of `overrides` that is not zero replaces the rule's, and a plan that
 * cannot run is refused. `overrides` may be NULL. */
gander_status gander_plan_attention(gander_plan *plan, const gander_problem *problem,
                                    const gander_target *target, const gander_plan *overrides,
                                    gander_error *error);

/* ---- Attention ---- */

/* [pages][page_tokens][heads], then a contiguous head or one scale. */
typedef struct {
    void *data;
    size_t page_stride, token_stride, head_stride;
} gander_paged;

typedef struct {
    gander_dtype type;
    size_t pages, page_tokens, heads, head_size;
    gander_paged keys, values;
    /* For FP8, floats that multiply the codes; unset: 1. With strides of 0, one serves for all. */
    gander_paged key_scales, value_scales;
    /* Gander's own order within a page, which decodes fastest, and only gander_cache_write makes.
     * It takes bf16 or FP8, GANDER_PAGE_TOKENS, and a head size in multiples of 16. A head of a
     * page fills page_tokens * head_size elements; for values, with the size rounded up to 64. */
    bool packed;
    const int32_t
        *table; /* [sequences][table_stride] of pages; NULL: sequence s is all in page s */
    size_t table_stride;
    /* [sequences]: keys, with those of the batch's rows last; NULL: page_tokens. Later slots may
     * hold anything. */
    const int32_t *lengths;
} gander_cache;

/* Stores each sequence's rows as its last keys and values. A packed page must be filled in order.
 * Scales that have a token stride are chosen and stored too; others are used as they are. */
typedef struct {
    gander_ragged batch;
    gander_tensor k, v; /* [rows][cache.heads][cache.head_size] */
    gander_cache cache;
} gander_cache_write_args;

gander_status gander_cache_write(gander_runtime *runtime, const gander_cache_write_args *args,
                                 gander_error *error);

/* out = softmax(mask(softcap(scale q k')) + biases) v. With `past` a sequence's keys less its rows,
 * row i is at position past + i. A row that sees no key gives zeroes. */
typedef struct {
    gander_ragged batch;
    size_t heads;         /* a multiple of cache.heads */
    gander_tensor q, out; /* [rows][heads][cache.head_size] */
    gander_cache cache;
    float scale; /* 0: 1 / sqrt(head_size) */

    bool causal;
    size_t window_left, window_right; /* keys seen on that side, counting the row's own; 0: all */
    float softcap;                    /* unless 0, a score s becomes softcap tanh(s / softcap) */
    const float *alibi_slopes;        /* [heads]: key j gains slope (j - past) */
    const float *sinks;               /* [heads]: a logit that only joins the denominator */
    gander_tensor qq_bias; /* [qq_size][qq_size]: for row i, key past + j gains element (i, j) */
    size_t qq_size;

    gander_tensor gate; /* like out, which is then multiplied by sigmoid(gate); may be unset */
    float out_scale;    /* unless 0, it divides out */
    size_t out_padding; /* zeroes to write after each row's last head */

    bool round_to_bf16; /* an fp32 or fp16 cache may be rounded to bf16, where that is faster */
    gander_plan plan;   /* overrides */
} gander_attention_args;

/* Working memory grows when a call needs more than any before it. */
gander_status gander_attention(gander_runtime *runtime, const gander_attention_args *args,
                               gander_error *error);
/* Does all but the work, so that calls of the same shape cannot run out of memory. It looks only
 * at shapes, strides, `batch` and `cache.lengths`. `plan` may be NULL. */
gander_status gander_attention_reserve(gander_plan *plan, gander_runtime *runtime,
                                       const gander_attention_args *args, gander_error *error);

/* ---- Checks ---- */

typedef struct {
    const char *isa, *kernel;
    bool skipped; /* this CPU lacks the instruction set */
    bool passed;
    double worst; /* the largest error, as a share of its tolerance */
} gander_check;

/* Checks every kernel against float64 on random shapes. Returns whether all passed. */
bool gander_selftest(uint64_t seed, void (*report)(void *user, const gander_check *check),
                     void *user);

/* The same for a GPU's kernels, with `device` for `isa`. A wrong kernel is GANDER_DEVICE. */
gander_status gander_selftest_gpu(const char *device, uint64_t seed,
                                  void (*report)(void *user, const gander_check *check), void *user,
                                  gander_error *error);

/* Seconds on a monotonic clock. */
double gander_now(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
