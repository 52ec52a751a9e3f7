/* Reading a K/V cache: key by key, or as pages in the order that attention's products take. */
#pragma once

#include "kernels/operands.h"
#include "kernels/table.h"
#include "simd/simd.h"

static const _Alignas(CACHE_LINE) uint8_t zeroes[GANDER_MAX_HEAD_SIZE * sizeof(float)];

/* Walks the keys of one head in order. */
typedef struct {
    const gander_cache *cache;
    const gander_attention_tile *tile;
    size_t key, index, slot;
} cursor;

static inline cursor cursor_at(const gander_cache *cache, const gander_attention_tile *tile,
                               size_t key)
{
    return (cursor){cache, tile, key, key / cache->page_tokens, key % cache->page_tokens};
}

/* Zeroes for a key that the tile does not see, whose slot or page may not exist. */
static ALWAYS_INLINE const void *take(cursor *c, const gander_paged *paged, gander_dtype type)
{
    const void *found = zeroes;
    if (c->key++ - c->tile->keys.first < c->tile->keys.count)
        found = paged_at(paged, type, page_of(c->cache, c->tile->sequence, c->index), c->slot,
                         c->tile->kv_heads.first);
    if (++c->slot == c->cache->page_tokens) {
        c->slot = 0;
        c->index++;
    }
    return found;
}

#define gather_scales PER_ISA(gander_gather_scales)
/* For the tile's first head, and for whole pairs of HEAD_UNITs. */
void gather_scales(float *key_scales, float *value_scales, const gander_cache *cache,
                   const gander_attention_tile *tile, gander_range keys);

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
