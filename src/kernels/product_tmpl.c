#include "kernels/product.h"

#include "kernels/tile.h"

static ALWAYS_INLINE void product_tile(size_t rows, size_t vectors, dot_kind kind, tile_fetch fetch,
                                       const product_args *p, size_t row, size_t column)
{
    const size_t a_row_bytes = p->a_stride * (kind == DOT_BF16 ? sizeof(operand) : sizeof(float));
    float *c = p->c + row * p->c_stride + column;
    const size_t c_stride = p->c_stride;
    tile_sums sums;
    EACH_SUM (r, rows, v, vectors)
        sums[r][v] = vf_splat(0);
    if (p->keep) {
        EACH_SUM (r, rows, v, vectors)
            sums[r][v] =
                vf_load(c + r * c_stride + v * VF_LANES) * p->keep[(row + r) * p->keep_stride];
    }

    const size_t block_stride = p->b_block_stride ? p->b_block_stride : VALUE_BLOCK;
    const size_t b_column = column / VALUE_BLOCK * block_stride + column % VALUE_BLOCK;
    const size_t part_steps = p->part_steps ? p->part_steps : p->steps;
    tile_operands operands = {
        .a = (const uint8_t *)p->a + row * a_row_bytes,
        .a_row_bytes = a_row_bytes,
        .b_step_bytes = p->b_stride * STEP_BYTES,
        .b_panel_bytes = PANEL_STEP_BYTES,

    };
    for (size_t part = 0, step = 0; step < p->steps; part++, step += part_steps) {
        operands.b = (const uint8_t *)p->b[part] + b_column * STEP_BYTES;
        if (fetch)
            operands.ahead = (const uint8_t *)p->ahead[part] + column * part_steps * STEP_BYTES;
        tile_multiply(sums, kind, rows, vectors, fetch, &operands,
                      min_size(part_steps, p->steps - step));
    }
    EACH_SUM (r, rows, v, vectors)
        vf_store(c + r * c_stride + v * VF_LANES, sums[r][v]);
}

static ALWAYS_INLINE void product_rows(size_t rows, dot_kind kind, tile_fetch fetch,
                                       const product_args *p, size_t row, gander_range columns)
{
    const size_t vectors = tile_vectors(rows), end = range_end(columns);
    size_t column = columns.first;
    for (; column + vectors * VF_LANES <= end; column += vectors * VF_LANES)
        product_tile(rows, vectors, kind, fetch, p, row, column);
    for (; vectors > 2 && rows > 2 && column + 2 * VF_LANES <= end; column += 2 * VF_LANES)
        product_tile(rows, 2, kind, fetch, p, row, column);
    for (; column < end; column += VF_LANES)
        product_tile(rows, 1, kind, fetch, p, row, column);
}

static ALWAYS_INLINE void some_rows(dot_kind kind, tile_fetch fetch, const product_args *p,
                                    size_t row, gander_range columns)
{
    WITH_CONSTANT_ROWS(min_size(FLOAT_TILE_ROWS, p->rows - row), FLOAT_TILE_ROWS, product_rows,
                       kind, fetch, p, row, columns)
}

static ALWAYS_INLINE void tall_tiles(dot_kind kind, const product_args *p, size_t row,
                                     gander_range columns)
{
    const bool room_for_two = 2 * BAND_ROWS <= (size_t)FLOAT_TILE_ROWS * TILE_VECTORS;
    size_t column = columns.first;
    for (; room_for_two && column + 2 * VF_LANES <= range_end(columns); column += 2 * VF_LANES)
        product_tile(BAND_ROWS, 2, kind, FETCH_NOTHING, p, row, column);
    for (; column < range_end(columns); column += VF_LANES)
        product_tile(BAND_ROWS, 1, kind, FETCH_NOTHING, p, row, column);
}

/* A block of B stays in the nearest cache while the rows pass over it. The first rows prefetch. */
static ALWAYS_INLINE void product(dot_kind kind, const product_args *p)
{
    const size_t block = MAX_TILE_VECTORS * VF_LANES;
    for (size_t column = 0; column < p->columns; column += block) {
        const gander_range columns = {column, min_size(block, p->columns - column)};
        size_t row = 0;
        /* A narrow block needs taller tiles to keep enough sums in flight. */
        for (; columns.count < block && row + BAND_ROWS <= p->rows; row += BAND_ROWS)
            tall_tiles(kind, p, row, columns);
        for (; row < p->rows; row += FLOAT_TILE_ROWS) {
            if (kind == DOT_BF16 && p->ahead && !row)
                some_rows(kind, FETCH_ALL, p, row, columns);
            else
                some_rows(kind, FETCH_NOTHING, p, row, columns);
        }
    }
}

void multiply_f32(const product_args *args) { product(DOT_F32, args); }
void multiply_bf16(const product_args *args) { product(DOT_BF16, args); }
