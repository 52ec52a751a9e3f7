/* Large blocks, straight from the system. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/size.h"

typedef struct {
    uint8_t *data;
    size_t bytes;
} gander_region;

/* Zeroes, on huge pages where there are any. Memory is used only as it is touched. */
bool gander_region_reserve(gander_region *region, size_t bytes);
/* Sets errno on failure. */
bool gander_region_map(gander_region *region, int fd, size_t bytes, bool writable);
/* Takes part of a mapped file out of this process's resident memory. */
void gander_region_evict(const void *data, size_t bytes);
void gander_region_release(gander_region *region);

/* Returns the heap's freed memory to the system, after a large parse. */
void gander_heap_trim(void);

/* Always inlined: GCC takes a function that only prefetches to do nothing, and drops its calls. */
static inline __attribute__((always_inline)) void prefetch_bytes(const void *p, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch((const uint8_t *)p + at, 0, 2);
}

/* Hands out consecutive, aligned pieces of a block. With no block it only adds up their sizes,
 * so one function both measures a layout and binds it. */
typedef struct {
    uint8_t *base;
    size_t used;
} gander_arena;

static inline void *gander_arena_take(gander_arena *arena, size_t bytes)
{
    void *piece = arena->base ? arena->base + arena->used : NULL;
    arena->used += round_up(bytes, CACHE_LINE);
    return piece;
}
