/* The decoders, each on its library. */
#pragma once

#include "media/image.h"

typedef struct {
    const uint8_t *data;
    size_t bytes;

    gander_pixels pixels; /* with `channels` bytes each, until they are flattened */
    size_t channels;
    int orientation; /* EXIF's, 1 to 8; 0: none */
    gander_status status;
    char cause[200];
} decoding;

/* Allocates the pixels, unless there are too many. */
bool gander_decoding_start(decoding *d, size_t width, size_t height, size_t channels);
/* Keeps the first cause. */
void gander_decoding_fail(decoding *d, const char *cause);
/* `exif` may start with "Exif\0\0" or with the TIFF header. */
void gander_decoding_orient(decoding *d, const uint8_t *exif, size_t bytes);

typedef void codec_fn(decoding *d);
codec_fn gander_decode_jpeg, gander_decode_png, gander_decode_webp, gander_decode_heif;
