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
    EACH (j, 4)
        q.x[j] *= factor;
    return q;
}

static inline float sum_of_squares(const quad *quads, const unsigned count)
{
    float sum = 0;
    EACH (i, count)
        EACH (j, 4)
            sum = fmaf(quads[i].x[j], quads[i].x[j], sum);
    return sum;
}

/* Loading and decoding are apart, so that several loads can be in flight. */
static inline uint32_t load_bits(const void *data, gander_dtype type, size_t index)
{
    const void *p = element_at(data, type, index);
    return type == GANDER_FLOAT32  ? *(const uint32_t *)p
           : type == GANDER_FLOAT8 ? *(const uint8_t *)p
                                   : *(const uint16_t *)p;
}

static inline float decode(uint32_t bits, gander_dtype type)
{
    if (type <= GANDER_BFLOAT16)
        return float_from_bits(bits << (type == GANDER_BFLOAT16 ? 16 : 0));
    return type == GANDER_FLOAT8 ? float_from_fp8((uint8_t)bits) : float_from_fp16((uint16_t)bits);
}

static inline float load_value(const void *data, gander_dtype type, size_t index)
{
    return decode(load_bits(data, type, index), type);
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

static inline uint32_t tensor_bits(const gander_tensor *t, size_t row, size_t head)
{
    return load_bits(t->data, t->type, row * t->row_stride + head * t->head_stride);
}

static inline float tensor_value(const gander_tensor *t, size_t row, size_t head)
{
    return decode(tensor_bits(t, row, head), t->type);
}

/* ---- Plain accesses: whole and aligned, in fp32 or bf16, with a constant type ---- */

static inline void *plain_at(const gander_tensor *t, size_t row, size_t head,
                             const gander_dtype type)
{
    return element_at(t->data, type, row * t->row_stride + head * t->head_stride);
}

static inline quad widened(two_words w)
{
    return (quad){{low_bf16(w.x[0]), high_bf16(w.x[0]), low_bf16(w.x[1]), high_bf16(w.x[1])}};
}

static inline two_words bf16_quad(quad q)
{
    return (two_words){{bf16_pair(q.x[0], q.x[1]), bf16_pair(q.x[2], q.x[3])}};
}

static inline quad load_plain(const void *row, const gander_dtype type, size_t at)
{
    const void *p = element_at(row, type, at);
    return type == GANDER_FLOAT32 ? *(const quad *)p : widened(*(const two_words *)p);
}

static inline void store_plain(void *row, const gander_dtype type, size_t at, quad q)
{
    if (type == GANDER_FLOAT32)
        *(quad *)element_at(row, type, at) = q;
    else
        *(two_words *)element_at(row, type, at) = bf16_quad(q);
}

/* ---- Any others ---- */

static inline bool in_quads(const void *row, gander_dtype type, unsigned size)
{
    return !(((uintptr_t)row & (4 * dtype_bytes(type) - 1)) | size % 4);
}

static RARE quad load_any_quad(const void *row, gander_dtype type, unsigned at, unsigned size)
{
    quad q;
    EACH (j, 4)
        q.x[j] = at + j < size ? load_value(row, type, at + j) : 0;
    return q;
}

static RARE void store_any_quad(void *row, gander_dtype type, unsigned at, unsigned size, quad q)
{
    EACH (j, 4)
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
        EACH (i, count) {
            out[i] = quad_of(0);
            if (first + i * step < size)
                out[i] = *(const quad *)((const float *)row + first + i * step);
        }
    } else if (whole && type == GANDER_BFLOAT16) {
        two_words raw[8];
        EACH (i, count) {
            raw[i] = (two_words){{0, 0}};
            if (first + i * step < size)
                raw[i] = *(const two_words *)((const uint16_t *)row + first + i * step);
        }
        EACH (i, count)
            out[i] = widened(raw[i]);
    } else {
        EACH (i, count)
            out[i] = load_any_quad(row, type, first + i * step, size);
    }
}

static inline quad load_quad(const void *row, gander_dtype type, unsigned at, unsigned size)
{
    quad q;
    load_quads(&q, 1, row, type, at, 0, size);
    return q;
}

static inline void store_quad(void *row, gander_dtype type, unsigned at, unsigned size, quad q)
{
    if (at >= size)
        return;
    if (type <= GANDER_BFLOAT16 && in_quads(row, type, size))
        store_plain(row, type, at, q);
    else
        store_any_quad(row, type, at, size, q);
}
