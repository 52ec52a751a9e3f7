/* The vocabulary of simd.h in plain C. */
#pragma once

#define VF_LANES ((size_t)1)
#define VI_SHORT_SUMS 0
#define VI_SIGNED_BYTES 0
#define TILE_ROWS 2
#define FLOAT_TILE_ROWS 2
#define TILE_VECTORS 4
#define MEMORY_STREAMS 1

typedef float vf;
typedef int32_t vi;
typedef uint32_t vu;

static inline vf vf_splat(float x) { return x; }
static inline vf vf_load(const void *p) { return float_from_bits(load_u32(p)); }
static inline void vf_store(float *p, vf v) { *p = v; }
static inline vf vf_load_n(const float *p, size_t n) { return n ? vf_load(p) : 0; }
static inline vf vf_first_n(vf v, size_t n, float fill) { return n ? v : fill; }

static inline void vf_store_n(float *p, vf v, size_t n)
{
    if (n)
        *p = v;
}

/* Not fused: without the instruction, fmaf is a slow library call. */
static inline vf vf_fma(vf a, vf b, vf c) { return a * b + c; }
static inline vf vf_max(vf a, vf b) { return a > b ? a : b; }
static inline vf vf_min(vf a, vf b) { return a < b ? a : b; }
static inline float vf_sum(vf v) { return v; }
static inline float vf_largest(vf v) { return v; }
static inline vf vf_pow2(vf v) { return float_from_bits(float_to_bits(v) << 23); }
static inline vf vf_butterflies(vf v) { return v; }
static inline void vf_store_i8(void *p, vf v) { *(int8_t *)p = (int8_t)(isnan(v) ? 0 : v); }
static inline void vf_store_bf16(uint16_t *p, vf v) { *p = bf16_from_float(v); }

static inline void vf_store_fp16(uint16_t *p, vf v) { *p = fp16_from_float(v); }
static inline vu vu_load_u16(const uint16_t *p, size_t n) { return n ? *p : 0; }
static inline vf vf_load_fp16(const uint16_t *p, size_t n) { return n ? float_from_fp16(*p) : 0; }
static inline vf vf_load_fp8(const uint8_t *p, size_t n) { return n ? float_from_fp8(*p) : 0; }
static inline vf vf_evens(vf a, vf b) { return (void)b, a; }
static inline vf vf_odds(vf a, vf b) { return (void)a, b; }

static inline vi vi_splat(int32_t x) { return x; }
static inline vi vi_load(const void *p) { return (vi)load_u32(p); }
static inline vf vi_to_float(vi v) { return (float)v; }

static inline vi vi_lookup(const uint8_t *table, vu indices)
{
    vu found = 0;
    for (int shift = 0; shift < 32; shift += 8)
        found |= (vu)table[indices >> shift & 15] << shift;
    return (vi)found;
}

typedef float operand;
#define BF16_PASSES 2

static inline vf vf_dot_bf16(vf sum, const operand *a, vi b, int pass)
{
    return sum + a[pass] * float_from_bits(pass ? (uint32_t)b & 0xffff0000 : (uint32_t)b << 16);
}

static inline vi vi_dot_i8(vi sum, const void *a, vi b)
{
    UNROLL
    for (int i = 0; i < 4; i++)
        sum += ((const int8_t *)a)[i] * (int32_t)((uint32_t)b >> 8 * i & 0xff);
    return sum;
}

static inline vi vi_add_sums(vi total, vi sum) { return total + sum; }
