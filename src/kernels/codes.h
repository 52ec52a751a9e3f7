/* Weights of three to five bits: a sign, and one of a few sizes.
 *
 * Rotated weights are close to normal, so the sizes are that distribution's Lloyd-Max levels, in
 * whole numbers. A code thus expands to a q8 value by one table lookup, and shares q8's products.
 * Inverting a byte turns level l into -1 - l, so the levels are symmetric about -1/2.
 *
 * A run of 32 weights, which is 8 steps of q8, takes one step of a panel for each bit of the type.
 * Each byte holds the codes of two steps, the first in its low bits. Before them q5 has a step of
 * signs, one bit for each, so that it is read in order. q3 fits its last two steps into the top
 * bits of the bytes: the first two hold their sizes, and the third their signs. */
#pragma once

#include "base/cpu.h"
#include "kernels/tile.h"
#include "simd/math.h"

#define CODE_STEPS ((size_t)8)
#define CODE_RUN (CODE_STEPS * STEP_BYTES)
#define EACH_BYTE 0x01010101U
#define TOP_LEVEL 71
_Static_assert(8 * (TOP_LEVEL + 1) * (TOP_LEVEL + 1) <= WEIGHT_NORM * WEIGHT_NORM,
               "any eight levels keep within a short sum's bound");

#define LEVELS_4(a, b, c, d) 128 + (a), 128 + (b), 128 + (c), 128 + (d)
static const uint8_t code_tables[][16] = {
    [GANDER_TYPE_Q5] = {LEVELS_4(1, 4, 7, 10), LEVELS_4(13, 16, 19, 22), LEVELS_4(26, 30, 34, 39),
                        LEVELS_4(44, 50, 58, TOP_LEVEL)},
    [GANDER_TYPE_Q4] = {LEVELS_4(3, 10, 17, 24), LEVELS_4(32, 42, 54, TOP_LEVEL),
                        LEVELS_4(-4, -11, -18, -25), LEVELS_4(-33, -43, -55, -1 - TOP_LEVEL)},
    [GANDER_TYPE_Q3] = {LEVELS_4(8, 25, 44, TOP_LEVEL), LEVELS_4(-9, -26, -45, -1 - TOP_LEVEL)},
};

/* The deviation of the weights that the levels suit. */
static inline float code_unit(gander_type type)
{
    return type == GANDER_TYPE_Q5 ? 21.9f : type == GANDER_TYPE_Q4 ? 26.2f : 33.2f;
}

/* Of a code, those that index the table. */
static inline size_t index_bits(gander_type type) { return min_size(type_bits(type), 4); }

static inline size_t word_of(gander_type type, size_t step)
{
    return step / 2 + (type == GANDER_TYPE_Q5);
}

/* Calls function(t, ...) with t a constant equal to `type`. */
#define WITH_CODED_TYPE(type, function, ...)       \
    {                                              \
        if ((type) == GANDER_TYPE_Q5)              \
            function(GANDER_TYPE_Q5, __VA_ARGS__); \
        else if ((type) == GANDER_TYPE_Q4)         \
            function(GANDER_TYPE_Q4, __VA_ARGS__); \
        else                                       \
            function(GANDER_TYPE_Q3, __VA_ARGS__); \
    }

/* ---- Rounding ---- */

typedef struct {
    vf level, code;
} coded;

/* Each midpoint that a size passes adds the gap to the next level. Every sum is exact. */
static ALWAYS_INLINE coded nearest_code(gander_type type, vf x)
{
    const uint8_t *table = code_tables[type];
    const size_t sizes = (size_t)1 << (type_bits(type) - 1);
    const vu sign = vf_to_bits(x + 0.5f) & 0x80000000;
    const vf size = vf_from_bits(vf_to_bits(x + 0.5f) ^ sign);
    vu level = vf_to_bits(vf_splat(ROUNDING_SHIFT + (float)(table[0] - 128)));
    vu code = (sign >> (32 - type_bits(type))) | vf_to_bits(vf_splat(ROUNDING_SHIFT));
    UNROLL
    for (size_t i = 1; i < sizes; i++) {
        const float midpoint = (float)(table[i - 1] + table[i] - 255) / 2;
        const vu passes = vf_to_bits(midpoint - size) >> 31;
        level += (0 - passes) & (uint32_t)(table[i] - table[i - 1]);
        code += passes;
    }
    const vf centred = vf_from_bits(level) - ROUNDING_SHIFT + 0.5f;
    return (coded){vf_from_bits(vf_to_bits(centred) | sign) - 0.5f,
                   vf_from_bits(code) - ROUNDING_SHIFT};
}

/* ---- One output's group ---- */

static inline uint16_t *scale_of(const gander_matrix *m, size_t output, gander_range values)
{
    uint8_t *group = column_of(m, output / PANEL_COLUMNS * PANEL_COLUMNS) +
                     group_offset(&m->format, values.first);
    return (uint16_t *)(group + values.count / 8 * type_bits(m->format.type) * PANEL_COLUMNS) +
           output % PANEL_COLUMNS;
}

static ALWAYS_INLINE void put_codes(gander_type type, const gander_matrix *m, size_t output,
                                    gander_range values, const uint8_t *codes, float scale)
{
    const size_t bits = index_bits(type);
    uint8_t *column = column_of(m, output) + group_offset(&m->format, values.first);
    for (const uint8_t *run = codes; run < codes + values.count; run += CODE_RUN) {
        uint32_t words[CODE_STEPS] = {0};
        UNROLL
        for (size_t step = 0; step < CODE_STEPS; step++) {
            const uint32_t four = load_u32(run + step * STEP_BYTES);
            if (type == GANDER_TYPE_Q3 && step >= 6) {
                words[step - 6] |= (four & EACH_BYTE * 3) << 6;
                words[2] |= (four >> 2 & EACH_BYTE) << step;
            } else {
                words[word_of(type, step)] |= (four & EACH_BYTE * ((1U << bits) - 1))
                                              << step % 2 * bits;
                words[0] |= (four >> 4 & EACH_BYTE) << step;
            }
        }
        UNROLL
        for (size_t word = 0; word < type_bits(type); word++, column += PANEL_STEP_BYTES)
            memcpy(column, &words[word], STEP_BYTES);
    }
    *scale_of(m, output, values) = scale >= 0x1p-126f ? bf16_from_float(scale) : 0;
}

/* ---- Expanding ---- */

/* Of AMD's four vector pipes, two multiply. With AVX-512's registers the others expand codes again
 * for each tile at little cost, which up to so many rows is less than that of storing them. */
#define SPARE_PIPE_ROWS ((size_t)64)
static inline bool has_spare_pipes(void) { return VF_LANES == 16 && gander_cpu_is_amd(); }

/* One step of a run, as q8, for the columns from `run` on. */
static ALWAYS_INLINE vi expand_words(gander_type type, const uint8_t *run, size_t word_bytes,
                                     size_t step)
{
    const size_t bits = index_bits(type);
    if (type == GANDER_TYPE_Q3 && step >= 6) {
        const vu sizes = (vu)vi_load(run + (step - 6) * word_bytes) >> 6 & EACH_BYTE * 3;
        const vu signs = (vu)vi_load(run + 2 * word_bytes) >> (step - 2) & EACH_BYTE * 4;
        return vi_lookup(code_tables[type], sizes | signs);
    }
    const vu word = (vu)vi_load(run + word_of(type, step) * word_bytes);
    const vi values =
        vi_lookup(code_tables[type], word >> step % 2 * bits & EACH_BYTE * ((1U << bits) - 1));
    if (type != GANDER_TYPE_Q5)
        return values;
    return vi_invert_where(values, (vu)vi_load(run), (uint8_t)(1 << step));
}

static ALWAYS_INLINE vi expand_codes(gander_type type, const uint8_t *run, size_t step)
{
    return expand_words(type, run, PANEL_STEP_BYTES, step);
}

static ALWAYS_INLINE vf code_scales(const uint8_t *scales, size_t column)
{
    return vf_from_bits(vu_load_u16((const uint16_t *)scales + column, VF_LANES) << 16);
}

/* One output's runs take the place of columns, so that they too are expanded side by side. */
static ALWAYS_INLINE void get_codes(gander_type type, float *x, const gander_matrix *m,
                                    size_t output, gander_range values)
{
    enum { RUNS = MAX_SCALE_WIDTH / CODE_RUN, LANES = RUNS > VF_LANES ? RUNS : VF_LANES };
    const uint8_t *column = column_of(m, output) + group_offset(&m->format, values.first);
    const size_t runs = values.count / CODE_RUN;
    uint32_t words[CODE_STEPS][LANES], steps[CODE_STEPS][LANES];
    memset(words, 0, type_bits(type) * sizeof *words);
    for (size_t run = 0; run < runs; run++)
        for (size_t word = 0; word < type_bits(type); word++, column += PANEL_STEP_BYTES)
            words[word][run] = load_u32(column);
    for (size_t run = 0; run < RUNS; run += VF_LANES) {
        UNROLL
        for (size_t step = 0; step < CODE_STEPS; step++) {
            const vi four = expand_words(type, (uint8_t *)&words[0][run], sizeof *words, step);
            memcpy(&steps[step][run], &four, sizeof four);
        }
    }
    const float scale = float_from_bf16(*scale_of(m, output, values));
    for (size_t run = 0; run < runs; run++, x += CODE_RUN) {
        uint8_t levels[CODE_RUN];
        for (size_t step = 0; step < CODE_STEPS; step++)
            memcpy(levels + step * STEP_BYTES, &steps[step][run], STEP_BYTES);
        for (size_t i = 0; i < CODE_RUN; i++)
            x[i] = (float)(levels[i] - 128) * scale;
    }
}

/* Codes are read as one stream, since turns would cost arithmetic. Where memory prefers several,
 * the prefetches take turns instead, among the parts of the next window. */
#define WINDOW_PART_BYTES ((size_t)(MEMORY_STREAMS > 1 ? 4096 : 8192))
#define CODES_LEAD_BYTES (MEMORY_STREAMS * WINDOW_PART_BYTES)

static ALWAYS_INLINE const uint8_t *in_first_part(const uint8_t *ahead)
{
    const size_t within = (uintptr_t)ahead % CODES_LEAD_BYTES;
    return ahead - within + within / MEMORY_STREAMS;
}

static ALWAYS_INLINE size_t run_lines(size_t run_bytes)
{
    return round_up(div_up(run_bytes, CACHE_LINE), MEMORY_STREAMS);
}

static ALWAYS_INLINE void prefetch_line(const uint8_t *first, size_t line)
{
    __builtin_prefetch(first + line % MEMORY_STREAMS * WINDOW_PART_BYTES +
                           line / MEMORY_STREAMS * CACHE_LINE,
                       0, 2);
}

/* Of a run's lines, those that fall to one of its vectors. A burst of them all would be slower. */
static ALWAYS_INLINE void prefetch_share(const uint8_t *first, size_t run_bytes, size_t shares,
                                         size_t share)
{
    const size_t lines = run_lines(run_bytes);
    if (share * lines % shares < lines)
        prefetch_line(first, share * lines / shares);
}

/* tile_multiply_q8 for whole runs of codes. */
static ALWAYS_INLINE void tile_multiply_codes(tile_totals totals, gander_type type, size_t rows,
                                              size_t vectors, tile_fetch fetch, tile_operands *o,
                                              size_t steps)
{
    for (; steps; steps -= CODE_STEPS) {
        const uint8_t *first = in_first_part(o->ahead);
        UNROLL
        for (size_t burst = 0; burst < CODE_STEPS; burst += BURST_STEPS) {
            tile_totals run;
            EACH_SUM (r, rows, v, vectors)
                run[r][v] = VI_SHORT_SUMS ? tile_correction(o, r) : totals[r][v];
            o->a += VI_SHORT_SUMS ? STEP_BYTES : 0;
            EACH_SUM (step, BURST_STEPS, v, vectors) {
                /* Codes are loaded again, and not kept in registers that the sums need. */
                __asm__ volatile("" : "+r"(o->b));
                if (fetch)
                    prefetch_share(first, type_bits(type) * vectors * sizeof(vi),
                                   CODE_STEPS * vectors, (burst + step) * vectors + v);
                const vi b = expand_codes(type, tile_b(o, v), burst + step);
                UNROLL
                for (size_t r = 0; r < rows; r++)
                    run[r][v] =
                        vi_dot_i8(run[r][v], o->a + r * o->a_row_bytes + step * STEP_BYTES, b);
            }
            o->a += SHORT_RUN;
            EACH_SUM (r, rows, v, vectors)
                totals[r][v] = VI_SHORT_SUMS ? vi_add_sums(totals[r][v], run[r][v]) : run[r][v];
        }
        o->b += type_bits(type) * PANEL_STEP_BYTES;
        o->ahead += fetch ? CODE_STEPS * o->ahead_step_bytes : 0;
    }
}
