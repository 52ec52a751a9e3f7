#include "format/config.h"

#include <string.h>

#include "format/reader.h"

static size_t read_head_size(reader *r, const char *key, size_t fallback)
{
    size_t size = read_size(r, key, fallback, MAX_WIDTH);
    limit(r, size % HEAD_UNIT == 0 && size <= MAX_HEAD_SIZE,
          "head sizes that are multiples of 16, up to 256");
    return size;
}

static void read_end_tokens(reader *r, gander_end_tokens *ends)
{
    const json_t *value = gander_json_get(r->object, "eos_token_id");
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL, id = 0;
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        check(r, gander_json_size(&id, item, MAX_VOCABULARY), "eos_token_id", "is not a token id");
        limit(r, gander_end_tokens_add(ends, (gander_token)id), "at most 16 end tokens");
    }
}

/* Older files keep RoPE's values at the top, or in rope_scaling. */
static void read_rope(reader *r, gander_attention_shape *attention, bool hybrid)
{
    static const gander_json_rule rules[] = {
        {"rope_type", "[\"default\"]"},
        {"type", "[\"default\", \"mrope\"]"},
        {"mrope_interleaved", "[true]"},
    };
    const json_t *places[] = {r->object, gander_json_get(r->object, "rope_parameters"),
                              gander_json_get(r->object, "rope_scaling")};
    memcpy(attention->rope_sections, (size_t[]){11, 11, 10}, sizeof attention->rope_sections);
    double theta = 10000, share = hybrid ? 0.25 : 1;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        check(r, !places[i] || json_is_object(places[i]), "the RoPE setting", "is not an object");
        require(r, places[i], rules, COUNT_OF(rules));
        theta = read_real(r, places[i], "rope_theta", theta);
        share = read_real(r, places[i], "partial_rotary_factor", share);
        const json_t *sections = json_object_get(places[i], "mrope_section");
        for (size_t axis = 0; axis < 3 && sections; axis++)
            check(r,
                  gander_json_size(&attention->rope_sections[axis], json_array_get(sections, axis),
                                   MAX_WIDTH),
                  "mrope_section", "is not three sizes");
    }
    check(r, theta >= 1, "rope_theta", "is below 1");
    check(r, share > 0 && share <= 1, "partial_rotary_factor", "is not between 0 and 1");
    limit(r, hybrid || share == 1, "a llama's partial_rotary_factor to be 1");
    size_t turned = r->status ? 0 : (size_t)((double)attention->head_size * share);
    check(r, turned % 2 == 0, "partial_rotary_factor", "leaves half a pair");
    attention->rope_theta = theta;
    attention->rope_pairs = turned / 2;
}

static void read_attention(reader *r, gander_config *c, bool hybrid)
{
    gander_attention_shape *a = &c->attention;
    a->heads = read_size(r, "num_attention_heads", REQUIRED, MAX_HEADS);
    a->kv_heads = read_size(r, "num_key_value_heads", hybrid ? REQUIRED : a->heads, MAX_HEADS);
    check(r, a->heads % a->kv_heads == 0, "num_key_value_heads",
          "does not divide num_attention_heads");
    a->head_size = read_head_size(r, "head_dim", hybrid ? 256 : c->width / a->heads);
    a->gated = hybrid;
    a->layers = c->layers - c->delta.layers;
    read_rope(r, a, hybrid);
}

static void read_delta(reader *r, gander_config *c)
{
    gander_delta_shape *d = &c->delta;
    d->key_heads = read_size(r, "linear_num_key_heads", 16, MAX_HEADS);
    d->value_heads = read_size(r, "linear_num_value_heads", 32, MAX_HEADS);
    check(r, d->value_heads % d->key_heads == 0, "linear_num_key_heads",
          "does not divide linear_num_value_heads");
    d->key_size = read_head_size(r, "linear_key_head_dim", 128);
    d->value_size = read_head_size(r, "linear_value_head_dim", 128);
    d->taps = read_size(r, "linear_conv_kernel_dim", 4, MAX_WIDTH);
    limit(r, d->taps >= 2 && d->taps <= GANDER_MAX_TAPS, "a linear_conv_kernel_dim of 2 to 8");
}

static void read_layer_types(reader *r, gander_config *c, bool hybrid)
{
    const json_t *types = gander_json_get(r->object, "layer_types");
    size_t interval = hybrid ? read_size(r, "full_attention_interval", 4, MAX_LAYERS) : 1;
    check(r, !types || json_array_size(types) == c->layers, "layer_types",
          "does not list num_hidden_layers layers");
    for (size_t i = 0; i < c->layers; i++) {
        const json_t *type = json_array_get(types, i);
        c->is_delta[i] =
            type ? hybrid && gander_json_equals(type, "linear_attention") : (i + 1) % interval != 0;
        limit(r, !type || c->is_delta[i] || gander_json_equals(type, "full_attention"),
              "layer_types to be full_attention or, in qwen3_5, linear_attention");
        c->delta.layers += c->is_delta[i];
    }
}

static void read_mlp(reader *r, gander_config *c, bool mixture)
{
    static const gander_json_rule dense = {"num_experts", "[0]"};
    c->inner = read_size(r, mixture ? "shared_expert_intermediate_size" : "intermediate_size",
                         REQUIRED, MAX_WIDTH);
    if (!mixture) {
        require(r, r->object, &dense, 1);
        return;
    }
    c->experts.count = read_size(r, "num_experts", REQUIRED, MAX_EXPERTS);
    c->experts.chosen = read_size(r, "num_experts_per_tok", REQUIRED,
                                  min_size(c->experts.count, MAX_CHOSEN_EXPERTS));
    c->experts.inner = read_size(r, "moe_intermediate_size", REQUIRED, MAX_WIDTH);
}

/* Each tensor shows for itself whether it is FP8. */
static void read_quantisation(reader *r, const json_t *holder)
{
    static const gander_json_rule rules[] = {{"fmt", "[\"e4m3\"]"},
                                             {"weight_block_size", "[[128, 128]]"}};
    const json_t *method = gander_json_get(holder, "quantization_config");
    limit(r, !method || gander_json_equals(gander_json_get(method, "quant_method"), "fp8"),
          "a quantization_config to be fp8, or else the original checkpoint or a GGUF file");
    require(r, method, rules, COUNT_OF(rules));
}

gander_status gander_config_read(gander_config *c, const json_t *root, const char *name,
                                 gander_error *error)
{
    static const gander_json_rule rules[] = {
        {"hidden_act", "[\"silu\", \"swish\"]"},
        {"output_gate_type", "[\"silu\", \"swish\"]"},
        {"attention_bias", "[false]"},
        {"mlp_bias", "[false]"},
        {"attn_output_gate", "[true]"},
        {"rope_interleaved", "[false]"},
        {"sliding_window", "[]"},
        {"attention_chunk_size", "[]"},
        {"is_causal", "[true]"},
        {"mlp_only_layers", "[[]]"},
        {"decoder_sparse_step", "[1]"},
        {"norm_topk_prob", "[true]"},
    };
    const json_t *type = gander_json_get(root, "model_type");
    const json_t *text = gander_json_get(root, "text_config");
    const bool mixture =
        gander_json_equals(type, "qwen3_5_moe") || gander_json_equals(type, "qwen3_5_moe_text");
    const bool hybrid =
        mixture || gander_json_equals(type, "qwen3_5") || gander_json_equals(type, "qwen3_5_text");
    if (!hybrid && !gander_json_equals(type, "llama"))
        return gander_fail(error, GANDER_UNSUPPORTED,
                           "%s: the architecture '%.80s' is not supported; choose a qwen3_5, "
                           "qwen3_5_moe or llama model, or a siglip or vit encoder",
                           name, json_is_string(type) ? json_string_value(type) : "unnamed");

    reader r = {hybrid && text ? text : root, name, error, GANDER_OK};
    require(&r, root, rules, COUNT_OF(rules));
    require(&r, r.object, rules, COUNT_OF(rules));
    read_quantisation(&r, root);
    read_quantisation(&r, r.object);
    *c = (gander_config){.architecture = mixture ? "qwen3_5_moe" : hybrid ? "qwen3_5" : "llama"};
    c->centred_norms = c->head_norms = hybrid;
    c->layers = read_size(&r, "num_hidden_layers", REQUIRED, MAX_LAYERS);
    c->width = read_size(&r, "hidden_size", REQUIRED, MAX_WIDTH);
    read_mlp(&r, c, mixture);
    c->vocabulary = read_size(&r, "vocab_size", REQUIRED, MAX_VOCABULARY);
    c->context = read_size(&r, "max_position_embeddings", hybrid ? 32768 : 2048, MAX_CONTEXT);
    c->epsilon = (float)read_real(&r, r.object, "rms_norm_eps", 1e-6);
    check(&r, c->epsilon > 0, "rms_norm_eps", "is not above 0");
    c->tied = read_flag(&r, root, "tie_word_embeddings",
                        read_flag(&r, r.object, "tie_word_embeddings", false));
    read_layer_types(&r, c, hybrid);
    if (c->delta.layers)
        read_delta(&r, c);
    read_attention(&r, c, hybrid);
    c->declares_mtp =
        hybrid && json_number_value(gander_json_get(r.object, "mtp_num_hidden_layers")) > 0;
    read_end_tokens(&r, &c->ends);
    return r.status;
}

gander_status gander_generation_read(gander_sampling *sampling, bool *recommended,
                                     gander_end_tokens *ends, const json_t *root, const char *name,
                                     gander_error *error)
{
    static const gander_json_rule rules[] = {
        {"num_beams", "[1]"},
        {"typical_p", "[1]"},
        {"epsilon_cutoff", "[0]"},
        {"eta_cutoff", "[0]"},
        {"penalty_alpha", "[0]"},
        {"guidance_scale", "[1]"},
        {"no_repeat_ngram_size", "[0]"},
        {"min_length", "[0]"},
        {"min_new_tokens", "[0]"},
        {"bad_words_ids", "[[]]"},
        {"suppress_tokens", "[[]]"},
        {"begin_suppress_tokens", "[[]]"},
        {"sequence_bias", "[[], {}]"},
        {"stop_strings", "[[]]"},
        {"forced_bos_token_id", "[]"},
        {"forced_eos_token_id", "[]"},
    };
    static const char *const keys[] = {
        "do_sample",        "temperature",      "top_k", "top_p", "min_p", "repetition_penalty",
        "presence_penalty", "frequency_penalty"};
    reader r = {root, name, error, GANDER_OK};
    require(&r, root, rules, COUNT_OF(rules));
    read_end_tokens(&r, ends);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        *recommended |= gander_json_get(root, keys[i]) != NULL;

    double top_k = read_real(&r, root, "top_k", 0);
    bool samples = read_flag(&r, root, "do_sample", true);
    *sampling = (gander_sampling){
        .temperature = samples ? (float)read_real(&r, root, "temperature", 1) : 0,
        .top_k = top_k > 0 && top_k < (double)MAX_VOCABULARY ? (size_t)top_k : 0,
        .top_p = (float)read_real(&r, root, "top_p", 1),
        .min_p = (float)read_real(&r, root, "min_p", 0),
        .repetition_penalty = (float)read_real(&r, root, "repetition_penalty", 1),
        .presence_penalty = (float)read_real(&r, root, "presence_penalty", 0),
        .frequency_penalty = (float)read_real(&r, root, "frequency_penalty", 0),
    };
    return r.status;
}

bool gander_end_tokens_have(const gander_end_tokens *ends, gander_token token)
{
    for (size_t i = 0; i < ends->count; i++)
        if (ends->ids[i] == token)
            return true;
    return false;
}

bool gander_end_tokens_add(gander_end_tokens *ends, gander_token token)
{
    if (gander_end_tokens_have(ends, token))
        return true;
    if (ends->count == MAX_END_TOKENS)
        return false;
    ends->ids[ends->count++] = token;
    return true;
}
