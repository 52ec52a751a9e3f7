/* STAGE_LANES lanes bring a row into shared memory as bf16, and pad it with zeroes. With a `size`
 * of 0, they read nothing. */
#pragma once

#include "gpu/kernels/values.h"

#define STAGE_LANES 4U

/* From bf16 in whole 16 bytes. It ends with the group of copies. */
static inline void copy_row(uint16_t *to, const void *from, unsigned size, const unsigned width)
{
    const unsigned first = thread_index() % STAGE_LANES * 8, step = 8 * STAGE_LANES;
    EACH (i, (width + step - 1) / step)
        if ((i + 1) * step <= width || first + i * step < width)
            copy_start(to + first + i * step, (const uint16_t *)from + first + i * step,
                       first + i * step < size);
}

/* A code's bits are those of a float that is 2^120 times too small, subnormals included. */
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

static inline void load_fp8_quads(quad *out, const void *from, unsigned first, unsigned step,
                                  unsigned size)
{
    uint32_t codes[8];
    EACH (i, 8)
        codes[i] = first + i * step < size ? ((const uint32_t *)from)[(first + i * step) / 4] : 0;
    EACH (i, 8)
        out[i] = fp8_quad(codes[i]);
}

/* From anything. */
static inline void convert_row(uint16_t *to, const void *from, gander_dtype type, float scale,
                               unsigned size, const unsigned width)
{
    const unsigned step = 4 * STAGE_LANES;
    for (unsigned first = thread_index() % STAGE_LANES * 4; first < width; first += 8 * step) {
        quad quads[8];
        if (type == GANDER_FLOAT8 && in_quads(from, type, size))
            load_fp8_quads(quads, from, first, step, size);
        else
            load_quads(quads, 8, from, type, first, step, size);
        EACH (i, 8)
            if (first + i * step < width)
                *(two_words *)(to + first + i * step) = bf16_quad(scaled(quads[i], scale));
    }
}
