/* A layer of Gated DeltaNet, as two calls of the kernel library.
 *
 * Tentative rows leave their states alone. Each layer keeps its conv's inputs and its rule's trace,
 * and the rows that are kept are taken through those again. */
#include "backend/cpu/internal.h"

/* Of one layer: the conv's inputs as [rows][channels], then the trace. */
static size_t trace_layer_floats(const cpu_backend *cpu)
{
    const gander_delta_shape *d = &cpu->shape.delta;
    const gander_delta_args sizes = {.key_size = d->key_size, .value_size = d->value_size};
    return cpu->step.tentative.batch.rows *
           (delta_channels(d) + d->value_heads * trace_floats(&sizes));
}

static gander_rows saved_inputs(const cpu_backend *cpu, size_t layer)
{
    return (gander_rows){(float *)cpu->traces.data + layer * trace_layer_floats(cpu),
                         delta_channels(&cpu->shape.delta)};
}

static float *saved_trace(const cpu_backend *cpu, size_t layer)
{
    return row_at(saved_inputs(cpu, layer), cpu->step.tentative.batch.rows);
}

static void choose_spans(span_subset *subset, const gander_batch *batch, bool tentative)
{
    size_t count = 0, end = 0;
    for (size_t i = 0; i < batch->span_count; i++) {
        const gander_range rows = batch->spans[i].rows;
        if (batch->spans[i].tentative != tentative)
            continue;
        subset->spans[count] = i;
        subset->starts[count] = (int32_t)rows.first;
        subset->lengths[count++] = (int32_t)rows.count;
        end = range_end(rows);
    }
    subset->starts[count] = (int32_t)end;
    subset->batch = (gander_ragged){count, end, subset->starts, subset->lengths};
}

gander_status gander_cpu_plan_delta(cpu_backend *cpu, gander_error *error)
{
    choose_spans(&cpu->step.final, cpu->batch, false);
    choose_spans(&cpu->step.tentative, cpu->batch, true);
    const size_t bytes = cpu->shape.delta.layers * trace_layer_floats(cpu) * sizeof(float);
    if (bytes <= cpu->traces.bytes)
        return GANDER_OK;
    gander_region_release(&cpu->traces);
    return gander_region_reserve(&cpu->traces, 2 * bytes) ? GANDER_OK : gander_out_of_memory(error);
}

gander_states gander_cpu_states_at(void **each, const cpu_backend *cpu, const span_subset *subset,
                                   size_t offset, bool advances)
{
    for (size_t i = 0; i < subset->batch.sequences; i++)
        each[i] = (float *)cpu->batch->spans[subset->spans[i]].state->memory.data + offset;
    return advances ? in_place(each) : (gander_states){.in.each = each};
}

static void run_subset(cpu_backend *cpu, const span_subset *subset, gander_rows out, gander_rows in,
                       const gander_delta_weights *w)
{
    const gander_delta_shape *shape = &cpu->shape.delta;
    const size_t channels = delta_channels(shape), cells = delta_values(shape) * shape->key_size;
    const size_t sequences = subset->batch.sequences;
    const bool advances = subset == &cpu->step.final;
    void *each[GANDER_STEP_ROWS];
    size_t rows = 0;
    for (size_t i = 0; i < sequences; i++)
        rows += (size_t)subset->lengths[i];
    if (!rows)
        return;

    cpu->phase = (phase){"conv", GANDER_MEMORY_BOUND,
                         (double)((rows + 2 * shape->taps) * channels * sizeof(float))};
    gander_conv_args conv = gander_layer_conv(shape, subset->batch, in, w);
    conv.windows =
        gander_cpu_states_at(each, cpu, subset, layer_window_at(shape, w->layer), advances);
    planned(gander_conv(cpu->runtime, &conv, NULL));

    cpu->phase = rows == sequences || !advances
                     ? (phase){"delta, recurrent", GANDER_MEMORY_BOUND,
                               (double)(sequences * cells * sizeof(float))}
                     : (phase){"delta", GANDER_FLOAT_BOUND, (double)(rows * cells * 6)};
    gander_delta_args delta = gander_layer_delta(shape, subset->batch, out, in, w);
    delta.states =
        gander_cpu_states_at(each, cpu, subset, layer_state_at(shape, w->layer), advances);
    delta.round_to_bf16 = cpu->shape.rounds;
    delta.trace = advances ? NULL : saved_trace(cpu, w->layer);
    planned(gander_delta(cpu->runtime, &delta, NULL));
}

void gander_cpu_gated_delta(gander_backend *self, gander_rows out, gander_rows in,
                            const gander_delta_weights *w)
{
    cpu_backend *cpu = cpu_of(self);
    const span_subset *tentative = &cpu->step.tentative;
    for (size_t i = 0; i < tentative->batch.sequences; i++) {
        const gander_range rows = cpu->batch->spans[tentative->spans[i]].rows;
        const gander_rows saved = saved_inputs(cpu, w->layer);
        for (size_t row = rows.first; row < range_end(rows); row++)
            memcpy(row_at(saved, row), row_at(in, row), saved.stride * sizeof(float));
    }
    run_subset(cpu, &cpu->step.final, out, in, w);
    run_subset(cpu, tentative, out, in, w);
}

static void roll_window(const cpu_backend *cpu, const gander_span *span, size_t layer, size_t rows)
{
    const gander_delta_shape *d = &cpu->shape.delta;
    const size_t channels = delta_channels(d), fresh = min_size(rows, d->taps - 1);
    const size_t old = (d->taps - 1 - fresh) * channels;
    float *window = (float *)span->state->memory.data + layer_window_at(d, layer);
    memmove(window, window + fresh * channels, old * sizeof(float));
    memcpy(window + old, row_at(saved_inputs(cpu, layer), span->rows.first + rows - fresh),
           fresh * channels * sizeof(float));
}

void gander_cpu_keep_rows(gander_backend *self, const size_t *kept)
{
    cpu_backend *cpu = cpu_of(self);
    const gander_delta_shape *d = &cpu->shape.delta;
    span_subset *subset = &cpu->step.tentative;
    const size_t sequences = subset->batch.sequences;
    void *each[GANDER_STEP_ROWS];
    for (size_t i = 0; i < sequences; i++)
        subset->lengths[i] = (int32_t)kept[subset->spans[i]];

    cpu->phase = (phase){"delta, replayed", GANDER_MEMORY_BOUND,
                         (double)(sequences * delta_layer_floats(d) * sizeof(float))};
    for (size_t layer = 0; sequences && layer < d->layers; layer++) {
        for (size_t i = 0; i < sequences; i++)
            roll_window(cpu, &cpu->batch->spans[subset->spans[i]], layer, kept[subset->spans[i]]);
        const gander_delta_args delta = {
            subset->batch,
            d->key_heads,
            d->value_heads,
            d->key_size,
            d->value_size,
            .states = gander_cpu_states_at(each, cpu, subset, layer_state_at(d, layer), true),
            .trace = saved_trace(cpu, layer)};
        planned(gander_delta_replay(cpu->runtime, &delta, NULL));
    }
}
