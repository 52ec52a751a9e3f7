/* Brings attention's queries, keys and values into shared memory, as bf16. */
#pragma once

#include "gpu/kernels/attention_work.h"
#include "gpu/kernels/stage.h"

#define PREFETCHED_KEYS 64U

static inline void stage_queries(uint16_t *to, const attention_job *job, const work *w,
                                 const shape s)
{
    const gander_attention_args *a = &job->args;
    for (unsigned i = thread_index() / STAGE_LANES; i < (unsigned)a->plan.tile_queries;
         i += thread_count() / STAGE_LANES) {
        const query_place at = place_of(job, w, w->first_query + i);
        const void *from = tensor_at(&a->q, w->first_row + at.row, at.head);
        const unsigned size = w->first_query + i < w->end_query ? (unsigned)a->cache.head_size : 0;
        if (job->copies_queries || !size)
            copy_row(to + i * s.pitch, job->copies_queries ? from : NULL, size, s.width);
        else
            convert_row(to + i * s.pitch, from, a->q.type, 1, size, s.width);
    }
}

/* Slots past the end become zeroes, and are not read. */
typedef struct {
    unsigned page, slot, size;
} slot;

static inline slot slot_of(const attention_job *job, const work *w, unsigned key)
{
    const gander_cache *c = &job->args.cache;
    const unsigned nearest = least(key, w->end_key - 1), index = quotient(nearest, job->by_page);
    return (slot){(unsigned)page_of(c, w->sequence, index),
                  nearest - index * (unsigned)c->page_tokens,
                  key < w->end_key ? (unsigned)c->head_size : 0};
}

/* A tile's keys, or its values. */
typedef struct {
    uint16_t *to;
    const gander_paged *from, *scales;
    unsigned first;
} half_tile;

#define EACH_ROW(i, together)                                                                 \
    ROLLED                                                                                    \
    for (unsigned i = thread_index() / STAGE_LANES; (i) < (unsigned)job->args.plan.tile_keys; \
         (i) += (together) * (thread_count() / STAGE_LANES))

static inline const void *row_address(half_tile h, const attention_job *job, const work *w, slot at,
                                      gander_dtype type)
{
    const gander_paged *p = h.from;
    if (job->args.plan.address_bits == 64)
        return paged_at(p, type, at.page, at.slot, w->kv_head);
    return element_at(p->data, type,
                      at.page * (uint32_t)p->page_stride + at.slot * (uint32_t)p->token_stride +
                          w->kv_head * (uint32_t)p->head_stride);
}

static inline float row_scale(half_tile h, const work *w, slot at)
{
    return h.scales->data
               ? *(const float *)paged_at(h.scales, GANDER_FLOAT32, at.page, at.slot, w->kv_head)
               : 1;
}

/* A tile within one page needs no address but its first. */
static inline void copy_run(half_tile h, const attention_job *job, const work *w, slot start,
                            const shape s)
{
    const unsigned together = 4, step = thread_count() / STAGE_LANES * together,
                   real = w->end_key - h.first;
    const size_t stride = h.from->token_stride;
    const uint16_t *from = (const uint16_t *)row_address(h, job, w, start, GANDER_BFLOAT16);
    ROLLED
    for (unsigned i = thread_index() / STAGE_LANES * together;
         i < (unsigned)job->args.plan.tile_keys; i += step)
        copy_rows(h.to + i * s.pitch,
                  (bf16_rows){from + i * stride, stride, real - least(i, real), start.size},
                  together, s.width);
}

static inline void widen_rows(half_tile h, const attention_job *job, const work *w, const shape s)
{
    const unsigned together = s.width > 128 ? 2 : 4, step = thread_count() / STAGE_LANES;
    EACH_ROW (i, together) {
        slot slots[4];
        fp8_row rows[4];
        EACH (r, together)
            slots[r] = slot_of(job, w, h.first + i + r * step);
        EACH (r, together) {
            rows[r].scale = row_scale(h, w, slots[r]);
            load_fp8_row(&rows[r], row_address(h, job, w, slots[r], GANDER_FLOAT8), slots[r].size,
                         s.width);
        }
        EACH (r, together)
            if (i + r * step < (unsigned)job->args.plan.tile_keys)
                store_fp8_row(h.to + (i + r * step) * s.pitch, &rows[r], s.width);
    }
}

static inline void gather_rows(half_tile h, const attention_job *job, const work *w, const shape s)
{
    const gander_dtype type = job->args.cache.type;
    slot next = slot_of(job, w, h.first + thread_index() / STAGE_LANES);
    EACH_ROW (i, 1) {
        const slot at = next;
        const void *from = row_address(h, job, w, at, type);
        next = slot_of(job, w, h.first + i + thread_count() / STAGE_LANES);
        if (job->whole_cache)
            copy_row(h.to + i * s.pitch, from, at.size, s.width);
        else
            convert_row(h.to + i * s.pitch, from, type, row_scale(h, w, at), at.size, s.width);
    }
}

/* Where a tile's keys and values go. Either may be left out. */
typedef struct {
    uint16_t *keys, *values;
    bool has_keys, has_values;
} tile_room;

static inline void stage_tile(tile_room to, const attention_job *job, const work *w, unsigned first,
                              const shape s)
{
    const gander_cache *c = &job->args.cache;
    const half_tile keys = {to.keys, &c->keys, &c->key_scales, first},
                    values = {to.values, &c->values, &c->value_scales, first};
    const slot start = slot_of(job, w, first);
    const unsigned count = least((unsigned)job->args.plan.tile_keys, w->end_key - first);
    if (job->whole_cache && c->type == GANDER_BFLOAT16 &&
        start.slot + count <= (unsigned)c->page_tokens) {
        if (to.has_keys)
            copy_run(keys, job, w, start, s);
        if (to.has_values)
            copy_run(values, job, w, start, s);
        return;
    }
    ROLLED
    for (unsigned half = !to.has_keys; half <= to.has_values; half++) {
        if (job->whole_cache && c->type == GANDER_FLOAT8)
            widen_rows(half ? values : keys, job, w, s);
        else
            gather_rows(half ? values : keys, job, w, s);
    }
}

/* A hint is safe while the kernel ahead still writes. A segment is short, so its start counts.
 */
static inline void prefetch_start(const attention_job *job, const work *w)
{
    const gander_cache *c = &job->args.cache;
    const unsigned end = least(w->first_key + PREFETCHED_KEYS, w->end_key),
                   bytes = (unsigned)(c->head_size * dtype_bytes(c->type));
    ROLLED
    for (unsigned key = w->first_key + thread_index(); key < end; key += thread_count()) {
        const slot at = slot_of(job, w, key);
        ROLLED
        for (unsigned line = 0; line < bytes; line += 128) {
            prefetch((const uint8_t *)paged_at(&c->keys, c->type, at.page, at.slot, w->kv_head) +
                     line);
            prefetch((const uint8_t *)paged_at(&c->values, c->type, at.page, at.slot, w->kv_head) +
                     line);
        }
    }
}
