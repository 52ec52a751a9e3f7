/* What may come before and after the delta rule. */
#include "gpu/kernels/functions.h"
#include "gpu/kernels/values.h"

/* A block takes a row. */
static inline void narrow(const narrow_job *job)
{
    await_inputs();
    EACH (part, 3) {
        const gander_tensor *from = &job->from[part];
        const unsigned quads = (unsigned)job->to[part].head_stride / 4;
        void *to = plain_at(&job->to[part], block_index(), 0, GANDER_BFLOAT16);
        for (unsigned i = thread_index(); i < job->heads[part] * quads; i += ROW_THREADS)
            store_plain(to, GANDER_BFLOAT16, 4 * (size_t)i,
                        load_quad(tensor_at(from, block_index(), i / quads), from->type,
                                  i % quads * 4, job->sizes[part]));
    }
}

KERNEL(narrow_heads, narrow_job, ROW_THREADS, 32, narrow(job))

/* A team takes one head of one row, with `count` quads to a lane. */
static inline void norm_and_gate(const delta_job *job, const unsigned count)
{
    const gander_delta_args *d = &job->args;
    const unsigned size = (unsigned)d->value_size, at = 4 * team_lane(), step = 4 * TEAM;
    unsigned row = (unsigned)(grid_thread() / TEAM);
    const size_t head = d->slice.first + take_axis(&row, d->slice.count);
    const bool taken = sequence_of(&d->batch, row) < d->batch.sequences;
    const void *raw = tensor_at(&job->raw, row, head),
               *gates = d->gate.data ? tensor_at(&d->gate, row, head) : NULL;
    void *out = tensor_at(&d->out, row, head);
    const float share = 1 / (float)size;
    await_inputs();
    if (!taken)
        return;
    quad x[2], weight[2], gate[2];
    load_quads(x, count, raw, GANDER_FLOAT32, at, step, size);
    load_quads(weight, count, d->norm_weight, GANDER_FLOAT32, at, step, d->norm_weight ? size : 0);
    load_quads(gate, count, gates, d->gate.type, at, step, gates ? size : 0);
    const float factor =
        fast_rsqrt(fmaf(team_sum(sum_of_squares(x, count)), share, d->norm_epsilon));
    EACH (i, count) {
        EACH (j, 4) {
            x[i].x[j] *= d->norm_weight ? factor * weight[i].x[j] : 1;
            x[i].x[j] *= gates ? silu(gate[i].x[j]) : 1;
        }
        store_quad(out, d->out.type, at + i * step, size, x[i]);
    }
}

KERNEL(delta_finish, delta_job, ROW_THREADS, 48,
       job->args.value_size <= 4 * TEAM ? norm_and_gate(job, 1) : norm_and_gate(job, 2))
