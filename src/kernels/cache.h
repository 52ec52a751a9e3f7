/* A step of attention's keys and values, as pages in the order that its products read them. */
#pragma once

#include "kernels/table.h"
#include "simd/simd.h"

#define MAX_STEP_PAGES (MAX_STEP_KEYS / PAGE_TOKENS)

typedef struct {
    gander_range range; /* starts at a multiple of PAGE_TOKENS */
    const void *keys[MAX_STEP_PAGES], *values[MAX_STEP_PAGES];
    bool in_place;                          /* the pages are the cache's own, and may be cold */
    const void *later_keys[MAX_STEP_PAGES]; /* then, the pages after them */
    _Alignas(CACHE_LINE) float key_scales[MAX_STEP_KEYS], value_scales[MAX_STEP_KEYS];
} step_pages;

#define gather_pages PER_ISA(gander_gather_pages)
/* A packed bf16 cache is used where it lies. Any other is rearranged into `room`, with zeroes for
 * the keys that the tile does not see. Scales are gathered if the cache has them. */
void gather_pages(step_pages *step, const gander_attention_job *job,
                  const gander_attention_tile *tile, gander_range range, uint8_t *room);
