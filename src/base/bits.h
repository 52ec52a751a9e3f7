/* Number formats. A bf16 is the upper half of an fp32. */
#pragma once

#include <stdint.h>
#if __STDC_HOSTED__
#include <math.h>
#include <string.h>
#endif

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

static inline uint16_t load_u16(const void *p)
{
    uint16_t bits;
    memcpy(&bits, p, sizeof bits);
    return bits;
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

/* Rounds to nearest, ties to even. Adding a power of two that is 13 bits larger does the rounding.
 */
static inline uint16_t fp16_from_float(float x)
{
    const uint32_t sign = float_to_bits(x) >> 16 & 0x8000;
    const float size = fabsf(x);
    if (!(size < 65520))
        return (uint16_t)(sign | (isnan(x) ? 0x7e00 : 0x7c00));
    const uint32_t exponent = float_to_bits(size < 0x1p-14f ? 0x1p-14f : size) >> 23;
    const uint32_t steps = float_to_bits(size + float_from_bits((exponent + 13) << 23)) & 0xfff;
    return (uint16_t)(sign | (((exponent - 113) << 10) + steps));
}

/* FP8 is E4M3: bias 7, no infinity, NaN at 0x7f, and 448 the largest value. */
#define FP8_MAX 448.0f

static inline float float_from_fp8(uint8_t code)
{
    uint32_t sign = (uint32_t)(code & 0x80) << 24, magnitude = code & 0x7f;
    float value = magnitude < 8 ? (float)magnitude * 0x1p-9f
                                : float_from_bits((magnitude + (120 << 3)) << 20);
    return magnitude == 0x7f ? NAN : float_from_bits(sign | float_to_bits(value));
}

/* Rounds likewise, and saturates. It has no branch, so that loops over it vectorise. */
static inline uint8_t fp8_from_float(float x)
{
    const uint32_t bits = float_to_bits(x), magnitude = bits & 0x7fffffff;
    const uint32_t size = magnitude < float_to_bits(FP8_MAX) ? magnitude : float_to_bits(FP8_MAX);
    const uint32_t exponent = size >> 23 > 121 ? size >> 23 : 121;
    const float sum = float_from_bits(size) + float_from_bits((exponent + 20) << 23);
    const uint32_t code = ((exponent - 121) << 3) + (float_to_bits(sum) & 0x1f);
    return (uint8_t)((bits >> 24 & 0x80) | code | (magnitude > 0x7f800000));
}
