/* Puts operands into the layouts that protocol.h gives, and takes them out. */
#pragma once

#include "kernels/operands.h"
#include "tensix/protocol.h"

/* [CONSTANT_TILES] */
void gander_tensix_constants(float *tiles);

static inline size_t state_floats(const gander_delta_args *d)
{
    return d->value_heads * d->value_size * d->key_size;
}

void gander_tensix_retile_state(float *to, const float *from, const gander_delta_args *shape,
                                bool into_tiles);

/* Some rows of activations, in steps of `height`. */
typedef struct {
    float *data;
    size_t columns, height;
    gander_range rows; /* of the tensors */
} tensix_matrix;

/* A tensor's heads, from a column on. The last step's spare rows are left alone. */
void gander_tensix_put_heads(const tensix_matrix *m, size_t column, const gander_tensor *t,
                             gander_range heads, size_t size);
void gander_tensix_get_heads(const gander_tensor *t, const tensix_matrix *m, gander_range heads,
                             size_t size);

/* One head's gates for one step, into gates_bytes of zeroes. */
void gander_tensix_put_gates(float *gates, const gander_delta_args *d, size_t head,
                             gander_range rows, bool chunked);
