/* Writing a cache on the CPU. A unit is whole packed pages, since nearby slots share words. */
#include "ops/check.h"
#include "ops/runtime.h"

typedef struct {
    const gander_runtime *runtime;
    const gander_cache_write_args *args;
    size_t parts; /* of each head of each sequence */
} write_job;

static void write_parts(void *argument, gander_range units, size_t thread)
{
    (void)thread;
    const write_job *job = argument;
    const gander_cache_write_args *a = job->args;
    for (size_t unit = units.first; unit < range_end(units); unit++) {
        const size_t head = unit % a->cache.heads, rest = unit / a->cache.heads;
        const size_t sequence = rest % a->batch.sequences, part = rest / a->batch.sequences;
        const size_t rows = rows_of(&a->batch, sequence).count, end = keys_of(&a->cache, sequence);
        const size_t first_page = (end - rows) / PAGE_TOKENS;
        const gander_range pages =
            share_of(div_up(end, PAGE_TOKENS) - first_page, job->parts, part);
        const gander_range keys = {(first_page + pages.first) * PAGE_TOKENS,
                                   pages.count * PAGE_TOKENS};
        job->runtime->kernels.cache_write(a, sequence, head,
                                          overlap_of(keys, (gander_range){end - rows, rows}));
    }
}

gander_status gander_cache_write(gander_runtime *runtime, const gander_cache_write_args *args,
                                 gander_error *error)
{
    REQUIRE(runtime && args, "runtime and args must be set");
    TRY(gander_validate_cache_write(args, error));
    if (runtime->gpu)
        return gander_cache_write_on_gpu(runtime->gpu, *args, error);
    write_job job = {runtime, args,
                     min_size(div_up(args->batch.rows, PAGE_TOKENS), 2 * runtime->target.units)};
    run_units(runtime, write_parts, &job, job.parts * args->batch.sequences * args->cache.heads);
    return GANDER_OK;
}
