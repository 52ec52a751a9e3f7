/* Number formats. A bf16 is the upper half of an fp32. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

static inline uint32_t float_to_bits(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float float_from_bits(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline uint32_t load_u32(const void *p)
{
    uint32_t bits;
    memcpy(&bits, p, sizeof bits);
    return bits;
}

static inline float float_from_bf16(uint16_t x) { return float_from_bits((uint32_t)x << 16); }

/* Rounds to nearest, ties to even. */
static inline uint16_t bf16_from_float(float x)
{
    uint32_t bits = float_to_bits(x);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float float_from_fp16(uint16_t x)
{
    uint32_t sign = (uint32_t)(x & 0x8000) << 16, magnitude = (uint32_t)(x & 0x7fff) << 13;
    if ((x & 0x7c00) == 0x7c00)
        return float_from_bits(sign | 0x7f800000 | magnitude);
    return float_from_bits(sign | magnitude) * 0x1p112f; /* the difference of the two biases */
}
