/* The one inner loop behind every product: weights, attention and the chunkwise delta rule.
 *
 * At each step, values of each row of A are broadcast against four bytes of each column of B.
 * Columns lie across lanes, so no sum crosses lanes, and none depends on the tile's shape. */
#pragma once

#include "kernels/layout.h"
#include "plan/cpu.h"
#include "simd/simd.h"

#define TILE_COLUMNS (TILE_VECTORS * VF_LANES)
#define MAX_TILE_VECTORS 4 /* a tile of few rows may be this wide on any target */
/* Of a tile of weights, which is never wider than a panel. */
#define PANEL_TILE_ROWS (TILE_COLUMNS > PANEL_COLUMNS ? 8 : TILE_ROWS)
#define STREAM_LEAD_BYTES 4096
#define BURST_STEPS (SHORT_RUN / STEP_BYTES)

/* Runs the statement after it for each sum of a tile. The bounds must be constants. */
#define EACH_SUM(r, rows, v, vectors)   \
    UNROLL                              \
    for (size_t r = 0; r < (rows); r++) \
        UNROLL                          \
    for (size_t v = 0; v < (vectors); v++)

typedef enum { DOT_BF16, DOT_F32 } dot_kind;

typedef enum {
    FETCH_NOTHING,
    FETCH_SLOWLY, /* a line for each BURST_STEPS */
    FETCH_FAST,   /* up to two lines at each step */
    FETCH_ALL,    /* as many as each step reads */
} tile_fetch;

/* A tile moves `a`, `b` and `ahead` past what it has used. */
typedef struct {
    const uint8_t *a, *b;
    size_t a_row_bytes;
    size_t b_step_bytes;
    size_t b_panel_bytes; /* from a column to the one PANEL_COLUMNS after it */
    const uint8_t *ahead; /* what to prefetch */
    size_t ahead_step_bytes;
    size_t a_step_bytes; /* for floats and bf16; 0: adjacent */
} tile_operands;

typedef vf tile_sums[BAND_ROWS][MAX_TILE_VECTORS];
typedef vi tile_totals[PANEL_TILE_ROWS][MAX_TILE_VECTORS];

/* A packed bf16 row is operands. A q8 row holds, per group, its runs and then a float scale. A run
 * is a word that cancels the weights' offset, then its values. With wide sums, a group is one run.
 */
static inline size_t packed_row_bytes(const gander_format *f)
{
    size_t runs = VI_SHORT_SUMS ? f->depth / SHORT_RUN : format_scales(f);
    size_t q8_bytes = f->depth + (runs + format_scales(f)) * STEP_BYTES;
    size_t bytes = f->type == GANDER_TYPE_BF16     ? f->depth * sizeof(operand)
                   : f->type == GANDER_TYPE_BLOCKS ? f->depth / BLOCK_RUN * BLOCK_RUN_BYTES
                                                   : q8_bytes;
    return (div_up(bytes, CACHE_LINE) | 1) * CACHE_LINE; /* odd, so rows fall in different sets */
}

/* The widest tile of this many rows that fits in registers. */
static ALWAYS_INLINE size_t tile_vectors(size_t rows)
{
    return rows * MAX_TILE_VECTORS <= (size_t)TILE_ROWS * TILE_VECTORS ? MAX_TILE_VECTORS
                                                                       : TILE_VECTORS;
}

static inline size_t tile_column_offset(size_t column, size_t panel_bytes)
{
    return column / PANEL_COLUMNS * panel_bytes + column % PANEL_COLUMNS * STEP_BYTES;
}

static inline uint8_t *column_of(const gander_matrix *matrix, size_t output)
{
    return matrix->panels + tile_column_offset(output, format_panel_bytes(&matrix->format));
}

/* Within a panel, of the group that starts at value `first`. */
static inline size_t group_offset(const gander_format *f, size_t first)
{
    return PANEL_COLUMNS *
           (first / 8 * type_bits(f->type) + first / f->scale_width * type_scale_bytes(f->type));
}

static ALWAYS_INLINE void tile_prefetch(tile_operands *o, size_t vectors, size_t steps)
{
    __builtin_prefetch(o->ahead, 0, 2);
    if (steps == 1 && vectors * sizeof(vi) > CACHE_LINE)
        __builtin_prefetch(o->ahead + CACHE_LINE, 0, 2);
    o->ahead += steps * o->ahead_step_bytes;
}

static ALWAYS_INLINE void tile_prefetch_all(tile_operands *o, size_t vectors)
{
    UNROLL
    for (size_t at = 0; at < vectors * sizeof(vi); at += CACHE_LINE)
        __builtin_prefetch(o->ahead + at, 0, 2);
    o->ahead += vectors * sizeof(vi);
}

static ALWAYS_INLINE const uint8_t *tile_b(const tile_operands *o, size_t vector)
{
    return o->b + tile_column_offset(vector * VF_LANES, o->b_panel_bytes);
}

/* Adds A B to `sums`. Only `o` and `steps` may vary at run time. */
static ALWAYS_INLINE void tile_multiply(tile_sums sums, dot_kind kind, size_t rows, size_t vectors,
                                        tile_fetch fetch, tile_operands *o, size_t steps)
{
    const int passes = kind == DOT_BF16 ? BF16_PASSES : 1;
    const size_t adjacent = kind == DOT_BF16 ? 2 * sizeof(operand) : sizeof(float);
    const size_t a_step_bytes = o->a_step_bytes ? o->a_step_bytes : adjacent;
    for (const uint8_t *end = o->a + steps * a_step_bytes; o->a != end;
         o->a += a_step_bytes, o->b += o->b_step_bytes) {
        if (fetch == FETCH_ALL)
            tile_prefetch_all(o, vectors);
        else if (fetch)
            tile_prefetch(o, vectors, 1);
        UNROLL
        for (int pass = 0; pass < passes; pass++) {
            if (pass) /* B is loaded again, not kept in registers that the sums need */
                __asm__("" : "+r"(o->b));
            EACH_SUM (r, rows, v, vectors) {
                const uint8_t *a = o->a + r * o->a_row_bytes;
                if (kind == DOT_BF16)
                    sums[r][v] =
                        vf_dot_bf16(sums[r][v], (const operand *)a, vi_load(tile_b(o, v)), pass);
                else
                    sums[r][v] =
                        vf_fma(vf_splat(*(const float *)a), vf_load(tile_b(o, v)), sums[r][v]);
            }
        }
    }
}

static ALWAYS_INLINE vi tile_correction(const tile_operands *o, size_t row)
{
    return vi_splat((int32_t)load_u32(o->a + row * o->a_row_bytes));
}

#if defined(VI_MATRIX_PRODUCTS)
/* tile_multiply_q8 for an even number of rows, two rows and two steps to an instruction. */
static ALWAYS_INLINE void tile_multiply_q8_pairs(tile_totals totals, size_t rows, size_t vectors,
                                                 tile_fetch fetch, tile_operands *o, size_t steps)
{
    tile_totals run;

    EACH_SUM (r, rows, v, vectors)
        run[r][v] = vi_splat(0);
    for (; steps; steps -= 2, o->a += 2 * STEP_BYTES, o->b += 2 * o->b_step_bytes) {
        if (fetch)
            tile_prefetch(o, vectors, 2);
        EACH_SUM (v, vectors, pair, rows / 2) {
            const uint8_t *a = o->a + 2 * pair * o->a_row_bytes, *b = tile_b(o, v);
            vi_dot_i8_pair(&run[2 * pair][v], &run[2 * pair + 1][v], a, a + o->a_row_bytes,
                           vi_load(b), vi_load(b + o->b_step_bytes));
        }
    }
    EACH_SUM (pair, rows / 2, v, vectors)
        vi_part_pair(&run[2 * pair][v], &run[2 * pair + 1][v]);
    EACH_SUM (r, rows, v, vectors)
        totals[r][v] += run[r][v];
}
#endif

/* Adds the exact product over part of one group of q8 values. With wide sums, the caller takes the
 * group's one correction. */
static ALWAYS_INLINE void tile_multiply_q8(tile_totals totals, size_t rows, size_t vectors,
                                           tile_fetch fetch, tile_operands *o, size_t steps)
{
#if defined(VI_MATRIX_PRODUCTS)
    if (rows % 2 == 0) {
        tile_multiply_q8_pairs(totals, rows, vectors, fetch, o, steps);
        return;
    }
#endif
    tile_totals run;
    const uint8_t *end = o->b + steps * o->b_step_bytes;
    do {
        EACH_SUM (r, rows, v, vectors)
            run[r][v] = VI_SHORT_SUMS ? tile_correction(o, r) : totals[r][v];
        o->a += VI_SHORT_SUMS ? STEP_BYTES : 0;
        do {
            if (fetch == FETCH_SLOWLY)
                tile_prefetch(o, vectors, BURST_STEPS);
            UNROLL
            for (size_t step = 0; step < BURST_STEPS; step++) {
                if (fetch == FETCH_FAST)
                    tile_prefetch(o, vectors, 1);
                EACH_SUM (r, rows, v, vectors)
                    run[r][v] =
                        vi_dot_i8(run[r][v], o->a + r * o->a_row_bytes, vi_load(tile_b(o, v)));
                o->a += STEP_BYTES;
                o->b += o->b_step_bytes;
            }
        } while (!VI_SHORT_SUMS && o->b != end);
        EACH_SUM (r, rows, v, vectors)
            totals[r][v] = VI_SHORT_SUMS ? vi_add_sums(totals[r][v], run[r][v]) : run[r][v];
    } while (VI_SHORT_SUMS && o->b != end);
}

/* Calls function(n, ...) with n a constant equal to `rows`, which is 1 to `most`. */
#define WITH_ROWS_CASE(n, most, function, ...)        \
    case n:                                           \
        if ((n) <= (most))                            \
            function(min_size(n, most), __VA_ARGS__); \
        break
#define WITH_CONSTANT_ROWS(rows, ...)   \
    switch (rows) {                     \
        WITH_ROWS_CASE(1, __VA_ARGS__); \
        WITH_ROWS_CASE(2, __VA_ARGS__); \
        WITH_ROWS_CASE(3, __VA_ARGS__); \
        WITH_ROWS_CASE(4, __VA_ARGS__); \
        WITH_ROWS_CASE(5, __VA_ARGS__); \
        WITH_ROWS_CASE(6, __VA_ARGS__); \
        WITH_ROWS_CASE(7, __VA_ARGS__); \
        WITH_ROWS_CASE(8, __VA_ARGS__); \
    default:                            \
        __builtin_unreachable();        \
    }
