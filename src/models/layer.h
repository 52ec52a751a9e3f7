/* A block of a decoder: attention or Gated DeltaNet, then an MLP. */
#pragma once

#include "format/config.h"
#include "models/loader.h"

typedef struct {
    bool is_delta;
    gander_norm mixer_norm, mlp_norm;
    gander_matrix mixer_in;  /* q | k | v, and in a delta layer | z | b | a */
    gander_matrix mixer_out; /* [width] */
    gander_delta_weights delta;
    gander_attention_weights attention;
    gander_matrix gate_up; /* [2 inner] */
    gander_matrix down;    /* [width] */
} gander_layer;

typedef struct {
    gander_backend *backend;
    gander_rows x;     /* [width]: the residual stream */
    gander_rows wide;  /* what mixer_in or gate_up gives */
    gander_rows mixed; /* what mixer_out takes */
} gander_activations;

gander_norm gander_load_norm(const gander_config *config, gander_loader *loader, const char *name,
                             size_t size);
/* From the loader's scope. `index` counts among the layers of its kind. */
void gander_layer_load(gander_layer *layer, const gander_config *config, gander_loader *loader,
                       bool is_delta, size_t index);

/* The block's two halves. After the first, no row depends on another. */
void gander_layer_mix(const gander_layer *layer, const gander_activations *a, size_t rows);
void gander_layer_finish(const gander_layer *layer, const gander_activations *a, size_t rows);
