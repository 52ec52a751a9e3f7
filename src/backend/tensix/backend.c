/* A state's memory is on the card, and the conv's weights join it at their first use. Operations
 * return nothing, so a failure waits for the next fetch. */
#include <stdlib.h>

#include "backend/cpu/internal.h"
#include "backend/tensix/tensix.h"
#include "tensix/admit.h"

typedef struct {
    cpu_backend cpu;
    gander_backend inherited;
    gander_tensix *card;
    float *conv_weights; /* [layers][taps][channels], on the card */
    gander_status failure;
    gander_error why;
    bool weights_sent[]; /* [layers] */
} tensix_backend;

static tensix_backend *tensix_of(gander_backend *backend) { return (tensix_backend *)backend; }

/* Once a call has failed, the rest are passed over. */
#define ATTEMPT(t, call, ...) \
    ((t)->failure = (t)->failure ? (t)->failure : call((t)->card, __VA_ARGS__, &(t)->why))

static size_t conv_floats(const gander_delta_shape *d) { return d->taps * delta_channels(d); }

static void destroy(gander_backend *self)
{
    tensix_backend *t = tensix_of(self);
    gander_tensix_free(t->card, t->conv_weights);
    t->inherited.destroy(self);
}

static gander_status fetch(gander_backend *self, gander_rows *host, gander_rows rows, size_t count,
                           gander_error *error)
{
    tensix_backend *t = tensix_of(self);
    return t->failure ? gander_fail(error, GANDER_DEVICE, "%s", t->why.message)
                      : t->inherited.fetch(self, host, rows, count, error);
}

static gander_status state_create(gander_backend *self, gander_state **state, gander_error *error)
{
    tensix_backend *t = tensix_of(self);
    gander_state *made = calloc(1, sizeof *made);
    if (!made)
        return gander_out_of_memory(error);
    void *memory;
    made->memory.bytes = delta_state_bytes(&t->cpu.shape.delta);
    const gander_status status = gander_tensix_alloc(&memory, t->card, made->memory.bytes, error);
    if (status) {
        free(made);
        return status;
    }
    made->memory.data = memory;
    *state = made;
    return GANDER_OK;
}

static void state_destroy(gander_backend *self, gander_state *state)
{
    gander_tensix_free(tensix_of(self)->card, state->memory.data);
    free(state);
}

static void state_copy(gander_backend *self, gander_state *to, const gander_state *from)
{
    ATTEMPT(tensix_of(self), gander_tensix_copy, to->memory.data, from ? from->memory.data : NULL,
            to->memory.bytes);
}

static void state_read(gander_backend *self, float *out, const gander_state *state)
{
    tensix_backend *t = tensix_of(self);
    const gander_delta_shape *d = &t->cpu.shape.delta;
    const gander_delta_args shape = {
        .value_heads = d->value_heads, .key_size = d->key_size, .value_size = d->value_size};
    const float *from = (const float *)state->memory.data;
    for (size_t layer = 0; layer < d->layers; layer++) {
        const size_t cells = layer_state_at(d, layer), window = layer_window_at(d, layer);
        ATTEMPT(t, gander_tensix_copy_state, out + cells, from + cells, &shape);
        ATTEMPT(t, gander_tensix_copy, out + window, from + window,
                (layer_state_at(d, layer + 1) - window) * sizeof(float));
    }
}

static gander_status state_carry(gander_backend *self, gander_state *state, gander_porter porter,
                                 gander_error *error)
{
    gander_tensix *card = tensix_of(self)->card;
    float piece[PORTER_BYTES / sizeof(float)];
    for (size_t at = 0, count; at < state->memory.bytes; at += count) {
        count = min_size(sizeof piece, state->memory.bytes - at);
        if (!porter.loads)
            TRY(gander_tensix_copy(card, piece, state->memory.data + at, count, error));
        porter.carry(porter.user, piece, count);
        if (porter.loads)
            TRY(gander_tensix_copy(card, state->memory.data + at, piece, count, error));
    }
    return GANDER_OK;
}

static void gated_delta(gander_backend *self, gander_rows out, gander_rows in,
                        const gander_delta_weights *weights)
{
    tensix_backend *t = tensix_of(self);
    const gander_delta_shape *d = &t->cpu.shape.delta;
    const span_subset *spans = &t->cpu.step.final;
    gander_delta_weights w = *weights;
    float *resident = t->conv_weights + w.layer * conv_floats(d);
    if (!t->weights_sent[w.layer])
        ATTEMPT(t, gander_tensix_copy, resident, w.conv, conv_floats(d) * sizeof(float));
    t->weights_sent[w.layer] = true;
    w.conv = resident;

    void *windows[GANDER_STEP_ROWS], *states[GANDER_STEP_ROWS];
    gander_conv_args conv = gander_layer_conv(d, spans->batch, in, &w);
    gander_delta_args delta = gander_layer_delta(d, spans->batch, out, in, &w);
    conv.windows = gander_cpu_states_at(windows, &t->cpu, spans, layer_window_at(d, w.layer), true);
    delta.states = gander_cpu_states_at(states, &t->cpu, spans, layer_state_at(d, w.layer), true);
    ATTEMPT(t, gander_tensix_run, &conv, &delta);
}

/* The longest step of either form needs the most of L1. */
static gander_status admit_layers(const gander_tensix *card, const gander_delta_shape *d,
                                  gander_error *error)
{
    const gander_conv_args conv = {.channels = delta_channels(d), .taps = d->taps};
    const gander_delta_args delta = {.key_heads = d->key_heads,
                                     .value_heads = d->value_heads,
                                     .key_size = d->key_size,
                                     .value_size = d->value_size};
    REQUIRE(d->layers, "this model has no delta layers to put on a Tensix card");
    TRY(gander_tensix_admit_shape(card, &conv, &delta, GANDER_EXACT_ROWS, error));
    return gander_tensix_admit_shape(card, &conv, &delta, GANDER_STEP_ROWS, error);
}

gander_status gander_tensix_backend_create(gander_backend **backend, const gander_cpu *cpu,
                                           gander_tensix *card, const gander_backend_shape *shape,
                                           gander_error *error)
{
    const gander_delta_shape *d = &shape->delta;
    TRY(admit_layers(card, d, error));
    TRY(gander_cpu_backend_extend(backend, sizeof(tensix_backend) + d->layers * sizeof(bool), cpu,
                                  shape, error));
    tensix_backend *t = tensix_of(*backend);
    gander_backend *b = &t->cpu.interface;
    t->inherited = *b;
    t->card = card;
    b->destroy = destroy;
    b->fetch = fetch;
    b->state_create = state_create;
    b->state_destroy = state_destroy;
    b->state_copy = state_copy;
    b->state_read = state_read;
    b->state_carry = state_carry;
    b->gated_delta = gated_delta;
    b->keep_rows = NULL;

    void *memory = NULL;
    const gander_status status =
        gander_tensix_alloc(&memory, card, d->layers * conv_floats(d) * sizeof(float), error);
    t->conv_weights = memory;
    if (status) {
        destroy(b);
        *backend = NULL;
    }
    return status;
}
