/* Gated DeltaNet on a GPU. */
#include <math.h>

#include "gpu/launch.h"
#include "plan/cpu.h"

void gander_gpu_conv(gander_gpu *gpu, const gander_conv_args *args)
{
    gander_conv_args job = *args;
    job.slice = slice_or_all(args->slice, args->channels);
    job.window_rows = window_rows_of(args);
    gander_gpu_launch(gpu, (gander_launch){"conv", &job,
                                           div_up(job.slice.count, TEAM) * job.batch.sequences,
                                           ROW_THREADS, sizeof(float[CONV_RING][TEAM])});
}

static size_t chunk_shared_bytes(const gander_delta_args *d, size_t stages)
{
    return CHUNK_OUT_BYTES + stages * chunk_stage_bytes(delta_key_class(d->key_size));
}

/* Matrix units round to bf16. */
static bool takes_chunks(const gander_gpu *gpu, const gander_delta_args *d, size_t rows)
{
    return rows && d->round_to_bf16 && gander_plan_delta(d, rows) == GANDER_CHUNKWISE &&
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

gander_chunks gander_gpu_cut_chunks(gander_gpu *gpu, const gander_delta_args *d)
{
    gander_chunks cut = {.covers_all = true};
    for (size_t s = 0; s < d->batch.sequences; s++) {
        const gander_range rows = rows_of(&d->batch, s);
        const bool chunked = takes_chunks(gpu, d, rows.count);
        cut.count += chunked ? cut_sequence(NULL, &d->states, rows) : 0;
        cut.covers_all &= chunked;
    }
    if (!cut.count)
        return (gander_chunks){0};
    const gander_staged chunks = gander_gpu_stage(gpu, cut.count * sizeof(delta_chunk));
    const gander_staged firsts = gander_gpu_stage(gpu, (d->batch.sequences + 1) * sizeof(uint32_t));
    if (!chunks.host || !firsts.host)
        return (gander_chunks){0};
    uint32_t *first = firsts.host;
    first[0] = 0;
    for (size_t s = 0; s < d->batch.sequences; s++) {
        const gander_range rows = rows_of(&d->batch, s);
        first[s + 1] = first[s];
        if (takes_chunks(gpu, d, rows.count))
            first[s + 1] +=
                (uint32_t)cut_sequence((delta_chunk *)chunks.host + first[s], &d->states, rows);
    }
    cut.chunks = chunks.gpu;
    cut.first_chunks = firsts.gpu;
    return cut;
}

static bool finishes(const gander_delta_args *d) { return d->norm_weight || d->gate.data; }

static delta_job lay_out(gander_arena *arena, const gander_delta_args *d, const gander_chunks *cut)
{
    delta_job job = {*d, d->out, cut->chunks, cut->first_chunks};
    job.args.slice = slice_or_all(d->slice, d->value_heads);
    job.args.scale = d->scale != 0 ? d->scale : 1 / sqrtf((float)d->key_size);
    job.records =
        gander_arena_take(arena, cut->count * job.args.slice.count * sizeof(chunk_record));
    if (finishes(d))
        job.raw = gander_dense(gander_arena_take(arena, d->batch.rows * d->value_heads *
                                                            d->value_size * sizeof(float)),
                               GANDER_FLOAT32, d->value_heads, d->value_size);
    return job;
}

size_t gander_gpu_delta_bytes(const gander_delta_args *d, const gander_chunks *cut)
{
    gander_arena arena = {0};
    lay_out(&arena, d, cut);
    return arena.used;
}

static void recur(gander_gpu *gpu, const char *kernel, const delta_job *job)
{
    const gander_delta_args *d = &job->args;
    const size_t parts = div_up(d->value_size, RECURRENT_THREADS / TEAM * TEAM_VALUES);
    gander_gpu_launch(gpu, (gander_launch){kernel, job, parts * d->slice.count * d->batch.sequences,
                                           RECURRENT_THREADS});
}

static void run_chunks(gander_gpu *gpu, delta_job *job, size_t chunks)
{
    const gander_delta_args *d = &job->args;
    const size_t key_class = delta_key_class(d->key_size);
    job->stages = chunk_shared_bytes(d, 4) <= gpu->target.local_bytes ? 4 : 2;
    gander_gpu_launch(gpu,
                      (gander_launch){key_class == 128 ? "delta_prepare_128" : "delta_prepare_256",
                                      job, chunks * d->slice.count, gpu->target.wave,
                                      chunk_keys_bytes(key_class) + sizeof(row_facts)});
    gander_gpu_launch(
        gpu,
        (gander_launch){key_class == 128 ? "delta_chunks_128" : "delta_chunks_256", job,
                        div_up(d->value_size, CHUNK_VALUES) * d->slice.count * d->batch.sequences,
                        ROW_THREADS, chunk_shared_bytes(d, job->stages)});
}

void gander_gpu_delta(gander_gpu *gpu, const gander_delta_args *d, const gander_chunks *cut)
{
    gander_arena arena = {gander_gpu_workspace(gpu, gander_gpu_delta_bytes(d, cut))};
    delta_job job = lay_out(&arena, d, cut);
    if (cut->count)
        run_chunks(gpu, &job, cut->count);
    if (!cut->covers_all)
        recur(gpu,
              delta_key_class(d->key_size) == 128 ? "delta_recurrent_128" : "delta_recurrent_256",
              &job);
    if (finishes(d))
        gander_gpu_launch(gpu,
                          (gander_launch){"delta_finish", &job,
                                          blocks_of_teams(d->batch.rows * job.args.slice.count),
                                          ROW_THREADS});
}

void gander_gpu_delta_replay(gander_gpu *gpu, const gander_delta_args *d)
{
    const delta_job job = lay_out(&(gander_arena){0}, d, &(gander_chunks){0});
    recur(gpu, "delta_replay", &job);
}
