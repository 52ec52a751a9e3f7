/* The vocabulary that kernels are written in. Each target defines the same words.
 *
 * vf holds VF_LANES floats and takes + - * /, also with a float on one side. vi holds as many
 * int32, and vu as many uint32, which take shifts and bitwise operators. Any alignment will do.
 *
 *   vf_load_n, vf_store_n   touch only the first min(n, VF_LANES) lanes; the rest load as zero
 *   vf_first_n(v, n, fill)  keeps those lanes, and sets the rest to `fill`
 *   vf_max, vf_min          give their second operand when either is NaN
 *   vf_sum, vf_largest      reduce across lanes
 *   vf_evens, vf_odds       those lanes of the first operand, then of the second
 *   vu_load_u16             widens 16-bit words. Like vf_load_fp16 and vf_load_fp8, it takes an n
 *   vf_pow2(v)              the float whose biased exponent is the low bits of v
 *   vf_butterflies(v)       the unnormalised Hadamard transform across lanes
 *   vf_store_i8             stores whole numbers of [-127, 127] as bytes
 *   vf_bf16_pairs(a, b)     in each lane, both rounded to bf16, with a in the low half
 *   vf_dot_bf16(s,a,b,pass)    s + the two operands at `a` times the two bf16 in each lane of b. An
 *                           `operand` is a bf16 where the CPU multiplies those, and else a float.
 *                           It takes BF16_PASSES calls, with pass = 0, 1 and so on
 *   vi_dot_i8(s, a, b)      s + the four int8 at `a` times the four uint8 in each lane of b
 *   vi_add_sums(t, s)       adds such sums to int32 totals
 *   vi_lookup(table, i)     each byte of i, which is below 16, chooses one of the table's 16
 *   vi_invert_where(v, f, bit)  inverts the bytes of v where that byte of f has the bit
 *
 * With VI_SIGNED_BYTES, vi_dot_i8 first takes 128 from each byte of b. With VI_MATRIX_PRODUCTS,
 * vi_dot_i8_pair does two steps for two rows, in an order that vi_part_pair sorts back into rows.
 *
 * With VI_SHORT_SUMS, a lane of s is two wrapping int16, one for each pair of bytes, and a pair's
 * two products saturate at 16 bits. Such a target has three more words, for one float a byte:
 *
 *   vf_pair_sums(v)         in each lane, the sum over its pair
 *   vf_short_sums(v)        in each lane, the sum over all the lanes that feed its int16
 *   vf_to_shorts(v)         those two sums as one lane of s, wrapped
 *
 * TILE_ROWS x TILE_VECTORS sums fit in registers beside their operands; in floats, FLOAT_TILE_ROWS
 * do, which is no fewer. A core reads memory
 * fastest as MEMORY_STREAMS streams at once; only a lone stream gains from prefetch instructions.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/bits.h"

#define ALWAYS_INLINE inline __attribute__((always_inline))
#if defined(GANDER_ROLLED) /* for builds that test: unrolled tiles take long to compile */
#define UNROLL
#else
#define UNROLL _Pragma("GCC unroll 64")
#endif

/* `p` itself if it has `whole` bytes; else a copy of its first `bytes`, with zeroes after them. */
static ALWAYS_INLINE const void *padded_bytes(void *copy, size_t whole, const void *p, size_t bytes)
{
    return bytes >= whole ? p : memcpy(memset(copy, 0, whole), p, bytes);
}

/* Sign-extended FP8 codes become fp16 of 1/256 their value. Only NaN's code carries into bit 14. */
#define FP16_FROM_FP8(codes) (((codes) << 7 & 0xbf80) | ((((codes) << 7 & 0xbf80) + 0x80) & 0x4000))

#if defined(GANDER_TARGET_SCALAR)
#include "simd/scalar.h"
#elif defined(GANDER_TARGET_AVX512)
#include "simd/avx512.h"
#elif defined(__aarch64__)
#include "simd/neon.h"
#else
#include "simd/avx2.h"
#endif

/* For a loaded value with two uses, which GCC would otherwise load twice. */
static inline vf vf_in_register(vf v)
{
#if defined(__x86_64__) && !defined(GANDER_TARGET_SCALAR) && \
    (defined(__AVX512F__) || !defined(GANDER_TARGET_AVX512))
    __asm__("" : "+v"(v));
#endif
    return v;
}

static inline vf vf_from_bits(vu bits) { return vf_load(&bits); }

static inline vu vf_to_bits(vf v)
{
    vu bits;
    memcpy(&bits, &v, sizeof bits);
    return bits;
}

#if !defined(GANDER_TARGET_AVX512)
static inline vi vi_invert_where(vi v, vu flags, uint8_t bit)
{
    typedef uint8_t bytes __attribute__((vector_size(sizeof(vi))));
    return v ^ (vi)(((bytes)flags & bit) == bit);
}
#endif

#if BF16_PASSES > 1
static inline vf vf_bf16_pairs(vf low, vf high)
{
    return vf_from_bits((vf_to_bits(low) + 0x8000) >> 16 |
                        ((vf_to_bits(high) + 0x8000) & 0xffff0000));
}
#endif

static inline void vf_store_operands(operand *p, vf v)
{
    if (sizeof(operand) == sizeof(float))
        vf_store((float *)p, v);
    else
        vf_store_bf16((uint16_t *)p, v);
}

/* GANDER_TARGET is set by the build: PER_ISA(name) becomes name_avx2, for example. */
#define PER_ISA_JOIN(name, target) name##_##target
#define PER_ISA_EXPAND(name, target) PER_ISA_JOIN(name, target)
#define PER_ISA(name) PER_ISA_EXPAND(name, GANDER_TARGET)
