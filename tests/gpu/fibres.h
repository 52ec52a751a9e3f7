/* The vocabulary of gpu/kernels/lanes.h on the host, where each GPU thread is a fibre. */
#pragma once

#include <math.h>

#include "base/bits.h"
#include "scheduler.h"

#ifdef LAYOUT_MMA
#define WAVE 32U
#define TILE 16U
#define DEPTH 16U
#else
#include "gpu/kernels/amd_layouts.h"
#endif

#define RARE NOINLINE
#define UNROLL
#define ROLLED

#define KERNEL(name, job_type, most_threads, registers, call) \
    static void run_##name(const void *argument)              \
    {                                                         \
        const job_type *job = argument;                       \
        call;                                                 \
    }                                                         \
    EXPORTED const fibre_kernel name = {run_##name, sizeof(job_type), most_threads, WAVE};

static inline unsigned thread_index(void) { return fibre_place.thread; }
static inline unsigned thread_count(void) { return fibre_place.threads; }
static inline unsigned block_index(void) { return fibre_place.block; }
static inline void *shared_memory(void) { return fibre_place.shared; }

static inline void block_sync(void) { fibre_meet(FIBRE_BLOCK, NULL, 0); }
static inline void wave_sync(void) { fibre_meet(FIBRE_WAVE, NULL, 0); }

static inline float lane_swap(float x, unsigned mask)
{
    const fibre_slot *lanes = fibre_meet(mask < 32 ? FIBRE_TEAM : FIBRE_WAVE, &x, sizeof x);
    return float_from_bits(lanes[(thread_index() % (mask < 32 ? 32 : WAVE)) ^ mask].words[0]);
}

static inline float team_read(float x, unsigned lane)
{
    return float_from_bits(fibre_meet(FIBRE_TEAM, &x, sizeof x)[lane].words[0]);
}

static inline uint64_t ballot(fibre_scope scope, unsigned count, uint32_t x)
{
    const fibre_slot *lanes = fibre_meet(scope, &x, sizeof x);
    uint64_t bits = 0;
    for (unsigned lane = 0; lane < count; lane++)
        bits |= (uint64_t)lanes[lane].words[0] << lane;
    return bits;
}

static inline uint32_t team_ballot(bool x) { return (uint32_t)ballot(FIBRE_TEAM, 32, x); }
static inline bool wave_any(bool x) { return ballot(FIBRE_WAVE, WAVE, x); }
static inline unsigned count_bits(uint32_t x) { return (unsigned)__builtin_popcount(x); }

static inline void copy_start(void *to, const void *from, bool real)
{
    fibre_copy(to, real ? from : NULL);
}
static inline void copies_commit(void) { fibre_commit(); }
static inline void copies_wait(unsigned open) { fibre_finish_copies(open); }
static inline void await_inputs(void) { fibre_place.awaited = true; }
static inline void assume_global(const void *p) { (void)p; }
static inline void prefetch(const void *p) { (void)*(const volatile char *)p; }

static inline float fast_exp2(float x) { return exp2f(x); }
static inline float fast_rsqrt(float x) { return 1 / sqrtf(x); }
static inline float fast_inverse(float x) { return 1 / x; }

static inline uint32_t bf16_pair(float low, float high)
{
    return (isnan(low) ? 0x7fffU : bf16_from_float(low)) |
           (isnan(high) ? 0x7fffU : bf16_from_float(high)) << 16;
}

/* In matrix_unit.c. */
void tile_multiply(float *sums, const uint32_t *left, const uint32_t *right);
