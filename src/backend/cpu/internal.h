/* What the CPU back end's operations share. */
#pragma once

#include <assert.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "backend/layers.h"

#define PACKED_ROWS ((size_t)768) /* a product of more rows is done in parts */

/* One parallel phase, as a profile names and measures it. */
typedef struct {
    const char *name;
    gander_limit limit;
    double work; /* operations or bytes, by its limit */
    bool light;  /* waking other cores would cost more than it does */
} phase;

typedef struct {
    gander_ragged batch;
    int32_t starts[GANDER_STEP_ROWS + 1], lengths[GANDER_STEP_ROWS];
    size_t spans[GANDER_STEP_ROWS];
} span_subset;

/* The batch in the kernel library's terms, for all its layers. */
typedef struct {
    gander_ragged batch;
    int32_t starts[GANDER_STEP_ROWS + 1], lengths[GANDER_STEP_ROWS];
    int32_t *table;
    size_t table_stride, table_capacity;
    bool prefills;
    double pairs;                                 /* of a row and a key that it sees */
    float turns[GANDER_STEP_ROWS][MAX_HEAD_SIZE]; /* each row's cosines, then its sines */
    span_subset final, tentative;
} step_plan;

#define OWN_ROWS ((size_t)4) /* any target multiplies so many without a matmul's room */

/* A thread's own packed rows, or else a matmul's room. */
typedef struct {
    uint64_t product; /* that the rows are for */
    _Alignas(CACHE_LINE) uint8_t bytes[];
} product_room;

static inline size_t product_room_bytes(const gander_backend_shape *shape)
{
    return sizeof(product_room) + matmul_room_bytes(shape->widest_input);
}

typedef struct {
    gander_backend interface;
    const gander_kernels *kernels;
    gander_pool *pool;
    gander_profile *profile;
    size_t threads, l2_bytes;
    gander_runtime *runtime; /* it runs on the pool, as `phase` */
    phase phase;
    gander_backend_shape shape;
    const gander_batch *batch;
    step_plan step;
    gander_windows windows;

    gander_region cache;
    gander_region packed;  /* the rows that enter a product */
    gander_region rooms;   /* [threads] of product_room */
    uint64_t products;     /* so far */
    gander_region experts; /* their routes and rows */
    gander_region traces;  /* what keep_rows needs of each delta layer */

    gander_region *activations;
    size_t activation_count, activation_capacity;
} cpu_backend;

struct gander_state {
    gander_region memory;
};

static inline cpu_backend *cpu_of(gander_backend *backend) { return (cpu_backend *)backend; }

static inline product_room *thread_room(const cpu_backend *cpu, size_t thread)
{
    return (product_room *)(cpu->rooms.data + thread * product_room_bytes(&cpu->shape));
}

/* An odd number of cache lines, so that a column's rows fall into every cache set. */
static inline size_t odd_stride(size_t columns)
{
    return round_up(columns, ROTATION_BLOCK) + CACHE_LINE / sizeof(float);
}

/* For a call whose shapes and memory were settled when the model was opened and the step planned.
 */
static inline void planned(gander_status status)
{
    assert(!status);
    (void)status;
}

/* Creates the back end at the start of so many bytes of zeroes, for another that builds on it. */
gander_status gander_cpu_backend_extend(gander_backend **backend, size_t bytes,
                                        const gander_cpu *host, const gander_backend_shape *shape,
                                        gander_error *error);

void gander_cpu_run(const cpu_backend *cpu, phase p, gander_task *task, void *job, size_t count);

static inline phase row_phase(const char *name, size_t rows, size_t columns)
{
    return (phase){name, GANDER_MEMORY_BOUND, (double)(rows * columns * sizeof(float)), rows <= 4};
}

void gander_cpu_embed(gander_backend *self, gander_rows out, const gander_table *table,
                      const gander_token *tokens, const float *const *embeddings, size_t rows);
void gander_cpu_layer_norm(gander_backend *self, gander_rows out, gander_rows in, size_t rows,
                           size_t columns, gander_norm norm);
void gander_cpu_put_rows(gander_backend *self, const gander_put_op *op);
void gander_cpu_cut_patches(gander_backend *self, gander_rows out, const gander_patches *patches);
gander_status gander_cpu_plan_windows(gander_backend *self, gander_windows windows,
                                      gander_error *error);
void gander_cpu_window_attention(gander_backend *self, const gander_window_op *op);
void gander_cpu_linear(gander_backend *self, const gander_linear_op *op);
size_t gander_cpu_experts_bytes(const cpu_backend *cpu);
void gander_cpu_experts(gander_backend *self, const gander_experts_op *op);
void gander_cpu_gated_delta(gander_backend *self, gander_rows out, gander_rows in,
                            const gander_delta_weights *weights);
void gander_cpu_attention(gander_backend *self, gander_rows out, gander_rows in,
                          const gander_attention_weights *weights);

void gander_cpu_keep_rows(gander_backend *self, const size_t *kept);

/* The spans' states, from so many floats on. `each` receives their addresses. */
gander_states gander_cpu_states_at(void **each, const cpu_backend *cpu, const span_subset *subset,
                                   size_t offset, bool advances);

gander_status gander_cpu_plan_delta(cpu_backend *cpu, gander_error *error);
gander_status gander_cpu_plan_attention(cpu_backend *cpu, gander_error *error);

size_t gander_cpu_cache_size(const gander_backend_shape *shape);
int32_t gander_cpu_table_entry(const cpu_backend *cpu, uint32_t page);
gander_cache gander_cpu_layer_cache(const cpu_backend *cpu, size_t layer);
void gander_cpu_page_copy(gander_backend *self, uint32_t to, uint32_t from);
gander_status gander_cpu_page_carry(gander_backend *self, uint32_t page, gander_porter porter,
                                    gander_error *error);
