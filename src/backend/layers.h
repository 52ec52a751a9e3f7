/* A decoder's layers in the kernel library's terms, for any back end. */
#pragma once

#include "backend/backend.h"
#include "kernels/operands.h"

static inline gander_tensor columns_of(gander_rows rows, size_t first, size_t head_stride)
{
    return (gander_tensor){rows.data ? rows.data + first : NULL, GANDER_FLOAT32, rows.stride,
                           head_stride};
}

/* Where a layer's state and window lie in a gander_state, in floats. */
static inline size_t layer_state_at(const gander_delta_shape *d, size_t layer)
{
    return layer * delta_layer_floats(d);
}

static inline size_t layer_window_at(const gander_delta_shape *d, size_t layer)
{
    return layer_state_at(d, layer) + delta_values(d) * d->key_size;
}

static inline gander_states in_place(void *const *each)
{
    return (gander_states){.in.each = each, .out.each = each};
}

/* The conv works in place. Both lack their states. */
gander_conv_args gander_layer_conv(const gander_delta_shape *shape, gander_ragged batch,
                                   gander_rows in, const gander_delta_weights *weights);
gander_delta_args gander_layer_delta(const gander_delta_shape *shape, gander_ragged batch,
                                     gander_rows out, gander_rows in,
                                     const gander_delta_weights *weights);

/* Sets the tensors of `args`, and returns the call that appends their keys and values. */
gander_cache_write_args gander_layer_attention(gander_attention_args *args,
                                               const gander_attention_shape *shape, gander_rows out,
                                               gander_rows in);
/* Each row's cosines, then its sines. */
void gander_layer_turns(gander_rows turns, const gander_attention_shape *shape,
                        const gander_batch *batch);

/* An encoder's attention, without its tensors' addresses and strides. */
gander_attention_args gander_window_args(gander_windows windows, size_t queries);
/* With them. `kv` is each row's k | v. */
gander_attention_args gander_window_attention(gander_windows windows, size_t queries,
                                              gander_tensor out, gander_tensor q, gander_tensor kv);
