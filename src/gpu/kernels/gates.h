/* What both forms of the delta rule make of a row's gates and lengths. */
#pragma once

#include "gpu/kernels/functions.h"
#include "gpu/kernels/values.h"

typedef struct {
    float log_decay, beta;
} gates;

static inline gates gates_of(const gander_delta_args *d, size_t row, size_t head)
{
    gates g = {tensor_value(&d->g, row, head), tensor_value(&d->beta, row, head)};
    if (d->a_log)
        g.log_decay =
            -expf(d->a_log[head]) * softplus(g.log_decay + (d->dt_bias ? d->dt_bias[head] : 0));
    if (d->beta_sigmoid != 0)
        g.beta = d->beta_sigmoid * sigmoid(g.beta);
    return g;
}

static inline float length_factor(const gander_delta_args *d, float squares)
{
    return d->l2_norm ? 1 / sqrtf(squares + 1e-6f) : 1;
}

/* NULL when the slots are unset. */
static inline float *head_state(const gander_delta_args *d, const gander_slots *slots, size_t index,
                                size_t head)
{
    float *state = (float *)slot_at(slots, GANDER_FLOAT32, index);
    return state ? state + head * d->key_size * d->value_size : NULL;
}
