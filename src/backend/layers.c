#include "backend/layers.h"

#include <math.h>

gander_conv_args gander_layer_conv(const gander_delta_shape *shape, gander_ragged batch,
                                   gander_rows in, const gander_delta_weights *w)
{
    return (gander_conv_args){
        .batch = batch,
        .channels = delta_channels(shape),
        .taps = shape->taps,
        .x = columns_of(in, 0, 1),
        .out = columns_of(in, 0, 1),
        .weight = gander_dense(w->conv, GANDER_FLOAT32, delta_channels(shape), 1),
    };
}

gander_delta_args gander_layer_delta(const gander_delta_shape *shape, gander_ragged batch,
                                     gander_rows out, gander_rows in, const gander_delta_weights *w)
{
    const size_t keys = delta_keys(shape), values = delta_values(shape),
                 channels = delta_channels(shape);
    return (gander_delta_args){
        .batch = batch,
        .key_heads = shape->key_heads,
        .value_heads = shape->value_heads,
        .key_size = shape->key_size,
        .value_size = shape->value_size,
        .q = columns_of(in, 0, shape->key_size),
        .k = columns_of(in, keys, shape->key_size),
        .v = columns_of(in, 2 * keys, shape->value_size),
        .gate = columns_of(in, channels, shape->value_size),
        .beta = columns_of(in, channels + values, 1),
        .g = columns_of(in, channels + values + shape->value_heads, 1),
        .out = columns_of(out, 0, shape->value_size),
        .l2_norm = true,
        .a_log = w->a_log,
        .dt_bias = w->dt_bias,
        .beta_sigmoid = 1,
        .norm_weight = w->out_norm.weight,
        .norm_epsilon = w->out_norm.epsilon,
    };
}

gander_cache_write_args gander_layer_attention(gander_attention_args *args,
                                               const gander_attention_shape *a, gander_rows out,
                                               gander_rows in)
{
    const size_t size = a->head_size, queries = attention_queries(a);
    args->q = columns_of(in, 0, a->gated ? 2 * size : size);
    args->out = columns_of(out, 0, size);
    if (a->gated)
        args->gate = columns_of(in, size, 2 * size);
    return (gander_cache_write_args){args->batch, columns_of(in, queries, size),
                                     columns_of(in, queries + a->kv_heads * size, size),
                                     args->cache};
}

/* The angles are fp32 products, as in the reference. */
void gander_layer_turns(gander_rows turns, const gander_attention_shape *shape,
                        const gander_batch *batch)
{
    const size_t pairs = shape->rope_pairs;
    for (size_t i = 0; i < pairs; i++) {
        const float frequency = 1 / powf((float)shape->rope_theta, (float)i / (float)pairs);
        const size_t axis = i / 3 < shape->rope_sections[i % 3] ? i % 3 : 0;
        for (size_t row = 0; row < batch->rows; row++) {
            const float angle = (float)batch->positions[row][axis] * frequency;
            row_at(turns, row)[i] = cosf(angle);
            row_at(turns, row)[pairs + i] = sinf(angle);
        }
    }
}

gander_attention_args gander_window_args(gander_windows w, size_t queries)
{
    return (gander_attention_args){
        .batch = {w.count, w.count * queries},
        .heads = w.heads,
        .cache = {GANDER_FLOAT32, w.count, w.rows, w.heads, w.head_size,
                  .keys = {NULL, 0, 2 * w.heads * w.head_size, w.head_size}},
        .round_to_bf16 = true,
    };
}

gander_attention_args gander_window_attention(gander_windows w, size_t queries, gander_tensor out,
                                              gander_tensor q, gander_tensor kv)
{
    gander_attention_args args = gander_window_args(w, queries);
    args.q = q;
    args.out = out;
    args.q.head_stride = args.out.head_stride = w.head_size;
    args.cache.type = kv.type;
    args.cache.keys = args.cache.values =
        (gander_paged){kv.data, w.rows * kv.row_stride, kv.row_stride, w.head_size};
    args.cache.values.data = element_at(kv.data, kv.type, w.heads * w.head_size);
    return args;
}
