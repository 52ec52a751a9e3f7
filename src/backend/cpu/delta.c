/* A layer of Gated DeltaNet, as two calls of the kernel library. */
#include "backend/cpu/internal.h"

static gander_states in_place(void **each, const cpu_backend *cpu, size_t offset)
{
    for (size_t i = 0; i < cpu->batch->span_count; i++)
        each[i] = (float *)cpu->batch->spans[i].state->memory.data + offset;
    return (gander_states){.in.each = each, .out.each = each};
}

void gander_cpu_gated_delta(gander_backend *self, gander_rows out, gander_rows in,
                            const gander_delta_weights *w)
{
    cpu_backend *cpu = cpu_of(self);
    const gander_delta_shape *shape = &cpu->shape.delta;
    const size_t rows = cpu->batch->rows, keys = delta_keys(shape), values = delta_values(shape);
    const size_t channels = delta_channels(shape), cells = values * shape->key_size;
    const size_t layer = w->layer * delta_layer_floats(shape);
    void *each[GANDER_STEP_ROWS];

    cpu->phase = (phase){"conv", GANDER_MEMORY_BOUND,
                         (double)((rows + 2 * shape->taps) * channels * sizeof(float))};
    const gander_conv_args conv = {
        .batch = cpu->step.batch,
        .channels = channels,
        .taps = shape->taps,
        .x = columns_of(in, 0, 1),
        .out = columns_of(in, 0, 1),
        .weight = gander_dense(w->conv, GANDER_FLOAT32, channels, 1),
        .windows = in_place(each, cpu, layer + cells),
    };
    planned(gander_conv(cpu->runtime, &conv, NULL));

    cpu->phase = rows == cpu->batch->span_count
                     ? (phase){"delta, recurrent", GANDER_MEMORY_BOUND,
                               (double)(rows * cells * sizeof(float))}
                     : (phase){"delta", GANDER_FLOAT_BOUND, (double)(rows * cells * 6)};
    const gander_delta_args delta = {
        .batch = cpu->step.batch,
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
        .states = in_place(each, cpu, layer),
        .l2_norm = true,
        .a_log = w->a_log,
        .dt_bias = w->dt_bias,
        .beta_sigmoid = 1,
        .norm_weight = w->out_norm.weight,
        .norm_epsilon = w->out_norm.epsilon,
    };
    planned(gander_delta(cpu->runtime, &delta, NULL));
}
