/* Attention for a few queries, straight from a cache of rows: rearranging the keys would cost more
 * than multiplying them. Groups of keys are read for all the tile's heads at once, which is the
 * order that such a cache lies in. */
#include "kernels/attention.h"
#include "kernels/tile.h"

#define GROUP HEAD_UNIT
#define MOST_QUERIES ((size_t)4)

typedef struct {
    const uint8_t *rows[GROUP]; /* of the tile's first head */
    size_t head_bytes[GROUP];   /* 0 for a key that the tile does not see */
} key_group;

/* One head of a group, and some queries. */
typedef struct {
    const void *rows[GROUP], *ahead[GROUP];
    size_t size, stride;
    const float *queries;
    float *scores, *values;
} piece;

/* Prefetches rows one after another, since memory is fastest in order. */
typedef struct {
    const void *const *row;
    size_t at, row_bytes;
} fetcher;

static ALWAYS_INLINE void fetch(fetcher *f, size_t bytes)
{
    UNROLL
    for (size_t i = 0; i < bytes; i += CACHE_LINE)
        __builtin_prefetch((const uint8_t *)*f->row + f->at + i);
    if ((f->at += bytes) >= f->row_bytes) {
        f->at = 0;
        f->row++;
    }
}

static ALWAYS_INLINE vf load_key(gander_dtype type, const piece *p, size_t key, size_t i, size_t n)
{
    return vf_in_register(vf_load_as(type, element_at(p->rows[key], type, i), n));
}

static ALWAYS_INLINE void score_lanes(gander_dtype type, size_t queries, tile_sums sums,
                                      const piece *p, size_t key, size_t i, size_t n)
{
    vf keys[TILE_VECTORS];
    UNROLL
    for (size_t k = 0; k < TILE_VECTORS; k++)
        keys[k] = load_key(type, p, key + k, i, n);
    UNROLL
    for (size_t q = 0; q < queries; q++) {
        const vf x = vf_in_register(vf_load(p->queries + q * p->stride + i));
        UNROLL
        for (size_t k = 0; k < TILE_VECTORS; k++)
            sums[q][k] = vf_fma(x, keys[k], sums[q][k]);
    }
}

static ALWAYS_INLINE void score_piece(size_t queries, gander_dtype type, const piece *p)
{
    vf totals[MOST_QUERIES][GROUP];
    fetcher f = {p->ahead, 0, p->size * dtype_bytes(type)};
    for (size_t key = 0; key < GROUP; key += TILE_VECTORS) {
        tile_sums sums;
        EACH_SUM (q, queries, k, TILE_VECTORS)
            sums[q][k] = vf_splat(0);
        size_t i = 0;
        for (; i + VF_LANES <= p->size; i += VF_LANES) {
            fetch(&f, TILE_COLUMNS * dtype_bytes(type));
            score_lanes(type, queries, sums, p, key, i, VF_LANES);
        }
        if (i < p->size)
            score_lanes(type, queries, sums, p, key, i, p->size - i);
        EACH_SUM (q, queries, k, TILE_VECTORS)
            totals[q][key + k] = sums[q][k];
    }
    for (size_t q = 0; q < queries; q++)
        for (size_t key = 0; key < GROUP; key += VF_LANES)
            vf_store(p->scores + q * SCORE_STRIDE + key, vf_sums(totals[q] + key));
}

static ALWAYS_INLINE void add_columns(gander_dtype type, size_t queries, size_t vectors,
                                      const piece *p, fetcher *f, size_t column, size_t n)
{
    tile_sums sums;
    EACH_SUM (q, queries, v, vectors)
        sums[q][v] = vf_load(p->values + q * p->stride + column + v * VF_LANES);
    for (size_t key = 0; key < GROUP; key++) {
        fetch(f, vectors * VF_LANES * dtype_bytes(type));
        UNROLL
        for (size_t v = 0; v < vectors; v++) {
            const vf x = load_key(type, p, key, column + v * VF_LANES, n);
            UNROLL
            for (size_t q = 0; q < queries; q++)
                sums[q][v] = vf_fma(vf_splat(p->scores[q * SCORE_STRIDE + key]), x, sums[q][v]);
        }
    }
    EACH_SUM (q, queries, v, vectors)
        vf_store(p->values + q * p->stride + column + v * VF_LANES, sums[q][v]);
}

static ALWAYS_INLINE void add_piece(size_t queries, gander_dtype type, const piece *p)
{
    fetcher f = {p->ahead, 0, p->size * dtype_bytes(type)};
    size_t column = 0;
    for (; column + TILE_COLUMNS <= p->size; column += TILE_COLUMNS)
        add_columns(type, queries, TILE_VECTORS, p, &f, column, VF_LANES);
    for (; column < p->size; column += VF_LANES)
        add_columns(type, queries, 1, p, &f, column, p->size - column);
}

static ALWAYS_INLINE void run_piece(gander_dtype type, size_t queries, bool values, const piece *p)
{
    if (values)
        WITH_CONSTANT_ROWS(queries, MOST_QUERIES, add_piece, type, p)
    else
        WITH_CONSTANT_ROWS(queries, MOST_QUERIES, score_piece, type, p)
}

typedef struct {
    const gander_attention_job *job;
    const gander_attention_tile *tile;
    const float *queries;
    float (*scores)[SCORE_STRIDE];
    float *values;
} segment;

static void find_group(key_group *g, const segment *s, bool values, size_t first)
{
    const gander_cache *cache = &s->job->args->cache;
    const gander_paged *paged = values ? &cache->values : &cache->keys;
    cursor c = cursor_at(cache, s->tile, first);
    for (size_t key = 0; key < GROUP; key++) {
        g->rows[key] = take(&c, paged, cache->type);
        g->head_bytes[key] =
            g->rows[key] == zeroes ? 0 : paged->head_stride * dtype_bytes(cache->type);
    }
}

/* A head's turn prefetches its share of the `next` group, in the order of memory. */
static void run_group(const segment *s, bool values, size_t column, const key_group *g,
                      const key_group *next)
{
    const gander_cache *cache = &s->job->args->cache;
    const size_t count = s->tile->queries.count, heads = s->tile->kv_heads.count,
                 stride = s->job->stride;
    piece p;
    p.size = cache->head_size;
    p.stride = stride;
    for (size_t head = 0, next_key = 0, next_head = 0; head < heads; head++) {
        for (size_t key = 0; key < GROUP; key++) {
            p.rows[key] = g->rows[key] + head * g->head_bytes[key];
            p.ahead[key] = next->rows[next_key] + next_head * next->head_bytes[next_key];
            if (++next_head == heads) {
                next_head = 0;
                next_key++;
            }
        }
        for (size_t q = head * count, end = q + count; q < end; q += MOST_QUERIES) {
            p.queries = s->queries + q * stride;
            p.values = s->values + q * stride;
            p.scores = &s->scores[q][column];
            WITH_CONSTANT_TYPE(cache->type, run_piece, min_size(MOST_QUERIES, end - q), values, &p);
        }
    }
}

static void run_side(const segment *s, bool values, gander_range keys)
{
    const gander_plan *plan = &s->job->plan;
    key_group group, next;
    find_group(&group, s, values, keys.first);
    for (size_t at = 0; at < keys.count; at += GROUP, group = next) {
        /* After the last keys come the values, and after the last values the next segment. */
        const bool last = at + GROUP >= keys.count, next_values = values != last;
        find_group(&next, s, next_values, keys.first + (last && !values ? 0 : at + GROUP));
        const bool fetches = (next_values ? plan->value_buffers : plan->key_buffers) > 1;
        run_group(s, values, at, &group, fetches ? &next : &group);
    }
}

static void weigh_head(const segment *s, size_t head, gander_range keys, gander_softmax *softmax)
{
    const gander_attention_tile one = one_head(s->tile, head);
    float key_scales[SEGMENT_KEYS], value_scales[SEGMENT_KEYS];
    if (s->job->scaled)
        gather_scales(key_scales, value_scales, &s->job->args->cache, &one, keys);
    for (size_t first = 0; first < one.queries.count; first += BAND_ROWS) {
        const size_t at = head * one.queries.count + first;
        const gander_range queries = {first, min_size(BAND_ROWS, one.queries.count - first)};
        advance_softmax(
            &(band){s->job, &one, queries, keys, s->scores + at, NULL, key_scales, value_scales},
            softmax + at);
    }
}

static void attend(gander_partial out, const gander_attention_job *job,
                   const gander_attention_tile *tile, const void *queries, gander_range keys,
                   uint8_t *room)
{
    clear_partial(out, job, tile_queries(tile));
    if (!keys.count)
        return;
    const segment s = {job, tile, queries, (void *)room, out.values};
    keys = (gander_range){keys.first / GROUP * GROUP, keys.count + keys.first % GROUP};
    run_side(&s, false, keys);
    for (size_t head = 0; head < tile->kv_heads.count; head++)
        weigh_head(&s, head, keys, out.softmax);
    run_side(&s, true, keys);
}

void PER_ISA(gander_fill_attention_rows)(gander_kernels *kernels) { kernels->attend_rows = attend; }
