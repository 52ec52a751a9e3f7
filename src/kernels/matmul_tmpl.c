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
    const uint8_t *prefetch;
    size_t prefetch_bytes;
    _Alignas(CACHE_LINE) float results[TILE_ROWS][WIDE_STRIP];
} strip;

static ALWAYS_INLINE void multiply_bf16(size_t rows, size_t vectors, strip *s, size_t column,
                                        tile_operands *operands)
{
    tile_sums sums;
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            sums[r][v] = vf_splat(0);
    }
    operands->steps = s->format->depth / 2;
    tile_multiply(sums, DOT_BF16, rows, vectors, true, operands);
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            vf_store(&s->results[r][column + v * VF_LANES], sums[r][v]);
    }
}

static ALWAYS_INLINE void multiply_q8(size_t rows, size_t vectors, strip *s, size_t column,
                                      tile_operands *operands)
{
    const size_t depth = s->format->depth, width = s->format->scale_width;
    const uint8_t *group = s->rows + depth;
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            vf_store(&s->results[r][column + v * VF_LANES], vf_splat(0));
    }
    for (size_t at = 0; at < depth; at += width, group += sizeof(gander_group)) {
        tile_sums sums;
        operands->a = s->rows + at;
        operands->steps = min_size(width, depth - at) / STEP_BYTES;
        operands->correction = group + offsetof(gander_group, correction);
        tile_multiply(sums, DOT_I8, rows, vectors, true, operands);

        const uint8_t *scales = operands->b + operands->steps * PANEL_STEP_BYTES;
        UNROLL
        for (size_t r = 0; r < rows; r++) {
            float row_scale = ((const gander_group *)(group + r * operands->a_row_bytes))->scale;
            UNROLL
            for (size_t v = 0; v < vectors; v++) {
                vf scale = vf_load(scales + tile_column_offset(v * VF_LANES, s->panel_bytes));
                float *result = &s->results[r][column + v * VF_LANES];
                vf_store(result, vf_fma(sums[r][v], scale * row_scale, vf_load(result)));
            }
        }
        operands->b = scales + PANEL_STEP_BYTES;
    }
}

static ALWAYS_INLINE void multiply_strip(size_t rows, size_t columns, strip *s)
{
    const size_t vectors = min_size(TILE_VECTORS, columns / VF_LANES);
    for (size_t column = 0; column < columns; column += vectors * VF_LANES) {
        tile_operands operands = {
            .a = s->rows,
            .a_row_bytes = s->row_bytes,
            .b = s->panels + column * STEP_BYTES,
            .b_step_bytes = PANEL_STEP_BYTES,
            .b_panel_bytes = s->panel_bytes,
            .prefetch = s->prefetch,
            .prefetch_bytes = s->prefetch_bytes,
        };
        if (s->format->type == GANDER_TYPE_BF16)
            multiply_bf16(rows, vectors, s, column, &operands);
        else
            multiply_q8(rows, vectors, s, column, &operands);
        s->prefetch = operands.prefetch;
    }
}

static __attribute__((noinline)) void multiply_narrow(size_t rows, strip *s)
{
    WITH_CONSTANT_ROWS(rows, multiply_strip, PANEL_COLUMNS, s)
}

static __attribute__((noinline)) void multiply_wide(size_t rows, strip *s)
{
    WITH_CONSTANT_ROWS(rows, multiply_strip, WIDE_STRIP, s)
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
    const size_t end = args->panels.first + args->panels.count;
    const size_t panel_outputs = PANEL_COLUMNS / (args->epilogue == GANDER_SWIGLU ? 2 : 1);
    strip s;
    s.format = format;
    s.row_bytes = format_row_bytes(format);
    s.panel_bytes = format_panel_bytes(format);

    for (size_t panel = args->panels.first, panels; panel < end; panel += panels) {
        /* A few rows wait on memory, which is fastest as one stream. More rows reuse a strip from
         * the cache, and fetch the next one a little at each step. */
        panels = row_tiles == 1 ? 1 : min_size(WIDE_STRIP / PANEL_COLUMNS, end - panel);
        s.panels = args->matrix->panels + panel * s.panel_bytes;
        s.prefetch = s.panels + (row_tiles == 1 ? STREAM_LEAD_BYTES : panels * s.panel_bytes);
        s.prefetch_bytes =
            div_up(min_size(TILE_COLUMNS, panels * PANEL_COLUMNS) * STEP_BYTES, row_tiles);

        for (size_t row = 0; row < args->rows; row += TILE_ROWS) {
            size_t rows = min_size(TILE_ROWS, args->rows - row);
            float *out = args->out + row * args->out_stride + panel * panel_outputs;
            s.rows = args->packed + row * s.row_bytes;
            if (WIDE_STRIP > PANEL_COLUMNS && panels > 1)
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
