/* How an image is cut into the rows that enter a tower. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define MAX_PATCH_FRAMES 2

/* A row is [channel][frame][y][x]. Squares of `merge` by `merge` patches lie together. */
typedef struct {
    const uint8_t *rgb[MAX_PATCH_FRAMES];
    size_t frames, width, height; /* in pixels */
    size_t side, merge;
    float mean[3], scale[3];
} gander_patches;

typedef struct {
    size_t row, column;
} gander_place;

static inline size_t patch_count(const gander_patches *p)
{
    return p->height / p->side * (p->width / p->side);
}

static inline size_t patch_values(const gander_patches *p)
{
    return 3 * p->frames * p->side * p->side;
}

static inline gander_place patch_place(const gander_patches *p, size_t patch)
{
    const size_t m = p->merge, square = patch / (m * m), across = p->width / p->side / m;
    return (gander_place){square / across * m + patch / m % m, square % across * m + patch % m};
}

/* The first of a line's pixels, which are 3 bytes apart. Lines count as [channel][frame][y]. */
static inline const uint8_t *patch_line(const gander_patches *p, gander_place at, size_t channel,
                                        size_t frame, size_t y)
{
    return p->rgb[frame] + 3 * ((at.row * p->side + y) * p->width + at.column * p->side) + channel;
}
