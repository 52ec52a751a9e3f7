/* What the kernels of attention share: a band of queries against a step of keys. */
#pragma once

#include "kernels/cache.h"
#include "kernels/convert.h"
#include "kernels/fill.h"

static inline bool rounds(const gander_attention_job *job, const gander_attention_tile *tile)
{
    return BF16_PASSES == 1 && job->pairs && !tile->direct;
}

/* What a score, or a softmax's max, is multiplied by to give a logit. */
static inline float logit_unit(const gander_attention_job *job)
{
    return job->biased ? 1 : job->scale;
}

/* What sums relative to `max` are multiplied by, to be relative to `top`. */
static inline float weight_of(float max, float top, float unit)
{
    return max == top ? 1 : max == -INFINITY ? 0 : expf((max - top) * unit);
}

typedef struct {
    size_t row, head; /* the row is within the sequence */
} query;

/* Among those of the tile's first K/V head. */
static inline query query_at(const gander_attention_job *job, const gander_attention_tile *tile,
                             size_t i)
{
    const size_t index = tile->queries.first + i;
    return (query){index / job->group, tile->kv_heads.first * job->group + index % job->group};
}

static inline query next_query(const gander_attention_job *job, const gander_attention_tile *tile,
                               query q)
{
    const size_t first_head = tile->kv_heads.first * job->group;
    return q.head + 1 < first_head + job->group ? (query){q.row, q.head + 1}
                                                : (query){q.row + 1, first_head};
}

static inline gander_attention_tile one_head(const gander_attention_tile *tile, size_t index)
{
    gander_attention_tile one = *tile;
    one.kv_heads = (gander_range){tile->kv_heads.first + index, 1};
    return one;
}

typedef struct {
    const gander_attention_job *job;
    const gander_attention_tile *tile; /* of one K/V head */
    gander_range queries;              /* within the tile; at most BAND_ROWS */
    gander_range keys;                 /* from a multiple of HEAD_UNIT */
    float (*scores)[SCORE_STRIDE];     /* float weights replace them */
    uint16_t (*narrow_weights)[SCORE_STRIDE];
    const float *key_scales, *value_scales; /* [keys], if the cache has scales */
    float shrink[BAND_ROWS];                /* out: the factor for each query's earlier sums */
} band;

/* Of these keys, those that some of the tile's rows see. */
static inline gander_range seen_among(const band *b, gander_range keys, gander_range rows)
{
    const gander_attention_args *a = b->job->args;
    return overlap_of(
        keys, keys_seen(a, keys_of(&a->cache, b->tile->sequence), b->tile->rows.count, rows));
}

static inline void clear_partial(gander_partial out, const gander_attention_job *job,
                                 size_t queries)
{
    memset(out.values, 0, queries * job->stride * sizeof(float));
    for (size_t i = 0; i < queries; i++)
        out.softmax[i] = (gander_softmax){-INFINITY, 0};
}

#define advance_softmax PER_ISA(gander_advance_softmax)
/* Turns the band's scores into weights, which are zero for keys that a query does not see. */
void advance_softmax(band *b, gander_softmax *softmax);
