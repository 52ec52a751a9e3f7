/* A team holds a span of a row, with 8 neighbouring values to a lane, and rotates it as the CPU's
 * packers do. */
#pragma once

#include "gpu/kernels/values.h"

#define LANE_VALUES (SPAN / TEAM)
#define BLOCK_LANES ((unsigned)ROTATION_BLOCK / LANE_VALUES)

typedef struct {
    float x[LANE_VALUES];
} piece;

typedef struct {
    unsigned at;    /* the lane's first value; the depth, if it has none */
    unsigned mixed; /* values in a group that mixes its blocks, or else 0 */
} span;

static inline span span_at(const gander_format *f, unsigned index)
{
    const unsigned depth = (unsigned)f->depth, first = index * span_of(f);
    const unsigned count = least(span_of(f), depth - first), at = LANE_VALUES * team_lane();
    return (span){at < count ? first + at : depth,
                  f->scale_width > ROTATION_BLOCK && count >= 3 * ROTATION_BLOCK ? count : 0};
}

static inline piece piece_of(const quad quads[2])
{
    piece p;
    EACH (i, LANE_VALUES)
        p.x[i] = quads[i / 4].x[i % 4];
    return p;
}

static inline quad quad_in(piece p, unsigned i)
{
    return (quad){{p.x[4 * i], p.x[4 * i + 1], p.x[4 * i + 2], p.x[4 * i + 3]}};
}

/* Zeroes past `size`. A plain row has whole pieces, and a constant type. */
static inline piece load_piece(const void *row, gander_dtype type, unsigned at, size_t size,
                               const bool plain)
{
    quad quads[2] = {quad_of(0), quad_of(0)};
    if (!plain) {
        load_quads(quads, 2, row, type, at, 4, (unsigned)size);
    } else if (at < (unsigned)size && type == GANDER_FLOAT32) {
        EACH (i, 2)
            quads[i] = load_plain(element_at(row, type, at), type, 4 * i);
    } else if (at < (unsigned)size) {
        const four_words w = *(const four_words *)element_at(row, type, at);
        EACH (i, 2)
            quads[i] = widened((two_words){{w.x[2 * i], w.x[2 * i + 1]}});
    }
    return piece_of(quads);
}

static inline void store_piece(void *row, gander_dtype type, unsigned at, size_t size, piece p)
{
    EACH (i, 2)
        store_quad(row, type, at + 4 * i, (unsigned)size, quad_in(p, i));
}

static inline four_words bf16_piece(piece p)
{
    four_words pairs;
    EACH (i, 4)
        pairs.x[i] = bf16_pair(p.x[2 * i], p.x[2 * i + 1]);
    return pairs;
}

/* Whole pieces of fp32, with ones past `size` or if there are none. */
static inline piece load_factors(const float *factors, unsigned at, size_t size)
{
    quad quads[2] = {quad_of(1), quad_of(1)};
    if (factors && at < (unsigned)size)
        EACH (i, 2)
            quads[i] = load_plain(factors + at, GANDER_FLOAT32, 4 * i);
    return piece_of(quads);
}

static inline piece times(piece a, piece b)
{
    EACH (i, LANE_VALUES)
        a.x[i] *= b.x[i];
    return a;
}

static inline piece rotation_signs(void)
{
    const unsigned bits = (unsigned)(ROTATION_SIGNS >> team_lane() % BLOCK_LANES * LANE_VALUES);
    piece p;
    EACH (i, LANE_VALUES)
        p.x[i] = bits >> i & 1 ? -ROTATION_GAIN : ROTATION_GAIN;
    return p;
}

static inline piece hadamard(piece p)
{
    EACH (stage, 3) {
        EACH (i, LANE_VALUES) {
            const unsigned other = i | 1U << stage;
            const float low = p.x[i], high = p.x[other];
            if (other != i) {
                p.x[i] = low + high;
                p.x[other] = low - high;
            }
        }
    }
    EACH (stage, 3) {
        const float sign = team_lane() >> stage & 1 ? -1 : 1;
        EACH (i, LANE_VALUES)
            p.x[i] = fmaf(sign, p.x[i], lane_swap(p.x[i], 1U << stage));
    }
    return p;
}

static inline piece mix_blocks(piece p, span s)
{
    if (!s.mixed)
        return p;
    const float share = s.mixed == SPAN ? -0.5f : -2.0f / 3;
    EACH (i, LANE_VALUES)
        p.x[i] = fmaf(lanes_sum(p.x[i], BLOCK_LANES, TEAM), share, p.x[i]);
    return p;
}

/* ---- Weights ---- */

/* A lane's part of one output: 8 of bf16, or in the first two words 8 bytes. */
static inline four_words load_weights(const uint8_t *at, const gander_type type)
{
    if (type == GANDER_TYPE_BF16)
        return *(const four_words *)at;
    const two_words bytes = *(const two_words *)at;
    return (four_words){{bytes.x[0], bytes.x[1], 0, 0}};
}

/* A lane with no values is given the last ones. */
static inline unsigned nearest(const gander_format *f, span s)
{
    return least(s.at, (unsigned)f->depth - LANE_VALUES);
}

static inline const uint8_t *weights_at(const gpu_matrix *m, size_t output, span s,
                                        const gander_type type)
{
    return m->values +
           (output * m->format.depth + nearest(&m->format, s)) * (type == GANDER_TYPE_BF16 ? 2 : 1);
}

static inline float weight_of(four_words w, unsigned i, const gander_type type)
{
    if (type == GANDER_TYPE_Q8)
        return (float)((int)(w.x[i / 4] >> i % 4 * 8 & 0xff) - 128);
    return i % 2 ? high_bf16(w.x[i / 2]) : low_bf16(w.x[i / 2]);
}

/* One for each output. */
static inline float *scales_of(const gpu_matrix *m, unsigned at)
{
    return (float *)(m->values + m->outputs * m->format.depth) +
           (size_t)(at / (unsigned)m->format.scale_width) * m->outputs;
}
