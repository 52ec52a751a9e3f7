/* Loops that only multiply or only read, to measure what the machine can do. */
#include "kernels/fill.h"
#include "kernels/tile.h"

#define SPIN_STEPS ((size_t)64)

static ALWAYS_INLINE void spin(dot_kind kind, size_t rounds)
{
    _Alignas(CACHE_LINE) uint8_t zeroes[TILE_ROWS * SPIN_STEPS * STEP_BYTES] = {0};
    for (size_t round = 0; round < rounds; round++) {
        tile_operands operands = {
            .a = zeroes, .b = zeroes, .correction = zeroes,
            .a_row_bytes = SPIN_STEPS * STEP_BYTES, .b_panel_bytes = PANEL_STEP_BYTES,
            .steps = SPIN_STEPS,
        };
        tile_sums sums;
        memset(sums, 0, sizeof sums);
        /* The empty statements hide the operands from the compiler, and keep the sums alive. */
        __asm__ volatile("" : : "r"(zeroes) : "memory");
        tile_multiply(sums, kind, TILE_ROWS, TILE_VECTORS, false, &operands);
        vf total = vf_splat(0);
        UNROLL
        for (size_t i = 0; i < (size_t)TILE_ROWS * TILE_VECTORS; i++)
            total += sums[i / TILE_VECTORS][i % TILE_VECTORS];
        __asm__ volatile("" : : "m"(total));
    }
}

static double spin_products(gander_type type, size_t rounds)
{
    if (type == GANDER_TYPE_BF16)
        spin(DOT_BF16, rounds);
    else
        spin(DOT_I8, rounds);
    size_t depth = SPIN_STEPS * (type == GANDER_TYPE_BF16 ? 2 : 4);
    return (double)(2 * rounds * depth * TILE_ROWS * TILE_COLUMNS);
}

static float stream(const uint8_t *data, size_t bytes)
{
    enum { LINES = 4 };
    vf sums[LINES] = {0};
    for (size_t at = 0; at < bytes; at += LINES * CACHE_LINE) {
        UNROLL
        for (size_t line = 0; line < LINES; line++) {
            __builtin_prefetch(data + at + line * CACHE_LINE + 4096, 0, 2);
            sums[line] += vf_load(data + at + line * CACHE_LINE);
        }
    }
    return vf_sum(sums[0] + sums[1] + sums[2] + sums[3]);
}

void PER_ISA(gander_fill_ceiling)(gander_kernels *kernels)
{
    kernels->spin_products = spin_products;
    kernels->stream = stream;
}
