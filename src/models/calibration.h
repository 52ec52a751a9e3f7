/* Rounds a decoder's layers to suit the activations that some tokens cause. */
#pragma once

#include "models/decoder.h"

#define CALIBRATION_WINDOW ((size_t)GANDER_STEP_ROWS)

/* `loader` has just walked the decoder, and filled all but those matrices. `tokens` is
 * [windows][CALIBRATION_WINDOW]. */
gander_status gander_calibrate(gander_decoder *decoder, const gander_loader *loader,
                               const gander_token *tokens, size_t windows);
