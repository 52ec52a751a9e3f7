/* Gated DeltaNet on the CPU. Threads take slices: runs of channels, or value heads. */
#include "ops/check.h"
#include "ops/runtime.h"

#define LEAST_PART                                                                \
    ((size_t)32) /* values; each part repeats its head's work on keys and queries \
                  */

typedef struct {
    const gander_runtime *runtime;
    const void *args;
    gander_range slice;
    size_t width; /* of a conv unit */
    size_t parts; /* of a head that goes by chunks */
    bool replays;
} gdn_job;

static gdn_scratch *scratch_of(const gdn_job *job, size_t thread)
{
    return (gdn_scratch *)job->runtime->workspace.data + thread;
}

static void convolve(void *argument, gander_range units, size_t thread)
{
    const gdn_job *job = argument;
    const gander_conv_args *args = job->args;
    const size_t sequences = args->batch.sequences;
    for (size_t unit = units.first; unit < range_end(units); unit++) {
        const gander_range run = {job->slice.first + unit / sequences * job->width, job->width};
        job->runtime->kernels.conv(args, unit % sequences, overlap_of(run, job->slice),
                                   &scratch_of(job, thread)->conv);
    }
}

gander_status gander_conv(gander_runtime *runtime, const gander_conv_args *args,
                          gander_error *error)
{
    REQUIRE(runtime && args, "runtime and args must be set");
    TRY(gander_validate_conv(args, error));
    if (runtime->gpu)
        return gander_conv_on_gpu(runtime->gpu, *args, error);
    gdn_job job = {runtime, args, slice_or_all(args->slice, args->channels)};
    job.width = round_up(div_up(job.slice.count, 2 * runtime->target.units), 4 * HEAD_UNIT);
    job.width = min_size(job.width, CONV_CHANNELS);
    run_units(runtime, convolve, &job, div_up(job.slice.count, job.width) * args->batch.sequences);
    return GANDER_OK;
}

static bool goes_by_chunks(const gdn_job *job, size_t sequence)
{
    const gander_delta_args *d = job->args;
    return !job->replays &&
           gander_plan_delta(d, rows_of(&d->batch, sequence).count) == GANDER_CHUNKWISE;
}

static bool finishes_output(const gander_delta_args *d) { return d->norm_weight || d->gate.data; }

/* Each value has a recurrence of its own, so threads that would idle take parts of heads. That
 * changes no bit, as long as an output that waits for its norm is not rounded. */
static size_t head_parts(const gdn_job *job)
{
    const gander_delta_args *d = job->args;
    size_t heads = 0;
    for (size_t sequence = 0; sequence < d->batch.sequences; sequence++)
        heads += goes_by_chunks(job, sequence) ? job->slice.count : 0;
    if (!heads || (finishes_output(d) && d->out.type != GANDER_FLOAT32))
        return 1;
    return max_size(1, min_size(job->runtime->target.units / heads, d->value_size / LEAST_PART));
}

static gander_range part_of(const gdn_job *job, size_t part)
{
    const gander_delta_args *d = job->args;
    const gander_range runs = share_of(div_up(d->value_size, LEAST_PART), job->parts, part);
    return overlap_of((gander_range){runs.first * LEAST_PART, runs.count * LEAST_PART},
                      (gander_range){0, d->value_size});
}

/* Units are [head][part][sequence], so that any run of them has its share of the long sequences. */
static void run_heads(void *argument, gander_range units, size_t thread)
{
    const gdn_job *job = argument;
    const gander_delta_args *d = job->args;
    const gander_kernels *kernels = &job->runtime->kernels;
    gander_delta_scratch *scratch = &scratch_of(job, thread)->delta;
    for (size_t unit = units.first; unit < range_end(units); unit++) {
        const size_t sequence = unit % d->batch.sequences, piece = unit / d->batch.sequences;
        const size_t head = job->slice.first + piece / job->parts, part = piece % job->parts;
        if (goes_by_chunks(job, sequence))
            kernels->delta_chunkwise(d, sequence, head, part_of(job, part), scratch);
        else if (!part)
            (job->replays ? kernels->delta_replay : kernels->delta_recurrent)(d, sequence, head,
                                                                              scratch);
    }
}

static void finish_heads(void *argument, gander_range units, size_t thread)
{
    const gdn_job *job = argument;
    const gander_delta_args *d = job->args;
    for (size_t unit = units.first; unit < range_end(units); unit++)
        if (goes_by_chunks(job, unit % d->batch.sequences))
            job->runtime->kernels.delta_finish(d, unit % d->batch.sequences,
                                               job->slice.first + unit / d->batch.sequences,
                                               &scratch_of(job, thread)->delta);
}

static gander_status delta(gander_runtime *runtime, const gander_delta_args *args, bool replays,
                           gander_error *error)
{
    REQUIRE(runtime && args, "runtime and args must be set");
    TRY(gander_validate_delta(args, replays, error));
    if (runtime->gpu)
        return gander_delta_on_gpu(runtime->gpu, *args, replays, error);
    gdn_job job = {runtime, args, slice_or_all(args->slice, args->value_heads), .replays = replays};
    const size_t heads = job.slice.count * args->batch.sequences;
    job.parts = head_parts(&job);
    run_units(runtime, run_heads, &job, heads * job.parts);
    if (job.parts > 1 && finishes_output(args))
        run_units(runtime, finish_heads, &job, heads);
    return GANDER_OK;
}

gander_status gander_delta(gander_runtime *runtime, const gander_delta_args *args,
                           gander_error *error)
{
    return delta(runtime, args, false, error);
}

gander_status gander_delta_replay(gander_runtime *runtime, const gander_delta_args *args,
                                  gander_error *error)
{
    return delta(runtime, args, true, error);
}
