#include "ops/runtime.h"

#include <stdlib.h>
#include <string.h>

#include "base/resources.h"
#include "plan/plan.h"

gander_status gander_choose_threads(size_t *threads, size_t wanted, gander_error *error)
{
    REQUIRE(wanted <= GANDER_MAX_THREADS, "%zu threads are too many; the limit is %d", wanted,
            GANDER_MAX_THREADS);
    *threads = wanted ? wanted : min_size(gander_usable_cores(""), GANDER_MAX_THREADS);
    return GANDER_OK;
}

static gander_status describe_cpu(gander_target *target, gander_kernels *kernels,
                                  const gander_runtime_options *options, gander_error *error)
{
    gander_isa isa;
    size_t threads;
    TRY(gander_isa_choose(&isa, options ? options->isa : NULL, error));
    TRY(gander_choose_threads(&threads, options ? options->threads : 0, error));
    gander_kernels_init(kernels, isa);
    *target = (gander_target){GANDER_CHIP_CPU, threads, kernels->lanes, gander_cpu_cache_bytes(),
                              kernels->multiplies_bf16};
    return GANDER_OK;
}

gander_status gander_target_find(gander_target *target, const char *name,
                                 const gander_runtime_options *options, gander_error *error)
{
    REQUIRE(name, "the target's name is not set");
    if (!strcmp(name, "cpu"))
        return describe_cpu(target, &(gander_kernels){0}, options, error);
    return gander_find_gpu(target, name, error);
}

static void run_on_pool(void *pool, gander_task *task, void *job, size_t count)
{
    gander_pool_run(pool, task, job, count);
}

gander_status gander_runtime_reserve(gander_runtime *runtime, size_t bytes, gander_error *error)
{
    if (bytes <= runtime->workspace.bytes)
        return GANDER_OK;
    gander_region larger;
    if (!gander_region_reserve(&larger, bytes + bytes / 2))
        return gander_out_of_memory(error);
    gander_region_release(&runtime->workspace);
    runtime->workspace = larger;
    return GANDER_OK;
}

static gander_status start(gander_runtime *r, gander_error *error)
{
    if (names_gpu(r->options.device))
        return gander_gpu_open(&r->gpu, r->options.device, &r->options.stream, error);
    REQUIRE(r->options.threads || !r->options.parallel_for,
            "threads must be set with parallel_for");
    TRY(describe_cpu(&r->target, &r->kernels, &r->options, error));
    if (!r->options.parallel_for) {
        TRY(gander_pool_create(&r->pool, r->target.units, r->options.gomp_parallel, error));
        r->options.parallel_for = run_on_pool;
        r->options.user = r->pool;
    }
    return gander_runtime_reserve(r, r->target.units * sizeof(gdn_scratch), error);
}

gander_status gander_runtime_create(gander_runtime **runtime, const gander_runtime_options *options,
                                    gander_error *error)
{
    gander_runtime *r = calloc(1, sizeof *r);
    if (!r)
        return gander_out_of_memory(error);
    if (options)
        r->options = *options;
    gander_status status = start(r, error);
    if (status)
        gander_runtime_destroy(r);
    else
        *runtime = r;
    return status;
}

void gander_runtime_destroy(gander_runtime *runtime)
{
    if (!runtime)
        return;
    gander_gpu_close(runtime->gpu);
    gander_pool_destroy(runtime->pool);
    gander_region_release(&runtime->workspace);
    free(runtime);
}

gander_tensor gander_dense(const void *data, gander_dtype type, size_t heads, size_t size)
{
    return (gander_tensor){(void *)data, type, heads * size, size};
}
