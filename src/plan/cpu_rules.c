/* Attention on a CPU. */
#include "plan/plan.h"

#define UNITS_A_THREAD 4 /* so that threads finish level */
#define MOST_DIRECT_QUERIES ((size_t)192)
#define LEAST_RUN_BYTES ((size_t)512) /* shorter runs of memory are slow */
#define LEAST_TILE (4 * BAND_ROWS)    /* a smaller one reads its keys too often */

static bool starves(situation s, size_t tiles)
{
    return s.target->units > 1 && tiles < UNITS_A_THREAD * s.target->units &&
           keys_in_view(s.problem) > SEGMENT_KEYS;
}

/* Heads that lie side by side are read together, unless that leaves threads with no work. */
static size_t tile_heads(situation s, size_t tile_queries)
{
    const gander_problem *p = s.problem;
    if (!reads_rows_on_cpu(s) || p->layout != GANDER_HEADS_IN_TOKENS)
        return 1;
    const size_t segments = p->sequences * p->kv_heads * div_up(keys_in_view(p), SEGMENT_KEYS);
    const size_t least = div_up(LEAST_RUN_BYTES, p->head_size * dtype_bytes(p->cache_type));
    const size_t most =
        min_size(MOST_DIRECT_QUERIES / tile_queries, max_size(least, segments / s.target->units));
    return max_size(1, min_size(p->kv_heads, most));
}

static size_t tiles_of(const gander_problem *p, size_t heads, size_t queries)
{
    return tile_count(p, queries) / p->kv_heads * div_up(p->kv_heads, min_size(heads, p->kv_heads));
}

static bool decodes_few(situation s)
{
    const size_t queries = head_queries(s.problem);
    return decodes(s) && starves(s, tiles_of(s.problem, tile_heads(s, queries), queries));
}

/* Smaller tiles would fill the threads too, but each would read all the keys. */
static bool prefills_little(situation s)
{
    return keys_in_view(s.problem) >= 2 * s.problem->queries &&
           starves(s, tile_count(s.problem, 4 * LEAST_TILE));
}

/* clang-format off */
const plan_rule gander_cpu_rules[] = {
    {"cpu-split-decode", "sequences times K/V heads cannot fill the threads", decodes_few,
     {GANDER_SPLIT}},
    {"cpu-tiled-decode", "the keys are one segment, or there are heads for every thread", decodes,
     {GANDER_TILED}},
    {"cpu-split-prefill", "few queries meet many keys, so threads share out the keys", prefills_little,
     {GANDER_SPLIT}},
    {"cpu-tiled-prefill", "tiles of queries fill the threads, and stay in a core's cache", NULL,
     {GANDER_TILED}},
};
/* clang-format on */

/* A tile's queries and sums take half of the cache, and a step's keys and values the rest. Its
 * queries are shared out evenly, in enough tiles for the threads. */
static size_t tile_queries(const gander_plan *plan, situation s)
{
    const gander_problem *p = s.problem;
    const size_t fitting = s.target->local_bytes / 2 / (round_up(p->head_size, 16) * 6);
    size_t most = min_size(max_size(fitting, LEAST_TILE), MAX_TILE_QUERIES) / BAND_ROWS * BAND_ROWS;
    size_t tiles = div_up(head_queries(p), most);
    if (plan->path == GANDER_TILED && s.target->units > 1) {
        const size_t wanted = div_up(UNITS_A_THREAD * s.target->units, p->sequences * p->kv_heads);
        tiles = max_size(tiles, min_size(wanted, div_up(head_queries(p), LEAST_TILE)));
    }
    return tiles > 1 ? round_up(div_up(head_queries(p), tiles), BAND_ROWS) : head_queries(p);
}

void gander_complete_cpu_plan(gander_plan *plan, situation s)
{
    const gander_problem *p = s.problem;
    const bool fits_bf16 = p->cache_type == GANDER_BFLOAT16 || p->cache_type == GANDER_FLOAT8;
    FILL(plan->instruction, fits_bf16 && s.target->multiplies_bf16 && !reads_rows_on_cpu(s)
                                ? GANDER_DOT_BF16
                                : GANDER_FMA);
    FILL(plan->tile_queries, tile_queries(plan, s));
    FILL(plan->tile_heads, tile_heads(s, plan->tile_queries));
    FILL(plan->tile_keys, SEGMENT_KEYS);
    /* A decode has the same segments to merge however it is cut, and a prefill one for each cut. */
    const size_t wanted = div_up((size_t)(decodes(s) ? 4 : 1) * UNITS_A_THREAD * s.target->units,
                                 tiles_of(p, plan->tile_heads, plan->tile_queries));
    /* Each cut starts with nothing prefetched, so gets two segments unless a thread would idle. */
    const size_t whole = div_up(keys_in_view(p), SEGMENT_KEYS);
    const size_t most =
        min_size(max_size(whole / 2, min_size(whole, s.target->units)), MAX_SEGMENTS);
    FILL(plan->segments, plan->path == GANDER_SPLIT ? max_size(2, min_size(wanted, most)) : 1);
    FILL(plan->waves, 1);
    FILL(plan->scores, GANDER_SCORES_LOCAL);
    FILL(plan->key_buffers, 2);
    FILL(plan->value_buffers, 2);
    FILL(plan->address_bits, 64);
}
