/* Joins the segments of split attention. A block takes MERGE_COLUMNS of one query, and its threads
 * share out the segments. */
#include "gpu/kernels/attention_out.h"

#define COLUMN_LANES (MERGE_COLUMNS / 4)
#define TEAMS (ROW_THREADS / TEAM)

typedef struct {
    quad values;
    float top, sum;
} partial;

static inline partial joined(partial a, partial b)
{
    const float top = fmaxf(a.top, b.top);
    const float of_a = fast_exp2(a.top - top), of_b = fast_exp2(b.top - top);
    EACH (j, 4)
        a.values.x[j] = fmaf(a.values.x[j], of_a, b.values.x[j] * of_b);
    return (partial){a.values, top, fmaf(a.sum, of_a, b.sum * of_b)};
}

static inline partial swapped(partial p, unsigned mask)
{
    EACH (j, 4)
        p.values.x[j] = lane_swap(p.values.x[j], mask);
    return (partial){p.values, lane_swap(p.top, mask), lane_swap(p.sum, mask)};
}

static inline void merge(const attention_job *job)
{
    const gander_attention_args *a = &job->args;
    const unsigned stride = ROW_THREADS / COLUMN_LANES, lane = thread_index() % COLUMN_LANES;
    unsigned row = block_index();
    const unsigned column =
        take_axis(&row, div_up(a->cache.head_size, MERGE_COLUMNS)) * MERGE_COLUMNS + 4 * lane;
    const unsigned head = take_axis(&row, a->heads);
    const bool taken = sequence_of(&a->batch, row) < a->batch.sequences,
               real = column < a->cache.head_size;
    await_inputs();
    if (!taken)
        return;

    const partial none = {quad_of(0), NO_LOGIT, 0};
    partial total = none;
    for (unsigned first = thread_index() / COLUMN_LANES; real && first < a->plan.segments;
         first += 4 * stride) {
        partial parts[4];
        EACH (i, 4) {
            const float *p = partial_at(job, row, head, first + i * stride);
            parts[i] = none;
            if (first + i * stride < a->plan.segments)
                parts[i] = (partial){*(const quad *)(p + 4 + column), p[0], p[1]};
        }
        EACH (i, 4)
            total = joined(total, parts[i]);
    }
    for (unsigned mask = COLUMN_LANES; mask < TEAM; mask *= 2)
        total = joined(total, swapped(total, mask));

    partial *teams = (partial *)shared_memory() + lane;
    if (team_lane() < COLUMN_LANES)
        teams[team_index() * COLUMN_LANES] = total;
    block_sync();
    if (thread_index() >= COLUMN_LANES || !real)
        return;
    EACH (team, TEAMS - 1)
        total = joined(total, teams[(team + 1) * COLUMN_LANES]);
    write_output(a, row, head, column,
                 scaled(total.values, closing_factor(a, total.top, total.sum, head)));
}

KERNEL(attention_merge, attention_job, ROW_THREADS, 64, merge(job))
