/* The decoder of qwen3_5. A llama is the same without delta layers, gates and head norms. */
#pragma once

#include "format/config.h"
#include "models/loader.h"

typedef struct {
    gander_norm mixer_norm, mlp_norm;
    gander_matrix mixer_in;  /* q | k | v, and in a delta layer | z | b | a */
    gander_matrix mixer_out; /* [width] */
    gander_delta_weights delta;
    gander_attention_weights attention;
    gander_matrix gate_up; /* [2 inner] */
    gander_matrix down;    /* [width] */
} gander_layer;

typedef struct {
    gander_config config;
    gander_layer layers[MAX_LAYERS];
    gander_norm final_norm;
    gander_matrix embedding, head; /* [vocabulary]; the same when tied */
    bool tied;

    gander_backend *backend;
    gander_rows x;      /* [width]: the residual stream */
    gander_rows wide;   /* what mixer_in or gate_up gives */
    gander_rows mixed;  /* what mixer_out takes */
    gander_rows logits; /* [vocabulary] */
} gander_decoder;

/* Names every weight of a gander_decoder to the loader, in the order that a step reads them. */
gander_load_fn gander_decoder_load;

gander_backend_shape gander_decoder_shape(const gander_decoder *decoder, size_t pages);
gander_status gander_decoder_attach(gander_decoder *decoder, gander_backend *backend,
                                    gander_error *error);

/* Runs the planned batch. The logits of its output rows fill the first rows of `logits`. */
void gander_decoder_run(const gander_decoder *decoder, const gander_batch *batch);
