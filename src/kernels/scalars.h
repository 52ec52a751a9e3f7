/* What the CPU's kernels and a card's host both do to single numbers. */
#pragma once

#include "base/bits.h"
#include "base/size.h"

static inline float value_at(gander_dtype type, const void *p)
{
    return type == GANDER_FLOAT32    ? *(const float *)p
           : type == GANDER_BFLOAT16 ? float_from_bf16(*(const uint16_t *)p)
           : type == GANDER_FLOAT16  ? float_from_fp16(*(const uint16_t *)p)
                                     : float_from_fp8(*(const uint8_t *)p);
}

static inline void set_value_at(gander_dtype type, void *p, float x)
{
    if (type == GANDER_FLOAT32)
        *(float *)p = x;
    else if (type == GANDER_FLOAT8)
        *(uint8_t *)p = fp8_from_float(x);
    else
        *(uint16_t *)p = type == GANDER_BFLOAT16 ? bf16_from_float(x) : fp16_from_float(x);
}

/* Smaller decays count as zero, which keeps slow subnormals out of the sums. */
#define NEGLIGIBLE_DECAY 0x1p-60f
static inline float unless_negligible(float decay) { return decay < NEGLIGIBLE_DECAY ? 0 : decay; }

static inline float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

/* How one head turns its `g` into a decay. */
typedef struct {
    bool gated;
    float rate, bias;
} decay_gate;

static inline decay_gate decay_gate_of(const gander_delta_args *d, size_t head)
{
    return (decay_gate){d->a_log, d->a_log ? -expf(d->a_log[head]) : 0,
                        d->dt_bias ? d->dt_bias[head] : 0};
}

/* Errors in a decay compound, so this is the C library's exponential. */
static inline float decay_from(decay_gate gate, float g)
{
    g = gate.gated ? gate.rate * softplus(g + gate.bias) : g;
    return unless_negligible(expf(g < -64 ? -64 : g));
}

static inline float query_scale(const gander_delta_args *d)
{
    return d->scale != 0 ? d->scale : 1 / sqrtf((float)d->key_size);
}
