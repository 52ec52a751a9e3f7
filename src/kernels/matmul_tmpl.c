/* Packed rows times a matrix of weights.
 *
 * A strip is the panels that are finished together for one tile of rows. Rows that fit one tile
 * wait on memory, so their strip is a panel for each stream, read in turns. More rows reuse one
 * panel from the cache, and prefetch the next a little at each step. Few rows expand a coded matrix
 * in registers, and many expand each panel once, into q8. */
#include "kernels/blocks.h"
#include "kernels/epilogue.h"

#define MAX_STRIP (MEMORY_STREAMS * PANEL_COLUMNS)
#define MAX_TILES ((MAX_STRIP + TILE_COLUMNS - 1) / TILE_COLUMNS)
#define LEAST_UNAIDED_BYTES ((size_t)64 << 10)
#define TURN_STEPS BURST_STEPS /* longer turns lose the gain of several streams */

typedef struct {
    const gander_format *format;
    size_t columns;
    size_t row_tiles;
    tile_operands operands; /* at the strip's first column */
    _Alignas(CACHE_LINE) float results[PANEL_TILE_ROWS][MAX_STRIP];
} strip;

/* Constants, but for `tiles` in a strip of streams. */
typedef struct {
    gander_type type;
    size_t rows, vectors, tiles;
    size_t turn_steps; /* 0: a tile does all its steps at once */
    tile_fetch fetch;
} strip_shape;

static ALWAYS_INLINE size_t tile_offset(strip_shape shape, const tile_operands *o, size_t tile)
{
    return tile_column_offset(tile * shape.vectors * VF_LANES, o->b_panel_bytes);
}

/* Takes every tile of the strip through `steps`, adding to `sums` or else to `totals`. */
static ALWAYS_INLINE void advance(tile_sums *sums, tile_totals *totals, strip_shape shape,
                                  tile_operands *o, size_t steps)
{
    const size_t turn = shape.turn_steps ? shape.turn_steps : steps;
    do {
        const uint8_t *a = o->a, *b = o->b;
        for (size_t tile = 0; tile < shape.tiles; tile++) {
            o->a = a;
            o->b = b + tile_offset(shape, o, tile);
            if (type_is_coded(shape.type))
                tile_multiply_codes(totals[tile], shape.type, shape.rows, shape.vectors,
                                    shape.fetch, o, turn);
            else if (shape.type == GANDER_TYPE_Q8)
                tile_multiply_q8(totals[tile], shape.rows, shape.vectors, shape.fetch, o, turn);
            else
                tile_multiply(sums[tile], DOT_BF16, shape.rows, shape.vectors, shape.fetch, o,
                              turn);
        }
        o->b = b + turn * PANEL_STEP_BYTES * min_size(type_bits(shape.type), 8) / 8;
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
    advance(sums, NULL, shape, o, s->format->depth / 2);
    for (size_t tile = 0; tile < shape.tiles; tile++)
        EACH_SUM (r, shape.rows, v, shape.vectors)
            vf_store(result_at(s, shape, tile, r, v), sums[tile][r][v]);
}

static ALWAYS_INLINE vf scales_at(strip_shape shape, const tile_operands *o, size_t tile, size_t v)
{
    const size_t column = (tile * shape.vectors + v) * VF_LANES;
    const uint8_t *scales = o->b + column / PANEL_COLUMNS * o->b_panel_bytes;
    return type_is_coded(shape.type) ? code_scales(scales, column % PANEL_COLUMNS)
                                     : vf_load(scales + column % PANEL_COLUMNS * sizeof(float));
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
        advance(NULL, totals, shape, o, min_size(width, depth - at) / STEP_BYTES);

        __asm__("" : "+r"(s)); /* or GCC keeps a second copy of the results on the stack */
        for (size_t tile = 0; tile < shape.tiles; tile++) {
            vf columns[MAX_TILE_VECTORS];
            float rows[PANEL_TILE_ROWS];
            EACH_SUM (r, shape.rows, v, shape.vectors) {
                if (!r)
                    columns[v] = scales_at(shape, o, tile, v);
                if (!v)
                    rows[r] = float_from_bits(load_u32(o->a + r * o->a_row_bytes));
                float *result = result_at(s, shape, tile, r, v);
                vf_store(result, vf_fma(vi_to_float(totals[tile][r][v]), columns[v] * rows[r],
                                        vf_load(result)));
            }
            if (shape.fetch)
                tile_prefetch(o, type_is_coded(shape.type) ? 1 : shape.vectors, 1);
        }
        o->a += sizeof(float);
        o->b += PANEL_COLUMNS * type_scale_bytes(shape.type);
    }
}

static ALWAYS_INLINE void multiply_strip(size_t rows, gander_type type, bool in_turns,
                                         tile_fetch fetch, strip *s)
{
    const size_t vectors = min_size(tile_vectors(rows), PANEL_COLUMNS / VF_LANES);
    const size_t columns = in_turns ? s->columns : PANEL_COLUMNS;
    strip_shape shape = {
        type, rows, vectors, columns / (vectors * VF_LANES), in_turns ? TURN_STEPS : 0, fetch};
    tile_operands operands = s->operands;
    operands.b_step_bytes = PANEL_STEP_BYTES;
    if (type == GANDER_TYPE_Q8 && s->format->type == GANDER_TYPE_BF16) {
        shape.type = GANDER_TYPE_BF16;
        multiply_bf16(s, shape, &operands);
    } else {
        multiply_q8(s, shape, &operands);
    }
    s->operands.ahead = operands.ahead;
}

static __attribute__((noinline)) void multiply_streams(size_t rows, strip *s)
{
    WITH_CONSTANT_ROWS(rows, PANEL_TILE_ROWS, multiply_strip, GANDER_TYPE_Q8, true, FETCH_NOTHING,
                       s)
}

static __attribute__((noinline)) void multiply_panel(size_t rows, strip *s)
{
    WITH_CONSTANT_ROWS(rows, PANEL_TILE_ROWS, multiply_strip, GANDER_TYPE_Q8, false, FETCH_FAST, s)
}

/* Prefill's tile, where every instruction counts. */
static __attribute__((noinline)) void multiply_full(strip *s)
{
    multiply_strip(PANEL_TILE_ROWS, GANDER_TYPE_Q8, false, FETCH_SLOWLY, s);
}

/* One stream on any target: turns would cost more arithmetic than they save waiting. */
static ALWAYS_INLINE void multiply_type(gander_type type, size_t rows, strip *s)
{
    WITH_CONSTANT_ROWS(rows, PANEL_TILE_ROWS, multiply_strip, type, false, FETCH_ALL, s)
}

static __attribute__((noinline)) void multiply_codes(size_t rows, strip *s)
{
    WITH_CODED_TYPE(s->format->type, multiply_type, rows, s)
}

static void multiply(strip *s, size_t rows, bool streams)
{
    if (streams && type_is_coded(s->format->type))
        multiply_codes(rows, s);
    else if (MEMORY_STREAMS > 1 && streams)
        multiply_streams(rows, s);
    else if (rows == PANEL_TILE_ROWS && s->operands.ahead_step_bytes * BURST_STEPS <= CACHE_LINE)
        multiply_full(s);
    else
        multiply_panel(rows, s);
}

static ALWAYS_INLINE void expand_panel(gander_type type, uint8_t *q8, const uint8_t *codes,
                                       const gander_format *f)
{
    for (size_t first = 0; first < f->depth; first += f->scale_width) {
        const size_t count = min_size(f->scale_width, f->depth - first);
        for (size_t at = 0; at < count; at += CODE_RUN) {
            for (size_t lane = 0; lane < PANEL_STEP_BYTES; lane += sizeof(vi)) {
                UNROLL
                for (size_t step = 0; step < CODE_STEPS; step++) {
                    const vi values = expand_codes(type, codes + lane, step);
                    memcpy(q8 + step * PANEL_STEP_BYTES + lane, &values, sizeof values);
                }
            }
            q8 += CODE_STEPS * PANEL_STEP_BYTES;
            codes += type_bits(type) * PANEL_STEP_BYTES;
        }
        for (size_t column = 0; column < PANEL_COLUMNS; column += VF_LANES)
            vf_store((float *)q8 + column, code_scales(codes, column));
        q8 += PANEL_STEP_BYTES;
        codes += PANEL_COLUMNS * type_scale_bytes(type);
    }
}

static void aim_prefetches(strip *s, const gander_matmul_args *args, bool unaided)
{
    const gander_type type = s->format->type;
    const bool direct = type_is_coded(type) && s->row_tiles == 1;
    const size_t width = direct ? tile_vectors(args->rows) * VF_LANES : TILE_COLUMNS;
    const size_t step_bytes = min_size(width, s->columns) * min_size(type_bits(type), 8) / 2;
    tile_operands *o = &s->operands;
    o->ahead = o->b + (s->row_tiles > 1      ? o->b_panel_bytes
                       : type_is_coded(type) ? CODES_LEAD_BYTES
                                             : STREAM_LEAD_BYTES);
    o->ahead_step_bytes = div_up(step_bytes, s->row_tiles);
    if (unaided && args->rows <= (type_is_coded(type) ? 1 : TILE_ROWS)) {
        o->ahead = args->packed; /* which is in the cache */
        o->ahead_step_bytes = 0;
    }
}

static void start_strip(strip *s, const gander_matmul_args *args, gander_range panels, bool streams,
                        bool unaided)
{
    const gander_format *format = &args->matrix->format;
    const size_t panel_bytes = format_panel_bytes(format);
    const uint8_t *weights = args->matrix->panels + panels.first * panel_bytes;
    s->columns = panels.count * PANEL_COLUMNS;
    s->operands = (tile_operands){
        .b = weights, .a_row_bytes = packed_row_bytes(format), .b_panel_bytes = panel_bytes};
    aim_prefetches(s, args, unaided);
    if (streams || !type_is_coded(format->type))
        return;
    WITH_CODED_TYPE(format->type, expand_panel, args->room, weights, format)
    s->operands.b = args->room;
}

/* Up to so many rows, codes are expanded in registers. Short sums leave too few of those for a
 * second tile to gain. */
static size_t direct_rows(void)
{
    return has_spare_pipes() ? SPARE_PIPE_ROWS : (size_t)(VI_SHORT_SUMS ? 1 : 2) * PANEL_TILE_ROWS;
}

static void multiply_all(const gander_matmul_args *args, bool unaided)
{
    const size_t end = range_end(args->panels);
    if (args->matrix->format.type == GANDER_TYPE_BLOCKS) {
        PER_ISA(gander_multiply_blocks)(args);
        return;
    }
    strip s;
    s.format = &args->matrix->format;
    const bool coded_weights = type_is_coded(s.format->type);
    const bool streams = args->rows <= (coded_weights ? direct_rows() : PANEL_TILE_ROWS);
    const size_t at_once =
        MEMORY_STREAMS > 1 && streams && !coded_weights ? (size_t)MEMORY_STREAMS : 1;
    s.row_tiles = div_up(args->rows, PANEL_TILE_ROWS);

    for (size_t panel = args->panels.first, panels; panel < end; panel += panels) {
        panels = div_up(end - panel, div_up(end - panel, at_once));
        start_strip(&s, args, (gander_range){panel, panels}, streams, unaided);
        for (size_t tile = 0; tile < s.row_tiles; tile++) {
            const gander_range rows = share_of(args->rows, s.row_tiles, tile);
            prefetch_outputs(args, rows, (gander_range){panel, panels});
            s.operands.a = args->packed + rows.first * s.operands.a_row_bytes;
            multiply(&s, rows.count, streams);
            finish_tile(args, rows, (gander_range){panel, panels}, s.results[0], MAX_STRIP);
        }
    }
}

static void matmul(const gander_matmul_args *args) { multiply_all(args, false); }

/* The CPU's own prefetcher takes a while to reach its speed. */
static void matmul_unaided(const gander_matmul_args *args)
{
    const size_t bytes = args->panels.count * format_panel_bytes(&args->matrix->format);
    multiply_all(args, bytes >= LEAST_UNAIDED_BYTES);
}

void PER_ISA(gander_fill_matmul)(gander_kernels *kernels)
{
    kernels->matmul = kernels->streams_unaided ? matmul_unaided : matmul;
    kernels->streams = MEMORY_STREAMS;
}
