/* Arithmetic on sizes. */
#pragma once

#include "gander/kernels.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CACHE_LINE ((size_t)64)

static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t max_size(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t less_or_zero(size_t a, size_t b) { return a > b ? a - b : 0; }
static inline size_t div_up(size_t n, size_t unit) { return (n + unit - 1) / unit; }
static inline size_t round_up(size_t n, size_t unit) { return div_up(n, unit) * unit; }

static inline size_t range_end(gander_range r) { return r.first + r.count; }

/* Part `index` of `total` things cut into `parts` nearly equal runs. */
static inline gander_range share_of(size_t total, size_t parts, size_t index)
{
    size_t first = total * index / parts;
    return (gander_range){first, total * (index + 1) / parts - first};
}

static inline gander_range overlap_of(gander_range a, gander_range b)
{
    const size_t first = max_size(a.first, b.first);
    return (gander_range){first, less_or_zero(min_size(range_end(a), range_end(b)), first)};
}

static inline size_t dtype_bytes(gander_dtype type)
{
    return type == GANDER_FLOAT32 ? 4 : type == GANDER_FLOAT8 ? 1 : 2;
}
