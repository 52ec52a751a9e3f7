/* Runs a phase, and records it when there is a profile. */
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/internal.h"

#define MAX_OPERATORS 32

struct gander_profile {
    gander_operator operators[MAX_OPERATORS];
    size_t operator_count, span_count;
    bool cut;
    struct {
        _Alignas(CACHE_LINE) double start, end;
    } busy[GANDER_MAX_THREADS]; /* in the phase that is running */
    gander_profile_span spans[GANDER_MAX_SPANS];
};

gander_profile *gander_profile_create(void)
{
    gander_profile *profile = aligned_alloc(CACHE_LINE, sizeof *profile);
    return profile ? memset(profile, 0, offsetof(gander_profile, spans)) : NULL;
}

void gander_profile_destroy(gander_profile *profile) { free(profile); }

gander_timeline gander_profile_read(const gander_profile *p)
{
    return (gander_timeline){p->operators, p->operator_count, p->spans, p->span_count, p->cut};
}

typedef struct {
    gander_profile *profile;
    gander_task *task;
    void *job;
} timed_job;

static void run_timed(void *argument, gander_range units, size_t thread)
{
    const timed_job *timed = argument;
    if (timed->profile->busy[thread].start == 0)
        timed->profile->busy[thread].start = gander_now();
    timed->task(timed->job, units, thread);
    timed->profile->busy[thread].end = gander_now();
}

/* An operator's time is that of its phases on the wall clock, however many threads work on them. */
static void record(gander_profile *profile, phase p, size_t pieces, double seconds, size_t threads)
{
    size_t index = 0;
    while (index < profile->operator_count && strcmp(profile->operators[index].name, p.name) != 0)
        index++;
    if (index == profile->operator_count)
        profile->operators[profile->operator_count++] = (gander_operator){p.name, p.limit};
    profile->operators[index].calls++;
    profile->operators[index].seconds += seconds;
    profile->operators[index].work += p.work;
    profile->operators[index].pieces += pieces;

    profile->cut |= profile->span_count + threads > GANDER_MAX_SPANS;
    for (size_t thread = 0; thread < threads; thread++) {
        if (profile->busy[thread].start != 0 && !profile->cut)
            profile->spans[profile->span_count++] =
                (gander_profile_span){(uint32_t)index, (uint32_t)thread,
                                      profile->busy[thread].start, profile->busy[thread].end};
        profile->busy[thread].start = 0;
    }
}

void gander_cpu_run(const cpu_backend *cpu, phase p, gander_task *task, void *job, size_t count)
{
    if (!count)
        return;
    gander_pool *pool = p.light ? NULL : cpu->pool;
    if (!cpu->profile) {
        gander_pool_run(pool, task, job, count);
        return;
    }
    double start = gander_now();
    gander_pool_run(pool, run_timed, &(timed_job){cpu->profile, task, job}, count);
    record(cpu->profile, p, p.light ? 1 : count, gander_now() - start, cpu->threads);
}
