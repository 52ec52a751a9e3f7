/* The end of a query's attention, whether its keys came in one run or in segments. Logits are in
 * base 2. */
#pragma once

#include "gpu/kernels/functions.h"
#include "gpu/kernels/values.h"

#define NO_LOGIT (-FLT_MAX) /* finite, so that differences are never NaN */

/* What the weighted values are multiplied by. */
static inline float closing_factor(const gander_attention_args *a, float top, float sum,
                                   unsigned head)
{
    if (!(sum != 0))
        return 0;
    sum += a->sinks ? fast_exp2(LOG2_E * a->sinks[head] - top) : 0;
    return fast_inverse(a->out_scale != 0 ? sum * a->out_scale : sum);
}

static inline void write_output(const gander_attention_args *a, unsigned row, unsigned head,
                                unsigned column, quad values)
{
    const unsigned size = (unsigned)a->cache.head_size;
    void *out = tensor_at(&a->out, row, head);
    if (a->gate.data) {
        const quad gate = load_quad(tensor_at(&a->gate, row, head), a->gate.type, column, size);
        EACH (j, 4)
            values.x[j] *= sigmoid(gate.x[j]);
    }
    store_quad(out, a->out.type, column, size, values);
    for (size_t i = 0; i < a->out_padding && !column && head + 1 == a->heads; i++)
        store_value(out, a->out.type, size + i, 0);
}

static inline float *partial_at(const attention_job *job, size_t row, size_t head, size_t segment)
{
    const gander_attention_args *a = &job->args;
    return job->partials + ((row * a->heads + head) * a->plan.segments + segment) *
                               partial_floats(a->cache.head_size);
}
