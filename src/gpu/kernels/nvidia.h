/* The vocabulary of lanes.h, for sm_80 and later. */
#pragma once

#include <math.h>
#include <string.h>

/* So that the C headers shared with the CPU give device functions. */
#define inline __device__ __inline__ __attribute__((always_inline))
#define _Static_assert static_assert
#define RARE __device__ NOINLINE
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

#define WAVE 32U
#define TILE 16U
#define DEPTH 16U
#define LAYOUT_MMA

#define KERNEL(name, job_type, most_threads, registers, call) \
    extern "C" __global__ void __maxnreg__(registers)         \
        name(const __grid_constant__ job_type argument)       \
    {                                                         \
        const job_type *job = &argument;                      \
        release_next();                                       \
        call;                                                 \
    }

static inline unsigned thread_index(void) { return threadIdx.x; }
static inline unsigned thread_count(void) { return blockDim.x; }
static inline unsigned block_index(void) { return blockIdx.x; }

static inline void *shared_memory(void)
{
    extern __shared__ ALIGNED(16) uint8_t shared[];
    return shared;
}

static inline void block_sync(void) { __syncthreads(); }
static inline void roles_sync(unsigned threads)
{
    asm volatile("barrier.sync 1, %0;" ::"r"(threads) : "memory");
}
static inline void wave_sync(void) { __syncwarp(); }
static inline bool wave_any(bool x) { return __any_sync(~0U, x); }
static inline float lane_swap(float x, unsigned mask) { return __shfl_xor_sync(~0U, x, mask); }
static inline float team_read(float x, unsigned lane) { return __shfl_sync(~0U, x, lane); }
static inline uint32_t team_ballot(bool x) { return __ballot_sync(~0U, x); }

static inline unsigned count_bits(uint32_t x) { return __popc(x); }

static inline uint32_t shared_address(const void *p) { return __cvta_generic_to_shared(p); }

static inline void copy_start(void *to, const void *from, bool real)
{
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(real ? 16 : 0)
                 : "memory");
}

static inline void copies_commit(void) { asm volatile("cp.async.commit_group;" ::: "memory"); }
#define copies_wait(open) asm volatile("cp.async.wait_group %0;" ::"n"(open) : "memory")

#if __CUDA_ARCH__ >= 900
static inline void release_next(void) { asm volatile("griddepcontrol.launch_dependents;"); }
static inline void await_inputs(void) { asm volatile("griddepcontrol.wait;" ::: "memory"); }
#else
static inline void release_next(void) {}
static inline void await_inputs(void) {}
#endif

static inline void assume_global(const void *p) { __builtin_assume(__isGlobal(p)); }
static inline void prefetch(const void *p) { asm volatile("prefetch.global.L2 [%0];" ::"l"(p)); }

static inline float fast_exp2(float x)
{
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

static inline float fast_inverse(float x)
{
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

static inline float fast_rsqrt(float x)
{
    asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

static inline uint32_t bf16_pair(float low, float high)
{
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

static inline int32_t dot_bytes(int32_t sum, uint32_t bytes, uint32_t low, uint32_t high)
{
    asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(low), "r"(bytes));
    asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(high), "r"(bytes));
    return sum;
}

/* Four 8 x 8 matrices. Each lane gives the address of one of their rows. */
static inline void load_matrices(uint32_t out[4], const uint16_t *row, bool transposed)
{
    if (transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                     : "r"(shared_address(row))
                     : "memory");
}

static inline void tile_multiply(float *sums, const uint32_t *left, const uint32_t *right)
{
    UNROLL
    for (unsigned half = 0; half < 2; half++, sums += 4, right += 2)
        asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, "
            "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}
