/* What the CPU back end's operations share. */
#pragma once

#include "backend/cpu/cpu.h"
#include "base/memory.h"

#define PACKED_ROWS ((size_t)768) /* a product of more rows is done in parts */
#define MAX_TILE_QUERIES MAX_QUERY_GROUP

/* Some of a span's rows against some of its keys, for one K/V head. */
typedef struct {
    const gander_span *span;
    size_t kv_head;
    gander_range rows; /* within the span */
    gander_range keys;
    size_t partial; /* for a split span: its first query among the partial results */
} attention_unit;

typedef struct {
    attention_unit *items;
    size_t count, capacity;
} attention_units;

typedef struct {
    attention_units appends, attends, merges;
    double pairs; /* of a row and a key that it sees */
    gander_region partials;
    float *partial_values;
    gander_softmax *partial_softmax;
    float frequencies[MAX_HEAD_SIZE / 2];
    uint8_t axes[MAX_HEAD_SIZE / 2];
    float turns[GANDER_STEP_ROWS][MAX_HEAD_SIZE]; /* each row's cosines, then its sines */
} attention_plan;

typedef union {
    struct {
        _Alignas(CACHE_LINE) float chunk[DELTA_SCRATCH];
        float decay[GANDER_STEP_ROWS], beta[GANDER_STEP_ROWS];
    } delta;
    struct {
        _Alignas(CACHE_LINE) float values[MAX_TILE_QUERIES * MAX_HEAD_SIZE];
        float queries[MAX_TILE_QUERIES * MAX_HEAD_SIZE];
        gander_softmax softmax[MAX_TILE_QUERIES];
    } attention;
} thread_scratch;

typedef struct {
    gander_backend interface;
    const gander_kernels *kernels;
    gander_pool *pool;
    gander_profile *profile;
    size_t threads;
    gander_backend_shape shape;
    const gander_batch *batch;
    attention_plan attention;
    gander_windows windows;

    gander_region window_cache; /* a table of pages, then [windows][heads][pages] */
    gander_region cache;        /* [pages] */
    gander_region packed;       /* the rows that enter a product */
    gander_region scratch;      /* [threads] */
    gander_region *activations;
    size_t activation_count, activation_capacity;
} cpu_backend;

struct gander_state {
    gander_region memory;
};

static inline cpu_backend *cpu_of(gander_backend *backend) { return (cpu_backend *)backend; }

static inline thread_scratch *scratch_of(const cpu_backend *cpu, size_t thread)
{
    return (thread_scratch *)cpu->scratch.data + thread;
}

/* One parallel phase, as a profile names and measures it. */
typedef struct {
    const char *name;
    gander_limit limit;
    double work; /* operations or bytes, by its limit */
    bool light;  /* waking other cores would cost more than it does */
} phase;

void gander_cpu_run(const cpu_backend *cpu, phase p, gander_task *task, void *job, size_t count);

static inline phase row_phase(const char *name, size_t rows, size_t columns)
{
    return (phase){name, GANDER_MEMORY_BOUND, (double)(rows * columns * sizeof(float)), rows <= 4};
}

void gander_cpu_embed(gander_backend *self, gander_rows out, const gander_matrix *table,
                      const gander_token *tokens, const float *const *embeddings, size_t rows);
void gander_cpu_layer_norm(gander_backend *self, gander_rows out, gander_rows in, size_t rows,
                           size_t columns, gander_norm norm);
gander_status gander_cpu_plan_windows(gander_backend *self, gander_windows windows,
                                      gander_error *error);
void gander_cpu_window_attention(gander_backend *self, const gander_window_op *op);
void gander_cpu_linear(gander_backend *self, const gander_linear_op *op);
void gander_cpu_gated_delta(gander_backend *self, gander_rows out, gander_rows in,
                            const gander_delta_weights *weights);
void gander_cpu_attention(gander_backend *self, gander_rows out, gander_rows in,
                          const gander_attention_weights *weights);

/* The split path keeps decoding's bits; the tiled path is for prefill. */
static inline bool is_split(const gander_span *span)
{
    return span->rows.count <= GANDER_EXACT_ROWS;
}

void gander_attention_plan_init(attention_plan *plan, const gander_attention_shape *shape);
bool gander_attention_plan_update(attention_plan *plan, const gander_attention_shape *shape,
                                  const gander_batch *batch, size_t threads);
void gander_attention_plan_release(attention_plan *plan);
