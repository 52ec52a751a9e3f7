/* Reading a K/V cache of any layout and type as the pages of layout.h. */
#include "kernels/cache.h"

#include "kernels/convert.h"
#include "simd/math.h"

static void gather_side_scales(float *scales, cursor c, const gander_paged *paged, size_t count)
{
    for (size_t i = 0; i < count; i++)
        scales[i] = paged->data ? *(const float *)take(&c, paged, GANDER_FLOAT32) : 1;
}

void gather_scales(float *key_scales, float *value_scales, const gander_cache *cache,
                   const gander_attention_tile *tile, gander_range keys)
{
    const cursor c = cursor_at(cache, tile, keys.first);
    const size_t count = round_up(keys.count, 2 * HEAD_UNIT);
    gather_side_scales(key_scales, c, &cache->key_scales, count);
    gather_side_scales(value_scales, c, &cache->value_scales, count);
}

/* ---- Rows ---- */

/* HEAD_UNIT heads, and as many to prefetch while they are read. */
typedef struct {
    const void *rows[HEAD_UNIT], *ahead[HEAD_UNIT];
    gander_dtype type;
    size_t size;
    _Alignas(CACHE_LINE) uint16_t rounded[HEAD_UNIT][GANDER_MAX_HEAD_SIZE];
} row_group;

static ALWAYS_INLINE void prefetch_along(gander_dtype type, const row_group *g, size_t row,
                                         size_t i)
{
    if (i * dtype_bytes(type) % CACHE_LINE == 0)
        __builtin_prefetch(element_at(g->ahead[row], type, i), 0, 2);
}

static ALWAYS_INLINE vf load_row(gander_dtype type, const row_group *g, size_t row, size_t i)
{
    prefetch_along(type, g, row, i);
    return vf_load_as(type, element_at(g->rows[row], type, i), g->size - i);
}

static ALWAYS_INLINE void round_rows(gander_dtype type, row_group *g)
{
    for (size_t row = 0; row < HEAD_UNIT; row++) {
        size_t i = 0;
        for (; i < g->size; i += VF_LANES)
            vf_store_bf16(g->rounded[row] + i, load_row(type, g, row, i));
        if (i % 2)
            g->rounded[row][i] = 0;
        g->rows[row] = g->ahead[row] = g->rounded[row];
    }
    g->type = GANDER_BFLOAT16;
    g->size = round_up(g->size, 2);
}

/* Keys become [step][slot]. With `pairs`, the words that are moved are two bf16. */
static ALWAYS_INLINE void place_keys(gander_dtype type, bool pairs, float *page, const row_group *g)
{
    const size_t steps = pairs ? g->size / 2 : g->size;
    for (size_t row = 0; row < HEAD_UNIT; row += VF_LANES) {
        for (size_t step = 0; step < steps; step += VF_LANES) {
            vf block[VF_LANES];
            UNROLL
            for (size_t i = 0; i < VF_LANES; i++) {
                prefetch_along(type, g, row + i, step);
                block[i] = vf_load_as(type, element_at(g->rows[row + i], type, step), steps - step);
            }
            vf_transpose(block);
            UNROLL
            for (size_t i = 0; i < VF_LANES; i++)
                vf_store(page + (step + i) * PAGE_TOKENS + row, block[i]);
        }
    }
}

/* Values become [block][step][VALUE_BLOCK]. With `pairs`, a step is two slots. */
static ALWAYS_INLINE void place_values(gander_dtype type, bool pairs, float *page,
                                       const row_group *g)
{
    const size_t slots = pairs ? 2 : 1, block_floats = PAGE_TOKENS / slots * VALUE_BLOCK;
    for (size_t row = 0; row < HEAD_UNIT; row += slots, page += VALUE_BLOCK) {
        for (size_t i = 0; i < g->size; i += VF_LANES) {
            vf words = load_row(type, g, row, i);
            if (pairs)
                words = vf_from_bits(vf_to_bits(words) >> 16 |
                                     vf_to_bits(load_row(type, g, row + 1, i)));
            vf_store(page + i / VALUE_BLOCK * block_floats + i % VALUE_BLOCK, words);
        }
    }
}

static void stage_rows(float *page, cursor *c, cursor *ahead, bool values, bool pairs)
{
    const gander_cache *cache = c->cache;
    const gander_paged *paged = values ? &cache->values : &cache->keys;
    for (size_t slot = 0; slot < PAGE_TOKENS && c->key < range_end(c->tile->keys);
         slot += HEAD_UNIT) {
        row_group g;
        g.type = cache->type;
        g.size = cache->head_size;
        for (size_t i = 0; i < HEAD_UNIT; i++) {
            g.rows[i] = take(c, paged, g.type);
            g.ahead[i] = take(ahead, paged, g.type);
        }
        if (pairs && (g.type != GANDER_BFLOAT16 || g.size % 2))
            WITH_CONSTANT_TYPE(g.type, round_rows, &g);
        if (pairs && values)
            place_values(GANDER_BFLOAT16, true, page + slot / 2 * VALUE_BLOCK, &g);
        else if (pairs)
            place_keys(GANDER_FLOAT32, true, page + slot, &g);
        else if (values)
            WITH_CONSTANT_TYPE(g.type, place_values, false, page + slot * VALUE_BLOCK, &g);
        else
            WITH_CONSTANT_TYPE(g.type, place_keys, false, page + slot, &g);
    }
}

/* ---- Packed pages ---- */

/* The page of `key`, or past the tile's keys its last page. */
static const uint8_t *packed_page(const gander_cache *cache, const gander_paged *paged,
                                  const gander_attention_tile *tile, size_t key)
{
    const size_t index = min_size(key, range_end(tile->keys) - 1) / PAGE_TOKENS;
    return paged_at(paged, cache->type, page_of(cache, tile->sequence, index), 0,
                    tile->kv_heads.first);
}

static void widen_page(uint16_t *to, const uint8_t *codes, const uint8_t *ahead, size_t count)
{
    for (size_t line = 0; line < count; line += CACHE_LINE) {
        __builtin_prefetch(ahead + line, 0, 2);
        UNROLL
        for (size_t i = 0; i < CACHE_LINE; i += VF_LANES)
            vf_store_bf16(to + line + i, vf_load_fp8(codes + line + i, VF_LANES));
    }
}

static void gather_side(const void **pages, const gander_attention_job *job,
                        const gander_attention_tile *tile, gander_range range, uint8_t *room,
                        bool values)
{
    const gander_cache *cache = &job->args->cache;
    const gander_paged *paged = values ? &cache->values : &cache->keys;
    cursor c = cursor_at(cache, tile, range.first);
    cursor ahead = cursor_at(cache, tile, range.first + HEAD_UNIT * 2);
    for (size_t key = range.first; key < range_end(range); key += PAGE_TOKENS, pages++) {
        *pages = room;
        if (!cache->packed)
            stage_rows((float *)room, &c, &ahead, values, job->pairs);
        else if (cache->type == GANDER_BFLOAT16)
            *pages = packed_page(cache, paged, tile, key);
        else
            widen_page((uint16_t *)room, packed_page(cache, paged, tile, key),
                       packed_page(cache, paged, tile, key + PAGE_TOKENS),
                       values ? page_values(cache->head_size) : page_keys(cache->head_size));
        room += staged_page_bytes(job);
    }
}

void gather_pages(step_pages *step, const gander_attention_job *job,
                  const gander_attention_tile *tile, gander_range range, uint8_t *room)
{
    const gander_cache *cache = &job->args->cache;
    const size_t pages = div_up(range.count, PAGE_TOKENS);
    step->range = range;
    step->in_place = cache->packed && cache->type == GANDER_BFLOAT16;
    gather_side(step->keys, job, tile, range, room, false);
    gather_side(step->values, job, tile, range, room + pages * staged_page_bytes(job), true);
    for (size_t i = 0; step->in_place && i < pages; i++)
        step->later_keys[i] =
            packed_page(cache, &cache->keys, tile, range.first + (pages + i) * PAGE_TOKENS);
    if (job->scaled)
        gather_scales(step->key_scales, step->value_scales, cache, tile, range);
}
