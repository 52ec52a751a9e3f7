#include "models/mtp.h"

bool gander_mtp_is_stored(const gander_checkpoint *checkpoint)
{
    return gander_checkpoint_find(checkpoint, "mtp.fc.weight");
}

void gander_mtp_load(void *model, gander_loader *l)
{
    gander_mtp *mtp = model;
    const gander_config *c = &mtp->decoder->config;
    gander_loader_enter(l, "mtp.");
    mtp->token_norm = gander_load_norm(c, l, "pre_fc_norm_embedding.weight", c->width);
    mtp->hidden_norm = gander_load_norm(c, l, "pre_fc_norm_hidden.weight", c->width);
    mtp->final_norm = gander_load_norm(c, l, "norm.weight", c->width);
    mtp->join = gander_load_matrix(
        l, &(gander_stack){2 * c->width, {{"fc.weight", c->width}}, .sensitive = true});
    gander_loader_enter(l, "mtp.layers.0.");
    gander_layer_load(&mtp->layer, c, l, false, c->attention.layers);
}

void gander_mtp_widen(gander_backend_shape *shape)
{
    shape->attention.layers++;
    shape->widest_input = max_size(shape->widest_input, 2 * shape->width);
}

gander_status gander_mtp_attach(gander_mtp *mtp, gander_decoder *d, gander_error *error)
{
    gander_backend *b = d->rows.backend;
    const size_t n = GANDER_STEP_ROWS, width = d->config.width;
    const size_t wide = max_size(projection_columns(&mtp->layer.mixer_in), d->config.inner);
    mtp->rows = d->rows;
    TRY(b->rows_create(b, &mtp->rows.wide, (gander_rows_shape){n, wide}, error));
    TRY(b->rows_create(b, &mtp->rows.x, (gander_rows_shape){n, width}, error));
    TRY(b->rows_create(b, &mtp->joined, (gander_rows_shape){n, 2 * width}, error));
    return b->rows_create(b, &d->hidden, (gander_rows_shape){n, width}, error);
}

/* x = fc(norm(embedding) | norm(before)) */
static void join(const gander_mtp *mtp, const gander_batch *batch, const float *const *before)
{
    const gander_decoder *d = mtp->decoder;
    const size_t rows = batch->rows, width = d->config.width;
    const gander_rows x = mtp->rows.x;
    gander_backend *b = mtp->rows.backend;
    b->embed(b, x, &d->embedding, batch->tokens, batch->embeddings, rows);
    b->layer_norm(b, mtp->joined, x, rows, width, mtp->token_norm);
    b->embed(b, x, &d->embedding, batch->tokens, before, rows);
    b->layer_norm(b, rows_from(mtp->joined, 0, width), x, rows, width, mtp->hidden_norm);
    b->linear(b, &(gander_linear_op){x, mtp->joined, rows, .matrix = &mtp->join});
}

void gander_mtp_read(const gander_mtp *mtp, const gander_batch *batch, const float *const *before)
{
    const gander_activations *a = &mtp->rows;
    const size_t queries = attention_queries(&mtp->decoder->config.attention);
    gander_backend *b = a->backend;
    join(mtp, batch, before);
    gander_layer_project(&mtp->layer, a, batch->rows, queries);
    b->attention(b, (gander_rows){0}, a->wide, &mtp->layer.attention);
}

void gander_mtp_predict(const gander_mtp *mtp, const gander_batch *batch,
                        const float *const *before)
{
    const gander_decoder *d = mtp->decoder;
    gander_backend *b = mtp->rows.backend;
    join(mtp, batch, before);
    gander_layer_mix(&mtp->layer, &mtp->rows, batch->rows);
    gander_layer_finish(&mtp->layer, &mtp->rows, batch->rows);
    b->layer_norm(b, d->hidden, mtp->rows.x, batch->rows, d->config.width, mtp->final_norm);
}
