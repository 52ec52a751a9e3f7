/* The back end's memory, and the operations that decoders and towers share. */
#include <stdlib.h>

#include "backend/gpu/internal.h"

static void destroy(gander_backend *self)
{
    gpu_backend *b = gpu_of(self);
    gander_gpu_release(b->gpu, &b->weights);
    gander_gpu_release(b->gpu, &b->cache);
    for (size_t i = 0; i < b->buffer_count; i++) {
        gander_gpu_release(b->gpu, &b->buffers[i].memory);
        gander_region_release(&b->buffers[i].mirror);
    }
    for (size_t i = 0; i < KEPT_GRAPHS; i++)
        if (b->graphs[i].graph)
            b->gpu->driver->forget(b->gpu, b->graphs[i].graph);
    free(b->matrices);
    free(b);
}

/* ---- Rows ---- */

static gander_status rows_create(gander_backend *self, gander_rows *rows, gander_rows_shape shape,
                                 gander_error *error)
{
    gpu_backend *b = gpu_of(self);
    row_buffer *buffer = &b->buffers[b->buffer_count++];
    const size_t stride = round_up(shape.columns, ROTATION_BLOCK), count = shape.rows * stride;
    buffer->type = shape.passing ? GANDER_BFLOAT16 : GANDER_FLOAT32;
    /* Rows are named by addresses that count floats, so there are that many. */
    gander_gpu_reserve(b->gpu, &buffer->memory, count * sizeof(float));
    gander_gpu_grow(b->gpu, &buffer->memory, count * dtype_bytes(buffer->type));
    TRY(gander_gpu_check(b->gpu, error));
    *rows = (gander_rows){(float *)buffer->memory.data, stride};
    return gander_region_reserve(&buffer->mirror, count * sizeof(float))
               ? GANDER_OK
               : gander_out_of_memory(error);
}

static row_buffer *buffer_of(gpu_backend *b, gander_rows rows)
{
    row_buffer *buffer = b->buffers;
    while ((uintptr_t)rows.data - (uintptr_t)buffer->memory.data >= buffer->memory.most_bytes)
        buffer++;
    return buffer;
}

gander_tensor gander_gpu_rows(gpu_backend *b, gander_rows rows)
{
    const row_buffer *buffer = buffer_of(b, rows);
    const size_t first = (size_t)(rows.data - (float *)buffer->memory.data);
    return (gander_tensor){element_at(buffer->memory.data, buffer->type, first), buffer->type,
                           rows.stride};
}

static gander_status fetch(gander_backend *self, gander_rows *host, gander_rows rows, size_t count,
                           gander_error *error)
{
    gpu_backend *b = gpu_of(self);
    gander_gpu_end_step(b);
    *host = (gander_rows){(float *)buffer_of(b, rows)->mirror.data, rows.stride};
    gander_gpu_copy(b->gpu, host->data, rows.data, count * rows.stride * sizeof(float));
    return gander_gpu_wait(b->gpu, error);
}

/* ---- States and pages ---- */

static size_t state_bytes(gander_backend *self)
{
    return delta_state_bytes(&gpu_of(self)->shape.delta);
}

static void state_copy(gander_backend *self, gander_state *to, const gander_state *from)
{
    gander_gpu_copy(gpu_of(self)->gpu, to->memory.data, from ? from->memory.data : NULL,
                    state_bytes(self));
}

static void state_destroy(gander_backend *self, gander_state *state)
{
    gander_gpu_release(gpu_of(self)->gpu, &state->memory);
    free(state);
}

static gander_status state_create(gander_backend *self, gander_state **state, gander_error *error)
{
    gander_gpu *gpu = gpu_of(self)->gpu;
    gander_state *made = calloc(1, sizeof *made);
    if (!made)
        return gander_out_of_memory(error);
    gander_gpu_allocate(gpu, &made->memory, state_bytes(self));
    state_copy(self, made, NULL);
    const gander_status status = gander_gpu_check(gpu, error);
    if (status)
        state_destroy(self, made);
    else
        *state = made;
    return status;
}

static void state_read(gander_backend *self, float *out, const gander_state *state)
{
    gander_gpu *gpu = gpu_of(self)->gpu;
    gander_gpu_copy(gpu, out, state->memory.data, state_bytes(self));
    gpu->driver->wait(gpu);
}

static gander_status pages_reserve(gander_backend *self, size_t count, gander_error *error)
{
    gpu_backend *b = gpu_of(self);
    gander_gpu_grow(b->gpu, &b->cache, count * attention_page_bytes(&b->shape.attention));
    return gander_gpu_check(b->gpu, error);
}

static void page_copy(gander_backend *self, uint32_t to, uint32_t from)
{
    gpu_backend *b = gpu_of(self);
    const size_t bytes = attention_page_bytes(&b->shape.attention);
    gander_gpu_copy(b->gpu, b->cache.data + to * bytes, b->cache.data + from * bytes, bytes);
}

static gander_status carry(gander_gpu *gpu, uint8_t *data, size_t bytes, gander_porter porter,
                           gander_error *error)
{
    float piece[PORTER_BYTES / sizeof(float)];
    for (size_t at = 0, count; at < bytes; at += count) {
        count = min_size(sizeof piece, bytes - at);
        if (porter.loads) {
            porter.carry(porter.user, piece, count);
            gander_gpu_copy(gpu, data + at, piece, count);
        } else {
            gander_gpu_copy(gpu, piece, data + at, count);
        }
        TRY(gander_gpu_wait(gpu, error));
        if (!porter.loads)
            porter.carry(porter.user, piece, count);
    }
    return GANDER_OK;
}

static gander_status state_carry(gander_backend *self, gander_state *state, gander_porter porter,
                                 gander_error *error)
{
    return carry(gpu_of(self)->gpu, state->memory.data, state_bytes(self), porter, error);
}

static gander_status page_carry(gander_backend *self, uint32_t page, gander_porter porter,
                                gander_error *error)
{
    gpu_backend *b = gpu_of(self);
    const size_t bytes = attention_page_bytes(&b->shape.attention);
    return carry(b->gpu, b->cache.data + page * bytes, bytes, porter, error);
}

/* ---- Operations ---- */

static void embed(gander_backend *self, gander_rows out, const gander_table *table,
                  const gander_token *tokens, const float *const *embeddings, size_t rows)
{
    gpu_backend *b = gpu_of(self);
    embed_job job = {gander_gpu_matrix(b, &table->matrix)->matrix, gander_gpu_rows(b, out),
                     b->step.tokens, embeddings ? b->step.embeddings : NULL};
    if (!b->batch) { /* a tower plans no batch */
        job.tokens = gander_gpu_stage_copy(b->gpu, tokens, rows * sizeof *tokens);
        gander_gpu_send(b->gpu);
    }
    gander_gpu_embed(b->gpu, &job, rows);
}

static void linear(gander_backend *self, const gander_linear_op *op)
{
    gpu_backend *b = gpu_of(self);
    const placed_matrix *placed = gander_gpu_matrix(b, op->matrix);
    const gander_tensor out = gander_gpu_rows(b, op->out);
    const gander_activation activation = b->activated ? GANDER_LINEAR : op->activation;
    b->activated = op->next == GANDER_GELU_TANH;
    gander_gpu_linear(b->gpu, &(gander_gpu_linear_op){out, gander_gpu_rows(b, op->in), op->rows,
                                                      placed_norm(b, op->norm), placed->matrix,
                                                      placed->biases[out.type], op->epilogue,
                                                      activation, b->activated});
}

gander_status gander_gpu_backend_create(gander_backend **backend, gander_gpu *gpu,
                                        const gander_backend_shape *shape, gander_error *error)
{
    gpu_backend *b = calloc(1, sizeof *b);
    if (!b)
        return gander_out_of_memory(error);
    b->interface = (gander_backend){
        .destroy = destroy,
        .rows_create = rows_create,
        .fetch = fetch,
        .state_create = state_create,
        .state_destroy = state_destroy,
        .state_copy = state_copy,
        .state_read = state_read,
        .pages_reserve = pages_reserve,
        .page_copy = page_copy,
        .state_carry = state_carry,
        .page_carry = page_carry,
        .plan = gander_gpu_plan,
        .embed = embed,
        .linear = linear,
        .gated_delta = gander_gpu_gated_delta,
        .attention = gander_gpu_attend,
        .keep_outputs = gander_gpu_keep_outputs,
        .pick = gander_gpu_pick,
        .plan_windows = gander_gpu_plan_windows,
        .window_attention = gander_gpu_window_attention,
        .layer_norm = gander_gpu_layer_norm,
        .put_rows = gander_gpu_put_rows,
        .cut_patches = gander_gpu_cut_patches,
    };
    b->gpu = gpu;
    b->shape = *shape;
    if (!(b->matrices = calloc(shape->weights->matrix_count, sizeof *b->matrices))) {
        destroy(&b->interface);
        return gander_out_of_memory(error);
    }
    gander_gpu_load_weights(b);
    gander_gpu_reserve(gpu, &b->cache, shape->pages * attention_page_bytes(&shape->attention));
    for (size_t i = 0; shape->vocabulary && i < shape->weights->matrix_count; i++)
        gander_gpu_workspace(gpu,
                             gander_gpu_linear_bytes(&b->matrices[i].matrix, GANDER_STEP_ROWS));
    const gander_status status = gander_gpu_wait(gpu, error);
    if (status)
        destroy(&b->interface);
    else
        *backend = &b->interface;
    return status;
}
