#include "models/decoder.h"

/* ---- Weights ---- */

static gander_norm load_norm(const gander_config *c, gander_loader *l, const char *name,
                             size_t size)
{
    return (gander_norm){gander_load_vector(l, name, size, c->centred_norms ? 1 : 0), c->epsilon};
}

static gander_matrix load_plain(gander_loader *l, const char *name, size_t outputs, size_t inputs)
{
    return gander_load_matrix(l, &(gander_stack){.inputs = inputs, .parts = {{name, outputs}}});
}

static void load_delta(gander_layer *layer, const gander_config *c, gander_loader *l)
{
    const gander_delta_shape *d = &c->delta;
    gander_stack projections = {
        .inputs = c->width,
        .parts = {{"linear_attn.in_proj_qkv.weight", delta_channels(d)},
                  {"linear_attn.in_proj_z.weight", delta_values(d)},
                  {"linear_attn.in_proj_b.weight", d->value_heads},
                  {"linear_attn.in_proj_a.weight", d->value_heads}},
    };
    layer->mixer_in = gander_load_matrix(l, &projections);
    gander_delta_weights *w = &layer->delta;
    w->conv = gander_load_conv(l, "linear_attn.conv1d.weight", delta_channels(d), d->taps);
    w->a_log = gander_load_vector(l, "linear_attn.A_log", d->value_heads, 0);
    w->dt_bias = gander_load_vector(l, "linear_attn.dt_bias", d->value_heads, 0);
    w->out_norm.weight = gander_load_vector(l, "linear_attn.norm.weight", d->value_size, 0);
    w->out_norm.epsilon = c->epsilon;
    layer->mixer_out = load_plain(l, "linear_attn.out_proj.weight", c->width, delta_values(d));
}

static void load_attention(gander_layer *layer, const gander_config *c, gander_loader *l)
{
    const gander_attention_shape *a = &c->attention;
    gander_stack projections = {
        .inputs = c->width,
        .parts = {{"self_attn.q_proj.weight", attention_queries(a)},
                  {"self_attn.k_proj.weight", a->kv_heads * a->head_size},
                  {"self_attn.v_proj.weight", a->kv_heads * a->head_size}},
    };
    layer->mixer_in = gander_load_matrix(l, &projections);
    if (c->head_norms) {
        layer->attention.q_norm = load_norm(c, l, "self_attn.q_norm.weight", a->head_size);
        layer->attention.k_norm = load_norm(c, l, "self_attn.k_norm.weight", a->head_size);
    }
    layer->mixer_out = load_plain(l, "self_attn.o_proj.weight", c->width, a->heads * a->head_size);
}

static void load_mlp(gander_layer *layer, const gander_config *c, gander_loader *l)
{
    gander_stack gate_up = {
        .inputs = c->width,
        .parts = {{"mlp.gate_proj.weight", c->inner}, {"mlp.up_proj.weight", c->inner}},
        .paired = true,
    };
    layer->mlp_norm = load_norm(c, l, "post_attention_layernorm.weight", c->width);
    layer->gate_up = gander_load_matrix(l, &gate_up);
    layer->down = load_plain(l, "mlp.down_proj.weight", c->width, c->inner);
}

static gander_matrix load_vocabulary(const gander_config *c, gander_loader *l, const char *name)
{
    gander_stack table = {.inputs = c->width, .parts = {{name, c->vocabulary}}, .vocabulary = true};
    return gander_load_matrix(l, &table);
}

void gander_decoder_load(void *model, gander_loader *l)
{
    gander_decoder *decoder = model;
    const gander_config *c = &decoder->config;
    bool nested = loader_holds(l, "model.language_model.embed_tokens.weight");
    const char *prefix = nested ? "model.language_model." : "model.";

    for (size_t i = 0, deltas = 0; i < c->layers; i++) {
        gander_layer *layer = &decoder->layers[i];
        gander_loader_enter(l, "%slayers.%zu.", prefix, i);
        layer->mixer_norm = load_norm(c, l, "input_layernorm.weight", c->width);
        if (c->is_delta[i]) {
            layer->delta.layer = deltas++;
            load_delta(layer, c, l);
        } else {
            layer->attention.layer = i - deltas;
            load_attention(layer, c, l);
        }
        load_mlp(layer, c, l);
    }

    gander_loader_enter(l, "%s", prefix);
    decoder->final_norm = load_norm(c, l, "norm.weight", c->width);
    decoder->embedding = load_vocabulary(c, l, "embed_tokens.weight");
    /* As in transformers, a head that is stored is used, whatever the config says. */
    gander_loader_enter(l, "lm_head.");
    decoder->tied = c->tied && !loader_holds(l, "lm_head.weight");
    decoder->head = decoder->tied ? decoder->embedding : load_vocabulary(c, l, "weight");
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
        .widest_input = max_size(max_size(c->width, c->inner), mixed_columns(c)),
        .pages = pages,
        .width = c->width,
        .vocabulary = c->vocabulary,
    };
}

gander_status gander_decoder_attach(gander_decoder *d, gander_backend *b, gander_error *error)
{
    size_t wide = d->config.inner;
    for (size_t i = 0; i < d->config.layers; i++)
        wide = max_size(wide, d->layers[i].mixer_in.outputs);
    d->backend = b;
    const size_t n = GANDER_STEP_ROWS;
    TRY(b->rows_create(b, &d->x, (gander_rows_shape){n, d->config.width}, error));
    TRY(b->rows_create(b, &d->wide, (gander_rows_shape){n, wide}, error));
    TRY(b->rows_create(b, &d->mixed, (gander_rows_shape){n, mixed_columns(&d->config)}, error));
    return b->rows_create(b, &d->logits, (gander_rows_shape){n, d->config.vocabulary}, error);
}

/* ---- The forward pass ---- */

void gander_decoder_run(const gander_decoder *d, const gander_batch *batch)
{
    typedef gander_linear_op linear;
    const gander_norm none = {0};
    gander_backend *b = d->backend;
    size_t rows = batch->rows;

    b->embed(b, d->x, &d->embedding, batch->tokens, batch->embeddings, rows);
    for (size_t i = 0; i < d->config.layers; i++) {
        const gander_layer *w = &d->layers[i];

        /* x += out(mixer(in(norm(x)))) */
        b->linear(b, &(linear){d->wide, d->x, rows, w->mixer_norm, &w->mixer_in, GANDER_STORE});
        if (d->config.is_delta[i])
            b->gated_delta(b, d->mixed, d->wide, &w->delta);
        else
            b->attention(b, d->mixed, d->wide, &w->attention);
        if (i + 1 == d->config.layers) { /* from here on, a row matters only for its logits */
            if (!(rows = batch->output_count))
                return;
            b->keep_outputs(b, d->x);
            b->keep_outputs(b, d->mixed);
        }
        b->linear(b, &(linear){d->x, d->mixed, rows, none, &w->mixer_out, GANDER_ADD});

        /* x += down(silu(gate(norm(x))) * up(norm(x))) */
        b->linear(b, &(linear){d->wide, d->x, rows, w->mlp_norm, &w->gate_up, GANDER_SWIGLU});
        b->linear(b, &(linear){d->x, d->wide, rows, none, &w->down, GANDER_ADD});
    }
    b->linear(b, &(linear){d->logits, d->x, rows, d->final_norm, &d->head, GANDER_STORE});
}
