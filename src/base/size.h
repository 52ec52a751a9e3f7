/* Arithmetic on sizes. */
#pragma once

#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CACHE_LINE ((size_t)64)

static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t max_size(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t div_up(size_t n, size_t unit) { return (n + unit - 1) / unit; }
static inline size_t round_up(size_t n, size_t unit) { return div_up(n, unit) * unit; }

typedef struct {
    size_t first, count;
} gander_range;

/* Part `index` of `total` things cut into `parts` nearly equal runs. */
static inline gander_range share_of(size_t total, size_t parts, size_t index)
{
    size_t first = total * index / parts;
    return (gander_range){first, total * (index + 1) / parts - first};
}
