/* SplitMix64: a generator whose state is any 64-bit number. */
#pragma once

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

static inline uint64_t random_next(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

/* In [0, 1). */
static inline double random_unit(uint64_t *state)
{
    return (double)(random_next(state) >> 11) * 0x1p-53;
}

/* In [-1, 1]. */
static inline float random_signed(uint64_t *state) { return (float)(2 * random_unit(state) - 1); }

/* In [low, high]. */
static inline size_t random_between(uint64_t *state, size_t low, size_t high)
{
    const size_t count = high - low + 1;
    assert(count);
    return low + random_next(state) % count;
}
