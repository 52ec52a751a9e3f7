#include "tensix/layouts.h"

#include "kernels/scalars.h"

#define TILE_FLOATS ((size_t)TILE * TILE)

static size_t in_strips(size_t height, size_t row, size_t column)
{
    return (column / LINE * height + row) * LINE + column % LINE;
}

static bool constant_bit(size_t tile, size_t row, size_t column)
{
    if (tile >= SHIFT_TILES) {
        const size_t distance = 1 + (tile - SHIFT_TILES) / 2, before = (tile - SHIFT_TILES) % 2;
        return column + distance == row + before * TILE;
    }
    if (tile >= QUARTER_TILES)
        return row > column && (row ^ column) >> (tile - QUARTER_TILES) == 1;
    if (tile == PERIOD_TILE)
        return (column / 2 >> row / GROUP_LINES) % 2 == column % 2;
    return tile == IDENTITY_TILE ? row == column : tile == STAIR_TILE && column < LINE;
}

void gander_tensix_constants(float *tiles)
{
    for (size_t tile = 0; tile < CONSTANT_TILES; tile++, tiles += TILE_FLOATS)
        for (size_t row = 0; row < TILE; row++)
            for (size_t column = 0; column < TILE; column++)
                tiles[in_strips(TILE, row, column)] = constant_bit(tile, row, column);
}

void gander_tensix_retile_state(float *to, const float *from, const gander_delta_args *d,
                                bool into_tiles)
{
    const size_t keys = d->key_size, values = d->value_size;
    for (size_t head = 0; head < state_floats(d); head += keys * values)
        for (size_t v = 0; v < values; v++)
            for (size_t k = 0; k < keys; k++) {
                const size_t plain = head + (d->keys_first ? k * values + v : v * keys + k);
                const size_t tiled = head + (v / TILE * (keys / TILE) + k / TILE) * TILE_FLOATS +
                                     in_strips(TILE, k % TILE, v % TILE);
                to[into_tiles ? tiled : plain] = from[into_tiles ? plain : tiled];
            }
}

static float *cell(const tensix_matrix *m, size_t row, size_t column)
{
    const size_t within = row % m->height;
    return m->data + (row - within) * m->columns + in_strips(m->height, within, column);
}

void gander_tensix_put_heads(const tensix_matrix *m, size_t column, const gander_tensor *t,
                             gander_range heads, size_t size)
{
    for (size_t row = 0; row < m->rows.count; row++)
        for (size_t head = heads.first; head < range_end(heads); head++) {
            const void *from = tensor_at(t, m->rows.first + row, head);
            for (size_t i = 0; i < size; i++)
                *cell(m, row, column + head * size + i) =
                    value_at(t->type, element_at(from, t->type, i));
        }
}

void gander_tensix_get_heads(const gander_tensor *t, const tensix_matrix *m, gander_range heads,
                             size_t size)
{
    for (size_t row = 0; row < m->rows.count; row++)
        for (size_t head = heads.first; head < range_end(heads); head++) {
            void *to = tensor_at(t, m->rows.first + row, head);
            for (size_t i = 0; i < size; i++)
                set_value_at(t->type, element_at(to, t->type, i), *cell(m, row, head * size + i));
        }
}

static void put_row_gate(float *tile, size_t which, size_t row, float value)
{
    for (size_t column = which % 2; column < LINE; column += 2)
        tile[in_strips(TILE, row, which / 2 * LINE + column)] = value;
}

/* The decays are running products, never quotients, which strong decay would make 0 / 0. */
void gander_tensix_put_gates(float *gates, const gander_delta_args *d, size_t head,
                             gander_range rows, bool chunked)
{
    const decay_gate gate = decay_gate_of(d, head);
    float since[TILE], so_far = 1;
    for (size_t t = 0; t < rows.count; t++) {
        const float decay =
            decay_from(gate, value_at(d->g.type, tensor_at(&d->g, rows.first + t, head)));
        float beta = value_at(d->beta.type, tensor_at(&d->beta, rows.first + t, head));
        if (d->beta_sigmoid != 0)
            beta = d->beta_sigmoid / (1 + expf(-beta));
        gates[GATE_DECAY] = so_far = unless_negligible(so_far * decay);
        gates[GATE_BETA] = beta;
        if (!chunked)
            return;

        float *ratios = gates + LINE, *row_gates = ratios + TILE_FLOATS;
        for (size_t s = 0; s <= t; s++)
            ratios[in_strips(TILE, t, s)] = since[s] =
                s == t ? 1 : unless_negligible(since[s] * decay);
        put_row_gate(row_gates, ROW_BETA, t, beta);
        put_row_gate(row_gates, ROW_DECAY_SO_FAR, t, so_far);
        put_row_gate(row_gates, ROW_FORGETTING, t, -beta * so_far);
    }
    for (size_t t = 0; t < rows.count; t++)
        put_row_gate(gates + LINE + TILE_FLOATS, ROW_DECAY_TO_END, t, since[t]);
}
