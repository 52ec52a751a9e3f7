/* The decoder of qwen3_5. A llama is the same without delta layers, gates and head norms. */
#pragma once

#include "models/layer.h"

typedef struct {
    gander_config config;
    gander_layer layers[MAX_LAYERS];
    gander_norm final_norm;
    gander_table embedding, head; /* [vocabulary]; the same when tied */
    bool tied;

    gander_activations rows;
    gander_rows logits; /* [vocabulary] */
    gander_rows hidden; /* if it has data, it receives every row after the final norm */
} gander_decoder;

/* Names every weight of a gander_decoder to the loader, in the order that a step reads them. */
gander_load_fn gander_decoder_load;

gander_backend_shape gander_decoder_shape(const gander_decoder *decoder, size_t pages);
gander_status gander_decoder_make_rows(gander_activations *rows, const gander_decoder *decoder,
                                       gander_backend *backend, size_t count, gander_error *error);
gander_status gander_decoder_attach(gander_decoder *decoder, gander_backend *backend,
                                    gander_error *error);

/* Runs the planned batch. Its output rows fill the first rows of x and of `logits`. With a split
 * head, the logits are coarse. */
void gander_decoder_run(const gander_decoder *decoder, const gander_batch *batch);
/* Makes some rows of logits exact. */
void gander_decoder_refine(const gander_decoder *decoder, gander_range outputs);
