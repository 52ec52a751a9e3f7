/* From a GGUF's tensors to views of them, under the original's names and conventions. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "format/blocks.h"
#include "format/gguf/original.h"

/* What the converter did. */
typedef enum {
    NOTHING,
    ADDED_ONE,     /* to a Qwen's norms, except those that Ollama keeps under mtp. */
    PAIRED_ROWS,   /* in a llama's heads, so that RoPE turns neighbours */
    TILED_ROWS,    /* value heads go from [key head][repeat] to [repeat][key head] */
    TILED_VALUES,  /* the same, after the rows of queries and keys */
    TILED_FILTERS, /* the same, and the middle axis is dropped */
    TILED_DECAYS,  /* as -exp(x) */
    TILED_COLUMNS,
    FLATTENED,     /* a matrix of one row */
    STACKED,       /* experts */
    STACKED_PAIRS, /* each one's gate rows, then its up rows */
    SPLIT_FRAMES,  /* the patch kernel's second frame is a tensor of its own */
    MERGED_AXES,   /* the patch kernel's outputs and colours */
    DROPPED,       /* by us: a copy, or read along with another */
} change;

/* A name that ends in a dot is the start of any others. */
typedef struct {
    const char *stored, *original;
    change change;
} rule;

static const rule layer_rules[] = {
    {"attn_norm.weight", "input_layernorm.weight", ADDED_ONE},
    {"post_attention_norm.weight", "post_attention_layernorm.weight", ADDED_ONE},
    {"ffn_norm.weight", "post_attention_layernorm.weight", ADDED_ONE},
    {"attn_q.weight", "self_attn.q_proj.weight", PAIRED_ROWS},
    {"attn_k.weight", "self_attn.k_proj.weight", PAIRED_ROWS},
    {"attn_v.weight", "self_attn.v_proj.weight"},
    {"attn_output.weight", "self_attn.o_proj.weight"},
    {"attn_q_norm.weight", "self_attn.q_norm.weight", ADDED_ONE},
    {"attn_k_norm.weight", "self_attn.k_norm.weight", ADDED_ONE},
    {"attn_qkv.weight", "linear_attn.in_proj_qkv.weight", TILED_VALUES},
    {"attn_gate.weight", "linear_attn.in_proj_z.weight", TILED_ROWS},
    {"ssm_alpha.weight", "linear_attn.in_proj_a.weight", TILED_ROWS},
    {"ssm_beta.weight", "linear_attn.in_proj_b.weight", TILED_ROWS},
    {"ssm_conv1d.weight", "linear_attn.conv1d.weight", TILED_FILTERS},
    {"ssm_a", "linear_attn.A_log", TILED_DECAYS},
    {"ssm_dt.bias", "linear_attn.dt_bias", TILED_ROWS},
    {"ssm_dt", "linear_attn.dt_bias", TILED_ROWS},
    {"ssm_norm.weight", "linear_attn.norm.weight"},
    {"ssm_out.weight", "linear_attn.out_proj.weight", TILED_COLUMNS},
    {"ffn_gate.weight", "mlp.gate_proj.weight"},
    {"ffn_up.weight", "mlp.up_proj.weight"},
    {"ffn_down.weight", "mlp.down_proj.weight"},
    {"ffn_gate_inp.weight", "mlp.gate.weight"},
    {"ffn_gate_exps.weight", "gate_proj.weight", STACKED},
    {"ffn_up_exps.weight", "up_proj.weight", STACKED},
    {"ffn_down_exps.weight", "down_proj.weight", STACKED},
    {"ffn_gate_up_exps.weight", "gate_proj.weight", STACKED_PAIRS},
    {"ffn_gate_inp_shexp.weight", "mlp.shared_expert_gate.weight", FLATTENED},
    {"ffn_gate_shexp.weight", "mlp.shared_expert.gate_proj.weight"},
    {"ffn_up_shexp.weight", "mlp.shared_expert.up_proj.weight"},
    {"ffn_down_shexp.weight", "mlp.shared_expert.down_proj.weight"},
    {"mlp.experts.", "mlp.experts."}, /* in Ollama's MTP layer */
    {0},
};

static const rule mtp_rules[] = {
    {"eh_proj.weight", "fc.weight"},
    {"enorm.weight", "pre_fc_norm_embedding.weight", ADDED_ONE},
    {"hnorm.weight", "pre_fc_norm_hidden.weight", ADDED_ONE},
    {"shared_head_norm.weight", "norm.weight", ADDED_ONE},
    {"embed_tokens.weight", "", DROPPED},
    {"shared_head_head.weight", "", DROPPED},
    {0},
};

static const rule tower_block_rules[] = {
    {"ln1.", "norm1."},
    {"ln2.", "norm2."},
    {"attn_qkv.", "attn.qkv."},
    {"attn_out.", "attn.proj."},
    {"ffn_up.", "mlp.linear_fc1."},
    {"ffn_down.", "mlp.linear_fc2."},
    /* Ollama's */
    {"attn_q.", "attn.q."},
    {"attn_k.", "attn.k."},
    {"attn_v.", "attn.v."},
    {"norm1.", "norm1."},
    {"norm2.", "norm2."},
    {"mlp.", "mlp."},
    {0},
};

static const rule outer_rules[] = {
    {"token_embd.weight", "model.embed_tokens.weight"},
    {"output_norm.weight", "model.norm.weight", ADDED_ONE},
    {"output.weight", "lm_head.weight"},
    {"v.patch_embd.weight", "model.visual.patch_embed.proj.weight", SPLIT_FRAMES},
    {"v.patch_embd.weight.1", "", DROPPED},
    {"v.patch_embd.bias", "model.visual.patch_embed.proj.bias"},
    {"v.position_embd.weight", "model.visual.pos_embed.weight"},
    {"v.post_ln.", "model.visual.merger.norm."},
    {"mm.0.", "model.visual.merger.linear_fc1."},
    {"mm.2.", "model.visual.merger.linear_fc2."},
    /* Ollama's */
    {"v.patch_embed.weight", "model.visual.patch_embed.proj.weight", MERGED_AXES},
    {"v.patch_embed.bias", "model.visual.patch_embed.proj.bias"},
    {"v.pos_embed.weight", "model.visual.pos_embed.weight"},
    {"v.merger.", "model.visual.merger."},
    {"mtp.", "mtp."},
    {0},
};

typedef struct {
    gander_checkpoint *checkpoint;
    const gander_gguf *file;
    const gander_gguf_layout *layout;
    bool mtp_only;
    const char *name;
    gander_error *error;
    char scope[64]; /* goes before the original's name */
} restorer;

static gander_status misshapen(const restorer *r, const gander_stored_tensor *t)
{
    return damaged(r->error, r->name, "has a shape that does not fit its keys for ", t->name);
}

static gander_status put(const restorer *r, gander_stored_tensor t, const char *stem,
                         const char *rest)
{
    if (!r->checkpoint || (r->mtp_only && !after_prefix(r->scope, "mtp.")))
        return GANDER_OK;
    char name[512];
    snprintf(name, sizeof name, "%s%s%s", r->scope, stem, rest);
    t.name = name;
    return gander_checkpoint_put(r->checkpoint, t, r->name, r->error);
}

/* ---- Shapes and orders. Each returns false if the tensor's shape does not allow it. ---- */

static size_t row_items(const gander_stored_tensor *t) { return tensor_items(t) / t->shape[0]; }

static bool reshape(gander_stored_tensor *t, size_t rows)
{
    const size_t items = tensor_items(t);
    if (!rows || items % rows)
        return false;
    t->rank = 2;
    t->shape[0] = rows;
    t->shape[1] = items / rows;
    return true;
}

/* Of a matrix. */
static gander_stored_tensor slice(gander_stored_tensor t, gander_range rows)
{
    const size_t row_bytes = stored_bytes(t.type, t.shape[1]);
    t.data += rows.first * row_bytes;
    t.bytes = rows.count * row_bytes;
    t.shape[0] = rows.count;
    return t;
}

/* The value heads share an axis from `first` to `end`, on which a step is `unit` items. */
static bool untile(gander_stored_tensor *t, const gander_gguf_layout *l, size_t first, size_t end,
                   size_t unit)
{
    if (!l->hybrid || end <= first || (end - first) % l->value_heads)
        return false;
    if (l->tiled && l->value_heads > l->key_heads)
        t->order = (gander_order){first * unit, l->key_heads, l->value_heads / l->key_heads,
                                  (end - first) / l->value_heads * unit};
    return true;
}

static bool unpair(gander_stored_tensor *t, size_t head_size)
{
    t->order = (gander_order){0, 2, head_size / 2, row_items(t)};
    return head_size % 2 == 0 && t->shape[0] % head_size == 0;
}

/* Converters write the second frame right after the first, so that one view can span both. */
static bool join_frames(gander_stored_tensor *t, const gander_stored_tensor *second)
{
    if (t->rank != 4 || !second || second->type != t->type || second->bytes != t->bytes ||
        second->data != t->data + t->bytes)
        return false;
    t->order = (gander_order){0, t->shape[0] * t->shape[1], 2, t->shape[2] * t->shape[3]};
    t->shape[1] *= 2;
    t->bytes *= 2;
    return true;
}

static bool undo(gander_stored_tensor *t, change what, const restorer *r)
{
    const gander_gguf_layout *l = r->layout;
    const size_t rows = t->shape[0], columns = row_items(t);
    const size_t queries_and_keys = 2 * l->key_heads * l->key_size;
    switch (what) {
    case ADDED_ONE:
        t->form = l->hybrid && !after_prefix(t->name, "mtp.") ? STORED_PLUS_ONE : STORED_PLAIN;
        return true;
    case PAIRED_ROWS:
        return l->hybrid || unpair(t, l->head_size);
    case TILED_DECAYS:
        t->form = STORED_MINUS_EXP;
        return untile(t, l, 0, rows, columns);
    case TILED_ROWS:
        return untile(t, l, 0, rows, columns);
    case TILED_FILTERS:
        t->rank = 3;
        t->shape[1] = 1;
        t->shape[2] = columns;
        return untile(t, l, queries_and_keys, rows, columns);
    case TILED_VALUES:
        return untile(t, l, queries_and_keys, rows, columns);
    case TILED_COLUMNS:
        return untile(t, l, 0, columns, 1);
    case FLATTENED:
        return reshape(t, 1);
    case SPLIT_FRAMES:
        return join_frames(t, gander_checkpoint_find(&r->file->stored, "v.patch_embd.weight.1"));
    case MERGED_AXES:
        return reshape(t, t->rank == 4 ? rows / 3 : rows);
    default:
        return true;
    }
}

/* ---- Tensors that hold several ---- */

static gander_status unstack(const restorer *r, gander_stored_tensor t, const rule *found)
{
    const size_t experts = t.shape[0], parts = found->change == STACKED_PAIRS ? 2 : 1;
    const size_t rows = t.shape[1] / parts;
    if (t.rank != 3 || experts > MAX_EXPERTS || t.shape[1] % parts)
        return misshapen(r, &t);
    reshape(&t, experts * parts * rows);
    for (size_t i = 0; i < experts * parts && r->checkpoint; i++) {
        char expert[48];
        snprintf(expert, sizeof expert, "mlp.experts.%zu.", i / parts);
        TRY(put(r, slice(t, (gander_range){i * rows, rows}), expert,
                i % parts ? "up_proj.weight" : found->original));
    }
    return GANDER_OK;
}

static gander_status apply(const restorer *r, gander_stored_tensor t, const rule *rules,
                           const char *name)
{
    for (const rule *found = rules; found->stored; found++) {
        const char *rest = after_prefix(name, found->stored);
        if (!rest || (*rest && rest[-1] != '.') || strstr(rest, "scale"))
            continue;
        if (found->change == DROPPED)
            return GANDER_OK;
        if (found->change == STACKED || found->change == STACKED_PAIRS)
            return unstack(r, t, found);
        return undo(&t, found->change, r) ? put(r, t, found->original, rest) : misshapen(r, &t);
    }
    return gander_fail(r->error, GANDER_UNSUPPORTED,
                       "%s holds the tensor %s, which Gander does not implement; choose a file "
                       "such as Q4_K_M or Q8_0, of a model without biases or RoPE scaling",
                       r->name, t.name);
}

typedef struct {
    const char *name;
    size_t rows;
} piece;

static gander_status unfuse(const restorer *r, gander_stored_tensor t, const piece *pieces,
                            size_t count)
{
    size_t rows = 0;
    for (size_t i = 0; i < count; i++)
        rows += pieces[i].rows;
    if (t.rank != 2 || t.shape[0] != rows)
        return misshapen(r, &t);
    for (size_t i = 0, first = 0; i < count; first += pieces[i++].rows)
        TRY(apply(r, slice(t, (gander_range){first, pieces[i].rows}), layer_rules, pieces[i].name));
    return GANDER_OK;
}

static gander_status restore_in_layer(const restorer *r, gander_stored_tensor t, const char *name,
                                      bool is_delta)
{
    const gander_gguf_layout *l = r->layout;
    const size_t values = l->value_heads * l->value_size, kv_rows = l->kv_heads * l->head_size;
    const piece inputs[] = {{"attn_qkv.weight", 2 * l->key_heads * l->key_size + values},
                            {"attn_gate.weight", values}};
    const piece gates[] = {{"ssm_beta.weight", l->value_heads},
                           {"ssm_alpha.weight", l->value_heads}};
    const piece heads[] = {{"attn_q.weight", l->heads * l->head_size * (l->hybrid ? 2 : 1)},
                           {"attn_k.weight", kv_rows},
                           {"attn_v.weight", kv_rows}};
    if (is_delta && !strcmp(name, "attn_qkv_gate.weight"))
        return unfuse(r, t, inputs, COUNT_OF(inputs));
    if (is_delta && !strcmp(name, "ssm_beta_alpha.weight"))
        return unfuse(r, t, gates, COUNT_OF(gates));
    if (!is_delta && !strcmp(name, "attn_qkv.weight"))
        return unfuse(r, t, heads, COUNT_OF(heads));
    return apply(r, t, layer_rules, name);
}

/* ---- Names ---- */

/* What follows the prefix, a number and a dot; NULL if the name does not start so. */
static const char *after_index(size_t *index, const char *name, const char *prefix)
{
    const char *digits = after_prefix(name, prefix);
    char *end;
    if (!digits || !isdigit((unsigned char)*digits))
        return NULL;
    *index = strtoul(digits, &end, 10);
    return after_prefix(end, ".");
}

static gander_status restore(restorer *r, gander_stored_tensor t)
{
    const gander_gguf_layout *l = r->layout;
    size_t index = 0;
    const char *name = after_index(&index, t.name, "v.blk.");
    if (name) {
        snprintf(r->scope, sizeof r->scope, "model.visual.blocks.%zu.", index);
        return apply(r, t, tower_block_rules, name);
    }
    name = after_index(&index, t.name, "blk.");
    if (name && index < l->layers) {
        snprintf(r->scope, sizeof r->scope, "model.layers.%zu.", index);
        return restore_in_layer(r, t, name, l->is_delta[index]);
    }
    if (name && index > l->layers)
        return GANDER_OK; /* only the first MTP layer drafts */
    if (name && after_prefix(name, "nextn.")) {
        snprintf(r->scope, sizeof r->scope, "mtp.");
        return apply(r, t, mtp_rules, after_prefix(name, "nextn."));
    }
    name = name ? name : after_prefix(t.name, "mtp.layers.0.");
    snprintf(r->scope, sizeof r->scope, "%s", name ? "mtp.layers.0." : "");
    return name ? restore_in_layer(r, t, name, false) : apply(r, t, outer_rules, t.name);
}

gander_status gander_gguf_restore(gander_checkpoint *checkpoint, const gander_gguf *file,
                                  const gander_gguf_layout *layout, bool mtp_only, const char *name,
                                  gander_error *error)
{
    restorer r = {checkpoint, file, layout, mtp_only, name, error};
    for (size_t i = 0; i < file->stored.count; i++)
        TRY(restore(&r, file->stored.tensors[i]));
    return GANDER_OK;
}
