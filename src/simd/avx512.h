/* The vocabulary of simd.h for AVX-512 with VNNI, and with BF16 when the build enables it. */
#pragma once

#include <immintrin.h>

#define VF_LANES ((size_t)16)
#define VI_SHORT_SUMS 0
#define VI_SIGNED_BYTES 0
#define TILE_ROWS 6
#define FLOAT_TILE_ROWS 6
#define TILE_VECTORS 4
#define MEMORY_STREAMS 1 /* on Zen 5, 1.2 times the rate of four */

typedef float vf __attribute__((vector_size(64)));
typedef __m512i vi;
typedef uint32_t vu __attribute__((vector_size(64)));
typedef uint16_t halves __attribute__((vector_size(32)));

static inline __mmask16 lanes_below(size_t n)
{
    return (__mmask16)(n < VF_LANES ? (1U << n) - 1 : 0xffff);
}

static inline vf vf_splat(float x) { return _mm512_set1_ps(x); }
static inline vf vf_load(const void *p) { return _mm512_loadu_ps(p); }
static inline void vf_store(float *p, vf v) { _mm512_storeu_ps(p, v); }

static inline vf vf_load_n(const float *p, size_t n)
{
    return n >= VF_LANES ? vf_load(p) : (vf)_mm512_maskz_loadu_ps(lanes_below(n), p);
}

static inline void vf_store_n(float *p, vf v, size_t n)
{
    if (n >= VF_LANES)
        vf_store(p, v);
    else
        _mm512_mask_storeu_ps(p, lanes_below(n), v);
}

static inline vf vf_first_n(vf v, size_t n, float fill)
{
    return _mm512_mask_blend_ps(lanes_below(n), vf_splat(fill), v);
}

static inline vf vf_fma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
static inline vf vf_max(vf a, vf b) { return _mm512_max_ps(a, b); }
static inline vf vf_min(vf a, vf b) { return _mm512_min_ps(a, b); }
static inline float vf_sum(vf v) { return _mm512_reduce_add_ps(v); }
static inline float vf_largest(vf v) { return _mm512_reduce_max_ps(v); }
static inline vf vf_pow2(vf v) { return (vf)_mm512_slli_epi32((vi)v, 23); }

static inline vf butterfly(vf v, vf partner, __mmask16 upper)
{
    return vf_fma(v, _mm512_mask_blend_ps(upper, vf_splat(1), vf_splat(-1)), partner);
}

static inline vf vf_butterflies(vf v)
{
    v = butterfly(v, _mm512_permute_ps(v, 0xb1), 0xaaaa);
    v = butterfly(v, _mm512_permute_ps(v, 0x4e), 0xcccc);
    v = butterfly(v, _mm512_shuffle_f32x4(v, v, 0xb1), 0xf0f0);
    return butterfly(v, _mm512_shuffle_f32x4(v, v, 0x4e), 0xff00);
}

#define EVEN_LANES ((vu){0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30})
static inline vf vf_evens(vf a, vf b) { return _mm512_permutex2var_ps(a, (vi)EVEN_LANES, b); }
static inline vf vf_odds(vf a, vf b) { return _mm512_permutex2var_ps(a, (vi)(EVEN_LANES + 1), b); }

static inline __m256i load_halves(const uint16_t *p, size_t n)
{
    return n >= VF_LANES ? _mm256_loadu_si256((const void *)p)
                         : _mm256_maskz_loadu_epi16(lanes_below(n), p);
}

static inline vu vu_load_u16(const uint16_t *p, size_t n)
{
    return (vu)_mm512_cvtepu16_epi32(load_halves(p, n));
}

static inline vf vf_load_fp16(const uint16_t *p, size_t n)
{
    return _mm512_cvtph_ps(load_halves(p, n));
}

static inline vf vf_load_fp8(const uint8_t *p, size_t n)
{
    halves codes = (halves)_mm256_cvtepi8_epi16(
        n >= VF_LANES ? _mm_loadu_si128((const void *)p) : _mm_maskz_loadu_epi8(lanes_below(n), p));
    return _mm512_cvtph_ps((__m256i)FP16_FROM_FP8(codes)) * 256;
}

static inline void vf_store_fp16(uint16_t *p, vf v)
{
    _mm256_storeu_si256((void *)p, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

static inline void vf_store_i8(void *p, vf v)
{
    _mm_storeu_si128(p, _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(v)));
}

static inline vi vi_splat(int32_t x) { return _mm512_set1_epi32(x); }
static inline vi vi_load(const void *p) { return _mm512_loadu_si512(p); }
static inline vf vi_to_float(vi v) { return _mm512_cvtepi32_ps(v); }

static inline vi vi_lookup(const uint8_t *table, vu indices)
{
    return _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table)),
                               (vi)indices);
}

static inline vi vi_invert_where(vi v, vu flags, uint8_t bit)
{
    const __mmask64 set = _mm512_test_epi8_mask((vi)flags, vi_splat((int32_t)(bit * 0x01010101U)));
    return _mm512_mask_sub_epi8(v, set, vi_splat(-1), v);
}

static inline vi vi_dot_i8(vi sum, const void *a, vi b)
{
#if defined(__AVX512VNNI__) /* given the intrinsic, GCC 12 copies and spills the sums */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(b), "v"(vi_splat((int32_t)load_u32(a))));
    return sum;
#else
    return _mm512_dpbusd_epi32(sum, b, vi_splat((int32_t)load_u32(a)));
#endif
}

static inline vi vi_add_sums(vi total, vi sum) { return _mm512_add_epi32(total, sum); }

#if defined(GANDER_TARGET_BF16)
static inline void vf_store_bf16(uint16_t *p, vf v)
{
    _mm256_storeu_si256((void *)p, (__m256i)_mm512_cvtneps_pbh(v));
}

static inline vf vf_bf16_pairs(vf low, vf high)
{
    const vu order = (EVEN_LANES >> 1) * 0x10001 + 0x100000;
    return (vf)_mm512_permutexvar_epi16((vi)order, (vi)_mm512_cvtne2ps_pbh(high, low));
}

typedef uint16_t operand;
#define BF16_PASSES 1

static inline vf vf_dot_bf16(vf sum, const operand *a, vi b, int pass)
{
    (void)pass;
    return _mm512_dpbf16_ps(sum, (__m512bh)b, (__m512bh)vi_splat((int32_t)load_u32(a)));
}
#else
static inline void vf_store_bf16(uint16_t *p, vf v)
{
    vi odd = _mm512_srli_epi32((vi)v, 16) & vi_splat(1);
    vi rounded = _mm512_add_epi32(_mm512_add_epi32((vi)v, vi_splat(0x7fff)), odd);
    _mm256_storeu_si256((void *)p, _mm512_cvtepi32_epi16(_mm512_srli_epi32(rounded, 16)));
}

typedef float operand;
#define BF16_PASSES 2

static inline vf vf_dot_bf16(vf sum, const operand *a, vi b, int pass)
{
    return vf_fma(vf_splat(a[pass]),
                  pass ? (vf)(b & vi_splat(-65536)) : (vf)_mm512_slli_epi32(b, 16), sum);
}
#endif
