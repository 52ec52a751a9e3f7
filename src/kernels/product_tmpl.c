#include "kernels/product.h"

#include "kernels/tile.h"

typedef struct {
    dot_kind kind;
    tile_fetch fetch;
    const uint8_t *ahead;
    int ahead_shift; /* tiles of rows share the fetching */
} product_mode;

static ALWAYS_INLINE void product_tile(size_t rows, size_t vectors, product_mode *mode,
                                       const product_args *p, size_t row, size_t column)
{
    const size_t a_row_bytes =
        p->a_stride * (mode->kind == DOT_BF16 ? sizeof(operand) : sizeof(float));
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

    size_t block_stride = p->b_block_stride ? p->b_block_stride : VALUE_BLOCK;
    size_t b_column = column / VALUE_BLOCK * block_stride + column % VALUE_BLOCK;
    tile_operands operands = {
        .a = (const uint8_t *)p->a + row * a_row_bytes,
        .a_row_bytes = a_row_bytes,
        .b = (const uint8_t *)p->b + b_column * STEP_BYTES,
        .b_step_bytes = p->b_stride * STEP_BYTES,
        .b_panel_bytes = PANEL_STEP_BYTES,
        .ahead = mode->ahead,
        .ahead_step_bytes = vectors * sizeof(vi) >> mode->ahead_shift,
    };
    tile_multiply(sums, mode->kind, rows, vectors, mode->fetch, &operands, p->steps);
    mode->ahead = operands.ahead;
    EACH_SUM (r, rows, v, vectors)
        vf_store(c + r * c_stride + v * VF_LANES, sums[r][v]);
}

static ALWAYS_INLINE void product_rows(size_t rows, product_mode *mode, const product_args *p,
                                       size_t row, gander_range columns)
{
    const size_t vectors = tile_vectors(rows), end = columns.first + columns.count;
    size_t column = columns.first;
    for (; column + vectors * VF_LANES <= end; column += vectors * VF_LANES)
        product_tile(rows, vectors, mode, p, row, column);
    for (; vectors * VF_LANES > 16 && column < end; column += VF_LANES)
        product_tile(rows, 1, mode, p, row, column);
}

/* A block of B stays in the nearest cache while the rows pass over it. */
static ALWAYS_INLINE void product(dot_kind kind, tile_fetch fetch, const product_args *p)
{
    product_mode mode = {kind, fetch, p->ahead, p->rows > FLOAT_TILE_ROWS};
    const size_t block = MAX_TILE_VECTORS * VF_LANES;
    for (size_t column = 0; column < p->columns; column += block) {
        gander_range columns = {column, min_size(block, p->columns - column)};
        for (size_t row = 0; row < p->rows; row += FLOAT_TILE_ROWS) {
            WITH_CONSTANT_ROWS(min_size(FLOAT_TILE_ROWS, p->rows - row), FLOAT_TILE_ROWS,
                               product_rows, &mode, p, row, columns)
        }
    }
}

void multiply_f32(const product_args *args) { product(DOT_F32, FETCH_NOTHING, args); }

void multiply_bf16(const product_args *args)
{
    if (args->ahead)
        product(DOT_BF16, FETCH_FAST, args);
    else
        product(DOT_BF16, FETCH_NOTHING, args);
}
