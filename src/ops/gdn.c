/* Gated DeltaNet on the CPU. Threads take slices: runs of channels, or value heads. */
#include "ops/check.h"
#include "ops/runtime.h"

typedef struct {
    const gander_runtime *runtime;
    const void *args;
    gander_range slice;
    size_t width; /* of a conv unit */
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

/* Units count through the sequences first, so that any run of them has its share of the long ones.
 */
static void run_heads(void *argument, gander_range units, size_t thread)
{
    const gdn_job *job = argument;
    const gander_delta_args *d = job->args;
    const gander_kernels *kernels = &job->runtime->kernels;
    for (size_t unit = units.first; unit < range_end(units); unit++) {
        const size_t sequence = unit % d->batch.sequences;
        const bool chunks =
            gander_plan_delta(d, rows_of(&d->batch, sequence).count) == GANDER_CHUNKWISE;
        gander_delta_kernel *kernel = job->replays ? kernels->delta_replay
                                      : chunks     ? kernels->delta_chunkwise
                                                   : kernels->delta_recurrent;
        kernel(d, sequence, job->slice.first + unit / d->batch.sequences,
               &scratch_of(job, thread)->delta);
    }
}

static gander_status delta(gander_runtime *runtime, const gander_delta_args *args, bool replays,
                           gander_error *error)
{
    REQUIRE(runtime && args, "runtime and args must be set");
    TRY(gander_validate_delta(args, replays, error));
    if (runtime->gpu)
        return gander_delta_on_gpu(runtime->gpu, *args, replays, error);
    gdn_job job = {runtime, args, slice_or_all(args->slice, args->value_heads), .replays = replays};
    run_units(runtime, run_heads, &job, job.slice.count * args->batch.sequences);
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
