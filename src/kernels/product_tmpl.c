#include "kernels/product.h"

#include "kernels/tile.h"

static ALWAYS_INLINE void product_tile(size_t rows, size_t vectors, dot_kind kind,
                                       const product_args *p, size_t row, size_t column)
{
    float *c = p->c + row * p->c_stride + column;
    const size_t c_stride = p->c_stride;
    tile_sums sums;
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            sums[r][v] = vf_splat(0);
    }
    if (p->keep) {
        UNROLL
        for (size_t r = 0; r < rows; r++) {
            float keep = p->keep[(row + r) * p->keep_stride];
            UNROLL
            for (size_t v = 0; v < vectors; v++)
                sums[r][v] = vf_load(c + r * c_stride + v * VF_LANES) * keep;
        }
    }

    size_t block_stride = p->b_block_stride ? p->b_block_stride : PRODUCT_BLOCK;
    size_t b_column = column / PRODUCT_BLOCK * block_stride + column % PRODUCT_BLOCK;
    tile_operands operands = {
        .a = (const uint8_t *)p->a + row * p->a_stride * STEP_BYTES,
        .a_row_bytes = p->a_stride * STEP_BYTES,
        .b = (const uint8_t *)p->b + b_column * STEP_BYTES,
        .b_step_bytes = p->b_stride * STEP_BYTES,
        .b_panel_bytes = PANEL_STEP_BYTES,
        .steps = p->steps,
    };
    tile_multiply(sums, kind, rows, vectors, false, &operands);

    UNROLL
    for (size_t r = 0; r < rows; r++) {
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            vf_store(c + r * c_stride + v * VF_LANES, sums[r][v]);
    }
}

static ALWAYS_INLINE void product_columns(size_t vectors, dot_kind kind, const product_args *p,
                                          size_t column)
{
    for (size_t row = 0; row < p->rows; row += TILE_ROWS) {
        WITH_CONSTANT_ROWS(min_size(TILE_ROWS, p->rows - row), product_tile, vectors, kind, p, row,
                           column)
    }
}

static ALWAYS_INLINE void product(dot_kind kind, const product_args *p)
{
    size_t column = 0;
    for (; column + TILE_COLUMNS <= p->columns; column += TILE_COLUMNS)
        product_columns(TILE_VECTORS, kind, p, column);
    for (; TILE_COLUMNS > 16 && column < p->columns; column += VF_LANES)
        product_columns(1, kind, p, column);
}

void PER_ISA(gander_product_f32)(const product_args *args) { product(DOT_F32, args); }
void PER_ISA(gander_product_bf16)(const product_args *args) { product(DOT_BF16, args); }
