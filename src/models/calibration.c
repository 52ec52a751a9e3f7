/* The forward pass runs over all the windows at once, on a back end that fills each matrix just
 * before its first product. So a matrix is fitted to the errors of those before it too, and the
 * model is never held at a higher precision. */
#include "models/calibration.h"

#include <stdlib.h>

#define WINDOW_PAGES (CALIBRATION_WINDOW / PAGE_TOKENS)

typedef struct {
    gander_backend interface;
    gander_backend *cpu;
    gander_decoder *decoder;
    gander_loader loader;
    size_t rows;
    gander_batch window;
    uint32_t pages[WINDOW_PAGES];
} calibrator;

static void linear(gander_backend *self, const gander_linear_op *op)
{
    calibrator *c = (calibrator *)self;
    c->loader.arena.used = 0;
    c->loader.samples = op;
    gander_decoder_load(c->decoder, &c->loader);
    c->loader.samples = NULL;
    if (!c->loader.status)
        c->cpu->linear(c->cpu, op);
}

/* Each window starts from nothing, and needs one layer's state and cache. */
static void gated_delta(gander_backend *self, gander_rows out, gander_rows in,
                        const gander_delta_weights *weights)
{
    const calibrator *c = (calibrator *)self;
    gander_delta_weights only = *weights;
    only.layer = 0;
    for (size_t row = 0; row < c->rows; row += CALIBRATION_WINDOW) {
        c->cpu->state_copy(c->cpu, c->window.spans[0].state, NULL);
        c->cpu->gated_delta(c->cpu, rows_from(out, row, 0), rows_from(in, row, 0), &only);
    }
}

static void attention(gander_backend *self, gander_rows out, gander_rows in,
                      const gander_attention_weights *weights)
{
    const calibrator *c = (calibrator *)self;
    gander_attention_weights only = *weights;
    only.layer = 0;
    for (size_t row = 0; row < c->rows; row += CALIBRATION_WINDOW)
        c->cpu->attention(c->cpu, rows_from(out, row, 0), rows_from(in, row, 0), &only);
}

static void experts(gander_backend *self, const gander_experts_op *op)
{
    gander_backend *cpu = ((const calibrator *)self)->cpu;
    cpu->experts(cpu, op);
}

static gander_status run(calibrator *c, const gander_token *tokens)
{
    const gander_decoder *d = c->decoder;
    gander_error *error = c->loader.error;
    gander_activations a;
    c->window.rows = CALIBRATION_WINDOW;
    c->window.span_count = 1;
    c->window.spans[0] = (gander_span){{0, CALIBRATION_WINDOW}, .pages = c->pages};
    for (uint32_t row = 0; row < CALIBRATION_WINDOW; row++) {
        c->pages[row / PAGE_TOKENS] = (uint32_t)(row / PAGE_TOKENS);
        for (size_t axis = 0; axis < 3; axis++)
            c->window.positions[row][axis] = row;
    }
    TRY(c->cpu->state_create(c->cpu, &c->window.spans[0].state, error));
    TRY(c->cpu->plan(c->cpu, &c->window, error));
    TRY(gander_decoder_make_rows(&a, d, c->cpu, c->rows, error));

    c->cpu->embed(c->cpu, a.x, &d->embedding, tokens, NULL, c->rows);
    a.backend = &c->interface;
    for (size_t i = 0; i < d->config.layers && !c->loader.status; i++) {
        gander_layer_mix(&d->layers[i], &a, c->rows);
        gander_layer_finish(&d->layers[i], &a, c->rows);
    }
    return c->loader.status;
}

gander_status gander_calibrate(gander_decoder *decoder, const gander_loader *loader,
                               const gander_token *tokens, size_t windows)
{
    calibrator *c = calloc(1, sizeof *c);
    if (!c)
        return gander_out_of_memory(loader->error);
    c->interface = (gander_backend){
        .linear = linear, .gated_delta = gated_delta, .attention = attention, .experts = experts};
    c->decoder = decoder;
    c->loader = *loader;
    c->rows = windows * CALIBRATION_WINDOW;

    gander_cpu unprofiled = *loader->filler;
    unprofiled.profile = NULL;
    gander_backend_shape shape = gander_decoder_shape(decoder, WINDOW_PAGES);
    shape.delta.layers = min_size(shape.delta.layers, 1);
    shape.attention.layers = min_size(shape.attention.layers, 1);
    shape.attention.fp8 = false;
    gander_status status = gander_cpu_backend_create(&c->cpu, &unprofiled, &shape, loader->error);
    if (!status) {
        status = run(c, tokens);
        if (c->window.spans[0].state)
            c->cpu->state_destroy(c->cpu, c->window.spans[0].state);
        c->cpu->destroy(c->cpu);
    }
    free(c);
    return status;
}
