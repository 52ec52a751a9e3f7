/* Which queries and keys a block of attention takes. */
#pragma once

#include "gpu/kernels/lanes.h"

/* Constants of a kernel. */
typedef struct {
    unsigned width, pitch, stack;
} shape;

/* Queries count through the group's heads, and then the sequence's rows. */
typedef struct {
    unsigned sequence, kv_head, segment;
    unsigned first_row, rows, keys;
    unsigned first_query, end_query;
    unsigned first_key, end_key;
} work;

static inline gander_range seen_by(const attention_job *job, const work *w, unsigned first,
                                   unsigned end)
{
    const unsigned row = quotient(first, job->by_group);
    return keys_seen(&job->args, w->keys, w->rows,
                     (gander_range){row, quotient(end - 1, job->by_group) + 1 - row});
}

/* False if the block has no queries. Late tiles see the most keys, so they start first. */
static inline bool find_work(work *w, const attention_job *job)
{
    const gander_attention_args *a = &job->args;
    const unsigned tile_queries = (unsigned)a->plan.tile_queries,
                   tile_keys = (unsigned)a->plan.tile_keys;
    w->sequence = block_index();
    w->kv_head = take_axis(&w->sequence, a->cache.heads);
    w->first_query =
        (job->query_tiles - 1 - take_axis(&w->sequence, job->query_tiles)) * tile_queries;
    w->segment = take_axis(&w->sequence, a->plan.segments);
    const gander_range rows = rows_of(&a->batch, w->sequence);
    w->first_row = (unsigned)rows.first;
    w->rows = (unsigned)rows.count;
    w->keys = (unsigned)keys_of(&a->cache, w->sequence);
    w->end_query = least(w->first_query + tile_queries, w->rows * job->group);
    if (w->first_query >= w->end_query)
        return false;
    const gander_range seen = seen_by(job, w, w->first_query, w->end_query);
    const unsigned tiles = seen.count ? quotient((unsigned)seen.count - 1, job->by_tile) + 1 : 0;
    const unsigned each = quotient(tiles, job->by_segments),
                   longer = tiles - each * (unsigned)a->plan.segments;
    w->first_key =
        (unsigned)seen.first + (w->segment * each + least(w->segment, longer)) * tile_keys;
    w->end_key =
        least(w->first_key + (each + (w->segment < longer)) * tile_keys, (unsigned)range_end(seen));
    return true;
}

/* The row counts within the sequence. */
typedef struct {
    unsigned row, head;
} query_place;

static inline query_place place_of(const attention_job *job, const work *w, unsigned query)
{
    const unsigned row = quotient(query, job->by_group);
    return (query_place){row, (w->kv_head - row) * job->group + query};
}
