/* Resizing and turning upright, with Pillow's exact results. Rows are taken as they are decoded,
 * so a large image need never be whole in memory. */
#pragma once

#include <stdbool.h>

#include "gander/kernels.h"

/* Free `rgb`. */
typedef struct {
    uint8_t *rgb; /* [height][width][3] */
    size_t width, height;
} gander_pixels;

typedef struct {
    size_t width, height;
} gander_extent;

typedef enum { GANDER_BILINEAR = 2, GANDER_BICUBIC = 3 } gander_filter; /* Pillow's numbers */

/* How stored pixels lie: the order of their columns or rows may be reversed, and the two swapped.
 */
typedef struct {
    bool mirrored, flipped, swapped;
} gander_orientation;

static inline gander_extent turned(gander_extent size, gander_orientation orientation)
{
    return orientation.swapped ? (gander_extent){size.height, size.width} : size;
}

typedef struct {
    gander_range *sources; /* [outputs] */
    int32_t *weights;      /* [outputs][taps] */
    size_t outputs, taps;
} gander_resizer_axis;

typedef struct {
    gander_pixels result; /* upright */
    gander_orientation orientation;
    gander_resizer_axis across, down; /* of the image as it is stored */
    bool across_first;
    size_t row_bytes, stride; /* in the ring */
    size_t taken, made;       /* rows */
    uint8_t *ring;            /* [down.taps] of the latest rows, and two to work in */
} gander_resizer;

/* `size` is upright. False when out of memory; stop it even then. */
bool gander_resizer_start(gander_resizer *resizer, gander_extent stored,
                          gander_orientation orientation, gander_extent size, gander_filter filter);
void gander_resizer_add(gander_resizer *resizer, const uint8_t *row);
/* Gives up the result, which is whole if every row was added. */
gander_pixels gander_resizer_stop(gander_resizer *resizer);

/* All of that, in place, for pixels that are upright. */
bool gander_image_resize(gander_pixels *pixels, size_t width, size_t height, gander_filter filter);
