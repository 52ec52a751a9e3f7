/* Packed rows times a matrix of weights. */
#include "kernels/fill.h"
#include "kernels/tile.h"

/* A strip is the columns that are finished together: a panel, or two where a tile spans them. */
#define WIDE_STRIP (TILE_COLUMNS > PANEL_COLUMNS ? TILE_COLUMNS : PANEL_COLUMNS)
#define STREAM_LEAD_BYTES 4096

typedef struct {
    const gander_format *format;
    size_t row_bytes, panel_bytes;
    const uint8_t *rows, *panels;
    const uint8_t *ahead;
    size_t ahead_step_bytes;
    _Alignas(CACHE_LINE) float results[TILE_ROWS][WIDE_STRIP];
} strip;

static ALWAYS_INLINE void multiply_bf16(size_t rows, size_t vectors, strip *s, size_t column,
                                        tile_operands *o)
{
    tile_sums sums;
    EACH_SUM (r, rows, v, vectors)
        sums[r][v] = vf_splat(0);
    tile_multiply(sums, DOT_BF16, rows, vectors, FETCH_FAST, o, s->format->depth / 2);
    EACH_SUM (r, rows, v, vectors)
        vf_store(&s->results[r][column + v * VF_LANES], sums[r][v]);
}

static ALWAYS_INLINE void multiply_q8(size_t rows, size_t vectors, tile_fetch fetch, strip *s,
                                      size_t column, tile_operands *o)
{
    const size_t depth = s->format->depth, width = s->format->scale_width;
    EACH_SUM (r, rows, v, vectors)
        vf_store(&s->results[r][column + v * VF_LANES], vf_splat(0));
    for (size_t at = 0; at < depth; at += width) {
        tile_sums sums;
        tile_multiply_q8(sums, rows, vectors, fetch, o, min_size(width, depth - at));
        EACH_SUM (r, rows, v, vectors) {
            vf scale = vf_load(tile_b(o, v)) * float_from_bits(load_u32(o->a + r * o->a_row_bytes));
            float *result = &s->results[r][column + v * VF_LANES];
            vf_store(result, vf_fma(sums[r][v], scale, vf_load(result)));
        }
        o->a += sizeof(float);
        o->b += PANEL_STEP_BYTES;
        if (fetch == FETCH_FAST)
            tile_prefetch(o, vectors, 1);
        else
            o->ahead += o->ahead_step_bytes;
    }
}

static ALWAYS_INLINE void multiply_strip(size_t rows, size_t columns, tile_fetch fetch, strip *s)
{
    const size_t vectors = min_size(tile_vectors(rows), columns / VF_LANES);
    for (size_t column = 0; column < columns; column += vectors * VF_LANES) {
        tile_operands operands = {
            .a = s->rows,
            .a_row_bytes = s->row_bytes,
            .b = s->panels + column * STEP_BYTES,
            .b_step_bytes = PANEL_STEP_BYTES,
            .b_panel_bytes = s->panel_bytes,
            .ahead = s->ahead,
            .ahead_step_bytes = s->ahead_step_bytes,
        };
        if (s->format->type == GANDER_TYPE_BF16)
            multiply_bf16(rows, vectors, s, column, &operands);
        else
            multiply_q8(rows, vectors, fetch, s, column, &operands);
        s->ahead = operands.ahead;
    }
}

static __attribute__((noinline)) void multiply_narrow(size_t rows, strip *s)
{
    WITH_CONSTANT_ROWS(rows, multiply_strip, PANEL_COLUMNS, FETCH_FAST, s)
}

static __attribute__((noinline)) void multiply_wide(size_t rows, strip *s)
{
    WITH_CONSTANT_ROWS(rows, multiply_strip, WIDE_STRIP, FETCH_FAST, s)
}

/* Prefill's tile, where every instruction counts. */
static __attribute__((noinline)) void multiply_full(strip *s)
{
    multiply_strip(TILE_ROWS, WIDE_STRIP, FETCH_SLOWLY, s);
}

static ALWAYS_INLINE void finish_panel(float *out, const float *results, gander_epilogue epilogue)
{
    const size_t half = PANEL_COLUMNS / 2;
    if (epilogue == GANDER_SWIGLU)
        for (size_t i = 0; i < half; i += VF_LANES)
            vf_store(out + i, vf_silu(vf_load(results + i)) * vf_load(results + half + i));
    else if (epilogue == GANDER_ADD)
        for (size_t i = 0; i < PANEL_COLUMNS; i += VF_LANES)
            vf_store(out + i, vf_load(out + i) + vf_load(results + i));
    else
        memcpy(out, results, PANEL_COLUMNS * sizeof(float));
}

static void matmul(const gander_matmul_args *args)
{
    const gander_format *format = &args->matrix->format;
    const size_t row_tiles = div_up(args->rows, TILE_ROWS);
    const size_t tile_columns = tile_vectors(args->rows) * VF_LANES;
    const size_t end = args->panels.first + args->panels.count;
    const size_t panel_outputs = PANEL_COLUMNS / (args->epilogue == GANDER_SWIGLU ? 2 : 1);
    /* Rows that one tile holds wait on memory, which is fastest as one stream. More rows reuse a
     * strip from the cache, and fetch the next one a little at each step. */
    const bool streams = row_tiles == 1 && tile_columns >= PANEL_COLUMNS;
    strip s;
    s.format = format;
    s.row_bytes = format_row_bytes(format);
    s.panel_bytes = format_panel_bytes(format);

    for (size_t panel = args->panels.first, panels; panel < end; panel += panels) {
        panels = streams ? 1 : min_size(WIDE_STRIP / PANEL_COLUMNS, end - panel);
        s.panels = args->matrix->panels + panel * s.panel_bytes;
        s.ahead = s.panels + (streams ? STREAM_LEAD_BYTES : panels * s.panel_bytes);
        s.ahead_step_bytes =
            div_up(min_size(tile_columns, panels * PANEL_COLUMNS) * STEP_BYTES, row_tiles);
        bool wide = panels * PANEL_COLUMNS == WIDE_STRIP;

        for (size_t row = 0; row < args->rows; row += TILE_ROWS) {
            size_t rows = min_size(TILE_ROWS, args->rows - row);
            float *out = args->out + row * args->out_stride + panel * panel_outputs;
            s.rows = args->packed + row * s.row_bytes;
            if (wide && rows == TILE_ROWS && s.ahead_step_bytes * BURST_STEPS <= CACHE_LINE)
                multiply_full(&s);
            else if (WIDE_STRIP > PANEL_COLUMNS && wide)
                multiply_wide(rows, &s);
            else
                multiply_narrow(rows, &s);
            for (size_t r = 0; r < rows; r++)
                for (size_t p = 0; p < panels; p++)
                    finish_panel(out + r * args->out_stride + p * panel_outputs,
                                 &s.results[r][p * PANEL_COLUMNS], args->epilogue);
        }
    }
}

void PER_ISA(gander_fill_matmul)(gander_kernels *kernels) { kernels->matmul = matmul; }
