/* Attention on the CPU: plans a call, cuts it into tiles, and runs them.
 *
 * A tile's keys are cut into segments, whose results are folded in order. On the tiled path one
 * thread does that as it goes. On the split path threads store the results, and whichever finishes
 * last folds them. A decode row has the same segments on both, and so the same bits. */
#include <math.h>
#include <stdatomic.h>

#include "ops/check.h"
#include "ops/runtime.h"

typedef struct {
    gander_attention_tile tile;
    size_t segment_keys;
    gander_range segments; /* in units of segment_keys */
    uint8_t *stored;       /* [segments] of partial results, if it is split */
    atomic_size_t unfinished;
} tile_work;

typedef struct {
    const gander_kernels *kernels;
    gander_attention_job job;
    tile_work *tiles;
    size_t tile_count;
    uint8_t *scratch;
    size_t scratch_bytes; /* for each thread */
} attention_call;

/* ---- Planning ---- */

static size_t partial_bytes(const gander_attention_job *job, size_t queries)
{
    return round_up(queries * (job->stride * sizeof(float) + sizeof(gander_softmax)), CACHE_LINE);
}

static gander_partial partial_at(uint8_t *memory, const gander_attention_job *job, size_t queries)
{
    return (gander_partial){(float *)memory,
                            (gander_softmax *)((float *)memory + queries * job->stride)};
}

static tile_work cut_tile(const gander_attention_job *job, gander_attention_tile tile)
{
    const size_t top = tile.queries.first / job->group,
                 bottom = (range_end(tile.queries) - 1) / job->group;
    const bool exact = tile.rows.count <= GANDER_EXACT_ROWS;
    tile.keys = keys_seen(job->args, keys_of(&job->args->cache, tile.sequence), tile.rows.count,
                          (gander_range){top, bottom + 1 - top});
    tile.direct = exact && !job->args->cache.packed;
    tile.step_keys = exact ? SEGMENT_KEYS : job->plan.tile_keys;
    const size_t share =
        job->plan.segments > 1 ? div_up(tile.keys.count, job->plan.segments) : range_end(tile.keys);
    const size_t length = exact ? SEGMENT_KEYS : round_up(max_size(share, 1), tile.step_keys);
    const size_t first = tile.keys.first / length;
    const size_t count = max_size(div_up(range_end(tile.keys), length) - first, 1);
    return (tile_work){tile, length, {first, count}, NULL, job->plan.segments};
}

/* Within a head the last tile comes first, since under a causal mask it has the most to do. */
static void list_tiles(attention_call *call, gander_arena *arena)
{
    const gander_attention_job *job = &call->job;
    const gander_attention_args *a = job->args;
    const size_t heads = job->plan.tile_heads, head_runs = div_up(a->cache.heads, heads);
    size_t count = 0;
    for (size_t s = 0; s < a->batch.sequences; s++)
        count +=
            head_runs * div_up(rows_of(&a->batch, s).count * job->group, job->plan.tile_queries);
    call->tiles = gander_arena_take(arena, count * sizeof *call->tiles);
    call->tile_count = 0;
    for (size_t unit = 0; unit < head_runs * a->batch.sequences; unit++) {
        const size_t s = unit % a->batch.sequences;
        gander_attention_tile tile = {
            s, share_of(a->cache.heads, head_runs, unit / a->batch.sequences),
            rows_of(&a->batch, s)};
        for (size_t end = tile.rows.count * job->group; end; end = tile.queries.first) {
            tile.queries.first = (end - 1) / job->plan.tile_queries * job->plan.tile_queries;
            tile.queries.count = end - tile.queries.first;
            tile_work work = cut_tile(job, tile);
            if (job->plan.path == GANDER_SPLIT && work.segments.count > 1)
                work.stored = gander_arena_take(arena, work.segments.count *
                                                           partial_bytes(job, tile_queries(&tile)));
            if (call->tiles)
                call->tiles[call->tile_count++] = work;
        }
    }
}

typedef struct {
    void *queries;
    uint8_t *total, *part, *room;
} thread_scratch;

static thread_scratch take_scratch(gander_arena *arena, const gander_attention_job *job)
{
    const size_t queries = job->plan.tile_heads * job->plan.tile_queries;
    const size_t pages = max_size(job->plan.tile_keys, SEGMENT_KEYS) / PAGE_TOKENS;
    thread_scratch s;
    s.queries = gander_arena_take(arena, queries * job->stride * sizeof(float));
    s.total = gander_arena_take(arena, partial_bytes(job, queries));
    s.part = gander_arena_take(arena, partial_bytes(job, queries));
    s.room = gander_arena_take(arena, max_size(2 * pages * staged_page_bytes(job),
                                               queries * SCORE_STRIDE * sizeof(float)));
    return s;
}

/* With no base, only measures. */
static size_t lay_out(attention_call *call, uint8_t *base, size_t threads)
{
    gander_arena arena = {base}, one_thread = {0};
    take_scratch(&one_thread, &call->job);
    call->scratch_bytes = one_thread.used;
    call->scratch = gander_arena_take(&arena, threads * one_thread.used);
    list_tiles(call, &arena);
    return arena.used;
}

static gander_status prepare(attention_call *call, gander_runtime *runtime,
                             const gander_attention_args *a, gander_error *error)
{
    const gander_problem problem = gander_problem_of(a);
    gander_plan plan;
    TRY(gander_plan_attention(&plan, &problem, &runtime->target, &a->plan, error));
    call->kernels = &runtime->kernels;
    call->job = (gander_attention_job){
        .args = a,
        .plan = plan,
        .group = a->heads / a->cache.heads,
        .stride = round_up(a->cache.head_size, HEAD_UNIT),
        .scale = a->scale != 0 ? a->scale : 1 / sqrtf((float)a->cache.head_size),
        .pairs = a->cache.packed || plan.instruction == GANDER_DOT_BF16,
        .scaled = a->cache.key_scales.data || a->cache.value_scales.data,
        .biased = problem.biased,
    };
    return gander_runtime_reserve(runtime, lay_out(call, NULL, runtime->target.units), error);
}

/* ---- Running ---- */

static gander_partial stored_at(const attention_call *call, const tile_work *w, size_t segment)
{
    const size_t queries = tile_queries(&w->tile);
    return partial_at(w->stored + segment * partial_bytes(&call->job, queries), &call->job,
                      queries);
}

static void attend(const attention_call *call, const tile_work *w, size_t segment,
                   gander_partial out, const thread_scratch *s)
{
    const gander_range keys = {(w->segments.first + segment) * w->segment_keys, w->segment_keys};
    (w->tile.direct ? call->kernels->attend_rows : call->kernels->attend_pages)(
        out, &call->job, &w->tile, s->queries, overlap_of(keys, w->tile.keys), s->room);
}

static void run_tile(const attention_call *call, const tile_work *w, const thread_scratch *s)
{
    const gander_attention_job *job = &call->job;
    const size_t queries = tile_queries(&w->tile);
    const gander_partial total = partial_at(s->total, job, queries),
                         part = partial_at(s->part, job, queries);
    call->kernels->load_queries(s->queries, job, &w->tile);
    for (size_t segment = 0; segment < w->segments.count; segment++) {
        attend(call, w, segment, segment ? part : total, s);
        if (segment)
            call->kernels->fold(total, part, job, queries);
    }
    call->kernels->finish(total, job, &w->tile);
}

static void run_share(const attention_call *call, tile_work *w, size_t share,
                      const thread_scratch *s)
{
    const gander_attention_job *job = &call->job;
    const gander_range segments = share_of(w->segments.count, job->plan.segments, share);
    if (segments.count)
        call->kernels->load_queries(s->queries, job, &w->tile);
    for (size_t segment = segments.first; segment < range_end(segments); segment++)
        attend(call, w, segment, stored_at(call, w, segment), s);
    if (atomic_fetch_sub(&w->unfinished, 1) > 1)
        return;
    const gander_partial total = stored_at(call, w, 0);
    for (size_t segment = 1; segment < w->segments.count; segment++)
        call->kernels->fold(total, stored_at(call, w, segment), job, tile_queries(&w->tile));
    call->kernels->finish(total, job, &w->tile);
}

static void run_shares(void *argument, gander_range units, size_t thread)
{
    const attention_call *call = argument;
    const size_t shares = call->job.plan.segments;
    gander_arena arena = {call->scratch + thread * call->scratch_bytes};
    const thread_scratch scratch = take_scratch(&arena, &call->job);
    for (size_t unit = units.first; unit < range_end(units); unit++) {
        tile_work *w = &call->tiles[unit / shares];
        if (w->stored)
            run_share(call, w, unit % shares, &scratch);
        else if (unit % shares == 0)
            run_tile(call, w, &scratch);
    }
}

gander_status gander_attention(gander_runtime *runtime, const gander_attention_args *args,
                               gander_error *error)
{
    REQUIRE(runtime && args, "runtime and args must be set");
    TRY(gander_validate_attention(args, false, error));
    if (runtime->gpu)
        return gander_attention_on_gpu(runtime->gpu, *args, error);
    attention_call call;
    TRY(prepare(&call, runtime, args, error));
    lay_out(&call, runtime->workspace.data, runtime->target.units);
    run_units(runtime, run_shares, &call, call.tile_count * call.job.plan.segments);
    return GANDER_OK;
}

gander_status gander_attention_reserve(gander_plan *plan, gander_runtime *runtime,
                                       const gander_attention_args *args, gander_error *error)
{
    REQUIRE(runtime && args, "runtime and args must be set");
    TRY(gander_validate_attention(args, true, error));
    attention_call call;
    TRY(runtime->gpu ? gander_reserve_on_gpu(&call.job.plan, runtime->gpu, *args, error)
                     : prepare(&call, runtime, args, error));
    if (plan)
        *plan = call.job.plan;
    return GANDER_OK;
}
