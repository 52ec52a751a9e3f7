/* A block of a decoder: attention or Gated DeltaNet, then an MLP or a mixture of experts. */
#pragma once

#include "format/config.h"
#include "models/loader.h"

typedef struct {
    bool is_delta;
    gander_norm mixer_norm, mlp_norm;
    gander_projections mixer_in; /* q | k | v, and in a delta layer | z | b | a */
    gander_matrix mixer_out;     /* [width] */
    gander_delta_weights delta;
    gander_attention_weights attention;
    gander_matrix gate_up; /* [2 inner] */
    gander_matrix down;    /* [width] */
    /* In a mixture, the last two are the shared expert. */
    gander_matrix router; /* [experts], then the shared one's gate; no outputs: there is none */
    gander_matrix experts_gate_up, experts_down;
} gander_layer;

typedef struct {
    gander_backend *backend;
    gander_rows x;      /* [width]: the residual stream */
    gander_rows wide;   /* what mixer_in or gate_up gives */
    gander_rows mixed;  /* what mixer_out takes, and the router gives */
    gander_rows shared; /* [width]: the shared expert's result */
} gander_activations;

gander_norm gander_load_norm(const gander_config *config, gander_loader *loader, const char *name,
                             size_t size);
/* From the loader's scope. `index` counts among the layers of its kind. */
void gander_layer_load(gander_layer *layer, const gander_config *config, gander_loader *loader,
                       bool is_delta, size_t index);

/* Of the experts that a row does not choose. */
size_t gander_layer_idle_bytes(const gander_layer *layer, const gander_config *config);
/* That a row is multiplied by. */
size_t gander_layer_active_weights(const gander_layer *layer, const gander_config *config);

/* wide = mixer_in(norm(x)), from the output `first` on, which starts a part and a panel. */
void gander_layer_project(const gander_layer *layer, const gander_activations *a, size_t rows,
                          size_t first);
/* The block's two halves. After the first, no row depends on another. */
void gander_layer_mix(const gander_layer *layer, const gander_activations *a, size_t rows);
void gander_layer_finish(const gander_layer *layer, const gander_activations *a, size_t rows);
