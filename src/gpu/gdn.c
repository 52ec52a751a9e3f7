/* Gated DeltaNet on a GPU. */
#include "gpu/launch.h"
#include "kernels/scalars.h"
#include "plan/cpu.h"

static bool are_aligned(const gander_slots *slots, gander_dtype type, size_t count)
{
    uintptr_t bits = 0;
    for (size_t i = 0; i < count; i++)
        bits |= (uintptr_t)slot_at(slots, type, i);
    return bits % 16 == 0;
}

gander_route gander_gpu_route(const gander_ragged *batch, const gander_states *states,
                              gander_dtype type)
{
    gander_route route = {.aligned_states =
                              are_aligned(&states->in, type, batch->sequences) &&
                              are_aligned(&states->out, type, batch->sequences) &&
                              are_aligned(&states->checkpoints, type, states->checkpoint_count)};
    for (size_t s = 0; s < batch->sequences; s++)
        route.longest = max_size(route.longest, rows_of(batch, s).count);
    return route;
}

/* ---- Conv ---- */

static bool has_whole_channels(gander_tensor t, gander_dtype type)
{
    t.head_stride--;
    return !t.head_stride && is_plain(&t, type, 0, 4);
}

static bool is_plain_conv(const gander_conv_args *a, const gander_route *route)
{
    const gander_dtype type = a->x.type;
    return type <= GANDER_BFLOAT16 && a->taps == 4 && a->window_rows == 3 && !a->channels_first &&
           a->window_type == type && route->aligned_states && !a->windows.checkpoint_count &&
           a->out.data && (a->channels | a->slice.first | a->slice.count) % 4 == 0 &&
           has_whole_channels(a->x, type) && has_whole_channels(a->out, type);
}

void gander_gpu_conv(gander_gpu *gpu, const gander_conv_args *args, const gander_route *route)
{
    conv_job job = {*args, 1};
    gander_conv_args *a = &job.args;
    a->slice = slice_or_all(args->slice, args->channels);
    a->window_rows = window_rows_of(args);
    if (!is_plain_conv(a, route)) {
        gander_gpu_launch(gpu, (gander_launch){"conv", a,
                                               div_up(a->slice.count, TEAM) * a->batch.sequences,
                                               ROW_THREADS, sizeof(float[CONV_RING][TEAM])});
        return;
    }
    while (job.row_lanes < TEAM && (size_t)job.row_lanes * CONV_RUN < route->longest)
        job.row_lanes *= 2;
    const size_t threads = max_size(2 * TEAM, 8 * job.row_lanes),
                 width = 4 * threads / job.row_lanes;
    gander_gpu_launch(gpu,
                      (gander_launch){a->x.type == GANDER_FLOAT32 ? "conv_4_fp32" : "conv_4_bf16",
                                      &job, div_up(a->slice.count, width) * a->batch.sequences,
                                      threads, 3 * width * sizeof(float)});
}

/* ---- Delta ---- */

static size_t chunk_shared_bytes(const gander_delta_args *d, size_t stages)
{
    const size_t key_class = delta_key_class(d->key_size);
    return stages / 2 * chunk_handover_bytes(key_class) + stages * chunk_stage_bytes(key_class);
}

/* Matrix units round to bf16. For a few rows that gains nothing, whatever form is asked for. */
static bool takes_chunks(const gander_gpu *gpu, const gander_delta_args *d, size_t rows)
{
    return rows > GANDER_EXACT_ROWS && d->round_to_bf16 &&
           gander_plan_delta(d, rows) == GANDER_CHUNKWISE &&
           chunk_shared_bytes(d, 2) <= gpu->target.local_bytes;
}

/* A checkpoint ends a chunk early. With no `out`, only counts. */
static size_t cut_sequence(delta_chunk *out, const gander_states *states, gander_range rows)
{
    size_t count = 0, checkpoint = checkpoint_from(states, rows.first);
    for (size_t row = rows.first, end; row < range_end(rows); row = end, count++) {
        end = min_size(row + CHUNK, range_end(rows));
        const bool kept = checkpoint_row(states, checkpoint) < end;
        end = kept ? checkpoint_row(states, checkpoint) + 1 : end;
        if (out)
            out[count] = (delta_chunk){(uint32_t)row, (uint32_t)(end - row),
                                       kept ? (int32_t)checkpoint : -1};
        checkpoint += kept;
    }
    return count;
}

void gander_gpu_stage_chunks(gander_route *route, gander_gpu *gpu, const gander_delta_args *d)
{
    size_t count = 0;
    bool all = true;
    for (size_t s = 0; s < d->batch.sequences; s++) {
        const gander_range rows = rows_of(&d->batch, s);
        const bool chunked = takes_chunks(gpu, d, rows.count);
        count += chunked ? cut_sequence(NULL, &d->states, rows) : 0;
        all &= chunked;
    }
    if (!count)
        return;
    const gander_staged chunks = gander_gpu_stage(gpu, count * sizeof(delta_chunk));
    const gander_staged firsts = gander_gpu_stage(gpu, (d->batch.sequences + 1) * sizeof(uint32_t));
    if (!chunks.host || !firsts.host)
        return;
    uint32_t *first = firsts.host;
    first[0] = 0;
    for (size_t s = 0; s < d->batch.sequences; s++) {
        const gander_range rows = rows_of(&d->batch, s);
        first[s + 1] = first[s];
        if (takes_chunks(gpu, d, rows.count))
            first[s + 1] +=
                (uint32_t)cut_sequence((delta_chunk *)chunks.host + first[s], &d->states, rows);
    }
    *route =
        (gander_route){route->longest, route->aligned_states, chunks.gpu, firsts.gpu, count, all};
}

static bool finishes(const gander_delta_args *d) { return d->norm_weight || d->gate.data; }

static bool are_plain(const gander_delta_args *d, gander_dtype type, size_t unit)
{
    return is_plain(&d->q, type, d->key_size, unit) && is_plain(&d->k, type, d->key_size, unit) &&
           is_plain(&d->v, type, d->value_size, unit);
}

static gander_tensor take_heads(gander_arena *arena, gander_dtype type, size_t rows, size_t heads,
                                size_t size)
{
    return gander_dense(gander_arena_take(arena, rows * heads * size * dtype_bytes(type)), type,
                        heads, size);
}

/* Chunks copy q, k and v as they lie, so any that are not whole bf16 are made so first. */
static delta_job lay_out(narrow_job *narrow, gander_arena *arena, const gander_delta_args *d,
                         const gander_route *route)
{
    delta_job job = {*d, d->out, route->chunks, route->first_chunks};
    job.args.slice = slice_or_all(d->slice, d->value_heads);
    job.args.scale = query_scale(d);
    job.records =
        gander_arena_take(arena, route->chunk_count * job.args.slice.count * sizeof(chunk_record));
    if (finishes(d))
        job.raw = take_heads(arena, GANDER_FLOAT32, d->batch.rows, d->value_heads, d->value_size);
    const unsigned keys = (unsigned)d->key_size, key_heads = (unsigned)d->key_heads;
    *narrow = (narrow_job){.from = {d->q, d->k, d->v},
                           0,
                           {key_heads, key_heads, (unsigned)d->value_heads},
                           {keys, keys, (unsigned)d->value_size}};
    if (route->chunk_count && !are_plain(d, GANDER_BFLOAT16, 8))
        narrow->rows = (unsigned)d->batch.rows;
    for (size_t i = 0; i < 3 && narrow->rows; i++)
        narrow->to[i] = take_heads(arena, GANDER_BFLOAT16, narrow->rows, narrow->heads[i],
                                   round_up(narrow->sizes[i], 8));
    return job;
}

size_t gander_gpu_delta_bytes(const gander_delta_args *d, const gander_route *route)
{
    gander_arena arena = {0};
    lay_out(&(narrow_job){0}, &arena, d, route);
    return arena.used;
}

static const char *recurrent_kernel(const delta_job *job, const gander_route *route)
{
    static const char *const plain[][2] = {
        [GANDER_FLOAT32] = {"delta_fp32", "delta_fp32_keys_first"},
        [GANDER_BFLOAT16] = {"delta_bf16", "delta_bf16_keys_first"},
    };
    const gander_delta_args *d = &job->args;
    if (d->key_size == PLAIN_KEYS && d->value_size % RECURRENT_VALUES == 0 &&
        route->aligned_states && d->k.type <= GANDER_BFLOAT16 && are_plain(d, d->k.type, 4))
        return plain[d->k.type][d->keys_first];
    return delta_key_class(d->key_size) == 128 ? "delta_any_128" : "delta_any_256";
}

static void recur(gander_gpu *gpu, const char *kernel, const delta_job *job)
{
    const gander_delta_args *d = &job->args;
    const size_t blocks =
        div_up(d->value_size, RECURRENT_VALUES) * d->slice.count * d->batch.sequences;
    gander_gpu_launch(gpu, (gander_launch){kernel, job, blocks, RECURRENT_THREADS});
}

static void run_chunks(gander_gpu *gpu, delta_job job, const narrow_job *narrow, size_t chunks)
{
    gander_delta_args *d = &job.args;
    const size_t key_class = delta_key_class(d->key_size), wave = gpu->target.wave;
    if (narrow->rows) {
        gander_gpu_launch(gpu, (gander_launch){"narrow_heads", narrow, narrow->rows, ROW_THREADS});
        d->q = narrow->to[0];
        d->k = narrow->to[1];
        d->v = narrow->to[2];
    }
    job.plain_raw = job.raw.type <= GANDER_BFLOAT16 && is_plain(&job.raw, job.raw.type, 0, 2) &&
                    d->value_size % CHUNK_VALUES == 0;
    job.stages = chunk_shared_bytes(d, 4) <= gpu->target.local_bytes ? 4 : 2;
    gander_gpu_launch(gpu,
                      (gander_launch){key_class == 128 ? "delta_prepare_128" : "delta_prepare_256",
                                      &job, chunks * d->key_heads, wave,
                                      chunk_keys_bytes(key_class) + sizeof(row_facts)});
    gander_gpu_launch(
        gpu,
        (gander_launch){key_class == 128 ? "delta_chunks_128" : "delta_chunks_256", &job,
                        div_up(d->value_size, CHUNK_VALUES) * d->slice.count * d->batch.sequences,
                        4 * wave + CHUNK_HELPERS, chunk_shared_bytes(d, job.stages)});
}

void gander_gpu_delta(gander_gpu *gpu, const gander_delta_args *d, const gander_route *route)
{
    gander_arena arena = {gander_gpu_workspace(gpu, gander_gpu_delta_bytes(d, route))};
    narrow_job narrow;
    const delta_job job = lay_out(&narrow, &arena, d, route);
    if (route->chunk_count)
        run_chunks(gpu, job, &narrow, route->chunk_count);
    if (!route->all_chunks)
        recur(gpu, recurrent_kernel(&job, route), &job);
    if (finishes(d))
        gander_gpu_launch(gpu,
                          (gander_launch){"delta_finish", &job,
                                          blocks_of_teams(d->batch.rows * job.args.slice.count),
                                          ROW_THREADS});
}

void gander_gpu_delta_replay(gander_gpu *gpu, const gander_delta_args *d)
{
    const delta_job job = lay_out(&(narrow_job){0}, &(gander_arena){0}, d, &(gander_route){0});
    recur(gpu, "delta_replay", &job);
}
