/* What the file pipeline needs of an encoder. */
#pragma once

#include "format/content.h"

/* Images that the tower takes at once. */
size_t gander_encoder_batch(const gander_encoder *encoder);
size_t gander_encoder_threads(const gander_encoder *encoder);

/* To the encoder's size. Any thread may call it. */
gander_status gander_encoder_decode(uint8_t *rgb, const gander_encoder *encoder,
                                    const gander_content *content, const char *name,
                                    gander_error *error);
