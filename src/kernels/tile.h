/* The one inner loop behind every product: weights, attention and the chunkwise delta rule.
 *
 * At each step, four bytes of each row of A are broadcast against four bytes of each column of B.
 * Columns lie across lanes, so no sum crosses lanes, and none depends on the tile's shape. */
#pragma once

#include "kernels/layout.h"
#include "simd/simd.h"

#define TILE_COLUMNS (TILE_VECTORS * VF_LANES)

typedef enum { DOT_I8, DOT_BF16, DOT_F32 } dot_kind;

typedef struct {
    const uint8_t *a, *b;
    size_t a_row_bytes;
    size_t b_step_bytes;
    size_t b_panel_bytes; /* from a column to the one PANEL_COLUMNS after it */
    size_t steps;
    const uint8_t *correction; /* DOT_I8: row 0's gander_group.correction */
    const uint8_t *prefetch;   /* moves on by prefetch_bytes, at most two lines, at each step */
    size_t prefetch_bytes;
} tile_operands;

typedef vf tile_sums[TILE_ROWS][TILE_VECTORS];

static inline size_t tile_column_offset(size_t column, size_t panel_bytes)
{
    return column / PANEL_COLUMNS * panel_bytes + column % PANEL_COLUMNS * STEP_BYTES;
}

/* Adds A B to `sums`, or for DOT_I8 replaces them. All but `operands` must be constants. */
static ALWAYS_INLINE void tile_multiply(tile_sums sums, dot_kind kind, size_t rows, size_t vectors,
                                        bool prefetching, tile_operands *operands)
{
    const tile_operands o = *operands;
    vi whole[TILE_ROWS][TILE_VECTORS];
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        bool biased = kind == DOT_I8 && VI_DOT_BIAS == 0;
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            whole[r][v] = vi_splat(biased ? (int32_t)load_u32(o.correction + r * o.a_row_bytes) : 0);
    }

    const uint8_t *a = o.a, *b = o.b, *ahead = o.prefetch;
    for (const uint8_t *end = a + o.steps * STEP_BYTES; a != end;
         a += STEP_BYTES, b += o.b_step_bytes) {
        if (prefetching) {
            __builtin_prefetch(ahead, 0, 2);
            if (TILE_COLUMNS > PANEL_COLUMNS)
                __builtin_prefetch(ahead + CACHE_LINE, 0, 2);
            ahead += o.prefetch_bytes;
        }
        UNROLL
        for (size_t r = 0; r < rows; r++) {
            const uint8_t *x = a + r * o.a_row_bytes;
            UNROLL
            for (size_t v = 0; v < vectors; v++) {
                const uint8_t *y = b + tile_column_offset(v * VF_LANES, o.b_panel_bytes);
                if (kind == DOT_I8)
                    whole[r][v] = vi_dot_i8(whole[r][v], x, vi_load(y));
                else if (kind == DOT_BF16)
                    sums[r][v] = vf_dot_bf16(sums[r][v], x, vi_load(y));
                else
                    sums[r][v] = vf_fma(vf_splat(*(const float *)x), vf_load(y), sums[r][v]);
            }
        }
    }
    operands->prefetch = ahead;

    UNROLL
    for (size_t r = 0; r < rows; r++) {
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            if (kind == DOT_I8)
                sums[r][v] = vi_to_float(whole[r][v]);
    }
}

/* Calls function(n, ...) with n a constant equal to `rows`, which is 1 to TILE_ROWS. */
#define WITH_ROWS_CASE(n, function, ...)                                 \
    case n:                                                              \
        if ((n) <= TILE_ROWS)                                            \
            function((n) <= TILE_ROWS ? (n) : TILE_ROWS, __VA_ARGS__); \
        break
#define WITH_CONSTANT_ROWS(rows, ...)   \
    switch (rows) {                     \
        WITH_ROWS_CASE(1, __VA_ARGS__); \
        WITH_ROWS_CASE(2, __VA_ARGS__); \
        WITH_ROWS_CASE(3, __VA_ARGS__); \
        WITH_ROWS_CASE(4, __VA_ARGS__); \
        WITH_ROWS_CASE(5, __VA_ARGS__); \
        WITH_ROWS_CASE(6, __VA_ARGS__); \
    default:                            \
        __builtin_unreachable();        \
    }
