/* The inside of a gander_runtime. */
#pragma once

#include "base/memory.h"
#include "base/pool.h"
#include "kernels/operands.h"
#include "kernels/table.h"
#include "ops/gpu.h"

struct gander_runtime {
    gander_gpu *gpu; /* if there is one, nothing else is set */
    gander_kernels kernels;
    gander_target target;
    gander_runtime_options options; /* with parallel_for always set */
    gander_pool *pool;              /* NULL with the caller's own threads */
    gander_region workspace;        /* never less than a gdn_scratch for each thread */
};

typedef union {
    gander_conv_scratch conv;
    gander_delta_scratch delta;
} gdn_scratch;

/* Resolves the defaults, and refuses what this machine lacks. */
gander_status gander_choose_threads(size_t *threads, size_t wanted, gander_error *error);

/* The workspace's contents do not survive. */
gander_status gander_runtime_reserve(gander_runtime *runtime, size_t bytes, gander_error *error);

static inline void run_units(const gander_runtime *runtime, gander_task *task, void *job,
                             size_t count)
{
    if (count)
        runtime->options.parallel_for(runtime->options.user, task, job, count);
}
