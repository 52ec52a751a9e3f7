/* Functions built on the vocabulary. */
#pragma once

#include "simd/simd.h"

/* Adding this leaves a small number, rounded to a whole one, in the low bits of the sum. */
#define ROUNDING_SHIFT 0x1.8p23f

static inline vf vf_round(vf x) { return (x + ROUNDING_SHIFT) - ROUNDING_SHIFT; }

/* Within 3 ulp. Zero below -87.7, saturated above 88, and NaN for NaN. */
static inline vf vf_exp(vf x)
{
    x = vf_min(vf_splat(88), vf_max(vf_splat(-88), x));
    vf biased = vf_fma(x, vf_splat(0x1.715476p0f), vf_splat(ROUNDING_SHIFT + 127));
    vf n = biased - (ROUNDING_SHIFT + 127);
    /* r = x - n ln 2, with ln 2 in two parts so that the first product is exact. */
    vf r = vf_fma(n, vf_splat(-0x1.7f7d1cp-20f), vf_fma(n, vf_splat(-0x1.62e4p-1f), x));
    vf series = vf_splat(1.0f / 720);
    series = vf_fma(series, r, vf_splat(1.0f / 120));
    series = vf_fma(series, r, vf_splat(1.0f / 24));
    series = vf_fma(series, r, vf_splat(1.0f / 6));
    series = vf_fma(series, r, vf_splat(0.5f));
    series = vf_fma(series, r, vf_splat(1));
    series = vf_fma(series, r, vf_splat(1));
    return series * vf_pow2(biased);
}

/* Within a few ulp: a continued fraction near zero, where the exponential would cancel. */
static inline vf vf_tanh(vf x)
{
    vf size = vf_max(-x, x), near = vf_min(vf_splat(0.5f), size), square = near * near;
    vf small = near * vf_fma(square, square + 105, vf_splat(945)) /
               vf_fma(square, vf_fma(square, vf_splat(15), vf_splat(420)), vf_splat(945));
    vf fall = vf_exp(vf_max(vf_splat(0.5f), size) * -2);
    vf large = (1 - fall) / (1 + fall) - 0.46211716f; /* what it adds to tanh 0.5 */
    vu beyond = 0 - (vf_to_bits(0.5f - size) >> 31);
    vf sum = small + vf_from_bits(vf_to_bits(large) & beyond);
    return vf_from_bits(vf_to_bits(sum) | (vf_to_bits(x) & 0x80000000));
}

/* x * sigmoid(gate) */
static inline vf vf_gate(vf x, vf gate) { return x / (vf_exp(-gate) + 1.0f); }
static inline vf vf_silu(vf x) { return vf_gate(x, x); }

static inline vf vf_abs(vf v) { return vf_max(v, -v); }

/* (1 + tanh u) / 2 is sigmoid(2 u). */
static inline vf vf_gelu_tanh(vf x)
{
    return vf_gate(x, x * vf_fma(x * x, vf_splat(0.0713548163f), vf_splat(1.59576912f)));
}

/* max(x, 0) - |x| erfc(|x| / sqrt 2) / 2, by formula 7.1.26 of Abramowitz and Stegun. */
static inline vf vf_gelu_erf(vf x)
{
    vf size = vf_abs(x), t = vf_splat(1) / vf_fma(size, vf_splat(0.231641888f), vf_splat(1));
    vf series = vf_fma(t, vf_splat(1.061405429f), vf_splat(-1.453152027f));
    series = vf_fma(series, t, vf_splat(1.421413741f));
    series = vf_fma(series, t, vf_splat(-0.284496736f));
    series = vf_fma(series, t, vf_splat(0.254829592f));
    return vf_max(vf_splat(0), x) - size * t * series * vf_exp(x * x * -0.5f) * 0.5f;
}

/* Lane i of the result is the sum across v[i]. Overwrites v. */
static ALWAYS_INLINE vf vf_sums(vf v[VF_LANES])
{
    UNROLL
    for (size_t i = 0; i + 1 != VF_LANES; i++) { /* a queue: two from the front, one to the back */
        vf a = v[2 * i % VF_LANES], b = v[(2 * i + 1) % VF_LANES];
        v[i] = vf_evens(a, b) + vf_odds(a, b);
    }
    return v[(2 * VF_LANES - 2) % VF_LANES];
}

static ALWAYS_INLINE void vf_transpose(vf v[VF_LANES])
{
    UNROLL
    for (size_t round = 0; round != (size_t)__builtin_ctzll(VF_LANES); round++) {
        vf next[VF_LANES];
        UNROLL
        for (size_t i = 0; i != VF_LANES / 2; i++) {
            next[i] = vf_evens(v[2 * i], v[2 * i + 1]);
            next[VF_LANES / 2 + i] = vf_odds(v[2 * i], v[2 * i + 1]);
        }
        UNROLL
        for (size_t i = 0; i < VF_LANES; i++)
            v[i] = next[i];
    }
}

static inline float sum_of_squares(const float *x, size_t n)
{
    vf sum = vf_splat(0);
    for (size_t i = 0; i < n; i += VF_LANES) {
        vf v = vf_load_n(x + i, n - i);
        sum = vf_fma(v, v, sum);
    }
    return vf_sum(sum);
}

static inline float inverse_rms(const float *x, size_t n, float epsilon)
{
    return 1 / sqrtf(sum_of_squares(x, n) / (float)n + epsilon);
}
