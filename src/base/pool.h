/* Resident threads. They spin for a moment after each job, then sleep. */
#pragma once

#include <stddef.h>

#include "base/size.h"
#include "base/status.h"

typedef struct gander_pool gander_pool;

/* The calling thread is one of `threads`. With `openmp`, the others are borrowed for each job. The
 * pool starts no more of its own than there are CPUs, since they would only wait for each other. */
gander_status gander_pool_create(gander_pool **pool, size_t threads, gander_openmp_fn *openmp,
                                 gander_error *error);
void gander_pool_destroy(gander_pool *pool);
size_t gander_pool_size(const gander_pool *pool);

/* Returns when units 0 to count - 1 are done. Each thread goes through an equal part in order, in
 * runs that shrink, and then helps the others. The count is below 2^32. With no pool, the caller
 * does them all. */
void gander_pool_run(gander_pool *pool, gander_task *task, void *job, size_t count);
