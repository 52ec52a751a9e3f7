/* What embedding files needs of an encoder. */
#pragma once

#include "base/pool.h"
#include "format/content.h"

#define MAX_DECODERS ((size_t)16) /* at once, since each may hold a whole image */

gander_pool *gander_encoder_pool(const gander_encoder *encoder);
/* How many images to decode together: whole batches of the tower, with one for every decoder, and
 * enough work that committing them to an index costs little. */
size_t gander_encoder_round(const gander_encoder *encoder);

static inline size_t image_bytes(const gander_encoder_info *info)
{
    return 3 * info->image_width * info->image_height;
}

/* To the encoder's size. Any thread may call it. */
gander_status gander_encoder_decode(uint8_t *rgb, const gander_encoder *encoder,
                                    const gander_content *content, const char *name,
                                    gander_error *error);
