/* What the packers of activations and of weights share: a row, read as rotated groups. */
#pragma once

#include <float.h>

#include "kernels/fill.h"
#include "kernels/tile.h"

#define BLOCK_VECTORS (ROTATION_BLOCK / VF_LANES)
#define EACH_VECTOR(v) \
    UNROLL             \
    for (size_t v = 0; (v) < BLOCK_VECTORS; (v)++)
#define Q8_LIMIT 127.0f
/* Rounding adds at most a half to each of the 8 values behind a short sum; the rest is slack. */
#define ROUNDING_NORM 1.5f

#define SIGN(i) (ROTATION_SIGNS >> (i)&1 ? -ROTATION_GAIN : ROTATION_GAIN)
#define SIGNS_4(i) SIGN(i), SIGN((i) + 1), SIGN((i) + 2), SIGN((i) + 3)
#define SIGNS_16(i) SIGNS_4(i), SIGNS_4((i) + 4), SIGNS_4((i) + 8), SIGNS_4((i) + 12)
static const float signs[ROTATION_BLOCK] = {SIGNS_16(0), SIGNS_16(16), SIGNS_16(32), SIGNS_16(48)};

static ALWAYS_INLINE void hadamard(vf block[BLOCK_VECTORS])
{
    EACH_VECTOR (v)
        block[v] = vf_butterflies(block[v]);
    UNROLL
    for (size_t stage = 0; stage < (size_t)__builtin_ctzll(BLOCK_VECTORS); stage++) {
        const size_t reach = (size_t)1 << stage;
        EACH_VECTOR (v) {
            if (v & reach)
                continue;
            vf low = block[v], high = block[v + reach];
            block[v] = low + high;
            block[v + reach] = low - high;
        }
    }
}

/* A reflection across a group's blocks, which finishes the rotation and is its own inverse. With
 * fewer than three it would only swap them. */
static ALWAYS_INLINE void mix_blocks(float *x, size_t count)
{
    if (count < 3 * ROTATION_BLOCK)
        return;
    const float share = 2 * (float)ROTATION_BLOCK / (float)count;
    for (size_t i = 0; i < ROTATION_BLOCK; i += VF_LANES) {
        vf sum = vf_splat(0);
        for (size_t at = i; at < count; at += ROTATION_BLOCK)
            sum += vf_load(x + at);
        for (size_t at = i; at < count; at += ROTATION_BLOCK)
            vf_store(x + at, vf_load(x + at) - sum * share);
    }
}

/* activation((x - mean) * factor * weight + bias), then times or over the gains. */
typedef struct {
    const float *x, *weight, *bias, *gains;
    size_t count;
    float mean, factor;
    gander_activation activation;
    bool divides;
} source_row;

static ALWAYS_INLINE vf moment(vf sum, vf x, bool squared)
{
    return squared ? vf_fma(x, x, sum) : sum + x;
}

/* The mean of x - centre, or of its square. Several sums keep the adders busy. */
static ALWAYS_INLINE float mean_about(const float *x, size_t count, float centre, bool squared)
{
    enum { SUMS = 4 };
    vf sums[SUMS] = {0};
    size_t at = 0;
    for (; at + SUMS * VF_LANES <= count; at += SUMS * VF_LANES) {
        UNROLL
        for (size_t i = 0; i < SUMS; i++)
            sums[i] = moment(sums[i], vf_load(x + at + i * VF_LANES) - centre, squared);
    }
    vf sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (; at < count; at += VF_LANES)
        sum =
            moment(sum, vf_first_n(vf_load_n(x + at, count - at) - centre, count - at, 0), squared);
    return vf_sum(sum) / (float)count;
}

static inline source_row normed_row(const float *x, size_t count, gander_norm norm)
{
    source_row row = {x, norm.weight, norm.bias, .count = count};
    if (!norm.weight)
        return row;
    row.mean = norm.bias ? mean_about(x, count, 0, false) : 0;
    row.factor = 1 / sqrtf(mean_about(x, count, row.mean, true) + norm.epsilon);
    return row;
}

/* A block of `values`, or at the row's end a copy with zeroes after it. */
static ALWAYS_INLINE const float *padded(float *copy, const float *values, size_t first,
                                         size_t count)
{
    if (!values || count - first >= ROTATION_BLOCK)
        return values ? values + first : NULL;
    memset(copy, 0, ROTATION_BLOCK * sizeof(float));
    return memcpy(copy, values + first, (count - first) * sizeof(float));
}

/* Zero past the end of the row. */
static ALWAYS_INLINE void load_block(vf block[BLOCK_VECTORS], const source_row *row, size_t first)
{
    float copies[3][ROTATION_BLOCK];
    const float *x = padded(copies[0], row->x, first, row->count);
    const float *weight = padded(copies[1], row->weight, first, row->count);
    const float *bias = padded(copies[2], row->bias, first, row->count);
    EACH_VECTOR (v)
        block[v] = vf_load(x + v * VF_LANES);
    if (weight)
        EACH_VECTOR (v)
            block[v] = (block[v] - row->mean) * row->factor * vf_load(weight + v * VF_LANES);
    if (bias)
        EACH_VECTOR (v)
            block[v] += vf_load(bias + v * VF_LANES);
    if (row->activation == GANDER_GELU_TANH)
        EACH_VECTOR (v)
            block[v] = vf_gelu_tanh(block[v]);
    if (row->activation == GANDER_GELU_ERF)
        EACH_VECTOR (v)
            block[v] = vf_gelu_erf(block[v]);
    if (row->gains) {
        EACH_VECTOR (v) {
            vf gain = vf_load(row->gains + first + v * VF_LANES);
            block[v] = row->divides ? block[v] / gain : block[v] * gain;
        }
    }
}

typedef struct {
    _Alignas(CACHE_LINE) float values[MAX_SCALE_WIDTH];
    size_t count;
    float peak;
} group;

static ALWAYS_INLINE void start_group(group *g, const source_row *row, const gander_format *format,
                                      size_t first)
{
    g->count = min_size(format->scale_width, format->depth - first);
    for (size_t at = 0; at < g->count; at += ROTATION_BLOCK) {
        vf block[BLOCK_VECTORS];
        load_block(block, row, first + at);
        if (format->rotated) {
            EACH_VECTOR (v)
                block[v] *= vf_load(signs + v * VF_LANES);
            hadamard(block);
        }
        EACH_VECTOR (v)
            vf_store(g->values + at + v * VF_LANES, block[v]);
    }
}

static ALWAYS_INLINE void finish_group(group *g, const gander_format *format)
{
    if (format->rotated)
        mix_blocks(g->values, g->count);
    vf peak = vf_splat(FLT_MIN * Q8_LIMIT);
    for (size_t at = 0; at < g->count; at += 2 * VF_LANES)
        peak = vf_max(peak, vf_max(vf_abs(vf_load(g->values + at)),
                                   vf_abs(vf_load(g->values + at + VF_LANES))));
    g->peak = vf_largest(peak);
}

static ALWAYS_INLINE void load_group(group *g, const source_row *row, const gander_format *format,
                                     size_t first)
{
    start_group(g, row, format, first);
    finish_group(g, format);
}

/* Rounds `count` values into bytes, and returns the sum of their vectors. */
static ALWAYS_INLINE vf round_values(uint8_t *out, const float *values, size_t count, float inverse)
{
    vf sums = vf_splat(0);
    for (size_t at = 0; at < count; at += VF_LANES) {
        vf rounded = vf_round(vf_load(values + at) * inverse);
        vf_store_i8(out + at, rounded);
        sums += rounded;
    }
    return sums;
}

/* NaN if a value was not finite. Zeroes get no scale, since a subnormal product is slow. */
static inline float stored_scale(const group *g, float scale, vf rounded_sums)
{
    return !isfinite(vf_sum(rounded_sums)) ? NAN : g->peak > FLT_MIN * Q8_LIMIT ? scale : 0;
}
