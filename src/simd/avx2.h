/* The vocabulary of simd.h for AVX2 with FMA and F16C, and with VNNI when the build enables it. */
#pragma once

#include <immintrin.h>

#define VF_LANES ((size_t)8)
#if defined(__AVXVNNI__)
#define VI_SHORT_SUMS 0
#define TILE_ROWS 6
#else
#define VI_SHORT_SUMS 1
#define TILE_ROWS 4
#endif
#define VI_SIGNED_BYTES 0
#define FLOAT_TILE_ROWS 6
#define TILE_VECTORS 2
#define MEMORY_STREAMS 4 /* on Zen 3, 1.5 times the rate of one stream with prefetches */

typedef float vf __attribute__((vector_size(32)));
typedef __m256i vi;
typedef uint32_t vu __attribute__((vector_size(32)));
typedef uint16_t halves __attribute__((vector_size(16)));

static inline vi lanes_below(size_t n)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(n < VF_LANES ? (int)n : (int)VF_LANES),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

static inline vf vf_splat(float x) { return _mm256_set1_ps(x); }
static inline vf vf_load(const void *p) { return _mm256_loadu_ps(p); }
static inline void vf_store(float *p, vf v) { _mm256_storeu_ps(p, v); }

static inline vf vf_load_n(const float *p, size_t n)
{
    return n >= VF_LANES ? vf_load(p) : (vf)_mm256_maskload_ps(p, lanes_below(n));
}

static inline void vf_store_n(float *p, vf v, size_t n)
{
    if (n >= VF_LANES) /* a masked store is slow on AMD */
        vf_store(p, v);
    else
        _mm256_maskstore_ps(p, lanes_below(n), v);
}

static inline vf vf_first_n(vf v, size_t n, float fill)
{
    return _mm256_blendv_ps(vf_splat(fill), v, (vf)lanes_below(n));
}

static inline vf vf_fma(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
static inline vf vf_max(vf a, vf b) { return _mm256_max_ps(a, b); }
static inline vf vf_min(vf a, vf b) { return _mm256_min_ps(a, b); }
static inline vf vf_pow2(vf v) { return (vf)_mm256_slli_epi32((vi)v, 23); }

static inline vf swap_1(vf v) { return _mm256_permute_ps(v, 0xb1); }
static inline vf swap_2(vf v) { return _mm256_permute_ps(v, 0x4e); }
static inline vf swap_4(vf v) { return _mm256_permute2f128_ps(v, v, 1); }

static inline float vf_sum(vf v)
{
    v += swap_4(v);
    v += swap_2(v);
    return (v + swap_1(v))[0];
}

static inline float vf_largest(vf v)
{
    v = vf_max(v, swap_4(v));
    v = vf_max(v, swap_2(v));
    return vf_max(v, swap_1(v))[0];
}

static inline vf vf_butterflies(vf v)
{
    v = vf_fma(v, (vf){1, -1, 1, -1, 1, -1, 1, -1}, swap_1(v));
    v = vf_fma(v, (vf){1, 1, -1, -1, 1, 1, -1, -1}, swap_2(v));
    return vf_fma(v, (vf){1, 1, 1, 1, -1, -1, -1, -1}, swap_4(v));
}

static inline vf join_halves(vf v) { return (vf)_mm256_permute4x64_pd((__m256d)v, 0xd8); }
static inline vf vf_evens(vf a, vf b) { return join_halves(_mm256_shuffle_ps(a, b, 0x88)); }
static inline vf vf_odds(vf a, vf b) { return join_halves(_mm256_shuffle_ps(a, b, 0xdd)); }

static inline __m128i load_halves(const uint16_t *p, size_t n)
{
    uint16_t copy[VF_LANES];
    return _mm_loadu_si128(padded_bytes(copy, sizeof copy, p, 2 * n));
}

static inline vu vu_load_u16(const uint16_t *p, size_t n)
{
    return (vu)_mm256_cvtepu16_epi32(load_halves(p, n));
}

static inline vf vf_load_fp16(const uint16_t *p, size_t n)
{
    return _mm256_cvtph_ps(load_halves(p, n));
}

static inline vf vf_load_fp8(const uint8_t *p, size_t n)
{
    uint8_t copy[VF_LANES];
    halves codes =
        (halves)_mm_cvtepi8_epi16(_mm_loadl_epi64(padded_bytes(copy, sizeof copy, p, n)));
    return _mm256_cvtph_ps((__m128i)FP16_FROM_FP8(codes)) * 256;
}

static inline void vf_store_fp16(uint16_t *p, vf v)
{
    _mm_storeu_si128((void *)p, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

static inline __m128i narrow_to_i16(vi v)
{
    return _mm_packs_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
}

static inline void vf_store_i8(void *p, vf v)
{
    __m128i words = narrow_to_i16(_mm256_cvtps_epi32(v));
    _mm_storeu_si64(p, _mm_packs_epi16(words, words));
}

static inline vi vi_splat(int32_t x) { return _mm256_set1_epi32(x); }
static inline vi vi_load(const void *p) { return _mm256_loadu_si256(p); }
static inline vf vi_to_float(vi v) { return _mm256_cvtepi32_ps(v); }

static inline vi vi_lookup(const uint8_t *table, vu indices)
{
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table)),
                               (vi)indices);
}

static inline void vf_store_bf16(uint16_t *p, vf v)
{
    vi odd = _mm256_srli_epi32((vi)v, 16) & vi_splat(1);
    vi rounded = _mm256_add_epi32(_mm256_add_epi32((vi)v, vi_splat(0x7fff)), odd);
    _mm_storeu_si128((void *)p, narrow_to_i16(_mm256_srai_epi32(rounded, 16)));
}

typedef float operand;
#define BF16_PASSES 2

/* Two shifts, since a full tile leaves no register for a mask. */
static inline vf vf_dot_bf16(vf sum, const operand *a, vi b, int pass)
{
    return vf_fma(vf_splat(a[pass]), (vf)_mm256_slli_epi32(_mm256_srli_epi32(b, 16 * pass), 16),
                  sum);
}

#if defined(__AVXVNNI__)
/* Given the intrinsic, GCC 12 copies and spills the sums. */
static inline vi vi_dot_i8(vi sum, const void *a, vi b)
{
    __asm__("%{vex%} vpdpbusd %2, %1, %0"
            : "+x"(sum)
            : "x"(b), "x"(vi_splat((int32_t)load_u32(a))));
    return sum;
}

static inline vi vi_add_sums(vi total, vi sum) { return _mm256_add_epi32(total, sum); }
#else
/* The empty statement stops GCC from regrouping a run's additions, which spills the products. */
static inline vi vi_dot_i8(vi sum, const void *a, vi b)
{
    sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(b, vi_splat((int32_t)load_u32(a))));
    __asm__("" : "+x"(sum));
    return sum;
}

static inline vi vi_add_sums(vi total, vi sum)
{
    return _mm256_add_epi32(total, _mm256_madd_epi16(sum, _mm256_set1_epi16(1)));
}

static inline vf vf_pair_sums(vf v) { return v + swap_1(v); }
static inline vf vf_short_sums(vf v) { return vf_pair_sums(v + swap_4(v)); }

static inline uint32_t vf_to_shorts(vf sums)
{
    __m128i words = _mm_cvtps_epi32(_mm256_castps256_ps128(sums));
    return (uint32_t)_mm_cvtsi128_si32(_mm_shuffle_epi8(words, _mm_cvtsi32_si128(0x09080100)));
}
#endif
