/* Plain C models of the intrinsics that simd/avx512.h uses, so that its kernels' logic runs on any
 * CPU. This file stands in for the compiler's header. */
#pragma once

#include "base/bits.h"

/* NOLINTBEGIN(bugprone-reserved-identifier) */
typedef float __m512 __attribute__((vector_size(64)));
typedef int32_t __m512i __attribute__((vector_size(64)));
typedef uint16_t __m512bh __attribute__((vector_size(64)));
typedef uint16_t __m256i __attribute__((vector_size(32)));
typedef int8_t __m128i __attribute__((vector_size(16)));
typedef uint16_t __mmask16;
typedef uint64_t __mmask64;
typedef uint8_t unsigned_bytes __attribute__((vector_size(64)));
typedef int8_t signed_bytes __attribute__((vector_size(64)));

/* Out of line, or the unrolled tiles would take minutes to compile. */
#define MODEL static __attribute__((noinline, unused))
#define LANES(type, lane)        \
    type result = {0};           \
    for (int i = 0; i < 16; i++) \
        result[i] = (lane);      \
    return result

/* clang-format off */
MODEL __m512 _mm512_set1_ps(float x) { LANES(__m512, x); }
MODEL __m512i _mm512_set1_epi32(int32_t x) { LANES(__m512i, x); }
MODEL __m512i _mm512_loadu_si512(const void *p) { __m512i v; memcpy(&v, p, sizeof v); return v; }
MODEL __m512 _mm512_loadu_ps(const void *p) { return (__m512)_mm512_loadu_si512(p); }
MODEL __m512 _mm512_maskz_loadu_ps(__mmask16 m, const float *p) { LANES(__m512, m >> i & 1 ? p[i] : 0); }
MODEL void _mm512_storeu_ps(void *p, __m512 v) { memcpy(p, &v, sizeof v); }
MODEL void _mm256_storeu_si256(void *p, __m256i v) { memcpy(p, &v, sizeof v); }
MODEL void _mm_storeu_si128(void *p, __m128i v) { memcpy(p, &v, sizeof v); }

MODEL __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c) { LANES(__m512, fmaf(a[i], b[i], c[i])); }
MODEL __m512 _mm512_max_ps(__m512 a, __m512 b) { LANES(__m512, a[i] > b[i] ? a[i] : b[i]); }
MODEL __m512 _mm512_min_ps(__m512 a, __m512 b) { LANES(__m512, a[i] < b[i] ? a[i] : b[i]); }
MODEL __m512i _mm512_add_epi32(__m512i a, __m512i b) { LANES(__m512i, (int32_t)((uint32_t)a[i] + (uint32_t)b[i])); }
MODEL __m512i _mm512_slli_epi32(__m512i a, int n) { LANES(__m512i, (int32_t)((uint32_t)a[i] << n)); }
MODEL __m512i _mm512_srli_epi32(__m512i a, int n) { LANES(__m512i, (int32_t)((uint32_t)a[i] >> n)); }

MODEL __m512 _mm512_mask_blend_ps(__mmask16 m, __m512 a, __m512 b) { LANES(__m512, m >> i & 1 ? b[i] : a[i]); }
MODEL __m512 _mm512_permute_ps(__m512 a, int order) { LANES(__m512, a[i / 4 * 4 + (order >> i % 4 * 2 & 3)]); }
MODEL __m512 _mm512_shuffle_f32x4(__m512 a, __m512 b, int order) { LANES(__m512, (i < 8 ? a : b)[(order >> i / 4 * 2 & 3) * 4 + i % 4]); }

MODEL __m512 _mm512_cvtepi32_ps(__m512i a) { LANES(__m512, (float)a[i]); }
MODEL __m512i _mm512_cvtps_epi32(__m512 a) { LANES(__m512i, fabsf(a[i]) < 0x1p31f ? (int32_t)rintf(a[i]) : INT32_MIN); }
MODEL __m128i _mm512_cvtepi32_epi8(__m512i a) { LANES(__m128i, (int8_t)a[i]); }
MODEL __m256i _mm512_cvtepi32_epi16(__m512i a) { LANES(__m256i, (uint16_t)a[i]); }
#define _MM_FROUND_TO_NEAREST_INT 0
MODEL __m256i _mm256_loadu_si256(const void *p) { __m256i v; memcpy(&v, p, sizeof v); return v; }
MODEL __m128i _mm_loadu_si128(const void *p) { __m128i v; memcpy(&v, p, sizeof v); return v; }
MODEL __m256i _mm256_maskz_loadu_epi16(__mmask16 m, const uint16_t *p) { LANES(__m256i, m >> i & 1 ? p[i] : 0); }
MODEL __m128i _mm_maskz_loadu_epi8(__mmask16 m, const uint8_t *p) { LANES(__m128i, (int8_t)(m >> i & 1 ? p[i] : 0)); }
MODEL __m256i _mm256_cvtepi8_epi16(__m128i a) { LANES(__m256i, (uint16_t)a[i]); }
MODEL __m512i _mm512_cvtepu16_epi32(__m256i a) { LANES(__m512i, a[i]); }
MODEL __m512 _mm512_cvtph_ps(__m256i a) { LANES(__m512, float_from_fp16(a[i])); }
MODEL __m256i _mm512_cvtps_ph(__m512 a, int mode) { (void)mode; LANES(__m256i, fp16_from_float(a[i])); }
MODEL __m512 _mm512_permutex2var_ps(__m512 a, __m512i order, __m512 b) { LANES(__m512, (order[i] & 16 ? b : a)[order[i] & 15]); }
/* clang-format on */

MODEL void _mm512_mask_storeu_ps(float *p, __mmask16 m, __m512 v)
{
    for (int i = 0; i < 16; i++)
        if (m >> i & 1)
            p[i] = v[i];
}

MODEL float _mm512_reduce_add_ps(__m512 v)
{
    for (int half = 8; half; half /= 2)
        for (int i = 0; i < half; i++)
            v[i] += v[i + half];
    return v[0];
}

MODEL float _mm512_reduce_max_ps(__m512 v)
{
    for (int i = 1; i < 16; i++)
        v[0] = v[0] > v[i] ? v[0] : v[i];
    return v[0];
}

MODEL __m512i _mm512_dpbusd_epi32(__m512i sum, __m512i a, __m512i b)
{
    for (int i = 0; i < 64; i++)
        sum[i / 4] += ((unsigned_bytes)a)[i] * ((signed_bytes)b)[i];
    return sum;
}

MODEL __m512i _mm512_broadcast_i32x4(__m128i a)
{
    LANES(__m512i, (int32_t)load_u32((const uint8_t *)&a + i % 4 * 4));
}

MODEL __m512i _mm512_shuffle_epi8(__m512i a, __m512i order)
{
    signed_bytes result = (signed_bytes)order;
    for (int i = 0; i < 64; i++)
        result[i] = (int8_t)(result[i] < 0 ? 0 : ((signed_bytes)a)[i / 16 * 16 + result[i] % 16]);
    return (__m512i)result;
}

MODEL __mmask64 _mm512_test_epi8_mask(__m512i a, __m512i b)
{
    __mmask64 m = 0;
    for (int i = 0; i < 64; i++)
        m |= (__mmask64)(((unsigned_bytes)(a & b))[i] != 0) << i;
    return m;
}

MODEL __m512i _mm512_mask_sub_epi8(__m512i kept, __mmask64 m, __m512i a, __m512i b)
{
    unsigned_bytes result = (unsigned_bytes)kept;
    for (int i = 0; i < 64; i++)
        if (m >> i & 1)
            result[i] = ((unsigned_bytes)a - (unsigned_bytes)b)[i];
    return (__m512i)result;
}

/* The BF16 instructions treat subnormal numbers as zero. */
static inline float flushed(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }

MODEL __m256i _mm512_cvtneps_pbh(__m512 a) { LANES(__m256i, bf16_from_float(flushed(a[i]))); }

MODEL __m512bh _mm512_cvtne2ps_pbh(__m512 high, __m512 low)
{
    __m512bh result = {0};
    for (int i = 0; i < 32; i++)
        result[i] = bf16_from_float(flushed((i < 16 ? low : high)[i % 16]));
    return result;
}

MODEL __m512i _mm512_permutexvar_epi16(__m512i order, __m512i a)
{
    __m512bh result = {0};
    for (int i = 0; i < 32; i++)
        result[i] = ((__m512bh)a)[((__m512bh)order)[i] & 31];
    return (__m512i)result;
}

MODEL __m512 _mm512_dpbf16_ps(__m512 sum, __m512bh a, __m512bh b)
{
    for (int i = 31; i >= 0; i--)
        sum[i / 2] = flushed(fmaf(flushed(float_from_bf16(a[i])), flushed(float_from_bf16(b[i])),
                                  flushed(sum[i / 2])));
    return sum;
}
/* NOLINTEND(bugprone-reserved-identifier) */
