/* The vocabulary of simd.h for NEON, with the dot-product and i8mm extensions when the build
 * enables them. */
#pragma once

#include <arm_neon.h>

#define VF_LANES ((size_t)4)
#define VI_SHORT_SUMS 0
#if defined(__ARM_FEATURE_MATMUL_INT8)
#define VI_SIGNED_BYTES 0
#else
#define VI_SIGNED_BYTES 1
#endif
#define TILE_ROWS 6
#define FLOAT_TILE_ROWS 6
#define TILE_VECTORS 4
#define MEMORY_STREAMS 1

typedef float32x4_t vf;
typedef int32x4_t vi;
typedef uint32x4_t vu;

static inline vf vf_splat(float x) { return vdupq_n_f32(x); }
static inline vf vf_load(const void *p) { return vreinterpretq_f32_u8(vld1q_u8(p)); }
static inline void vf_store(float *p, vf v) { vst1q_f32(p, v); }

static inline vf vf_load_n(const float *p, size_t n)
{
    float copy[VF_LANES];
    return vf_load(padded_bytes(copy, sizeof copy, p, n * sizeof *p));
}

static inline void vf_store_n(float *p, vf v, size_t n)
{
    float copy[VF_LANES];
    vf_store(n >= VF_LANES ? p : copy, v);
    if (n < VF_LANES)
        memcpy(p, copy, n * sizeof *p);
}

static inline vf vf_first_n(vf v, size_t n, float fill)
{
    vu count = vdupq_n_u32((uint32_t)(n < VF_LANES ? n : VF_LANES));
    return vbslq_f32(vcltq_u32((vu){0, 1, 2, 3}, count), v, vf_splat(fill));
}

static inline vf vf_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
static inline vf vf_max(vf a, vf b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
static inline vf vf_min(vf a, vf b) { return vbslq_f32(vcltq_f32(a, b), a, b); }
static inline float vf_sum(vf v) { return vaddvq_f32(v); }
static inline float vf_largest(vf v) { return vmaxvq_f32(v); }
static inline vf vf_pow2(vf v) { return (vf)((vu)v << 23); }
static inline vf vf_evens(vf a, vf b) { return vuzp1q_f32(a, b); }
static inline vf vf_odds(vf a, vf b) { return vuzp2q_f32(a, b); }

static inline vf vf_butterflies(vf v)
{
    v = vf_fma(v, (vf){1, -1, 1, -1}, vrev64q_f32(v));
    return vf_fma(v, (vf){1, 1, -1, -1}, vextq_f32(v, v, 2));
}

static inline uint16x4_t load_halves(const uint16_t *p, size_t n)
{
    uint16_t copy[VF_LANES];
    return vld1_u16(padded_bytes(copy, sizeof copy, p, 2 * n));
}

static inline vf widen_fp16(uint16x4_t bits) { return vcvt_f32_f16(vreinterpret_f16_u16(bits)); }
static inline vu vu_load_u16(const uint16_t *p, size_t n) { return vmovl_u16(load_halves(p, n)); }
static inline vf vf_load_fp16(const uint16_t *p, size_t n) { return widen_fp16(load_halves(p, n)); }

static inline vf vf_load_fp8(const uint8_t *p, size_t n)
{
    uint8_t copy[VF_LANES];
    int8x8_t bytes = vcreate_s8(load_u32(padded_bytes(copy, sizeof copy, p, n)));
    uint16x4_t codes = vreinterpret_u16_s16(vget_low_s16(vmovl_s8(bytes)));
    return widen_fp16(FP16_FROM_FP8(codes)) * 256.0f;
}

static inline void vf_store_fp16(uint16_t *p, vf v)
{
    vst1_u16(p, vreinterpret_u16_f16(vcvt_f16_f32(v)));
}

static inline void vf_store_bf16(uint16_t *p, vf v)
{
    vst1_u16(p, vaddhn_u32((vu)v, ((vu)v >> 16 & 1) + 0x7fff));
}

static inline void vf_store_i8(void *p, vf v)
{
    int16x4_t words = vmovn_s32(vcvtnq_s32_f32(v));
    uint32_t bytes = vget_lane_u32(vreinterpret_u32_s8(vmovn_s16(vcombine_s16(words, words))), 0);
    memcpy(p, &bytes, sizeof bytes);
}

static inline vi vi_splat(int32_t x) { return vdupq_n_s32(x); }
static inline vi vi_load(const void *p) { return (vi)vf_load(p); }
static inline vf vi_to_float(vi v) { return vcvtq_f32_s32(v); }
static inline vi vi_add_sums(vi total, vi sum) { return vaddq_s32(total, sum); }

static inline vi vi_lookup(const uint8_t *table, vu indices)
{
    return (vi)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)indices);
}

typedef float operand;
#define BF16_PASSES 2

static inline vf vf_dot_bf16(vf sum, const operand *a, vi b, int pass)
{
    return vf_fma(vf_splat(a[pass]), (vf)(pass ? (vu)b & 0xffff0000 : (vu)b << 16), sum);
}

static inline vi vi_dot_i8(vi sum, const void *a, vi b)
{
    const int8x16_t x = (int8x16_t)vi_splat((int32_t)load_u32(a));
#if defined(__ARM_FEATURE_MATMUL_INT8)
    return vusdotq_s32(sum, (uint8x16_t)b, x);
#else
    const int8x16_t w = veorq_s8((int8x16_t)b, vdupq_n_s8(INT8_MIN));
#if defined(__ARM_FEATURE_DOTPROD)
    return vdotq_s32(sum, w, x);
#else
    int16x8_t low = vmull_s8(vget_low_s8(w), vget_low_s8(x));
    return vpadalq_s16(sum, vpaddq_s16(low, vmull_high_s8(w, x)));
#endif
#endif
}

#if defined(__ARM_FEATURE_MATMUL_INT8)
#define VI_MATRIX_PRODUCTS 1

static inline void vi_dot_i8_pair(vi *left, vi *right, const void *a0, const void *a1, vi b0, vi b1)
{
    const int8x16_t rows = vcombine_s8(vld1_s8(a0), vld1_s8(a1));
    *left = vusmmlaq_s32(*left, (uint8x16_t)vzip1q_s32(b0, b1), rows);
    *right = vusmmlaq_s32(*right, (uint8x16_t)vzip2q_s32(b0, b1), rows);
}

static inline void vi_part_pair(vi *first, vi *second)
{
    const vi left = *first, right = *second;
    *first = vuzp1q_s32(left, right);
    *second = vuzp2q_s32(left, right);
}
#endif
