/* STAGE_LANES lanes bring a row into shared memory as bf16, and pad it with zeroes. With a `size`
 * of 0, they read nothing. */
#pragma once

#include "gpu/kernels/values.h"

#define STAGE_LANES 8U /* so that they ask for a whole cache line at once */

/* Neighbouring rows, of which the first `real` are read. */
typedef struct {
    const uint16_t *data;
    size_t stride;
    unsigned real, size;
} bf16_rows;

/* From whole 16 bytes. It ends with the group of copies. A row too narrow for the lanes takes
 * fewer. */
static inline void copy_rows(uint16_t *to, bf16_rows from, const unsigned count,
                             const unsigned width)
{
    const unsigned step = least(8 * STAGE_LANES, width), first = thread_index() * 8 % step;
    EACH (i, (width + step - 1) / step) {
        const unsigned at = first + i * step, real = at < from.size ? from.real : 0;
        if ((i + 1) * step <= width || at < width)
            EACH (r, count)
                copy_start(to + r * (width + GPU_ROW_PADDING) + at,
                           from.data + first + r * from.stride + i * step, r < real);
    }
}

static inline void copy_row(uint16_t *to, const void *from, unsigned size, const unsigned width)
{
    copy_rows(to, (bf16_rows){(const uint16_t *)from, 0, 1, size}, 1, width);
}

/* A code's bits are those of a float that is 2^120 times too small, subnormals included. One NaN
 * spoils all four. */
static inline quad fp8_quad(uint32_t codes)
{
    const bool has_nan = ((codes & 0x7f7f7f7f) + 0x01010101) & 0x80808080;
    quad q;
    EACH (j, 4) {
        const int32_t code = (int32_t)(codes << (24 - 8 * j));
        q.x[j] = float_from_bits((uint32_t)(code >> 4) & 0x87f00000) * (has_nan ? NAN : 0x1p120f);
    }
    return q;
}

/* From FP8 in whole 8 bytes, in two halves, so that several rows can be in flight. */
typedef struct {
    two_words codes[GANDER_MAX_HEAD_SIZE / (8 * STAGE_LANES)];
    float scale;
} fp8_row;

static inline void load_fp8_row(fp8_row *row, const void *from, unsigned size, const unsigned width)
{
    const unsigned step = 8 * STAGE_LANES, first = thread_index() * 8 % step;
    EACH (i, (width + step - 1) / step) {
        row->codes[i] = (two_words){{0, 0}};
        if (first + i * step < size)
            row->codes[i] = *(const two_words *)((const uint8_t *)from + first + i * step);
    }
}

static inline void store_fp8_row(uint16_t *to, const fp8_row *row, const unsigned width)
{
    const unsigned step = 8 * STAGE_LANES, first = thread_index() * 8 % step;
    EACH (i, (width + step - 1) / step) {
        const two_words low = bf16_quad(scaled(fp8_quad(row->codes[i].x[0]), row->scale));
        const two_words high = bf16_quad(scaled(fp8_quad(row->codes[i].x[1]), row->scale));
        if (first + i * step < width)
            *(four_words *)(to + first + i * step) =
                (four_words){{low.x[0], low.x[1], high.x[0], high.x[1]}};
    }
}

/* From anything. */
static inline void convert_row(uint16_t *to, const void *from, gander_dtype type, float scale,
                               unsigned size, const unsigned width)
{
    const unsigned step = 4 * STAGE_LANES, first = thread_index() % STAGE_LANES * 4,
                   count = (width + step - 1) / step;
    quad quads[GANDER_MAX_HEAD_SIZE / (4 * STAGE_LANES)];
    load_quads(quads, count, from, type, first, step, size);
    EACH (i, count)
        if (first + i * step < width)
            *(two_words *)(to + first + i * step) = bf16_quad(scaled(quads[i], scale));
}
