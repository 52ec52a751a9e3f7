/* The GPU's copy of the weights. */
#include <stdlib.h>

#include "backend/gpu/internal.h"
#include "base/bits.h"

static size_t bias_columns(const gander_matrix *m)
{
    return m->bias ? matrix_panels(m) * PANEL_COLUMNS : 0;
}

static size_t offset_of(const gpu_backend *b, const void *host)
{
    return (uintptr_t)host - (uintptr_t)b->shape.weights->block.data;
}

const float *gander_gpu_vector(const gpu_backend *b, const float *vector)
{
    const size_t at = offset_of(b, vector);
    return at < b->shape.weights->block.bytes ? (const float *)(b->weights.data + at) : NULL;
}

/* cuBLASLt takes a bias in its output's type. */
static void narrow_bias(gander_gpu *gpu, void *to, const gander_matrix *m)
{
    const size_t bytes = bias_columns(m) * sizeof(uint16_t);
    uint16_t *rounded = malloc(bytes);
    if (!rounded)
        gander_gpu_fail(gpu, GANDER_NO_MEMORY, "out of memory");
    for (size_t i = 0; rounded && i < bias_columns(m); i++)
        rounded[i] = bf16_from_float(m->bias[i]);
    gander_gpu_copy(gpu, to, rounded, bytes);
    free(rounded);
}

/* Vectors lie between the matrices, and are copied as they are. */
void gander_gpu_load_weights(gpu_backend *b)
{
    const gander_weights *w = b->shape.weights;
    size_t end = round_up(w->block.bytes, CACHE_LINE), bytes = end, done = 0;
    for (size_t i = 0; i < w->matrix_count; i++)
        bytes += bias_columns(&w->matrices[i]) * sizeof(uint16_t);
    gander_gpu_allocate(b->gpu, &b->weights, bytes);
    if (b->gpu->status)
        return;
    for (size_t i = 0; i < w->matrix_count; i++) {
        const gander_matrix *m = &w->matrices[i];
        placed_matrix *placed = &b->matrices[i];
        const size_t at = offset_of(b, m->panels);
        gander_gpu_copy(b->gpu, b->weights.data + done, w->block.data + done, at - done);
        *placed = (placed_matrix){m->panels, gander_gpu_place(b->gpu, b->weights.data + at, m)};
        placed->matrix.format.gains = gander_gpu_vector(b, m->format.gains);
        done = at + matrix_bytes(m);
        if (m->bias) {
            placed->biases[GANDER_FLOAT32] = gander_gpu_vector(b, m->bias);
            placed->biases[GANDER_BFLOAT16] = b->weights.data + end;
            narrow_bias(b->gpu, b->weights.data + end, m);
            end += bias_columns(m) * sizeof(uint16_t);
        }
    }
    gander_gpu_copy(b->gpu, b->weights.data + done, w->block.data + done, w->block.bytes - done);
}

static int compare(const void *panels, const void *placed)
{
    const uint8_t *a = panels, *b = ((const placed_matrix *)placed)->panels;
    return (a > b) - (a < b);
}

const placed_matrix *gander_gpu_matrix(const gpu_backend *b, const gander_matrix *matrix)
{
    return bsearch(matrix->panels, b->matrices, b->shape.weights->matrix_count, sizeof *b->matrices,
                   compare);
}
