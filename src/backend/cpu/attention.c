/* Runs the planned units of attention: appends, then attends, then merges. */
#include <math.h>

#include "backend/cpu/internal.h"

typedef struct attention_job attention_job;
struct attention_job {
    const cpu_backend *cpu;
    const gander_attention_shape *shape;
    gander_rows out, in;
    const gander_attention_weights *weights;
    size_t group; /* query heads to a K/V head */

    const attention_units *units;
    void (*run)(const attention_job *job, const attention_unit *unit, thread_scratch *scratch);
};

static gander_rope rope_at(const attention_job *job, size_t row)
{
    const float *turns = job->cpu->attention.turns[row];
    return (gander_rope){turns, turns + job->shape->rope_pairs, job->shape->rope_pairs};
}

static uint8_t *head_cache(const attention_job *job, size_t kv_head)
{
    size_t index = job->weights->layer * job->shape->kv_heads + kv_head;
    return job->cpu->cache.data + index * page_head_bytes(job->shape->head_size);
}

/* A unit's queries run through the heads of the group, then through the rows. */
typedef struct {
    size_t row, head;
    const float *values;
} query;

static query query_of(const attention_job *job, const attention_unit *unit, size_t row,
                      size_t member)
{
    query q = {unit->span->rows.first + unit->rows.first + row, unit->kv_head * job->group + member,
               NULL};
    q.values =
        row_at(job->in, q.row) + q.head * job->shape->head_size * (job->shape->gated ? 2 : 1);
    return q;
}

static void append(const attention_job *job, const attention_unit *unit, thread_scratch *scratch)
{
    const gander_attention_shape *shape = job->shape;
    const size_t size = shape->head_size, first = unit->span->past + unit->rows.first;
    uint8_t *page = head_cache(job, unit->kv_head) +
                    unit->span->pages[first / PAGE_TOKENS] * attention_page_bytes(shape);
    float *key = scratch->attention.queries;
    for (size_t t = 0; t < unit->rows.count; t++) {
        size_t row = unit->span->rows.first + unit->rows.first + t;
        const float *k = row_at(job->in, row) + attention_queries(shape) + unit->kv_head * size;
        job->cpu->kernels->turn_head(key, k, size, job->weights->k_norm, rope_at(job, row));
        job->cpu->kernels->append(page, size, first % PAGE_TOKENS + t, key,
                                  k + shape->kv_heads * size);
    }
}

static void finish(const attention_job *job, const attention_unit *unit, const float *values,
                   const gander_softmax *softmax)
{
    const size_t size = job->shape->head_size;
    for (size_t row = 0; row < unit->rows.count; row++) {
        size_t position = unit->span->past + unit->rows.first + row;
        for (size_t member = 0; member < job->group; member++, values += size, softmax++) {
            query q = query_of(job, unit, row, member);
            job->cpu->kernels->merge(&(gander_merge_args){
                .values = values,
                .softmax = softmax,
                .segments = is_split(unit->span) ? position / SEGMENT_KEYS + 1 : 1,
                .rows = unit->rows.count * job->group,
                .head_size = size,
                .gate = job->shape->gated ? q.values + size : NULL,
                .out = row_at(job->out, q.row) + q.head * size,
            });
        }
    }
}

static void attend(const attention_job *job, const attention_unit *unit, thread_scratch *scratch)
{
    const size_t size = job->shape->head_size;
    float *turned = scratch->attention.queries;
    for (size_t row = 0; row < unit->rows.count; row++) {
        for (size_t member = 0; member < job->group; member++, turned += size) {
            query q = query_of(job, unit, row, member);
            job->cpu->kernels->turn_head(turned, q.values, size, job->weights->q_norm,
                                         rope_at(job, q.row));
        }
    }

    const attention_plan *plan = &job->cpu->attention;
    bool split = is_split(unit->span);
    gander_attend_args args = {
        .q = scratch->attention.queries,
        .rows = unit->rows.count * job->group,
        .group = job->group,
        .position = unit->span->past + unit->rows.first,
        .head_size = size,
        .scale = 1 / sqrtf((float)size),
        .cache = head_cache(job, unit->kv_head),
        .page_bytes = attention_page_bytes(job->shape),
        .pages = unit->span->pages,
        .keys = unit->keys,
        .values = split ? plan->partial_values + unit->partial * size : scratch->attention.values,
        .softmax = split ? plan->partial_softmax + unit->partial : scratch->attention.softmax,
    };
    job->cpu->kernels->attend(&args);
    if (!split)
        finish(job, unit, args.values, args.softmax);
}

static void merge(const attention_job *job, const attention_unit *unit, thread_scratch *scratch)
{
    (void)scratch;
    const attention_plan *plan = &job->cpu->attention;
    finish(job, unit, plan->partial_values + unit->partial * job->shape->head_size,
           plan->partial_softmax + unit->partial);
}

static void run_units(void *argument, gander_range range, size_t thread)
{
    const attention_job *job = argument;
    for (size_t i = range.first; i < range.first + range.count; i++)
        job->run(job, &job->units->items[i], scratch_of(job->cpu, thread));
}

void gander_cpu_attention(gander_backend *self, gander_rows out, gander_rows in,
                          const gander_attention_weights *weights)
{
    const cpu_backend *cpu = cpu_of(self);
    const attention_plan *plan = &cpu->attention;
    const gander_attention_shape *shape = &cpu->shape.attention;
    attention_job job = {
        cpu, shape, out, in, weights, shape->heads / shape->kv_heads, &plan->appends, append};
    const size_t rows = cpu->batch->rows, size = shape->head_size;
    gander_cpu_run(cpu, row_phase("cache append", rows, 2 * shape->kv_heads * size), run_units,
                   &job, plan->appends.count);

    job.units = &plan->attends;
    job.run = attend;
    phase p = rows == cpu->batch->span_count
                  ? (phase){"attention, split", GANDER_MEMORY_BOUND,
                            plan->pairs * (double)(4 * size * shape->kv_heads)}
                  : (phase){"attention", GANDER_FLOAT_BOUND,
                            plan->pairs * (double)(4 * size * shape->heads)};
    gander_cpu_run(cpu, p, run_units, &job, plan->attends.count);

    job.units = &plan->merges;
    job.run = merge;
    gander_cpu_run(cpu, row_phase("attention merge", rows, shape->heads * size), run_units, &job,
                   plan->merges.count);
}
