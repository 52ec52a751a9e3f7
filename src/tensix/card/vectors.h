/* Functions and sums on the vector unit, in fp32. */
#pragma once

#include "tensix/card/instructions.h"

/* Takes the cursor through some lines, by groups or by vectors, and back to the start. */
#define EACH_STRIDE(lines, stride)        \
    for (uint32_t left_ = (lines); left_; \
         left_ -= (stride), left_ ? advance_cursor(stride) : rewind_cursor())
#define EACH_GROUP(lines) EACH_STRIDE(lines, GROUP_LINES)
#define EACH_VECTOR(lines) EACH_STRIDE(lines, ODD)

/* The four vectors that hold four rows of a tile, and the same of a spread pair of lines. */
INLINE uint32_t in_tile(uint32_t quarter) { return quarter / 2 * TILE + quarter % 2 * ODD; }
INLINE uint32_t in_spread(uint32_t quarter) { return quarter * ODD; }

#define EACH_QUARTER(j) \
    UNROLL              \
    for (uint32_t j = 0; (j) < 4; (j)++)

enum { MINUS_LOG2_E = FIRST_CONSTANT, EXP2_5, EXP2_4, EXP2_3 };

/* 2^f = 1 + c1 f + ... + c5 f^5 on [-0.5, 0.5], fitted to a relative error of 1e-7. */
INLINE void vectors_start(void)
{
    splat(L0, -1.44269504f), set_constant(MINUS_LOG2_E);
    splat(L0, 0.0013264727f), set_constant(EXP2_5);
    splat(L0, 0.009671513f), set_constant(EXP2_4);
    splat(L0, 0.055507336f), set_constant(EXP2_3);
}

/* L0 = L0 / (1 + exp(-L0)). Overwrites L4 to L7. */
INLINE void silu(void)
{
    const reg f = L4, n = L5, p = L6, c = L7;
    mul(f, L0, MINUS_LOG2_E);
    splat(c, 126), sort(f, c);
    splat(c, -126), sort(c, f);
    splat(c, 0x1.8p23f); /* adding this leaves the nearest integer in the low bits */
    add(n, f, c);
    sub(p, n, c);
    sub(f, f, p);
    mad(p, f, EXP2_5, EXP2_4);
    mad(p, p, f, EXP2_3);
    splat(c, 0.24022242f), mad(p, p, f, c);
    splat(c, 0.693147f), mad(p, p, f, c);
    mad(p, p, f, ONE);
    shift_bits(n, 23);
    add_bits(n, p);
    add(n, n, ONE);
    rough_reciprocal(p, n);
    UNROLL
    for (int i = 0; i < 2; i++) /* 7 good bits, then 14, then all */
        msub(f, n, p, ONE), mad(p, f, p, p);
    mul(L0, L0, p);
}

/* x = scale / sqrt(x + epsilon), by Newton's method from half the exponent. Overwrites L4 to L7. */
INLINE void inverse_root(reg x, uint32_t epsilon, uint32_t scale)
{
    const reg y = L4, t = L5, c = L6, half = L7;
    splat_bits(c, epsilon), add(x, x, c);
    move(y, x), shift_bits(y, -1);
    splat_bits(c, 0x5F3759DF), subtract_bits_from(y, c);
    splat(half, 0.5f), mul(half, half, x);
    splat(c, 1.5f);
    UNROLL
    for (int i = 0; i < 3; i++)
        mul(t, half, y), msub(t, t, y, c), mul(y, y, t);
    splat_bits(c, scale), mul(x, y, c);
}

#define ONE_BITS 0x3F800000u
#define L2_EPSILON_BITS 0x358637BDu /* 1e-6 */

/* Every lane of x gets the sum along its row. Overwrites L4. */
INLINE void sum_along_rows(reg x)
{
    UNROLL
    for (uint32_t distance = 1; distance < 8; distance *= 2)
        rotate_columns(L4, x, distance), add(x, x, L4);
}

/* After a transpose: the sum of four registers, in the first. */
INLINE void sum_four(reg x)
{
    add(x, x, x + 1), add(x + 2, x + 2, x + 3);
    add(x, x, x + 2);
}

/* In each of L0 to L3, every lane gets the sum down its column. */
INLINE void sum_down_columns(void)
{
    transpose();
    sum_four(L0);
    move(L1, L0), move(L2, L0), move(L3, L0);
    transpose();
}

/* Repeats each line over a group of its own, so that it meets four rows at once. */
INLINE void spread_lines(uint32_t to, uint32_t from, uint32_t lines)
{
    for (uint32_t line = 0; line < lines; line += GROUP_LINES) {
        EACH_QUARTER (j)
            load(L0 + j, from + line), load(L4 + j, from + line + ODD);
        transpose();
        EACH_QUARTER (j) {
            store(to + (line + j) * GROUP_LINES, L0 + j);
            store(to + (line + j) * GROUP_LINES + ODD, L4 + j);
        }
    }
}

/* The reverse, where each line is the sum of its group. */
INLINE void gather_lines(uint32_t to, uint32_t from, uint32_t lines)
{
    for (uint32_t line = 0; line < lines; line += GROUP_LINES) {
        EACH_QUARTER (j) {
            load(L0 + j, from + (line + j) * GROUP_LINES);
            load(L4 + j, from + (line + j) * GROUP_LINES + ODD);
        }
        transpose();
        sum_four(L0), sum_four(L4);
        store(to + line, L0), store(to + line + ODD, L4);
    }
}

/* x *= y */
INLINE void multiply_lines(uint32_t x, uint32_t y, uint32_t lines)
{
    EACH_GROUP (lines) {
        load(L0, x), load(L1, x + ODD), load(L2, y), load(L3, y + ODD);
        mul(L0, L0, L2), mul(L1, L1, L3);
        store(x, L0), store(x + ODD, L1);
    }
}

/* x *= silu(gate) */
INLINE void apply_gate(uint32_t x, uint32_t gate, uint32_t lines)
{
    EACH_VECTOR (lines) {
        load(L0, gate), silu();
        load(L1, x), mul(L1, L1, L0), store(x, L1);
    }
}

/* Each row of a tile is multiplied by its own number, which a strip at `factors` repeats. */
INLINE void scale_rows(uint32_t tile, uint32_t factors)
{
    EACH_GROUP (TILE) {
        load(L4, factors);
        EACH_QUARTER (j)
            load(j, tile + in_tile(j)), mul(j, j, L4);
        EACH_QUARTER (j)
            store(tile + in_tile(j), j);
    }
}
