#include "base/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/cpu.h"
#include "base/resources.h"
#include "base/size.h"

/* Longer than the serial work between two steps, so that decoding makes no system call. */
#define SPIN_SECONDS 0.002
#define SPINS_PER_CHECK 2048
#define NEIGHBOURS ((size_t)3)

/* The units that a thread has yet to claim: the first in the low half, and the end in the high. */
typedef struct {
    alignas(CACHE_LINE) _Atomic uint64_t units;
    pthread_t thread;
} share;

/* Each thread has its own run of a job's units, so its memory is one stream, and like jobs find
 * their data in the same core's cache. A thread that runs out takes from the end of a neighbour's.
 * It looks at the others' only if the job lasts, since that traffic grows as the threads squared.
 *
 * A job ends when its units are done, not when every worker has looked in. So a worker that has
 * lost its core holds nobody up unless it holds a task. */
struct gander_pool {
    alignas(CACHE_LINE) atomic_size_t unfinished;
    gander_task *task; /* these two are stable while a claimed task runs */
    void *job;

    alignas(CACHE_LINE) atomic_size_t sleepers;
    atomic_size_t last_thread;
    atomic_bool closing;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    gander_openmp_fn *openmp;
    size_t asked, size, workers;
    share shares[];
};

static uint64_t units_from(size_t first, size_t end) { return first < end ? first | end << 32 : 0; }

/* Takes half of what is left, so that threads finish level. */
static gander_range claim(share *s, bool from_end)
{
    uint64_t units = atomic_load(&s->units);
    while (units) {
        const size_t first = (uint32_t)units, end = units >> 32,
                     run = max_size(1, (end - first) / 2);
        const uint64_t left =
            from_end ? units_from(first, end - run) : units_from(first + run, end);
        if (atomic_compare_exchange_weak(&s->units, &units, left))
            return (gander_range){from_end ? end - run : first, run};
    }
    return (gander_range){0};
}

static void run_share(gander_pool *pool, size_t owner, size_t thread)
{
    size_t done = 0;
    for (gander_range run; (run = claim(&pool->shares[owner], owner != thread)).count;
         done += run.count)
        pool->task(pool->job, run, thread);
    if (done)
        atomic_fetch_sub(&pool->unfinished, done);
}

static bool finished(gander_pool *pool, size_t thread)
{
    (void)thread;
    return !atomic_load(&pool->unfinished);
}

static void run_tasks(gander_pool *pool, size_t thread, size_t others)
{
    run_share(pool, thread, thread);
    for (size_t i = 1; i <= others && i < pool->size && !finished(pool, thread); i++)
        run_share(pool, (thread + i) % pool->size, thread);
}

static bool wanted(gander_pool *pool, size_t thread)
{
    return atomic_load(&pool->shares[thread].units) || atomic_load(&pool->closing);
}

/* Spins for some tens of microseconds, then offers the core to any thread that needs it. */
static bool spin_until(bool (*ready)(gander_pool *, size_t), gander_pool *pool, size_t thread)
{
    for (int spin = 0; spin < SPINS_PER_CHECK; spin++) {
        if (ready(pool, thread))
            return true;
        gander_cpu_relax();
    }
    sched_yield();
    return false;
}

static void await_job(gander_pool *pool, size_t thread)
{
    if (spin_until(wanted, pool, thread))
        return;
    run_tasks(pool, thread, pool->size);
    for (double deadline = gander_now() + SPIN_SECONDS; gander_now() < deadline;)
        if (spin_until(wanted, pool, thread))
            return;
    pthread_mutex_lock(&pool->mutex);
    atomic_fetch_add(&pool->sleepers, 1);
    if (!wanted(pool, thread))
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
        await_job(pool, thread);
        run_tasks(pool, thread, NEIGHBOURS);
    }
    return NULL;
}

static void work_once(void *argument)
{
    gander_pool *pool = argument;
    run_tasks(pool, atomic_fetch_add(&pool->last_thread, 1), pool->size);
}

void gander_pool_run(gander_pool *pool, gander_task *task, void *job, size_t count)
{
    if (!pool || count == 1) {
        task(job, (gander_range){0, count}, 0);
        return;
    }
    pool->task = task;
    pool->job = job;
    atomic_store_explicit(&pool->unfinished, count, memory_order_relaxed);
    for (size_t i = pool->size;
         i--;) { /* the caller's share is the largest, since it starts first */
        const size_t first = div_up(count * i, pool->size),
                     end = div_up(count * (i + 1), pool->size);
        atomic_store_explicit(&pool->shares[i].units, units_from(first, end), memory_order_release);
    }
    atomic_thread_fence(memory_order_seq_cst); /* a worker sees its share, or is seen asleep */
    if (pool->openmp) {
        atomic_store(&pool->last_thread, 0);
        pool->openmp(work_once, pool, (unsigned)pool->size, 0);
        return;
    }
    wake_sleepers(pool);
    run_tasks(pool, 0, NEIGHBOURS);
    while (!spin_until(finished, pool, 0))
        run_tasks(pool, 0, pool->size);
}

gander_status gander_pool_create(gander_pool **created, size_t threads, gander_openmp_fn *openmp,
                                 gander_error *error)
{
    size_t bytes = sizeof(gander_pool) + threads * sizeof(share);
    gander_pool *pool = aligned_alloc(CACHE_LINE, bytes);
    if (!pool)
        return gander_out_of_memory(error);
    memset(pool, 0, bytes);
    pool->asked = threads;
    pool->size = openmp ? threads : min_size(threads, gander_allowed_cpus());
    pool->openmp = openmp;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);

    /* Workers inherit a full mask, so that signals reach the application's own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = 0;
    while (!openmp && pool->workers + 1 < pool->size &&
           !(cause = pthread_create(&pool->shares[pool->workers].thread, NULL, work, pool)))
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
        pthread_join(pool->shares[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
    free(pool);
}

size_t gander_pool_size(const gander_pool *pool) { return pool->asked; }
