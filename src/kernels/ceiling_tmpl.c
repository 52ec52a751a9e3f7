/* Loops that only multiply or only read, to measure what the machine can do. */
#include "kernels/fill.h"
#include "kernels/tile.h"

#define SPIN_STEPS ((size_t)64)

static ALWAYS_INLINE double spin(gander_type type, size_t rows, size_t rounds)
{
    enum { ROW_BYTES = 2 * SPIN_STEPS * STEP_BYTES };
    _Alignas(CACHE_LINE) uint8_t a[FLOAT_TILE_ROWS * ROW_BYTES] = {0};
    _Alignas(CACHE_LINE) uint8_t b[SPIN_STEPS * TILE_COLUMNS * STEP_BYTES] = {0};
    for (size_t round = 0; round < rounds; round++) {
        tile_operands operands = {a, b, ROW_BYTES, TILE_COLUMNS * STEP_BYTES, PANEL_STEP_BYTES};
        tile_sums sums;
        tile_totals totals;
        EACH_SUM (r, rows, v, TILE_VECTORS) {
            sums[r][v] = vf_splat(0);
            totals[r % TILE_ROWS][v] = vi_splat(0);
        }
        /* The empty statements hide the operands from the compiler, and keep the sums alive. */
        __asm__ volatile("" : : "r"(a), "r"(b) : "memory");
        if (type == GANDER_TYPE_BF16)
            tile_multiply(sums, DOT_BF16, rows, TILE_VECTORS, FETCH_NOTHING, &operands, SPIN_STEPS);
        else
            tile_multiply_q8(totals, rows, TILE_VECTORS, FETCH_NOTHING, &operands, SPIN_STEPS);
        EACH_SUM (r, rows, v, TILE_VECTORS) {
            vf sum = type == GANDER_TYPE_BF16 ? sums[r][v] : vi_to_float(totals[r][v]);
            __asm__ volatile("" : : "m"(sum));
        }
    }
    const size_t depth = SPIN_STEPS * (type == GANDER_TYPE_BF16 ? 2 : 4);
    return (double)(2 * rounds * depth * rows * TILE_COLUMNS);
}

static double spin_products(gander_type type, size_t rounds)
{
    return type == GANDER_TYPE_BF16 ? spin(GANDER_TYPE_BF16, FLOAT_TILE_ROWS, rounds)
                                    : spin(GANDER_TYPE_Q8, TILE_ROWS, rounds);
}

static ALWAYS_INLINE float read_streams(size_t streams, const uint8_t *data, size_t bytes)
{
    enum { LINES = 4 };
    vf sums[LINES] = {0};
    for (size_t at = 0; at < bytes / streams; at += LINES / streams * CACHE_LINE) {
        UNROLL
        for (size_t i = 0; i < LINES; i++) {
            const uint8_t *line =
                data + i % streams * (bytes / streams) + at + i / streams * CACHE_LINE;
            if (streams == 1)
                __builtin_prefetch(line + STREAM_LEAD_BYTES, 0, 2);
            sums[i] += vf_load(line);
        }
    }
    return vf_sum(sums[0] + sums[1] + sums[2] + sums[3]);
}

static float stream(const uint8_t *data, size_t bytes, bool several)
{
    return several ? read_streams(4, data, bytes) : read_streams(1, data, bytes);
}

void PER_ISA(gander_fill_ceiling)(gander_kernels *kernels)
{
    kernels->spin_products = spin_products;
    kernels->stream = stream;
}
