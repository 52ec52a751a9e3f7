/* Reading and writing rows of any type, at any alignment. The usual cases are inline and take
 * wide accesses; the others are calls. */
#pragma once

#include "gpu/kernels/lanes.h"

typedef struct ALIGNED(16) {
    float x[4];
} quad;

typedef struct ALIGNED(8) {
    uint32_t x[2];
} two_words;

typedef struct ALIGNED(16) {
    uint32_t x[4];
} four_words;

static inline float low_bf16(uint32_t pair) { return float_from_bits(pair << 16); }
static inline float high_bf16(uint32_t pair) { return float_from_bits(pair & 0xffff0000); }

static inline quad quad_of(float x) { return (quad){{x, x, x, x}}; }

static inline quad scaled(quad q, float factor)
{
    EACH(j, 4)
    q.x[j] *= factor;
    return q;
}

static inline float load_value(const void *data, gander_dtype type, size_t index)
{
    if (type == GANDER_FLOAT32)
        return ((const float *)data)[index];
    if (type == GANDER_FLOAT8)
        return float_from_fp8(((const uint8_t *)data)[index]);
    const uint16_t bits = ((const uint16_t *)data)[index];
    return type == GANDER_BFLOAT16 ? float_from_bf16(bits) : float_from_fp16(bits);
}

static inline void store_value(void *data, gander_dtype type, size_t index, float x)
{
    if (type == GANDER_FLOAT32)
        ((float *)data)[index] = x;
    else if (type == GANDER_FLOAT8)
        ((uint8_t *)data)[index] = fp8_from_float(x);
    else
        ((uint16_t *)data)[index] =
            type == GANDER_BFLOAT16 ? (uint16_t)bf16_pair(x, 0) : fp16_from_float(x);
}

static inline float tensor_value(const gander_tensor *t, size_t row, size_t head)
{
    return load_value(t->data, t->type, row * t->row_stride + head * t->head_stride);
}

static inline bool in_quads(const void *row, gander_dtype type, unsigned size)
{
    return !(((uintptr_t)row & (4 * dtype_bytes(type) - 1)) | size % 4);
}

static RARE quad load_any_quad(const void *row, gander_dtype type, unsigned at, unsigned size)
{
    quad q;
    EACH(j, 4)
    q.x[j] = at + j < size ? load_value(row, type, at + j) : 0;
    return q;
}

static RARE void store_any_quad(void *row, gander_dtype type, unsigned at, unsigned size, quad q)
{
    EACH(j, 4)
    if (at + j < size)
        store_value(row, type, at + j, q.x[j]);
}

/* Up to 8 quads, from element `first` and `step` apart, with zeroes past `size`. All the loads
 * start before any is used. */
static inline void load_quads(quad *out, const unsigned count, const void *row, gander_dtype type,
                              unsigned first, unsigned step, unsigned size)
{
    const bool whole = in_quads(row, type, size);
    if (whole && type == GANDER_FLOAT32) {
        EACH(i, count)
        {
            out[i] = quad_of(0);
            if (first + i * step < size)
                out[i] = *(const quad *)((const float *)row + first + i * step);
        }
    } else if (whole && type == GANDER_BFLOAT16) {
        two_words raw[8];
        EACH(i, count)
        {
            raw[i] = (two_words){{0, 0}};
            if (first + i * step < size)
                raw[i] = *(const two_words *)((const uint16_t *)row + first + i * step);
        }
        EACH(i, count)
        out[i] = (quad){{low_bf16(raw[i].x[0]), high_bf16(raw[i].x[0]), low_bf16(raw[i].x[1]),
                         high_bf16(raw[i].x[1])}};
    } else {
        EACH(i, count)
        out[i] = load_any_quad(row, type, first + i * step, size);
    }
}

static inline quad load_quad(const void *row, gander_dtype type, unsigned at, unsigned size)
{
    quad q;
    load_quads(&q, 1, row, type, at, 0, size);
    return q;
}

static inline two_words bf16_quad(quad q)
{
    return (two_words){{bf16_pair(q.x[0], q.x[1]), bf16_pair(q.x[2], q.x[3])}};
}

static inline void store_quad(void *row, gander_dtype type, unsigned at, unsigned size, quad q)
{
    const bool whole = in_quads(row, type, size);
    if (at >= size)
        return;
    if (whole && type == GANDER_FLOAT32)
        *(quad *)((float *)row + at) = q;
    else if (whole && type == GANDER_BFLOAT16)
        *(two_words *)((uint16_t *)row + at) = bf16_quad(q);
    else
        store_any_quad(row, type, at, size, q);
}

/* ---- Staging: STAGE_LANES lanes bring a row into shared memory as bf16, and pad it ---- */

#define STAGE_LANES 4U

static RARE void convert_row(uint16_t *to, const void *from, gander_dtype type, float scale,
                             unsigned size, unsigned width)
{
    const unsigned step = 4 * STAGE_LANES;
    for (unsigned first = thread_index() % STAGE_LANES * 4; first < width; first += 8 * step) {
        quad quads[8];
        if (type == GANDER_FLOAT8 && in_quads(from, type, size)) {
            uint32_t codes[8];
            EACH(i, 8)
            codes[i] =
                first + i * step < size ? ((const uint32_t *)from)[(first + i * step) / 4] : 0;
            EACH(i, 8)
            EACH(j, 4)
            quads[i].x[j] = float_from_fp8((uint8_t)(codes[i] >> 8 * j));
        } else {
            load_quads(quads, 8, from, type, first, step, size);
        }
        EACH(i, 8)
        if (first + i * step < width)
            *(two_words *)(to + first + i * step) = bf16_quad(scaled(quads[i], scale));
    }
}

/* With a `size` of 0, `from` is not read. */
static inline void stage_row(uint16_t *to, const void *from, gander_dtype type, float scale,
                             unsigned size, const unsigned width)
{
    if (size && (type != GANDER_BFLOAT16 || (uintptr_t)from % 16 || size % 8)) {
        convert_row(to, from, type, scale, size, width);
        return;
    }
    EACH(i, (width + 8 * STAGE_LANES - 1) / (8 * STAGE_LANES))
    {
        const unsigned at = 8 * (i * STAGE_LANES + thread_index() % STAGE_LANES);
        if (at < size)
            copy_start(to + at, (const uint16_t *)from + at);
        else if (at < width)
            *(four_words *)(to + at) = (four_words){{0, 0, 0, 0}};
    }
}
