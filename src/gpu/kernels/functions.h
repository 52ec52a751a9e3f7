/* Functions of one float, from exp and log alone. */
#pragma once

#include "gpu/kernels/lanes.h"

#define LOG2_E 1.44269504f

static inline float sigmoid(float x) { return fast_inverse(1 + fast_exp2(-LOG2_E * x)); }
static inline float silu(float x) { return x * sigmoid(x); }
static inline float hyperbolic_tangent(float x) { return 2 * sigmoid(2 * x) - 1; }

/* Scaling by y over its rounded self keeps log(1 + y) accurate when y is small. */
static inline float softplus(float x)
{
    const float y = expf(-fabsf(x)), sum = 1 + y;
    return fmaxf(x, 0) + (sum == 1 ? y : logf(sum) * y * fast_inverse(sum - 1));
}

static inline float gelu_tanh(float x)
{
    const float gain = -1.59576912f * LOG2_E; /* 2 sqrt(2 / pi) */
    return x * fast_inverse(1 + fast_exp2(x * fmaf(x * x, 0.044715f * gain, gain)));
}

/* By formula 7.1.26 of Abramowitz and Stegun. */
static inline float gelu_erf(float x)
{
    const float z = fabsf(x) * 0.70710678f, t = fast_inverse(fmaf(0.3275911f, z, 1));
    const float series =
        fmaf(fmaf(fmaf(fmaf(1.061405429f, t, -1.453152027f), t, 1.421413741f), t, -0.284496736f), t,
             0.254829592f);
    const float tail = 0.5f * t * series * expf(-z * z);
    return x * (x < 0 ? tail : 1 - tail);
}
