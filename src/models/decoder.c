#include "models/decoder.h"

void gander_decoder_load(void *model, gander_loader *l)
{
    gander_decoder *decoder = model;
    const gander_config *c = &decoder->config;
    bool nested = loader_holds(l, "model.language_model.embed_tokens.weight");
    const char *prefix = nested ? "model.language_model." : "model.";

    for (size_t i = 0, counts[2] = {0}; i < c->layers; i++) {
        gander_loader_enter(l, "%slayers.%zu.", prefix, i);
        gander_layer_load(&decoder->layers[i], c, l, c->is_delta[i], counts[c->is_delta[i]]++);
    }

    gander_loader_enter(l, "%s", prefix);
    decoder->final_norm = gander_load_norm(c, l, "norm.weight", c->width);
    decoder->embedding = gander_load_table(l, "embed_tokens.weight", c->vocabulary, c->width);
    /* As in transformers, a head that is stored is used, whatever the config says. */
    gander_loader_enter(l, "lm_head.");
    decoder->tied = c->tied && !loader_holds(l, "lm_head.weight");
    decoder->head = decoder->tied ? decoder->embedding
                                  : gander_load_table(l, "weight", c->vocabulary, c->width);
}

/* ---- Memory ---- */

static size_t mixed_columns(const gander_config *c)
{
    return max_size(delta_values(&c->delta), c->attention.heads * c->attention.head_size);
}

gander_backend_shape gander_decoder_shape(const gander_decoder *decoder, size_t pages)
{
    const gander_config *c = &decoder->config;
    return (gander_backend_shape){
        .delta = c->delta,
        .attention = c->attention,
        .experts = c->experts,
        .widest_input =
            max_size(max_size(c->width, mixed_columns(c)), max_size(c->inner, c->experts.inner)),
        .pages = pages,
        .width = c->width,
        .vocabulary = c->vocabulary,
    };
}

gander_status gander_decoder_make_rows(gander_activations *a, const gander_decoder *d,
                                       gander_backend *b, size_t count, gander_error *error)
{
    size_t wide = d->config.inner;
    for (size_t i = 0; i < d->config.layers; i++)
        wide = max_size(wide, projection_columns(&d->layers[i].mixer_in));
    a->backend = b;
    TRY(b->rows_create(b, &a->x, (gander_rows_shape){count, d->config.width}, error));
    TRY(b->rows_create(b, &a->wide, (gander_rows_shape){count, wide}, error));
    if (d->config.experts.count)
        TRY(b->rows_create(b, &a->shared, (gander_rows_shape){count, d->config.width}, error));
    const size_t mixed = max_size(mixed_columns(&d->config), d->layers->router.outputs);
    return b->rows_create(b, &a->mixed, (gander_rows_shape){count, mixed}, error);
}

gander_status gander_decoder_attach(gander_decoder *d, gander_backend *b, gander_error *error)
{
    TRY(gander_decoder_make_rows(&d->rows, d, b, GANDER_STEP_ROWS, error));
    return b->rows_create(b, &d->logits,
                          (gander_rows_shape){GANDER_STEP_ROWS, d->config.vocabulary}, error);
}

/* ---- The forward pass ---- */

void gander_decoder_run(const gander_decoder *d, const gander_batch *batch)
{
    const gander_activations *a = &d->rows;
    const gander_layer *last = &d->layers[d->config.layers - 1];
    const size_t rows = batch->rows, outputs = batch->output_count;
    gander_backend *b = a->backend;

    b->embed(b, a->x, &d->embedding, batch->tokens, batch->embeddings, rows);
    for (const gander_layer *layer = d->layers; layer < last; layer++) {
        gander_layer_mix(layer, a, rows);
        gander_layer_finish(layer, a, rows);
    }
    gander_layer_mix(last, a, rows);
    if (d->hidden.data) {
        gander_layer_finish(last, a, rows);
        b->layer_norm(b, d->hidden, a->x, rows, d->config.width, d->final_norm);
    }

    if (!outputs) /* from here on, a row matters only for its logits */
        return;
    b->keep_outputs(b, a->x);
    if (!d->hidden.data) {
        b->keep_outputs(b, a->mixed);
        gander_layer_finish(last, a, outputs);
    }
    b->linear(b, &(gander_linear_op){d->logits, a->x, outputs, d->final_norm, &d->head.matrix,
                                     GANDER_STORE});
}

void gander_decoder_refine(const gander_decoder *d, gander_range outputs)
{
    gander_backend *b = d->rows.backend;
    if (d->head.errors && outputs.count)
        b->linear(b, &(gander_linear_op){rows_from(d->logits, outputs.first, 0),
                                         rows_from(d->rows.x, outputs.first, 0), outputs.count,
                                         d->final_norm, &d->head.rest, GANDER_ADD});
}
