/* Packed rows times a matrix of blocks.
 *
 * As with other codes, few rows expand them in registers, and many expand each panel once. Both do
 * the same arithmetic in the same order, so a row's bits do not depend on its company. */
#include "kernels/blocks.h"
#include "kernels/epilogue.h"

#define PANEL_VECTORS (PANEL_COLUMNS / VF_LANES)
/* Every span adds to the results, so where they fit, they stay in registers beside its sums. */
#define HOLDS_RESULTS (TILE_COLUMNS >= 2 * PANEL_COLUMNS)
#define FEW_ROWS ((size_t)4)
#define MOST_ROWS (TILE_ROWS > FEW_ROWS ? TILE_ROWS : FEW_ROWS)

typedef vi block_totals[MOST_ROWS][MAX_TILE_VECTORS];
typedef vf held_results[MOST_ROWS][PANEL_VECTORS];

/* An expanded run of one panel. */
typedef struct {
    float scales[RUN_SPANS][PANEL_COLUMNS];
    uint8_t steps[CODE_STEPS][PANEL_STEP_BYTES];
    float offsets[RUN_SPANS][PANEL_COLUMNS];
} wide_run;
_Static_assert(sizeof(wide_run) == WIDE_RUN_BYTES, "matmul_room_bytes knows its size");

typedef struct {
    const gander_format *format;
    const block_run *rows[MOST_ROWS]; /* a tile that is short of rows repeats its last */
    const uint8_t *weights;           /* a panel's codes, or its wide_runs */
    const uint8_t *ahead;
    size_t ahead_run_bytes;
    _Alignas(CACHE_LINE) float results[MOST_ROWS][PANEL_COLUMNS];
} strip;

/* Constants, but for coding.shifted. */
typedef struct {
    gander_coding coding;
    size_t rows, vectors;
    bool expanded;
} tile_shape;

/* Where a run lies: its words, and its group's units. */
typedef struct {
    const uint8_t *words, *units;
} run_place;

/* ---- Expanding ---- */

static ALWAYS_INLINE vi expand_step(gander_coding c, run_place at, size_t column, size_t step)
{
    static const uint8_t curve[] = {LEVELS_4(-127, -104, -83, -65), LEVELS_4(-49, -35, -22, -10),
                                    LEVELS_4(1, 13, 25, 38), LEVELS_4(53, 69, 89, 113)};
    const size_t low = low_bits(c), per_word = 8 / low;
    const uint8_t *steps = at.words + coding_words_bytes(c) + column * STEP_BYTES;
    const vu word = (vu)vi_load(steps + step / per_word * PANEL_STEP_BYTES);
    vu codes = word >> step % per_word * low & EACH_BYTE * ((1U << low) - 1);
    if (c.bits > low) {
        const vu odd = (vu)vi_load(steps + low * PANEL_STEP_BYTES);
        codes |= (step < low ? odd << (low - step) : odd >> (step - low)) & EACH_BYTE << low;
    }
    return c.curved ? vi_lookup(curve, codes) : (vi)codes;
}

/* Of a span: its scales, or with `offset` its offsets. */
static ALWAYS_INLINE vf expand_factors(gander_coding c, run_place at, size_t column, size_t span,
                                       bool offset)
{
    const uint16_t *words = (const uint16_t *)(at.words + span * SPAN_WORDS_BYTES) + column;
    if (!c.shifted)
        return vf_load_fp16(words, VF_LANES);
    const vu pair = vu_load_u16(words, VF_LANES),
             units = (vu)vi_load(at.units + column * STEP_BYTES);
    const vf unit = vf_from_bits(offset ? units & 0xffff0000 : units << 16) * 0x1p-24f;
    return vi_to_float((vi)((offset ? pair >> 8 : pair) << 24)) * unit;
}

/* Call it with `words` just after the last run. */
static ALWAYS_INLINE void enter_run(run_place *at, gander_coding c, size_t run)
{
    if (c.shifted && run % (MAX_SCALE_WIDTH / CODE_RUN) == 0) {
        at->units = at->words;
        at->words += PANEL_STEP_BYTES;
    }
}

static ALWAYS_INLINE void leave_run(run_place *at, gander_coding c)
{
    at->words += coding_words_bytes(c) + c.bits * PANEL_STEP_BYTES;
}

static ALWAYS_INLINE void expand_panel(gander_coding c, wide_run *out, const uint8_t *panel,
                                       size_t runs)
{
    run_place at = {panel, panel};
    for (size_t run = 0; run < runs; run++, out++, leave_run(&at, c)) {
        enter_run(&at, c, run);
        for (size_t column = 0; column < PANEL_COLUMNS; column += VF_LANES) {
            for (size_t span = 0; span < CODE_RUN / c.span; span++) {
                vf_store(&out->scales[span][column], expand_factors(c, at, column, span, false));
                if (c.shifted)
                    vf_store(&out->offsets[span][column],
                             expand_factors(c, at, column, span, true));
            }
            UNROLL
            for (size_t step = 0; step < CODE_STEPS; step++) {
                const vi values = expand_step(c, at, column, step);
                memcpy(&out->steps[step][column * STEP_BYTES], &values, sizeof values);
            }
        }
    }
}

/* ---- One run of a tile ---- */

typedef struct {
    size_t run, column; /* the tile's first */
    run_place place;    /* of codes */
    const wide_run *wide;
} tile_place;

static ALWAYS_INLINE vi step_of(tile_shape shape, tile_place at, size_t v, size_t step)
{
    const size_t column = at.column + v * VF_LANES;
    return shape.expanded ? vi_load(&at.wide->steps[step][column * STEP_BYTES])
                          : expand_step(shape.coding, at.place, column, step);
}

static ALWAYS_INLINE vf factors_of(tile_shape shape, tile_place at, size_t v, size_t span,
                                   bool offset)
{
    const size_t column = at.column + v * VF_LANES;
    return shape.expanded ? vf_load(&(offset ? at.wide->offsets : at.wide->scales)[span][column])
                          : expand_factors(shape.coding, at.place, column, span, offset);
}

static ALWAYS_INLINE void add_stretch(block_totals totals, tile_shape shape, const strip *s,
                                      tile_place at, size_t index, bool first)
{
    const size_t steps = coding_stretch(shape.coding) / STEP_BYTES;
    block_totals sums;
    EACH_SUM (r, shape.rows, v, shape.vectors)
        sums[r][v] = vi_splat((int32_t)s->rows[r][at.run].corrections[index]);
    EACH_SUM (i, steps, v, shape.vectors) {
        const size_t step = index * steps + i;
        if (!shape.expanded) /* codes are loaded again, and not kept in registers that sums need */
            __asm__ volatile("" : "+r"(at.place.words));
        const vi b = step_of(shape, at, v, step);
        UNROLL
        for (size_t r = 0; r < shape.rows; r++)
            sums[r][v] = vi_dot_i8(sums[r][v], s->rows[r][at.run].values + step * STEP_BYTES, b);
    }
    EACH_SUM (r, shape.rows, v, shape.vectors)
        totals[r][v] = vi_add_sums(first ? vi_splat(0) : totals[r][v], sums[r][v]);
}

static ALWAYS_INLINE void add_span(held_results held, strip *s, tile_shape shape, tile_place at,
                                   size_t span)
{
    const gander_coding c = shape.coding;
    const size_t stretches = c.span / coding_stretch(c);
    block_totals totals;
    UNROLL
    for (size_t i = 0; i < stretches; i++)
        add_stretch(totals, shape, s, at, span * stretches + i, !i);

    if (!HOLDS_RESULTS)
        __asm__("" : "+r"(s)); /* or GCC keeps a second copy of the results on the stack */
    UNROLL
    for (size_t v = 0; v < shape.vectors; v++) {
        const vf scales = factors_of(shape, at, v, span, false);
        const vf offsets = c.shifted ? factors_of(shape, at, v, span, true) : scales;
        UNROLL
        for (size_t r = 0; r < shape.rows; r++) {
            const block_run *row = &s->rows[r][at.run];
            float *result = &s->results[r][at.column + v * VF_LANES];
            vf sum = HOLDS_RESULTS ? held[r][v] : vf_load(result);
            sum = vf_fma(vi_to_float(totals[r][v]), scales * row->scale, sum);
            sum = c.shifted ? vf_fma(offsets, vf_splat(row->sums[span]), sum) : sum;
            if (HOLDS_RESULTS)
                held[r][v] = sum;
            else
                vf_store(result, sum);
        }
    }
}

/* ---- Strips ---- */

static ALWAYS_INLINE tile_shape shape_of(gander_coding c, size_t rows, bool expanded)
{
    return (tile_shape){c, rows, min_size(tile_vectors(rows), PANEL_VECTORS), expanded};
}

static ALWAYS_INLINE void add_run(held_results held, strip *s, tile_shape shape, tile_place at)
{
    for (at.column = 0; at.column < PANEL_COLUMNS; at.column += shape.vectors * VF_LANES) {
        UNROLL
        for (size_t span = 0; span < CODE_RUN / shape.coding.span; span++)
            add_span(held, s, shape, at, span);
    }
}

static ALWAYS_INLINE void clear_results(held_results held, strip *s, size_t rows)
{
    EACH_SUM (r, rows, v, PANEL_VECTORS) {
        held[r][v] = vf_splat(0);
        if (!HOLDS_RESULTS)
            vf_store(&s->results[r][v * VF_LANES], held[r][v]);
    }
}

static ALWAYS_INLINE void keep_results(strip *s, held_results held, size_t rows)
{
    if (HOLDS_RESULTS)
        EACH_SUM (r, rows, v, PANEL_VECTORS)
            vf_store(&s->results[r][v * VF_LANES], held[r][v]);
}

/* Run by run, so that the panel is one forward stream. */
static ALWAYS_INLINE void multiply_codes(gander_coding c, size_t rows, strip *s)
{
    const size_t runs = s->format->depth / CODE_RUN, ahead_bytes = s->ahead_run_bytes;
    const uint8_t *ahead = s->ahead;
    tile_place at = {.place = {s->weights, s->weights}};
    held_results held;
    clear_results(held, s, rows);
    for (; at.run < runs; at.run++, ahead += ahead_bytes, leave_run(&at.place, c)) {
        enter_run(&at.place, c, at.run);
        UNROLL
        for (size_t line = 0; line < run_lines(coding_words_bytes(c) + c.bits * PANEL_STEP_BYTES);
             line++)
            prefetch_line(in_first_part(ahead), line);
        add_run(held, s, shape_of(c, rows, false), at);
    }
    keep_results(s, held, rows);
    s->ahead = ahead;
}

static ALWAYS_INLINE void multiply_expanded(gander_coding c, size_t rows, strip *s)
{
    const size_t runs = s->format->depth / CODE_RUN, ahead_bytes = s->ahead_run_bytes;
    const uint8_t *ahead = s->ahead;
    tile_place at = {.wide = (const wide_run *)s->weights};
    held_results held;
    clear_results(held, s, rows);
    for (; at.run < runs; at.run++, at.wide++, ahead += ahead_bytes) {
        for (size_t line = 0; line < ahead_bytes; line += CACHE_LINE)
            __builtin_prefetch(ahead + line, 0, 2);
        add_run(held, s, shape_of(c, rows, true), at);
    }
    keep_results(s, held, rows);
    s->ahead = ahead;
}

/* Calls function(c, ...) with c a constant equal to `coding`, but for `shifted` where it may vary.
 */
#define WITH_CODING(coding, function, ...)                                          \
    {                                                                               \
        if ((coding).curved)                                                        \
            function((gander_coding){4, 32, true}, __VA_ARGS__);                    \
        else if ((coding).bits == 4)                                                \
            function((gander_coding){4, 32, false, (coding).shifted}, __VA_ARGS__); \
        else if ((coding).bits == 5)                                                \
            function((gander_coding){5, 32, false, (coding).shifted}, __VA_ARGS__); \
        else if ((coding).bits == 3)                                                \
            function((gander_coding){3, 16}, __VA_ARGS__);                          \
        else                                                                        \
            function((gander_coding){2, 16, false, true}, __VA_ARGS__);             \
    }

static __attribute__((noinline)) void multiply_direct(strip *s, size_t rows)
{
    if (rows == 1)
        WITH_CODING(s->format->coding, multiply_codes, 1, s)
    else if (rows == 2)
        WITH_CODING(s->format->coding, multiply_codes, 2, s)
    else if (HOLDS_RESULTS && rows > FEW_ROWS)
        WITH_CODING(s->format->coding, multiply_codes, MOST_ROWS, s)
    else
        WITH_CODING(s->format->coding, multiply_codes, FEW_ROWS, s)
}

/* Once they are expanded, their bits no longer matter. */
static ALWAYS_INLINE void multiply_tile(strip *s, size_t rows)
{
    const gander_coding c = s->format->coding;
    if (c.span < CODE_RUN)
        multiply_expanded((gander_coding){2, 16, false, c.shifted}, rows, s);
    else if (coding_stretch(c) < CODE_RUN)
        multiply_expanded((gander_coding){4, 32, true}, rows, s);
    else if (c.shifted)
        multiply_expanded((gander_coding){4, 32, false, true}, rows, s);
    else
        multiply_expanded((gander_coding){4, 32}, rows, s);
}

static __attribute__((noinline)) void multiply_stored(strip *s, size_t rows)
{
    if (rows <= TILE_ROWS / 2)
        multiply_tile(s, TILE_ROWS / 2);
    else
        multiply_tile(s, TILE_ROWS);
}

/* Up to so many rows, codes are expanded in registers. Four bits and a lone scale take so little
 * work that spare pipes hide it at any count. */
static size_t direct_rows(gander_coding c)
{
    if (has_spare_pipes())
        return c.bits == 4 && !c.shifted ? SIZE_MAX : SPARE_PIPE_ROWS;
    return HOLDS_RESULTS ? 2 * MOST_ROWS : FEW_ROWS;
}

static void start_strip(strip *s, const gander_matmul_args *args, size_t panel, size_t tiles,
                        bool direct)
{
    const size_t panel_bytes = format_panel_bytes(s->format), runs = s->format->depth / CODE_RUN;
    s->weights = args->matrix->panels + panel * panel_bytes;
    s->ahead = s->weights + (direct && tiles == 1 ? CODES_LEAD_BYTES : panel_bytes);
    s->ahead_run_bytes = div_up(panel_bytes, runs * tiles);
    if (direct)
        return;
    WITH_CODING(s->format->coding, expand_panel, (wide_run *)args->room, s->weights, runs)
    s->weights = args->room;
}

void PER_ISA(gander_multiply_blocks)(const gander_matmul_args *args)
{
    const bool direct = args->rows <= direct_rows(args->matrix->format.coding);
    const size_t end = range_end(args->panels), tile_rows = direct ? MOST_ROWS : TILE_ROWS;
    strip s;
    s.format = &args->matrix->format;
    const size_t row_bytes = packed_row_bytes(s.format);
    for (gander_range panels = {args->panels.first, 1}; panels.first < end; panels.first++) {
        start_strip(&s, args, panels.first, div_up(args->rows, tile_rows), direct);
        for (size_t row = 0; row < args->rows; row += tile_rows) {
            const gander_range rows = {row, min_size(tile_rows, args->rows - row)};
            for (size_t r = 0; r < MOST_ROWS; r++)
                s.rows[r] = (const block_run *)(args->packed +
                                                (row + min_size(r, rows.count - 1)) * row_bytes);
            prefetch_outputs(args, rows, panels);
            (direct ? multiply_direct : multiply_stored)(&s, rows.count);
            finish_tile(args, rows, panels, s.results[0], COUNT_OF(s.results[0]));
        }
    }
}
