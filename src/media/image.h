/* Files to upright 8-bit RGB. The content decides the type, and transparency shows white. */
#pragma once

#include "base/status.h"
#include "gander/gander.h"

/* Free `rgb`. */
typedef struct {
    uint8_t *rgb; /* [height][width][3] */
    size_t width, height;
} gander_pixels;

/* GANDER_NOT_IMAGE, GANDER_UNSUPPORTED for an image of another type, or GANDER_OK. */
gander_status gander_image_sniff(const uint8_t *data, size_t bytes, const char *name,
                                 gander_error *error);
gander_status gander_image_decode(gander_pixels *pixels, const uint8_t *data, size_t bytes,
                                  const char *name, gander_error *error);

typedef enum { GANDER_BILINEAR = 2, GANDER_BICUBIC = 3 } gander_filter; /* Pillow's numbers */

/* In place, with Pillow's exact results. False when out of memory. */
bool gander_image_resize(gander_pixels *pixels, size_t width, size_t height, gander_filter filter);
