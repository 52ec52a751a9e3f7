/* Files to upright 8-bit RGB. The content decides the type, and transparency shows white. */
#pragma once

#include "base/status.h"
#include "gander/gander.h"
#include "media/resize.h"

/* GANDER_NOT_IMAGE, GANDER_UNSUPPORTED for an image of another type, or GANDER_OK. */
gander_status gander_image_sniff(const uint8_t *data, size_t bytes, const char *name,
                                 gander_error *error);

typedef struct {
    /* Turns the upright size into the one that is wanted. NULL keeps it. */
    gander_status (*choose)(gander_extent *size, const void *user, gander_error *error);
    const void *user;
    gander_filter filter;
} gander_fit;

/* Decodes and resizes. Any thread. */
gander_status gander_image_read(gander_pixels *pixels, const uint8_t *data, size_t bytes,
                                const char *name, gander_fit fit, gander_error *error);
