/* The decoders, each on its library. One finds the orientation, starts, and adds every row. */
#pragma once

#include "media/image.h"

typedef struct {
    const uint8_t *data;
    size_t bytes;
    const char *name;
    gander_fit fit;
    gander_error *error;
    gander_status status;

    int orientation; /* EXIF's, 1 to 8; 0: none */
    size_t width, channels;
    uint8_t *row;    /* [width][channels], for a codec to fill */
    uint8_t *canvas; /* likewise, if it allocates one for all rows */
    bool alone;      /* no other large image is whole in memory */
    gander_resizer resizer;
} decoding;

/* `exif` may start with "Exif\0\0" or with the TIFF header. */
void gander_decoding_orient(decoding *d, const uint8_t *exif, size_t bytes);
/* Comes first where the whole image will be in memory. False if it has too many pixels. */
bool gander_decoding_admit_whole(decoding *d, size_t width, size_t height);
/* Four channels are RGBA. */
bool gander_decoding_start(decoding *d, size_t width, size_t height, size_t channels);
/* Both for a library that needs a canvas, which starts as zeroes. */
bool gander_decoding_start_canvas(decoding *d, size_t width, size_t height, size_t channels);
void gander_decoding_add(decoding *d, const uint8_t *rows, size_t count, size_t stride);
/* Keeps the first cause. */
void gander_decoding_fail(decoding *d, const char *cause);

typedef void codec_fn(decoding *d);
codec_fn gander_decode_jpeg, gander_decode_png, gander_decode_webp, gander_decode_heif;
