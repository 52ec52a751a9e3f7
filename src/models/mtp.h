/* Qwen3.5's multi-token prediction: one more block, which guesses the token after a row's from that
 * token and the hidden state before it.
 *
 * Its keys and values are one more layer of the decoder's pages. A slot pairs its own token with
 * the previous row's state, or at the start with zeroes, so a page depends on no later token. It
 * runs on a CPU, where rows are the host's memory. */
#pragma once

#include "models/decoder.h"

typedef struct {
    const gander_decoder *decoder;
    gander_norm token_norm, hidden_norm, final_norm;
    gander_matrix join; /* [width], of the token | the hidden state */
    gander_layer layer;

    gander_activations rows;
    gander_rows joined;
} gander_mtp;

/* `decoder` must be set. */
gander_load_fn gander_mtp_load;
bool gander_mtp_is_stored(const gander_checkpoint *checkpoint);

/* Adds its needs to the decoder's. */
void gander_mtp_widen(gander_backend_shape *shape);
/* After the decoder's own attach. */
gander_status gander_mtp_attach(gander_mtp *mtp, gander_decoder *decoder, gander_error *error);

/* Both append the planned batch to the cache. `before` is the hidden state before each row. */
void gander_mtp_read(const gander_mtp *mtp, const gander_batch *batch, const float *const *before);
/* It leaves x ready for the final norm and the head, and the decoder's `hidden` for a next guess.
 */
void gander_mtp_predict(const gander_mtp *mtp, const gander_batch *batch,
                        const float *const *before);
