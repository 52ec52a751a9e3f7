#include "models/tower.h"

typedef struct {
    const char *prefix, *probe_name; /* a tower that is saved alone has no prefix */
    const char *layers, *attention_norm, *q, *k, *v, *out, *mlp_norm, *up, *down;
    const char *entry, *positions, *final_norm;
} tower_names;

#define SIGLIP_BLOCK                                                                             \
    "encoder.layers", "layer_norm1", "self_attn.q_proj.weight", "self_attn.k_proj.weight",       \
        "self_attn.v_proj.weight", "self_attn.out_proj.weight", "layer_norm2", "mlp.fc1.weight", \
        "mlp.fc2.weight"

static const tower_names families[] = {
    [TOWER_SIGLIP_IMAGE] = {"vision_model.", "post_layernorm.weight", SIGLIP_BLOCK,
                            "embeddings.patch_embedding.weight",
                            "embeddings.position_embedding.weight", "post_layernorm"},
    [TOWER_SIGLIP_TEXT] = {"text_model.", "final_layer_norm.weight", SIGLIP_BLOCK,
                           "embeddings.token_embedding.weight",
                           "embeddings.position_embedding.weight", "final_layer_norm"},
    [TOWER_VIT] = {"vit.", "layernorm.weight", "encoder.layer", "layernorm_before",
                   "attention.attention.query.weight", "attention.attention.key.weight",
                   "attention.attention.value.weight", "attention.output.dense.weight",
                   "layernorm_after", "intermediate.dense.weight", "output.dense.weight",
                   "embeddings.patch_embeddings.projection.weight",
                   "embeddings.position_embeddings", "layernorm"},
    [TOWER_QWEN] = {"model.visual.", "merger.norm.weight", "blocks", "norm1", "attn.qkv.weight",
                    NULL, NULL, "attn.proj.weight", "norm2", "mlp.linear_fc1.weight",
                    "mlp.linear_fc2.weight", "patch_embed.proj.weight", "pos_embed.weight",
                    "merger.norm"},
};

/* Ollama's files keep a Qwen tower's queries, keys and values apart. */
static tower_names names_of(gander_tower_kind kind, const gander_loader *l)
{
    tower_names names = families[kind];
    if (loader_holds(l, "model.visual.blocks.0.attn.k.weight")) {
        names.q = "attn.q.weight";
        names.k = "attn.k.weight";
        names.v = "attn.v.weight";
    }
    return names;
}

static gander_matrix load_biased(gander_loader *l, const char *name, size_t outputs, size_t inputs,
                                 bool exact)
{
    return gander_load_matrix(
        l, &(gander_stack){inputs, {{name, outputs}}, .exact = exact, .biased = true});
}

/* In a pooling head, a few rows decide the whole result. */
static void load_block(gander_block *b, const gander_tower_config *c, const tower_names *n,
                       bool pools, gander_loader *l)
{
    const size_t width = c->width;
    gander_stack qkv = {
        width,
        {{n->q, n->k ? width : 3 * width}, {n->k, n->k ? width : 0}, {n->v, n->k ? width : 0}},
        .biased = true};
    if (n->attention_norm)
        b->attention_norm = gander_load_layer_norm(l, n->attention_norm, width, c->epsilon);
    b->qkv = gander_load_matrix(l, &qkv);
    b->out = load_biased(l, n->out, width, width, pools);
    b->mlp_norm = gander_load_layer_norm(l, n->mlp_norm, width, c->epsilon);
    b->up = load_biased(l, n->up, c->inner, width, pools);
    b->down = load_biased(l, n->down, width, c->inner, pools);
}

static void load_exit(gander_tower *t, gander_loader *l)
{
    static const tower_names pooling = {.q = "head.attention.in_proj_weight",
                                        .out = "head.attention.out_proj.weight",
                                        .mlp_norm = "head.layernorm",
                                        .up = "head.mlp.fc1.weight",
                                        .down = "head.mlp.fc2.weight"};
    const gander_tower_config *c = &t->config;
    const size_t merged = MERGE_SIDE * MERGE_SIDE * c->width;
    switch (c->kind) {
    case TOWER_SIGLIP_IMAGE:
        t->query = gander_load_vector(l, "head.probe", c->width, 0);
        load_block(&t->pool, c, &pooling, true, l);
        break;
    case TOWER_SIGLIP_TEXT:
        t->head = load_biased(l, "head.weight", c->outputs, c->width, true);
        break;
    case TOWER_VIT:
        t->query = gander_load_vector(l, "embeddings.cls_token", c->width, 0);
        gander_loader_enter(l, "classifier.");
        if (c->classes)
            t->head = load_biased(l, "weight", c->classes, c->width, true);
        break;
    case TOWER_QWEN:
        t->pool.up = load_biased(l, "merger.linear_fc1.weight", merged, merged, false);
        t->pool.down = load_biased(l, "merger.linear_fc2.weight", c->outputs, merged, false);
        break;
    }
}

void gander_tower_load(void *model, gander_loader *l)
{
    gander_tower *t = model;
    const gander_tower_config *c = &t->config;
    const tower_names found = names_of(c->kind, l), *names = &found;
    const char *prefix = loader_holds(l, names->probe_name) ? "" : names->prefix;

    gander_loader_enter(l, "%s", prefix);
    if (c->kind == TOWER_SIGLIP_TEXT)
        t->entry = gander_load_matrix(
            l, &(gander_stack){c->width, {{names->entry, c->vocabulary}}, .vocabulary = true});
    else
        t->entry = load_biased(l, names->entry, c->width, tower_patch_values(c), true);
    t->positions = gander_load_vector(l, names->positions, c->positions * c->width, 0);
    for (size_t i = 0; i < c->layers; i++) {
        gander_loader_enter(l, "%s%s.%zu.", prefix, names->layers, i);
        load_block(&t->blocks[i], c, names, false, l);
    }
    gander_loader_enter(l, "%s", prefix);
    t->final_norm = gander_load_layer_norm(l, names->final_norm, c->width, c->epsilon);
    load_exit(t, l);
}
