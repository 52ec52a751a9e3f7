#include "models/layer.h"

gander_norm gander_load_norm(const gander_config *c, gander_loader *l, const char *name,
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
    layer->mixer_in = gander_load_projections(l, &projections);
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
        .sensitive = true,
    };
    layer->mixer_in = gander_load_projections(l, &projections);
    if (c->head_norms) {
        layer->attention.q_norm = gander_load_norm(c, l, "self_attn.q_norm.weight", a->head_size);
        layer->attention.k_norm = gander_load_norm(c, l, "self_attn.k_norm.weight", a->head_size);
    }
    layer->mixer_out = load_plain(l, "self_attn.o_proj.weight", c->width, a->heads * a->head_size);
}

static void load_experts(gander_layer *layer, const gander_config *c, gander_loader *l)
{
    const gander_experts_shape *e = &c->experts;
    layer->experts_gate_up = gander_load_matrix(
        l, &(gander_stack){c->width,
                           {{"gate_proj.weight", e->inner}, {"up_proj.weight", e->inner}},
                           .paired = true,
                           .experts = e->count,
                           "mlp.experts.gate_up_proj"});
    layer->experts_down = gander_load_matrix(l, &(gander_stack){e->inner,
                                                                {{"down_proj.weight", c->width}},
                                                                .sensitive = true,
                                                                .experts = e->count,
                                                                "mlp.experts.down_proj"});
}

static void load_mlp(gander_layer *layer, const gander_config *c, gander_loader *l)
{
    static const char *const dense[] = {"mlp.gate_proj.weight", "mlp.up_proj.weight",
                                        "mlp.down_proj.weight"};
    static const char *const shared[] = {"mlp.shared_expert.gate_proj.weight",
                                         "mlp.shared_expert.up_proj.weight",
                                         "mlp.shared_expert.down_proj.weight"};
    const char *const *names = c->experts.count ? shared : dense;
    layer->mlp_norm = gander_load_norm(c, l, "post_attention_layernorm.weight", c->width);
    layer->gate_up = gander_load_matrix(
        l, &(gander_stack){c->width, {{names[0], c->inner}, {names[1], c->inner}}, .paired = true});
    layer->down =
        gander_load_matrix(l, &(gander_stack){c->inner, {{names[2], c->width}}, .sensitive = true});
    if (!c->experts.count)
        return;
    layer->router = gander_load_matrix(l, &(gander_stack){c->width,
                                                          {{"mlp.gate.weight", c->experts.count},
                                                           {"mlp.shared_expert_gate.weight", 1}},
                                                          .exact = true});
    load_experts(layer, c, l);
}

void gander_layer_load(gander_layer *layer, const gander_config *c, gander_loader *l, bool is_delta,
                       size_t index)
{
    layer->is_delta = is_delta;
    layer->delta.layer = layer->attention.layer = index;
    layer->mixer_norm = gander_load_norm(c, l, "input_layernorm.weight", c->width);
    (is_delta ? load_delta : load_attention)(layer, c, l);
    load_mlp(layer, c, l);
}

size_t gander_layer_idle_bytes(const gander_layer *w, const gander_config *c)
{
    const gander_experts_shape *e = &c->experts;
    if (!e->count)
        return 0;
    return (matrix_bytes(&w->experts_gate_up) + matrix_bytes(&w->experts_down)) / e->count *
           (e->count - e->chosen);
}

size_t gander_layer_active_weights(const gander_layer *w, const gander_config *c)
{
    return c->width * (w->mixer_in.outputs + w->mixer_out.format.inputs + w->router.outputs +
                       3 * (c->inner + c->experts.chosen * c->experts.inner));
}

typedef gander_linear_op linear;

/* In order, since each matrix writes whole panels. */
void gander_layer_project(const gander_layer *w, const gander_activations *a, size_t rows,
                          size_t first)
{
    for (size_t i = 0, at = 0; i < w->mixer_in.count; at += w->mixer_in.matrices[i++].outputs) {
        const gander_matrix *whole = &w->mixer_in.matrices[i];
        const size_t skipped = less_or_zero(first, at);
        if (skipped >= whole->outputs)
            continue;
        const gander_matrix tail = skipped ? matrix_tail(*whole, skipped) : *whole;
        a->backend->linear(a->backend,
                           &(linear){rows_from(a->wide, 0, at + skipped), a->x, rows, w->mixer_norm,
                                     skipped ? &tail : whole, GANDER_STORE});
    }
}

/* x += out(mixer(in(norm(x)))) */
void gander_layer_mix(const gander_layer *w, const gander_activations *a, size_t rows)
{
    gander_backend *b = a->backend;
    gander_layer_project(w, a, rows, 0);
    if (w->is_delta)
        b->gated_delta(b, a->mixed, a->wide, &w->delta);
    else
        b->attention(b, a->mixed, a->wide, &w->attention);
}

void gander_layer_finish(const gander_layer *w, const gander_activations *a, size_t rows)
{
    const gander_norm none = {0};
    gander_backend *b = a->backend;
    b->linear(b, &(linear){a->x, a->mixed, rows, none, &w->mixer_out, GANDER_ADD});

    /* x += down(silu(gate(norm(x))) * up(norm(x))) */
    b->linear(b, &(linear){a->wide, a->x, rows, w->mlp_norm, &w->gate_up, GANDER_SWIGLU});
    if (!w->router.outputs) {
        b->linear(b, &(linear){a->x, a->wide, rows, none, &w->down, GANDER_ADD});
        return;
    }
    /* In a mixture, that is the shared expert. */
    b->linear(b, &(linear){a->shared, a->wide, rows, none, &w->down, GANDER_STORE});
    b->linear(b, &(linear){a->mixed, a->x, rows, w->mlp_norm, &w->router, GANDER_STORE});
    b->experts(b, &(gander_experts_op){a->x, a->mixed, a->shared, rows, w->mlp_norm,
                                       &w->experts_gate_up, &w->experts_down});
}
