/* A chunk of the delta rule, on the matrix unit. With S the state, b the gates, P the decay so far,
 * D the decay between two rows, and o elementwise:
 *
 *     A = I + diag(b) strictlower(D o K K')
 *     U = inv(A) diag(b) (V - diag(P) K S)
 *     Y = diag(P) Q S + (D o Q K') U
 *     S = P[last] S + K' diag(D[last]) U
 *
 * Products read TF32 operands from L1, but sums and the state stay fp32. */
#include "tensix/card/compute.h"

enum { T0 = 0, T1 = TILE_LINES, T2 = 2 * T1, T3 = 3 * T1, T4 = 4 * T1, T5 = 5 * T1 };
enum { BATCH = 4 }; /* tiles in half of Dst */
enum { FACTORS = T4, WEIGHTS = T5, ROW_GATES = DST_LINES - TILE_LINES };

typedef struct {
    descriptor *d;
    delta_page in;
    uint32_t work, key_tiles, value_tiles;
} chunk;

static uint32_t work_tile(const chunk *c, uint32_t tile) { return c->work + tile * TILE_BYTES; }
static uint32_t ratios_of(const chunk *c) { return c->in.gates + LINE_BYTES; }

static void save(const chunk *c, uint32_t tile, uint32_t line)
{
    pack(work_tile(c, tile), line, TILE_LINES);
}

static void load_row_gates(const chunk *c)
{
    unpack(ROW_GATES, ratios_of(c) + TILE_BYTES, TILE_LINES);
}

/* ---- Norms ---- */

/* FACTORS = scale / sqrt(the sum of each row's squares + epsilon) */
static void find_row_factors(uint32_t from, uint32_t tiles, uint32_t epsilon, uint32_t scale)
{
    for (uint32_t first = 0; first < tiles; first += BATCH) {
        const uint32_t lines = least(BATCH, tiles - first) * TILE_LINES;
        unpack(T0, from + first * TILE_BYTES, lines);
        EACH_GROUP (TILE) {
            if (first)
                load(L0, FACTORS);
            else
                move(L0, ZERO);
            for (uint32_t tile = T0; tile < lines; tile += TILE_LINES)
                EACH_QUARTER (j)
                    load(L4, tile + in_tile(j)), mad(L0, L4, L4, L0);
            store(FACTORS, L0);
        }
    }
    EACH_GROUP (TILE) {
        load(L0, FACTORS), sum_along_rows(L0);
        inverse_root(L0, epsilon, scale), store(FACTORS, L0);
    }
}

static void scale_keys(const chunk *c, uint32_t to, uint32_t from, uint32_t scale)
{
    if (c->d->flags & L2_NORM) {
        find_row_factors(from, c->key_tiles, L2_EPSILON_BITS, scale);
    } else {
        splat_bits(L0, scale);
        EACH_GROUP (TILE)
            store(FACTORS, L0);
    }
    for (uint32_t first = 0; first < c->key_tiles; first += BATCH) {
        const uint32_t lines = least(BATCH, c->key_tiles - first) * TILE_LINES;
        unpack(T0, from + first * TILE_BYTES, lines);
        for (uint32_t tile = T0; tile < lines; tile += TILE_LINES)
            scale_rows(tile, FACTORS);
        pack(work_tile(c, to + first), T0, lines);
    }
}

static void weigh_columns(uint32_t tile, uint32_t weights)
{
    EACH_QUARTER (j)
        load(L4 + j, weights + in_spread(j));
    EACH_GROUP (TILE) {
        EACH_QUARTER (j)
            load(j, tile + in_tile(j)), mul(j, j, L4 + j);
        EACH_QUARTER (j)
            store(tile + in_tile(j), j);
    }
}

/* The output's norm and gate, on two tiles and their gates at a time. */
static void finish_output(const chunk *c, uint32_t out)
{
    descriptor *d = c->d;
    if (d->weights) {
        unpack(T0, c->in.weights, d->value_size / LINE);
        spread_lines(WEIGHTS, T0, d->value_size / LINE);
        find_row_factors(work_tile(c, WORK_OUT), c->value_tiles, d->epsilon, ONE_BITS);
    }
    for (uint32_t first = 0; first < c->value_tiles; first += 2) {
        const uint32_t tiles = least(2, c->value_tiles - first), lines = tiles * TILE_LINES;
        unpack(T0, work_tile(c, WORK_OUT + first), lines);
        for (uint32_t t = 0; d->weights && t < tiles; t++) {
            scale_rows(t * TILE_LINES, FACTORS);
            weigh_columns(t * TILE_LINES, WEIGHTS + (first + t) * 2 * GROUP_LINES);
        }
        if (d->side) {
            unpack(T2, c->in.gate + first * TILE_BYTES, lines);
            apply_gate(T0, T2, lines);
        }
        pack(out + first * TILE_BYTES, T0, lines);
    }
}

/* ---- Within the chunk ---- */

/* Leaves I - A in T0, with whatever above the diagonal and on it. */
static void compare_keys(const chunk *c)
{
    clear_tile(T0), clear_tile(T1);
    for (uint32_t t = 0; t < c->key_tiles; t++) {
        add_product(T0, work_tile(c, WORK_K + t), work_tile(c, WORK_K + t), TRANSPOSED);
        add_product(T1, work_tile(c, WORK_Q + t), work_tile(c, WORK_K + t), TRANSPOSED);
    }
    unpack(T2, ratios_of(c), TILE_LINES);
    load_row_gates(c);
    multiply_lines(T0, T2, TILE_LINES), multiply_lines(T1, T2, TILE_LINES);
    save(c, WORK_SCORES, T1);
    EACH_GROUP (TILE)
        load(L0, ROW_GATES + in_tile(ROW_BETA)), sub(L0, ZERO, L0), store(FACTORS, L0);
    scale_rows(T0, FACTORS);
}

/* Newton's step X += X (I - A X), from X = 2I - A, is exact after four. But for repeated keys its
 * sums pass 1e8 on the way, which TF32 cannot cancel. So each step sees A only within blocks twice
 * as large as the last. It is then exact at once, and X is always a true, bounded inverse. Its
 * residual is -N X, where N is the part of A that the larger blocks add. */
static void invert(const chunk *c)
{
    const uint32_t x = T1, part = T2, residual = T3;
    for (uint32_t level = 0; level < INVERSE_LEVELS; level++) {
        unpack(part, constant_at(QUARTER_TILES + level), TILE_LINES);
        multiply_lines(part, T0, TILE_LINES);
        if (level) {
            save(c, WORK_LEFT, part);
            clear_tile(residual);
            add_product(residual, work_tile(c, WORK_LEFT), work_tile(c, WORK_INVERSE), AS_IS);
            save(c, WORK_RIGHT, residual);
            add_product(x, work_tile(c, WORK_INVERSE), work_tile(c, WORK_RIGHT), AS_IS);
        } else {
            unpack(x, constant_at(IDENTITY_TILE), TILE_LINES);
            EACH_VECTOR (TILE_LINES)
                load(L0, x), load(L1, part), add(L0, L0, L1), store(x, L0);
        }
        save(c, WORK_INVERSE, x);
    }
}

/* Only the right operand can be transposed as it is read. */
static void transpose_keys(const chunk *c)
{
    for (uint32_t t = 0; t < c->key_tiles; t++) {
        clear_tile(t * TILE_LINES);
        add_product(t * TILE_LINES, constant_at(IDENTITY_TILE), work_tile(c, WORK_K + t),
                    TRANSPOSED);
    }
    pack(work_tile(c, WORK_K_TRANSPOSED), T0, c->key_tiles * TILE_LINES);
}

/* ---- Against the state ---- */

/* Saves this band's tile of Y, and leaves diag(D[last]) U in WORK_RIGHT. */
static void read_band(const chunk *c, const state_band *band, uint32_t index)
{
    const uint32_t u = T0, y = T1, v = T2;
    clear_tile(u), clear_tile(y);
    for (uint32_t t = 0; t < c->key_tiles; t++) {
        add_product(u, work_tile(c, WORK_K + t), band->from + t * TILE_BYTES, AS_IS);
        add_product(y, work_tile(c, WORK_Q + t), band->from + t * TILE_BYTES, AS_IS);
    }
    unpack(v, c->in.v + index * TILE_BYTES, TILE_LINES);
    load_row_gates(c);
    scale_rows(y, ROW_GATES + in_tile(ROW_DECAY_SO_FAR));
    EACH_GROUP (TILE) {
        load(L4, ROW_GATES + in_tile(ROW_BETA)), load(L5, ROW_GATES + in_tile(ROW_FORGETTING));
        EACH_QUARTER (j) {
            load(L0, v + in_tile(j)), load(L1, u + in_tile(j));
            mul(L0, L0, L4), mad(L0, L1, L5, L0), store(v + in_tile(j), L0);
        }
    }
    save(c, WORK_RIGHT, v);

    clear_tile(u);
    add_product(u, work_tile(c, WORK_INVERSE), work_tile(c, WORK_RIGHT), AS_IS);
    save(c, WORK_RIGHT, u);
    add_product(y, work_tile(c, WORK_SCORES), work_tile(c, WORK_RIGHT), AS_IS);
    save(c, WORK_OUT + index, y);
    scale_rows(u, ROW_GATES + in_tile(ROW_DECAY_TO_END));
    save(c, WORK_RIGHT, u);
}

static void update_band(const chunk *c, const state_band *band)
{
    unpack(T0, band->from, c->key_tiles * TILE_LINES);
    splat_bits(L4, peek(c->in.gates + 4 * GATE_DECAY));
    EACH_GROUP (c->key_tiles *TILE_LINES) {
        load(L0, T0), load(L1, T0 + ODD);
        mul(L0, L0, L4), mul(L1, L1, L4);
        store(T0, L0), store(T0 + ODD, L1);
    }
    for (uint32_t t = 0; t < c->key_tiles; t++)
        add_product(t * TILE_LINES, work_tile(c, WORK_K_TRANSPOSED + t), work_tile(c, WORK_RIGHT),
                    AS_IS);
    save_tiles(band, 0, T0, c->key_tiles);
}

void delta_chunk(worker *w, descriptor *d, delta_page in, uint32_t step)
{
    const chunk c = {d, in, w->placement.starts[WORK], d->key_size / TILE, d->value_size / TILE};
    scale_keys(&c, WORK_Q, in.q, d->scale);
    scale_keys(&c, WORK_K, in.k, ONE_BITS);
    compare_keys(&c);
    invert(&c);
    transpose_keys(&c);
    for (uint32_t index = 0; index < c.value_tiles; index++) {
        const state_band band = open_band(w, step, index);
        read_band(&c, &band, index);
        update_band(&c, &band);
        close_band(w, &band);
    }
    finish_output(&c, reserve_page(w, OUTPUTS));
    hand_on(w, OUTPUTS);
}
