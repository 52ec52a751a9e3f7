/* Attention on a CPU. */
#include "plan/plan.h"

#define UNITS_A_THREAD 4           /* so that threads finish level */
#define LEAST_TILE (4 * BAND_ROWS) /* a smaller one reads its keys too often */

static bool starves(situation s, size_t tiles)
{
    return s.target->units > 1 && tiles < UNITS_A_THREAD * s.target->units &&
           keys_in_view(s.problem) > SEGMENT_KEYS;
}

static bool decodes(situation s) { return s.problem->queries <= GANDER_EXACT_ROWS; }
static bool decodes_few(situation s)
{
    return decodes(s) && starves(s, tile_count(s.problem, MAX_TILE_QUERIES));
}

static bool prefills_little(situation s)
{
    return starves(s, UNITS_A_THREAD * tile_count(s.problem, LEAST_TILE));
}

const plan_rule gander_cpu_rules[] = {
    {"cpu-split-decode",
     "sequences times K/V heads cannot fill the threads",
     decodes_few,
     {GANDER_SPLIT, .tile_keys = SEGMENT_KEYS}},
    {"cpu-tiled-decode",
     "the keys are one segment, or there are heads for every thread",
     decodes,
     {GANDER_TILED, .tile_keys = SEGMENT_KEYS}},
    {"cpu-split-prefill",
     "the queries are too few to give each thread a tile",
     prefills_little,
     {GANDER_SPLIT}},
    {"cpu-tiled-prefill",
     "tiles of queries fill the threads, and stay in a core's cache",
     NULL,
     {GANDER_TILED}},
};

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
    return round_up(div_up(head_queries(p), tiles), BAND_ROWS);
}

void gander_complete_cpu_plan(gander_plan *plan, situation s)
{
    const gander_problem *p = s.problem;
    const bool fits_bf16 = p->cache_type == GANDER_BFLOAT16 || p->cache_type == GANDER_FLOAT8;
    FILL(plan->instruction, fits_bf16 && s.target->multiplies_bf16 ? GANDER_DOT_BF16 : GANDER_FMA);
    FILL(plan->tile_queries, tile_queries(plan, s));
    FILL(plan->tile_keys, SEGMENT_KEYS);
    const size_t wanted =
        div_up(4 * UNITS_A_THREAD * s.target->units, tile_count(p, plan->tile_queries));
    const size_t most = min_size(div_up(keys_in_view(p), SEGMENT_KEYS), MAX_SEGMENTS);
    FILL(plan->segments, plan->path == GANDER_SPLIT ? max_size(2, min_size(wanted, most)) : 1);
    FILL(plan->waves, 1);
    FILL(plan->scores, GANDER_SCORES_LOCAL);
    FILL(plan->key_buffers, 2);
    FILL(plan->value_buffers, 2);
    FILL(plan->address_bits, 64);
}
