/* From a GGUF's keys to config.json and the other small files. */
#include <stdio.h>
#include <string.h>

#include "format/gguf/original.h"
#include "format/reader.h"

#define ARCHITECTURE "general.architecture"

typedef struct {
    const char *original, *stored;
} renaming;

static json_t *rename_keys(json_t *to, const json_t *from, const renaming *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        json_object_set(to, names[i].original, json_object_get(from, names[i].stored));
    return to;
}

static void set_size(json_t *object, const char *key, size_t size)
{
    json_object_set_new(object, key, json_real((double)size));
}

/* The length of a tensor's first axis, in whichever part it is; 0 if there is none. */
static size_t rows_of(const gander_gguf *parts, size_t count, const char *name)
{
    const gander_stored_tensor *tensor = NULL;
    for (size_t i = 0; i < count && !tensor; i++)
        tensor = gander_checkpoint_find(&parts[i].stored, name);
    return tensor ? tensor->shape[0] : 0;
}

static bool block_holds(const gander_gguf *parts, size_t count, size_t block, const char *name)
{
    char full[64];
    snprintf(full, sizeof full, "blk.%zu.%s", block, name);
    return rows_of(parts, count, full);
}

/* ---- The language model ---- */

/* Ollama gives a count for each layer, with 0 for delta layers. */
static size_t read_heads(reader *r, const char *key, size_t fallback)
{
    const json_t *list = json_object_get(r->object, key);
    if (!json_is_array(list))
        return read_size(r, key, fallback, MAX_HEADS);
    size_t most = 1, heads = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        check(r, gander_json_size(&heads, json_array_get(list, i), MAX_HEADS), key,
              "is not a list of counts");
        most = max_size(most, heads);
    }
    return most;
}

static void read_layout(gander_gguf_layout *l, reader *r, const gander_gguf *parts, size_t count)
{
    size_t mtp_layers = 0;
    gander_json_size(&mtp_layers, json_object_get(r->object, "nextn_predict_layers"), MAX_LAYERS);
    l->layers = less_or_zero(read_size(r, "block_count", REQUIRED, MAX_LAYERS), mtp_layers);
    l->width = read_size(r, "embedding_length", REQUIRED, MAX_WIDTH);
    l->heads = read_heads(r, "attention.head_count", REQUIRED);
    l->kv_heads = read_heads(r, "attention.head_count_kv", l->heads);
    l->head_size = read_size(r, "attention.key_length", l->width / l->heads, MAX_WIDTH);
    if (!l->hybrid)
        return;
    l->key_heads = read_size(r, "ssm.group_count", REQUIRED, MAX_HEADS);
    l->key_size = read_size(r, "ssm.state_size", REQUIRED, MAX_WIDTH);
    l->value_heads = read_size(r, "ssm.time_step_rank", REQUIRED, MAX_HEADS);
    l->value_size = read_size(r, "ssm.inner_size", REQUIRED, MAX_WIDTH) / l->value_heads;
    check(r, l->value_heads % l->key_heads == 0, "ssm.group_count",
          "does not divide ssm.time_step_rank");
    l->tiled = read_flag(r, r->object, "ssm.v_head_reordered", true);
    /* Converters name the kinds of layer in three ways, but the tensors always show them. */
    for (size_t i = 0; i < l->layers; i++)
        l->is_delta[i] = block_holds(parts, count, i, "ssm_a");
}

static void write_layout(json_t *config, const gander_gguf_layout *l)
{
    set_size(config, "num_hidden_layers", l->layers);
    set_size(config, "hidden_size", l->width);
    set_size(config, "num_attention_heads", l->heads);
    set_size(config, "num_key_value_heads", l->kv_heads);
    set_size(config, "head_dim", l->head_size);
    if (!l->hybrid)
        return;
    set_size(config, "linear_num_key_heads", l->key_heads);
    set_size(config, "linear_key_head_dim", l->key_size);
    set_size(config, "linear_num_value_heads", l->value_heads);
    set_size(config, "linear_value_head_dim", l->value_size);
    json_t *types = json_array();
    for (size_t i = 0; i < l->layers; i++)
        json_array_append_new(types,
                              json_string(l->is_delta[i] ? "linear_attention" : "full_attention"));
    json_object_set_new(config, "layer_types", types);
}

/* From the keys under the architecture's name. */
static void write_own_keys(json_t *config, gander_gguf_layout *l, reader *r,
                           const gander_gguf *parts, size_t count)
{
    static const gander_json_rule rules[] = {
        {"rope.scaling.type", "[\"none\", \"default\", \"mrope\"]"},
        {"rope.scaling.factor", "[0, 1]"},
        {"rope.scale_linear", "[0, 1]"},
        {"attention.sliding_window", "[0]"},
        {"attention.causal", "[true]"},
        {"norm_top_k_prob", "[true]"},
    };
    static const renaming names[] = {
        {"max_position_embeddings", "context_length"},
        {"rms_norm_eps", "attention.layer_norm_rms_epsilon"},
        {"rope_theta", "rope.freq_base"},
        {"mrope_section", "rope.dimension_sections"},
        {"linear_conv_kernel_dim", "ssm.conv_kernel"},
        {"num_experts", "expert_count"},
        {"num_experts_per_tok", "expert_used_count"},
        {"moe_intermediate_size", "expert_feed_forward_length"},
        {"shared_expert_intermediate_size", "expert_shared_feed_forward_length"},
    };
    const json_t *own = r->object;
    require(r, own, rules, COUNT_OF(rules));
    read_layout(l, r, parts, count);
    write_layout(config, l);
    rename_keys(config, own, names, COUNT_OF(names));
    if (json_number_value(json_object_get(own, "expert_count")) == 0)
        set_size(config, "intermediate_size",
                 read_size(r, "feed_forward_length", REQUIRED, MAX_WIDTH));
    const size_t turned = read_size(r, "rope.dimension_count", l->head_size, MAX_WIDTH);
    json_object_set_new(config, "partial_rotary_factor",
                        json_real((double)turned / (double)l->head_size));
}

static json_t *generation_config(const json_t *keys)
{
    static const renaming names[] = {
        {"temperature", "general.sampling.temp"},
        {"top_k", "general.sampling.top_k"},
        {"top_p", "general.sampling.top_p"},
        {"min_p", "general.sampling.min_p"},
        {"repetition_penalty", "general.sampling.penalty_repeat"},
    };
    json_t *ends = json_array();
    json_array_append(ends, json_object_get(keys, "tokenizer.ggml.eos_token_id"));
    json_array_append(ends, json_object_get(keys, "tokenizer.ggml.eot_token_id"));
    json_array_extend(ends, json_object_get(keys, "tokenizer.ggml.eos_token_ids"));
    return rename_keys(json_pack("{so}", "eos_token_id", ends), keys, names, COUNT_OF(names));
}

static gander_status find_model_type(const char **type, const gander_gguf *file, const char *name,
                                     gander_error *error)
{
    static const renaming types[] = {
        {"qwen3_5_text", "qwen35"}, {"qwen3_5_moe_text", "qwen35moe"}, {"llama", "llama"}};
    json_t *rotations = gander_gguf_section(file->keys, "prism.hadamard");
    const bool rotated = json_object_size(rotations);
    json_decref(rotations);
    if (rotated)
        return gander_fail(error, GANDER_UNSUPPORTED,
                           "%s has rotated weights (prism.hadamard), which Gander does not "
                           "implement; choose a file such as Q4_K_M",
                           name);
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (!strcmp(gguf_text(file, ARCHITECTURE), types[i].stored)) {
            *type = types[i].original;
            return GANDER_OK;
        }
    return gander_fail(error, GANDER_UNSUPPORTED,
                       "%s: the architecture '%.80s' is not supported; choose a GGUF of qwen35, "
                       "qwen35moe or llama",
                       name, gguf_text(file, ARCHITECTURE));
}

gander_status gander_gguf_describe(json_t **documents, gander_gguf_layout *layout,
                                   const gander_gguf *parts, size_t count, const char *name,
                                   gander_error *error)
{
    const char *type;
    *documents = NULL;
    TRY(find_model_type(&type, parts, name, error));
    if (!block_holds(parts, count, 0, "attn_norm.weight"))
        return gander_fail(error, GANDER_BAD_MODEL,
                           "%s holds only a part of a model; give the main file, with the others "
                           "beside it under their published names",
                           name);
    json_t *config = json_pack("{ss sf sb}", "model_type", type, "vocab_size",
                               (double)rows_of(parts, count, "token_embd.weight"),
                               "tie_word_embeddings", !rows_of(parts, count, "output.weight"));
    *documents = json_pack("{so so s{sO*}}", "config.json", config, "generation_config.json",
                           generation_config(parts->keys), "tokenizer_config.json", "chat_template",
                           json_object_get(parts->keys, "tokenizer.chat_template"));
    if (!*documents)
        return gander_out_of_memory(error);
    *layout = (gander_gguf_layout){.hybrid = strcmp(type, "llama") != 0};
    json_t *own = gander_gguf_section(parts->keys, gguf_text(parts, ARCHITECTURE));
    reader r = {own, name, error, GANDER_OK};
    write_own_keys(config, layout, &r, parts, count);
    json_decref(own);
    return r.status;
}

/* ---- Its companions ---- */

bool gander_gguf_describe_mtp(json_t *documents, const gander_gguf_layout *l,
                              const gander_gguf *file)
{
    char join[64];
    snprintf(join, sizeof join, "blk.%zu.nextn.eh_proj.weight", l->layers);
    json_t *config = json_object_get(documents, "config.json");
    const bool has_experts = block_holds(file, 1, l->layers, "ffn_gate_inp.weight");
    const bool fits =
        rows_of(file, 1, "mtp.fc.weight") == l->width ||
        (rows_of(file, 1, join) == l->width &&
         has_experts == (json_number_value(json_object_get(config, "num_experts")) > 0));
    return l->hybrid && fits && !json_object_set_new(config, "mtp_num_hidden_layers", json_real(1));
}

static size_t tower_rows(const gander_gguf *file, const char *name, const char *ollama_name)
{
    return max_size(rows_of(file, 1, name), rows_of(file, 1, ollama_name));
}

bool gander_gguf_describe_tower(json_t *documents, const gander_gguf_layout *l,
                                const gander_gguf *file)
{
    static const renaming shape_names[] = {
        {"depth", "block_count"},
        {"hidden_size", "embedding_length"},
        {"num_heads", "attention.head_count"},
        {"patch_size", "patch_size"},
        {"spatial_merge_size", "spatial_merge_size"},
    };
    static const renaming pixel_names[] = {
        {"image_mean", "image_mean"},       {"image_std", "image_std"},
        {"min_pixels", "image_min_pixels"}, {"max_pixels", "image_max_pixels"},
        {"min_pixels", "shortest_edge"},    {"max_pixels", "longest_edge"},
    };
    const char *architecture = gguf_text(file, ARCHITECTURE);
    const bool other_kind = !strcmp(architecture, "clip") &&
                            strcmp(gguf_text(file, "clip.projector_type"), "qwen3vl_merger") != 0;
    if (!l->hybrid || other_kind ||
        tower_rows(file, "mm.2.weight", "v.merger.linear_fc2.weight") != l->width)
        return false;
    json_t *own = gander_gguf_section(file->keys, architecture);
    json_t *keys = gander_gguf_section(own, "vision");
    json_t *shape = rename_keys(json_object(), keys, shape_names, COUNT_OF(shape_names));
    set_size(shape, "out_hidden_size", l->width);
    set_size(shape, "intermediate_size",
             tower_rows(file, "v.blk.0.ffn_up.weight", "v.blk.0.mlp.linear_fc1.weight"));
    set_size(shape, "num_position_embeddings",
             tower_rows(file, "v.position_embd.weight", "v.pos_embed.weight"));
    json_object_set_new(documents, "preprocessor_config.json",
                        rename_keys(json_object(), keys, pixel_names, COUNT_OF(pixel_names)));
    json_decref(keys);
    json_decref(own);
    return !json_object_set_new(json_object_get(documents, "config.json"), "vision_config", shape);
}
