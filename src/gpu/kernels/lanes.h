/* The vocabulary that GPU kernels are written in. Each target's header supplies it:
 *
 *   KERNEL(name, job_type, most_threads, registers, call)
 *                                                An entry point. `call` sees a pointer named `job`,
 *                                                and `registers` caps a thread's on NVIDIA.
 *   thread_index, thread_count, block_index, shared_memory, block_sync
 *   roles_sync(threads)                          block_sync, for waves that run different code
 *   wave_sync, wave_any                          among the WAVE lanes that share a matrix unit
 *   lane_swap(x, mask)                           the x of lane ^ mask
 *   team_read(x, lane), team_ballot, count_bits  among TEAM lanes, whatever the wave's size
 *   copy_start(to, from, real)                   16 bytes to shared memory, or else zeroes
 *   copies_commit, copies_wait(n)                closes a group of them; waits until n are open
 *   await_inputs                                 A kernel may start before the one ahead has ended.
 *                                                Until then, it reads only weights and indices.
 *   assume_global                                for a pointer that was read from memory
 *   prefetch, fast_exp2, fast_inverse, fast_rsqrt, bf16_pair, dot_bytes
 *   tile_multiply                                see tile.h
 *
 * Kernels keep to the C that is also C++, since nvcc reads them as that. */
#pragma once

#include <float.h>
#include <stdbool.h>
#include <stdint.h>

#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define NOINLINE __attribute__((noinline, unused))

#if defined(__CUDACC__)
#include "gpu/kernels/nvidia.h"
#elif defined(__AMDGCN__)
#include "gpu/kernels/amd.h"
#else
#include "fibres.h"
#endif
#include "base/bits.h"
#include "gpu/jobs.h"

/* Unrolled, so that the arrays it indexes stay in registers. */
#define EACH(i, count) \
    UNROLL             \
    for (unsigned i = 0; (i) < (count); (i)++)

#ifndef __CUDACC__
static inline void roles_sync(unsigned threads)
{
    (void)threads;
    block_sync();
}

/* Adds four unsigned bytes times two pairs of int16. */
static inline int32_t dot_bytes(int32_t sum, uint32_t bytes, uint32_t low, uint32_t high)
{
    for (unsigned i = 0; i < 4; i++)
        sum += (int32_t)(bytes >> 8 * i & 0xff) * (int16_t)((i < 2 ? low : high) >> i % 2 * 16);
    return sum;
}
#endif

static inline unsigned least(unsigned a, unsigned b) { return a < b ? a : b; }
static inline unsigned lane_index(void) { return thread_index() % WAVE; }
static inline unsigned wave_index(void) { return thread_index() / WAVE; }
static inline unsigned team_lane(void) { return thread_index() % TEAM; }
static inline unsigned team_index(void) { return thread_index() / TEAM; }
static inline unsigned team_count(void) { return thread_count() / TEAM; }
static inline size_t grid_thread(void)
{
    return (size_t)block_index() * thread_count() + thread_index();
}

/* Takes the fastest axis off a flat index. */
static inline unsigned take_axis(unsigned *index, size_t size)
{
    const unsigned place = *index % (unsigned)size;
    *index /= (unsigned)size;
    return place;
}

static inline unsigned quotient(unsigned n, gpu_divisor d)
{
    return (unsigned)((uint64_t)n * d.magic >> d.shift);
}

/* Over the lanes whose numbers differ in the bits from `low` up to, but not including, `high`. */
static inline float lanes_sum(float x, const unsigned low, const unsigned high)
{
    UNROLL
    for (unsigned mask = low; mask < high; mask *= 2)
        x += lane_swap(x, mask);
    return x;
}

static inline float lanes_max(float x, const unsigned low, const unsigned high)
{
    UNROLL
    for (unsigned mask = low; mask < high; mask *= 2)
        x = fmaxf(x, lane_swap(x, mask));
    return x;
}

static inline float team_sum(float x) { return lanes_sum(x, 1, TEAM); }
static inline float team_max(float x) { return lanes_max(x, 1, TEAM); }

/* The sum of this lane's x and of those before it. */
static inline float team_running_sum(float x)
{
    UNROLL
    for (unsigned reach = 1; reach < TEAM; reach *= 2) {
        const float before = team_read(x, (team_lane() - reach) % TEAM);
        x += team_lane() >= reach ? before : 0;
    }
    return x;
}

/* Gives lane i the x of team i. `room` is TEAM floats of shared memory. */
static inline float gather_teams(float *room, float x, float otherwise)
{
    block_sync();
    if (!team_lane())
        room[team_index()] = x;
    block_sync();
    return team_lane() < team_count() ? room[team_lane()] : otherwise;
}

static inline float block_sum(float *room, float x)
{
    return team_sum(gather_teams(room, team_sum(x), 0));
}

static inline float block_max(float *room, float x)
{
    return team_max(gather_teams(room, team_max(x), -FLT_MAX));
}
