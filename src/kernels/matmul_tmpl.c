/* Packed rows times a matrix of weights.
 *
 * A strip is the panels that are finished together for one tile of rows. Rows that fit one tile
 * wait on memory, so their strip is a panel for each stream, read in turns. More rows reuse a strip
 * from the cache, and prefetch the next one a little at each step. */
#include "kernels/fill.h"
#include "kernels/tile.h"

#define CACHED_PANELS ((TILE_COLUMNS + PANEL_COLUMNS - 1) / PANEL_COLUMNS)
#define MAX_STRIP \
    ((CACHED_PANELS > MEMORY_STREAMS ? CACHED_PANELS : MEMORY_STREAMS) * PANEL_COLUMNS)
#define MAX_TILES (MAX_STRIP / TILE_COLUMNS)
#define TURN_STEPS BURST_STEPS /* longer turns lose the gain of several streams */

typedef struct {
    const gander_format *format;
    size_t columns;
    tile_operands operands; /* at the strip's first column */
    _Alignas(CACHE_LINE) float results[TILE_ROWS][MAX_STRIP];
} strip;

/* Constants, but for `tiles` in a strip of streams. */
typedef struct {
    size_t rows, vectors, tiles;
    size_t turn_steps; /* 0: a tile does all its steps at once */
    tile_fetch fetch;
} strip_shape;

static ALWAYS_INLINE size_t tile_offset(strip_shape shape, const tile_operands *o, size_t tile)
{
    return tile_column_offset(tile * shape.vectors * VF_LANES, o->b_panel_bytes);
}

/* Takes every tile of the strip through `steps`, adding to `sums` or else to `totals`. */
static ALWAYS_INLINE void advance(tile_sums *sums, tile_totals *totals, bool q8, strip_shape shape,
                                  tile_operands *o, size_t steps)
{
    const size_t turn = shape.turn_steps ? shape.turn_steps : steps;
    do {
        const uint8_t *a = o->a, *b = o->b;
        for (size_t tile = 0; tile < shape.tiles; tile++) {
            o->a = a;
            o->b = b + tile_offset(shape, o, tile);
            if (q8)
                tile_multiply_q8(totals[tile], shape.rows, shape.vectors, shape.fetch, o, turn);
            else
                tile_multiply(sums[tile], DOT_BF16, shape.rows, shape.vectors, shape.fetch, o,
                              turn);
        }
        o->b = b + turn * PANEL_STEP_BYTES;
    } while (steps -= turn);
}

static ALWAYS_INLINE float *result_at(strip *s, strip_shape shape, size_t tile, size_t r, size_t v)
{
    return &s->results[r][(tile * shape.vectors + v) * VF_LANES];
}

static ALWAYS_INLINE void multiply_bf16(strip *s, strip_shape shape, tile_operands *o)
{
    tile_sums sums[MAX_TILES];
    for (size_t tile = 0; tile < shape.tiles; tile++)
        EACH_SUM (r, shape.rows, v, shape.vectors)
            sums[tile][r][v] = vf_splat(0);
    advance(sums, NULL, false, shape, o, s->format->depth / 2);
    for (size_t tile = 0; tile < shape.tiles; tile++)
        EACH_SUM (r, shape.rows, v, shape.vectors)
            vf_store(result_at(s, shape, tile, r, v), sums[tile][r][v]);
}

static ALWAYS_INLINE void multiply_q8(strip *s, strip_shape shape, tile_operands *o)
{
    const size_t depth = s->format->depth, width = s->format->scale_width;
    for (size_t tile = 0; tile < shape.tiles; tile++)
        EACH_SUM (r, shape.rows, v, shape.vectors)
            vf_store(result_at(s, shape, tile, r, v), vf_splat(0));
    for (size_t at = 0; at < depth; at += width) {
        tile_totals totals[MAX_TILES];
        for (size_t tile = 0; tile < shape.tiles; tile++)
            EACH_SUM (r, shape.rows, v, shape.vectors)
                totals[tile][r][v] = VI_SHORT_SUMS ? vi_splat(0) : tile_correction(o, r);
        o->a += VI_SHORT_SUMS ? 0 : STEP_BYTES;
        advance(NULL, totals, true, shape, o, min_size(width, depth - at) / STEP_BYTES);

        for (size_t tile = 0; tile < shape.tiles; tile++) {
            EACH_SUM (r, shape.rows, v, shape.vectors) {
                vf scale = vf_load(tile_b(o, v) + tile_offset(shape, o, tile)) *
                           float_from_bits(load_u32(o->a + r * o->a_row_bytes));
                float *result = result_at(s, shape, tile, r, v);
                vf_store(result, vf_fma(vi_to_float(totals[tile][r][v]), scale, vf_load(result)));
            }
            if (shape.fetch)
                tile_prefetch(o, shape.vectors, 1);
        }
        o->a += sizeof(float);
        o->b += PANEL_STEP_BYTES;
    }
}

static ALWAYS_INLINE void multiply_strip(size_t rows, size_t columns, bool in_turns,
                                         tile_fetch fetch, strip *s)
{
    const size_t vectors =
        min_size(tile_vectors(rows), (in_turns ? PANEL_COLUMNS : columns) / VF_LANES);
    const strip_shape shape = {rows, vectors, columns / (vectors * VF_LANES),
                               in_turns ? TURN_STEPS : 0, fetch};
    tile_operands operands = s->operands;
    operands.b_step_bytes = PANEL_STEP_BYTES;
    if (s->format->type == GANDER_TYPE_BF16)
        multiply_bf16(s, shape, &operands);
    else
        multiply_q8(s, shape, &operands);
    s->operands.ahead = operands.ahead;
}

static __attribute__((noinline)) void multiply_streams(size_t rows, strip *s)
{
    WITH_CONSTANT_ROWS(rows, TILE_ROWS, multiply_strip, s->columns, true, FETCH_NOTHING, s)
}

static __attribute__((noinline)) void multiply_panel(size_t rows, strip *s)
{
    WITH_CONSTANT_ROWS(rows, TILE_ROWS, multiply_strip, PANEL_COLUMNS, false, FETCH_FAST, s)
}

static __attribute__((noinline)) void multiply_cached(size_t rows, strip *s)
{
    WITH_CONSTANT_ROWS(rows, TILE_ROWS, multiply_strip, CACHED_PANELS * PANEL_COLUMNS, false,
                       FETCH_FAST, s)
}

/* Prefill's tile, where every instruction counts. */
static __attribute__((noinline)) void multiply_full(strip *s)
{
    multiply_strip(TILE_ROWS, CACHED_PANELS * PANEL_COLUMNS, false, FETCH_SLOWLY, s);
}

static void multiply(strip *s, size_t rows, bool streams)
{
    const bool whole = s->columns == CACHED_PANELS * PANEL_COLUMNS;
    if (MEMORY_STREAMS > 1 && streams)
        multiply_streams(rows, s);
    else if (whole && rows == TILE_ROWS && s->operands.ahead_step_bytes * BURST_STEPS <= CACHE_LINE)
        multiply_full(s);
    else if (whole && CACHED_PANELS > 1)
        multiply_cached(rows, s);
    else
        multiply_panel(rows, s);
}

static ALWAYS_INLINE void finish_panel(float *out, const float *results, const float *bias,
                                       gander_epilogue epilogue)
{
    const size_t half = PANEL_COLUMNS / 2;
    UNROLL
    for (size_t i = 0; i < PANEL_COLUMNS; i += VF_LANES) {
        vf result = bias ? vf_load(results + i) + vf_load(bias + i) : vf_load(results + i);
        if (epilogue != GANDER_SWIGLU)
            vf_store(out + i, epilogue == GANDER_ADD ? vf_load(out + i) + result : result);
        else if (i < half)
            vf_store(out + i, vf_silu(result) * vf_load(results + half + i));
    }
}

/* Outputs lie far apart, so they are fetched while their sums are made. */
static ALWAYS_INLINE void prefetch_outputs(const float *out, size_t rows, size_t stride,
                                           size_t count)
{
    for (size_t r = 0; r < rows; r++)
        for (size_t i = 0; i < count; i += CACHE_LINE / sizeof(float))
            __builtin_prefetch(out + r * stride + i, 1);
}

static void matmul(const gander_matmul_args *args)
{
    const gander_format *format = &args->matrix->format;
    const size_t row_bytes = packed_row_bytes(format), panel_bytes = format_panel_bytes(format);
    const size_t row_tiles = div_up(args->rows, TILE_ROWS);
    const size_t end = args->panels.first + args->panels.count;
    const size_t panel_outputs = PANEL_COLUMNS / (args->epilogue == GANDER_SWIGLU ? 2 : 1);
    const float *bias = args->matrix->bias;
    const bool streams = row_tiles == 1;
    strip s;
    s.format = format;

    for (size_t panel = args->panels.first, panels; panel < end; panel += panels) {
        panels = streams ? div_up(end - panel, div_up(end - panel, MEMORY_STREAMS))
                         : min_size(CACHED_PANELS, end - panel);
        const uint8_t *weights = args->matrix->panels + panel * panel_bytes;
        s.columns = panels * PANEL_COLUMNS;
        s.operands = (tile_operands){
            .b = weights,
            .a_row_bytes = row_bytes,
            .b_panel_bytes = panel_bytes,
            .ahead = weights + (streams ? STREAM_LEAD_BYTES : panels * panel_bytes),
            .ahead_step_bytes = div_up(min_size(TILE_COLUMNS, s.columns) * STEP_BYTES, row_tiles),
        };
        for (size_t row = 0; row < args->rows; row += TILE_ROWS) {
            size_t rows = min_size(TILE_ROWS, args->rows - row);
            float *out = args->out + row * args->out_stride + panel * panel_outputs;
            prefetch_outputs(out, rows, args->out_stride, panels * panel_outputs);
            s.operands.a = args->packed + row * row_bytes;
            multiply(&s, rows, streams);
            for (size_t r = 0; r < rows; r++)
                for (size_t p = 0; p < panels; p++)
                    finish_panel(out + r * args->out_stride + p * panel_outputs,
                                 &s.results[r][p * PANEL_COLUMNS],
                                 bias ? bias + (panel + p) * PANEL_COLUMNS : NULL, args->epilogue);
        }
    }
}

void PER_ISA(gander_fill_matmul)(gander_kernels *kernels)
{
    kernels->matmul = matmul;
    kernels->streams = MEMORY_STREAMS;
}
