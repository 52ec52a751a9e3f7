/* What both forms of the delta rule make of a row's gates and lengths. */
#pragma once

#include "gpu/kernels/functions.h"
#include "gpu/kernels/values.h"

typedef struct {
    float log_decay, beta;
} gates;

static inline two_words load_gates(const gander_delta_args *d, size_t row, size_t head)
{
    return (two_words){{tensor_bits(&d->g, row, head), tensor_bits(&d->beta, row, head)}};
}

/* A head's a_log and dt_bias. */
typedef struct {
    float log_rate, bias;
} decay_rule;

static inline decay_rule load_decay_rule(const gander_delta_args *d, size_t head)
{
    return (decay_rule){d->a_log ? d->a_log[head] : 0, d->dt_bias ? d->dt_bias[head] : 0};
}

static inline gates gates_of(const gander_delta_args *d, two_words bits, decay_rule rule)
{
    gates g = {decode(bits.x[0], d->g.type), decode(bits.x[1], d->beta.type)};
    if (d->a_log)
        g.log_decay = -expf(rule.log_rate) * softplus(g.log_decay + rule.bias);
    if (d->beta_sigmoid != 0)
        g.beta = d->beta_sigmoid * sigmoid(g.beta);
    return g;
}

static inline float length_factor(const gander_delta_args *d, float squares)
{
    return d->l2_norm ? fast_rsqrt(squares + 1e-6f) : 1;
}

/* NULL when the slots are unset. */
static inline float *head_state(const gander_delta_args *d, const gander_slots *slots, size_t index,
                                size_t head)
{
    float *state = (float *)slot_at(slots, GANDER_FLOAT32, index);
    return state ? state + head * d->key_size * d->value_size : NULL;
}
