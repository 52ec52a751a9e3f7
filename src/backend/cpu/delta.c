/* A layer of Gated DeltaNet, as two calls of the kernel library. */
#include "backend/cpu/internal.h"

static gander_states states_at(void **each, const cpu_backend *cpu, size_t offset)
{
    for (size_t i = 0; i < cpu->batch->span_count; i++)
        each[i] = (float *)cpu->batch->spans[i].state->memory.data + offset;
    return in_place(each);
}

void gander_cpu_gated_delta(gander_backend *self, gander_rows out, gander_rows in,
                            const gander_delta_weights *w)
{
    cpu_backend *cpu = cpu_of(self);
    const gander_delta_shape *shape = &cpu->shape.delta;
    const size_t rows = cpu->batch->rows, channels = delta_channels(shape);
    const size_t cells = delta_values(shape) * shape->key_size;
    void *each[GANDER_STEP_ROWS];

    cpu->phase = (phase){"conv", GANDER_MEMORY_BOUND,
                         (double)((rows + 2 * shape->taps) * channels * sizeof(float))};
    gander_conv_args conv = gander_layer_conv(shape, cpu->step.batch, in, w);
    conv.windows = states_at(each, cpu, layer_window_at(shape, w->layer));
    planned(gander_conv(cpu->runtime, &conv, NULL));

    cpu->phase = rows == cpu->batch->span_count
                     ? (phase){"delta, recurrent", GANDER_MEMORY_BOUND,
                               (double)(rows * cells * sizeof(float))}
                     : (phase){"delta", GANDER_FLOAT_BOUND, (double)(rows * cells * 6)};
    gander_delta_args delta = gander_layer_delta(shape, cpu->step.batch, out, in, w);
    delta.states = states_at(each, cpu, layer_state_at(shape, w->layer));
    planned(gander_delta(cpu->runtime, &delta, NULL));
}
