#include "base/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/cpu.h"
#include "base/size.h"

/* Longer than the serial work between two steps, so that decoding makes no system call. */
#define SPIN_SECONDS 0.002
#define SPINS_PER_CHECK 2048

/* A job ends when its units are done, not when every worker has looked in. So a worker that has
 * lost its core holds nobody up unless it holds a task. */
struct gander_pool {
    alignas(CACHE_LINE) atomic_size_t unclaimed;
    atomic_size_t unfinished;
    gander_task *task; /* these three are stable while a claimed task runs */
    void *job;
    size_t count;

    alignas(CACHE_LINE) atomic_size_t sleepers;
    atomic_size_t last_thread;
    atomic_bool closing;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    gander_openmp_fn *openmp;
    size_t size, workers;
    pthread_t threads[];
};

static void run_tasks(gander_pool *pool, size_t thread)
{
    size_t left = atomic_load(&pool->unclaimed);
    while (left) {
        size_t run = max_size(1, left / (2 * pool->size));
        if (!atomic_compare_exchange_weak(&pool->unclaimed, &left, left - run))
            continue;
        pool->task(pool->job, (gander_range){pool->count - left, run}, thread);
        atomic_fetch_sub(&pool->unfinished, run);
        left = atomic_load(&pool->unclaimed);
    }
}

static bool wanted(gander_pool *pool)
{
    return atomic_load(&pool->unclaimed) || atomic_load(&pool->closing);
}

static bool finished(gander_pool *pool) { return !atomic_load(&pool->unfinished); }

/* Spins for some tens of microseconds, then offers the core to any thread that needs it. */
static bool spin_until(bool (*ready)(gander_pool *), gander_pool *pool)
{
    for (int spin = 0; spin < SPINS_PER_CHECK; spin++) {
        if (ready(pool))
            return true;
        gander_cpu_relax();
    }
    sched_yield();
    return false;
}

static void await_job(gander_pool *pool)
{
    if (spin_until(wanted, pool))
        return;
    for (double deadline = gander_now() + SPIN_SECONDS; gander_now() < deadline;)
        if (spin_until(wanted, pool))
            return;
    pthread_mutex_lock(&pool->mutex);
    atomic_fetch_add(&pool->sleepers, 1);
    if (!wanted(pool))
        pthread_cond_wait(&pool->wake, &pool->mutex);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->mutex);
}

static void wake_sleepers(gander_pool *pool)
{
    if (!atomic_load(&pool->sleepers))
        return;
    pthread_mutex_lock(&pool->mutex);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->mutex);
}

static void *work(void *argument)
{
    gander_pool *pool = argument;
    size_t thread = atomic_fetch_add(&pool->last_thread, 1) + 1;
    while (!atomic_load(&pool->closing)) {
        await_job(pool);
        run_tasks(pool, thread);
    }
    return NULL;
}

static void work_once(void *argument)
{
    gander_pool *pool = argument;
    run_tasks(pool, atomic_fetch_add(&pool->last_thread, 1));
}

void gander_pool_run(gander_pool *pool, gander_task *task, void *job, size_t count)
{
    if (count == 1) {
        task(job, (gander_range){0, 1}, 0);
        return;
    }
    pool->task = task;
    pool->job = job;
    pool->count = count;
    atomic_store_explicit(&pool->unfinished, count, memory_order_relaxed);
    atomic_store(&pool->unclaimed, count);
    if (pool->openmp) {
        atomic_store(&pool->last_thread, 0);
        pool->openmp(work_once, pool, (unsigned)pool->size, 0);
        return;
    }
    wake_sleepers(pool);
    run_tasks(pool, 0);
    while (!spin_until(finished, pool))
        continue;
}

gander_status gander_pool_create(gander_pool **created, size_t threads, gander_openmp_fn *openmp,
                                 gander_error *error)
{
    size_t bytes = round_up(sizeof(gander_pool) + threads * sizeof(pthread_t), CACHE_LINE);
    gander_pool *pool = aligned_alloc(CACHE_LINE, bytes);
    if (!pool)
        return gander_out_of_memory(error);
    memset(pool, 0, bytes);
    pool->size = threads;
    pool->openmp = openmp;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);

    /* Workers inherit a full mask, so that signals reach the application's own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = 0;
    while (!openmp && pool->workers + 1 < threads &&
           !(cause = pthread_create(&pool->threads[pool->workers], NULL, work, pool)))
        pool->workers++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause) {
        gander_pool_destroy(pool);
        return gander_fail(error, GANDER_NO_MEMORY, "cannot start %zu threads: %s; use fewer",
                           threads, strerror(cause));
    }
    *created = pool;
    return GANDER_OK;
}

void gander_pool_destroy(gander_pool *pool)
{
    if (!pool)
        return;
    atomic_store(&pool->closing, true);
    wake_sleepers(pool);
    for (size_t i = 0; i < pool->workers; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
    free(pool);
}

size_t gander_pool_size(const gander_pool *pool) { return pool->size; }
