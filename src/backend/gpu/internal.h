/* What the GPU back end's operations share. */
#pragma once

#include "backend/gpu/gpu.h"
#include "backend/layers.h"
#include "gpu/products.h"

#define MOST_BUFFERS 8
#define KEPT_GRAPHS 32

typedef struct {
    gander_gpu_region memory;
    gander_region mirror; /* what the host reads */
    gander_dtype type;
} row_buffer;

typedef struct {
    const uint8_t *panels; /* the host's, by which a model names it */
    gpu_matrix matrix;
    const void *biases[2]; /* in fp32 and in bf16 */
} placed_matrix;

/* All that a step's launches depend on, besides what its indices hold. */
typedef struct {
    size_t rows, sequences, longest, outputs, picks, table_stride;
} step_shape;

/* The batch in the kernels' terms. Its arrays are on the GPU. */
typedef struct {
    step_shape shape;
    gander_ragged batch;
    const int32_t *tokens, *lengths, *table;
    const float *const *embeddings;
    const uint32_t *outputs;
    void *const *states; /* [layers][state, window][sequences] */
    const float *turns;
    const gander_pick *picks;
    gander_route route;
    gander_plan plan;
} gpu_step;

typedef struct {
    step_shape shape;
    gander_graph *graph;
} kept_graph;

typedef struct {
    gander_backend interface;
    gander_gpu *gpu;
    gander_backend_shape shape;

    gander_gpu_region weights; /* at the offsets that they have on the host; then the bf16 biases */
    placed_matrix *matrices;
    gander_gpu_region cache;
    row_buffer buffers[MOST_BUFFERS];
    size_t buffer_count;

    const gander_batch *batch;
    gpu_step step;
    kept_graph graphs[KEPT_GRAPHS];
    size_t graph_count;
    bool recording;

    gander_windows windows;
    bool activated; /* the last product applied the next one's activation */
} gpu_backend;

struct gander_state {
    gander_gpu_region memory;
};

static inline gpu_backend *gpu_of(gander_backend *backend) { return (gpu_backend *)backend; }

/* ---- Memory ---- */

gander_tensor gander_gpu_rows(gpu_backend *b, gander_rows rows);

void gander_gpu_load_weights(gpu_backend *b);
/* The GPU's copy of a vector among the weights, or NULL if it is not one. */
const float *gander_gpu_vector(const gpu_backend *b, const float *vector);
const placed_matrix *gander_gpu_matrix(const gpu_backend *b, const gander_matrix *matrix);

static inline gander_norm placed_norm(const gpu_backend *b, gander_norm norm)
{
    return (gander_norm){gander_gpu_vector(b, norm.weight), norm.epsilon,
                         gander_gpu_vector(b, norm.bias)};
}

/* ---- A decoder ---- */

gander_status gander_gpu_plan(gander_backend *self, const gander_batch *batch, gander_error *error);
/* Runs the step, if it was being recorded. */
void gander_gpu_end_step(gpu_backend *b);
gander_status gander_gpu_pick(gander_backend *self, gander_token *tokens, gander_rows logits,
                              gander_error *error);
void gander_gpu_gated_delta(gander_backend *self, gander_rows out, gander_rows in,
                            const gander_delta_weights *weights);
void gander_gpu_attend(gander_backend *self, gander_rows out, gander_rows in,
                       const gander_attention_weights *weights);
void gander_gpu_keep_outputs(gander_backend *self, gander_rows rows);

/* ---- Towers ---- */

gander_status gander_gpu_plan_windows(gander_backend *self, gander_windows windows,
                                      gander_error *error);
void gander_gpu_window_attention(gander_backend *self, const gander_window_op *op);
void gander_gpu_layer_norm(gander_backend *self, gander_rows out, gander_rows in, size_t rows,
                           size_t columns, gander_norm norm);
void gander_gpu_put_rows(gander_backend *self, const gander_put_op *op);
void gander_gpu_cut_patches(gander_backend *self, gander_rows out, const gander_patches *patches);
