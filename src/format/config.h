/* A decoder's config.json and generation_config.json. */
#pragma once

#include "backend/backend.h"
#include "format/json.h"

#define MAX_LAYERS ((size_t)256)
#define MAX_END_TOKENS ((size_t)16)

typedef struct {
    gander_token ids[MAX_END_TOKENS];
    size_t count;
} gander_end_tokens;

typedef struct {
    const char *architecture;
    size_t layers, width, vocabulary, context;
    size_t inner; /* of the MLP, or of the shared expert */
    float epsilon;
    bool tied;
    bool centred_norms; /* a norm multiplies by 1 + w, except in the delta layers */
    bool head_norms;    /* on queries and keys */
    bool declares_mtp;  /* the checkpoint may still lack it */
    bool is_delta[MAX_LAYERS];
    gander_delta_shape delta;
    gander_attention_shape attention;
    gander_experts_shape experts;
    gander_end_tokens ends;
} gander_config;

gander_status gander_config_read(gander_config *config, const json_t *root, const char *name,
                                 gander_error *error);

/* Adds the file's end tokens to `ends`. If it recommends any sampling, replaces `sampling` and
 * sets `recommended`. */
gander_status gander_generation_read(gander_sampling *sampling, bool *recommended,
                                     gander_end_tokens *ends, const json_t *root, const char *name,
                                     gander_error *error);

/* False when the list is full. */
bool gander_end_tokens_add(gander_end_tokens *ends, gander_token token);
bool gander_end_tokens_have(const gander_end_tokens *ends, gander_token token);
