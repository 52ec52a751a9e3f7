/* The vocabulary of lanes.h, for gfx942, gfx950 and gfx1250. It needs no library. */
#pragma once

#include "gpu/kernels/amd_layouts.h"

#define inline __inline__ __attribute__((always_inline))
#define RARE NOINLINE
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define VECTOR(type, count) type __attribute__((ext_vector_type(count)))

/* Without a C library. Freestanding clang has INFINITY and NAN in float.h. */
#define expf __builtin_expf
#define fabsf __builtin_fabsf
#define fmaf __builtin_fmaf
#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf
#define isnan __builtin_isnan
#define logf __builtin_logf
#define memcpy __builtin_memcpy
#define memset __builtin_memset
#define sqrtf __builtin_sqrtf

/* The job is read where the arguments lie, since taking a parameter's address would copy it. */
#define KERNEL(name, job_type, most_threads, registers, call)                               \
    __attribute__((amdgpu_kernel, amdgpu_flat_work_group_size(1, most_threads))) void name( \
        job_type argument __attribute__((unused)))                                          \
    {                                                                                       \
        const job_type *job = (const job_type *)__builtin_amdgcn_kernarg_segment_ptr();     \
        call;                                                                               \
    }

static inline unsigned thread_index(void) { return __builtin_amdgcn_workitem_id_x(); }
static inline unsigned thread_count(void) { return __builtin_amdgcn_workgroup_size_x(); }
static inline unsigned block_index(void) { return __builtin_amdgcn_workgroup_id_x(); }

static inline void *shared_memory(void)
{
    extern __attribute__((address_space(3))) ALIGNED(16) uint8_t shared[];
    return (void *)shared;
}

static inline void block_sync(void)
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

static inline void wave_sync(void)
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

static inline uint64_t wave_ballot(bool x)
{
#if WAVE == 64
    return __builtin_amdgcn_ballot_w64(x);
#else
    return __builtin_amdgcn_ballot_w32(x);
#endif
}

static inline float wave_read(float x, unsigned lane)
{
    const int bits = __builtin_amdgcn_ds_bpermute((int)(4 * lane), __builtin_bit_cast(int, x));
    return __builtin_bit_cast(float, bits);
}

static inline unsigned team_start(void) { return thread_index() % WAVE & 32; }
static inline bool wave_any(bool x) { return wave_ballot(x); }
static inline float team_read(float x, unsigned lane) { return wave_read(x, team_start() + lane); }
static inline uint32_t team_ballot(bool x) { return (uint32_t)(wave_ballot(x) >> team_start()); }

static inline unsigned count_bits(uint32_t x) { return (unsigned)__builtin_popcount(x); }

static inline float lane_swap(float x, unsigned mask)
{
    return wave_read(x, thread_index() % WAVE ^ mask);
}

static inline void copy_start(void *to, const void *from, bool real)
{
    typedef VECTOR(uint32_t, 4) words;
    *(words *)to = real ? *(const words *)from : 0;
}

static inline void copies_commit(void) {}
static inline void copies_wait(unsigned open) { (void)open; }
static inline void await_inputs(void) {}
static inline void assume_global(const void *p) { (void)p; }
static inline void prefetch(const void *p) { (void)p; }
static inline float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }

static inline float fast_rsqrt(float x) { return __builtin_amdgcn_rsqf(x); }
static inline float fast_inverse(float x) { return __builtin_amdgcn_rcpf(x); }

static inline uint32_t bf16_pair(float low, float high)
{
    const VECTOR(__bf16, 2) pair = {(__bf16)low, (__bf16)high};
    return __builtin_bit_cast(uint32_t, pair);
}

#if defined(WMMA_16X16X32)
typedef VECTOR(__bf16, 16) matrix_operand;
#define INSTRUCTION(a, b, c) __builtin_amdgcn_wmma_f32_16x16x32_bf16(0, a, 0, b, 0, c, 0, 0)
#elif defined(MFMA_16X16X32)
typedef VECTOR(__bf16, 8) matrix_operand;
#define INSTRUCTION(a, b, c) __builtin_amdgcn_mfma_f32_16x16x32_bf16(a, b, c, 0, 0, 0)
#elif defined(MFMA_32X32X16)
typedef VECTOR(__bf16, 8) matrix_operand;
#define INSTRUCTION(a, b, c) __builtin_amdgcn_mfma_f32_32x32x16_bf16(a, b, c, 0, 0, 0)
#elif defined(MFMA_32X32X8)
typedef VECTOR(short, 4) matrix_operand;
#define INSTRUCTION(a, b, c) __builtin_amdgcn_mfma_f32_32x32x8bf16_1k(a, b, c, 0, 0, 0)
#else
typedef VECTOR(short, 4) matrix_operand;
#define INSTRUCTION(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, 0, 0, 0)
#endif

/* The hardware gives a lane part of a column. Swapping the operands transposes the product, so
 * that a lane has part of a row, which is how the next product takes its operand. Both operands
 * spread their depth over the lanes alike, so its order does not matter. */
static inline void tile_multiply(float *sums, const uint32_t *left, const uint32_t *right)
{
    VECTOR(float, TILE *TILE / WAVE) total;
    memcpy(&total, sums, sizeof total);
    UNROLL
    for (unsigned word = 0; word < TILE * DEPTH / WAVE / 2; word += sizeof(matrix_operand) / 4) {
        matrix_operand a, b;
        memcpy(&a, right + word, sizeof a);
        memcpy(&b, left + word, sizeof b);
        total = INSTRUCTION(a, b, total);
    }
    memcpy(sums, &total, sizeof total);
}
