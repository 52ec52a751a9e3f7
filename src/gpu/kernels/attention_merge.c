/* Joins the segments of split attention. A thread takes a quad of one query. When the segments are
 * many, several threads share them out. */
#include "gpu/kernels/attention_out.h"

#define TEAMS (ROW_THREADS / TEAM)
#define IN_FLIGHT 8U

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

/* Gives the first MERGE_LANES threads the block's totals. */
static inline partial join_threads(partial total)
{
    UNROLL
    for (unsigned mask = MERGE_LANES; mask < TEAM; mask *= 2)
        total = joined(total, swapped(total, mask));
    partial *teams = (partial *)shared_memory() + thread_index() % MERGE_LANES;
    if (team_lane() < MERGE_LANES)
        teams[team_index() * MERGE_LANES] = total;
    block_sync();
    if (thread_index() < MERGE_LANES)
        EACH (team, TEAMS - 1)
            total = joined(total, teams[(team + 1) * MERGE_LANES]);
    return total;
}

static inline void merge(const attention_job *job)
{
    const gander_attention_args *a = &job->args;
    const unsigned lanes = job->merge_lanes, stride = ROW_THREADS / lanes,
                   segments = (unsigned)a->plan.segments;
    const unsigned quads = ((unsigned)a->cache.head_size + 3) / 4,
                   floats = (unsigned)partial_floats(a->cache.head_size);
    unsigned row = block_index();
    unsigned head = take_axis(&row, ((unsigned)a->heads * quads + lanes - 1) / lanes) * lanes +
                    thread_index() % lanes;
    const unsigned column = 4 * take_axis(&head, quads);
    const bool taken = sequence_of(&a->batch, row) < a->batch.sequences, real = head < a->heads;
    const float *partials = partial_at(job, row, head, 0);
    await_inputs();
    if (!taken)
        return;

    partial total = {quad_of(0), NO_LOGIT, 0};
    for (unsigned first = thread_index() / lanes; real && first < segments;
         first += IN_FLIGHT * stride) {
        quad values[IN_FLIGHT];
        two_words softmax[IN_FLIGHT];
        EACH (i, IN_FLIGHT) {
            const float *p = partials + least(first + i * stride, segments - 1) * floats;
            softmax[i] = *(const two_words *)p;
            values[i] = *(const quad *)(p + 4 + column);
        }
        EACH (i, IN_FLIGHT)
            if (first + i * stride < segments)
                total = joined(total, (partial){values[i], float_from_bits(softmax[i].x[0]),
                                                float_from_bits(softmax[i].x[1])});
    }
    if (stride > 1)
        total = join_threads(total);
    if (real && thread_index() < lanes)
        write_output(a, row, head, column,
                     scaled(total.values, closing_factor(a, total.top, total.sum, head)));
}

KERNEL(attention_merge, attention_job, ROW_THREADS, 80, merge(job))
