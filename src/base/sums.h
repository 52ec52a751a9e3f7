/* Sums in double, where no float's square overflows. Every target gives the same bits. */
#pragma once

#include <stddef.h>

static inline double dot_in_double(const float *a, const float *b, size_t count)
{
    enum { CHAINS = 8 };
    double sums[CHAINS] = {0}, sum = 0;
    size_t at = 0;
    for (; at + CHAINS <= count; at += CHAINS) {
#pragma GCC unroll 8
        for (size_t i = 0; i < CHAINS; i++)
            sums[i] += (double)a[at + i] * b[at + i];
    }
    for (; at < count; at++)
        sum += (double)a[at] * b[at];
    for (size_t i = 0; i < CHAINS; i++)
        sum += sums[i];
    return sum;
}
