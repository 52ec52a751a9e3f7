/* Writing keys and values into a cache. */
#include <float.h>

#include "kernels/convert.h"
#include "kernels/fill.h"

typedef struct {
    size_t page, slot, head;
} place;

/* Turns values into what FP8 codes should hold. */
static void divide_by_scale(float *x, size_t size, const gander_paged *scales, place at)
{
    float *scale = paged_at(scales, GANDER_FLOAT32, at.page, at.slot, at.head);
    if (scales->token_stride) {
        vf peak = vf_splat(FLT_MIN * FP8_MAX);
        for (size_t i = 0; i < size; i += VF_LANES)
            peak = vf_max(vf_abs(vf_load(x + i)), peak);
        *scale = vf_largest(peak) / FP8_MAX;
    }
    for (size_t i = 0; i < size; i += VF_LANES)
        vf_store(x + i, vf_load(x + i) / *scale);
}

static ALWAYS_INLINE void pack_key(size_t bytes, uint8_t *page, size_t slot, const uint8_t *key,
                                   size_t size)
{
    for (size_t i = 0; i < size; i += 2)
        memcpy(page + (i * PAGE_TOKENS + 2 * slot) * bytes, key + i * bytes, 2 * bytes);
}

/* An even slot clears its partner, which a product reads even when it has no weight. */
static ALWAYS_INLINE void pack_value(size_t bytes, uint8_t *restrict page, size_t slot,
                                     const uint8_t *restrict value, size_t size)
{
    const unsigned shift = (unsigned)(slot % 2 * 8 * bytes), kept = (1U << shift) - 1;
    for (size_t at = 0; at < size; at += HEAD_UNIT) {
        const size_t first =
            (at / VALUE_BLOCK * PAGE_TOKENS / 2 + slot / 2) * VALUE_BLOCK + at % VALUE_BLOCK;
        uint32_t *words = (uint32_t *)page + first;
        uint16_t *shorts = (uint16_t *)page + first;
        for (size_t i = 0; i < HEAD_UNIT; i++) {
            if (bytes == 2)
                words[i] = (words[i] & kept) | (uint32_t)((const uint16_t *)value)[at + i] << shift;
            else
                shorts[i] = (uint16_t)((shorts[i] & kept) | (unsigned)value[at + i] << shift);
        }
    }
}

static void store(const gander_cache *cache, bool is_value, place at, float *x)
{
    const gander_paged *paged = is_value ? &cache->values : &cache->keys;
    const gander_paged *scales = is_value ? &cache->value_scales : &cache->key_scales;
    const size_t size = cache->head_size;
    if (scales->data)
        divide_by_scale(x, size, scales, at);
    if (!cache->packed) {
        write_floats(paged_at(paged, cache->type, at.page, at.slot, at.head), cache->type, 1, x,
                     size);
        return;
    }
    uint16_t rounded[GANDER_MAX_HEAD_SIZE];
    uint8_t *page = paged_at(paged, cache->type, at.page, 0, at.head);
    write_floats(rounded, cache->type, 1, x, size);
    if (cache->type == GANDER_BFLOAT16)
        is_value ? pack_value(2, page, at.slot, (uint8_t *)rounded, size)
                 : pack_key(2, page, at.slot, (uint8_t *)rounded, size);
    else
        is_value ? pack_value(1, page, at.slot, (uint8_t *)rounded, size)
                 : pack_key(1, page, at.slot, (uint8_t *)rounded, size);
}

static void cache_write(const gander_cache_write_args *a, size_t sequence, size_t head,
                        gander_range keys)
{
    const gander_cache *cache = &a->cache;
    const size_t rows_end = range_end(rows_of(&a->batch, sequence));
    for (size_t key = keys.first; key < range_end(keys); key++) {
        const size_t row = rows_end - (keys_of(cache, sequence) - key);
        const place at = {page_of(cache, sequence, key / cache->page_tokens),
                          key % cache->page_tokens, head};
        float x[GANDER_MAX_HEAD_SIZE];
        read_head(x, &a->k, row, head, cache->head_size);
        store(cache, false, at, x);
        read_head(x, &a->v, row, head, cache->head_size);
        store(cache, true, at, x);
    }
}

void PER_ISA(gander_fill_cache_write)(gander_kernels *kernels)
{
    kernels->cache_write = cache_write;
}
