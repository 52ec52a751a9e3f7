/* Products with weights on a GPU. */
#pragma once

#include "gpu/launch.h"

/* out = epilogue(activation(norm(in)) matrix' + bias). It writes whole panels. */
typedef struct {
    gander_tensor out, in; /* fp32 or bf16; to add, out is fp32 */
    size_t rows;
    gander_norm norm;
    gpu_matrix matrix;
    const void *bias; /* of out's type; may be NULL */
    gander_epilogue epilogue;
    gander_activation activation;
    bool gelu; /* the tanh form, on a result that is stored */
} gander_gpu_linear_op;

/* Copies the host's panels to `values`, which has matrix_bytes of room, in the GPU's order. */
gpu_matrix gander_gpu_place(gander_gpu *gpu, uint8_t *values, const gander_matrix *matrix);

/* Whether a decoder's product of so few rows is one launch, with no library. */
bool gander_gpu_streams(const gander_gpu *gpu, const gpu_matrix *matrix, size_t rows);
/* The most workspace that a product of up to `rows` takes. */
size_t gander_gpu_linear_bytes(const gpu_matrix *matrix, size_t rows);
void gander_gpu_linear(gander_gpu *gpu, const gander_gpu_linear_op *op);
void gander_gpu_pack(gander_gpu *gpu, const pack_job *job, size_t rows);
void gander_gpu_embed(gander_gpu *gpu, const embed_job *job, size_t rows);
