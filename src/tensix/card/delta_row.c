/* One row of the delta rule, on the vector unit and so wholly in fp32.
 *
 * A vector of the state is four keys by eight values. So k and q are kept with each number repeated
 * along a line, and v and the update with each line repeated down a group. */
#include "tensix/card/compute.h"

/* Lines of Dst. The state's tiles come first, then a line for each key: k in its even columns, and
 * q in its odd ones. */
enum {
    VALUES = DST_LINES - 2 * TILE_LINES, /* spread; they become the update */
    SUMS = VALUES + TILE_LINES,          /* laid out likewise, and yet to be summed down a group */
    BAND_LINES = 2 * GROUP_LINES,        /* of either */
};

/* The same lines before the state's tiles come, and after they have gone. */
enum { PLAIN_LINES = MAX_SIZE / LINE };
enum { FIRST = 0, SECOND = PLAIN_LINES, MASKS = 2 * PLAIN_LINES, PAIRS = 3 * PLAIN_LINES };

static uint32_t keys_line(descriptor *d)
{
    return VALUES - whole_groups(d->key_size / LINE) * LINE;
}

/* x *= scale / sqrt(sum x^2 + epsilon). Lines past the head's must be zeroes. */
static void normalise(uint32_t x, uint32_t lines, bool norm, uint32_t epsilon, uint32_t scale)
{
    if (norm) {
        move(L0, ZERO);
        EACH_VECTOR (lines)
            load(L4, x), mad(L0, L4, L4, L0);
        sum_along_rows(L0);
        sum_down_columns();
        inverse_root(L0, epsilon, scale);
    } else {
        splat_bits(L0, scale);
    }
    EACH_VECTOR (lines)
        load(L4, x), mul(L4, L4, L0), store(x, L4);
}

/* Each row of a vector repeats after 2 * distance lanes. `low` repeats the first half of those, and
 * `high` the second. Overwrites L4 to L7. */
INLINE void halve_period(reg low, reg high, uint32_t from, uint32_t distance)
{
    const reg x = L4, turned = L5, in_low = L6, in_high = L7;
    const uint32_t masks = MASKS + distance / 2 * GROUP_LINES;
    load(x, from), load(in_low, masks), load(in_high, masks + ODD);
    rotate_columns(turned, x, distance);
    mul(low, x, in_low), mul(high, x, in_high);
    mad(low, turned, in_high, low), mad(high, turned, in_low, high);
}

/* Repeats each of 64 numbers along a line of its own. */
static void spread_keys(uint32_t to, uint32_t from)
{
    UNROLL
    for (uint32_t odd = 0; odd <= ODD; odd += ODD) {
        const uint32_t pairs = PAIRS + odd;
        halve_period(L0, L1, from + odd, 4);
        store(pairs, L0), store(pairs + 2 * GROUP_LINES, L1);
        halve_period(L0, L1, pairs, 2);
        halve_period(L2, L3, pairs + 2 * GROUP_LINES, 2);
        EACH_QUARTER (j)
            store(pairs + j * GROUP_LINES, j);
    }
    UNROLL
    for (uint32_t line = 0; line < LINE; line += GROUP_LINES) {
        halve_period(L0, L2, PAIRS + line, 1);
        halve_period(L1, L3, PAIRS + line + ODD, 1);
        transpose();
        EACH_QUARTER (j)
            store(to + j * LINE + line, j);
    }
}

static void read_operands(descriptor *d, delta_page in)
{
    unpack(FIRST, in.v, d->value_size / LINE);
    spread_lines(VALUES, FIRST, d->value_size / LINE);
    clear_tile(SUMS);

    const uint32_t lines = d->key_size / LINE, padded = whole_groups(lines);
    if (padded > lines)
        clear_tile(FIRST);
    unpack(FIRST, in.k, lines);
    unpack(SECOND, in.q, lines);
    unpack(MASKS, constant_at(PERIOD_TILE), 3 * GROUP_LINES);
    normalise(FIRST, padded, d->flags & L2_NORM, L2_EPSILON_BITS, ONE_BITS);
    normalise(SECOND, padded, d->flags & L2_NORM, L2_EPSILON_BITS, d->scale);
    for (uint32_t line = 0; line < lines; line += GROUP_LINES) {
        spread_keys(keys_line(d) + line * LINE, FIRST + line);
        spread_keys(keys_line(d) + line * LINE + ODD, SECOND + line);
    }
}

/* Some tiles of one band, at the start of Dst. */
typedef struct {
    uint32_t tiles;
    uint32_t keys; /* the first one's line */
    uint32_t band; /* its offset in VALUES and SUMS */
} batch;

/* As in_tile, but the last quarter also moves the cursor to the next group, which saves a cycle. */
INLINE uint32_t passing(uint32_t quarter)
{
    return in_tile(quarter) + (quarter == 3 ? THEN_NEXT_GROUP : 0);
}

/* sums += x' S, where x is k, or with ODD, q. */
INLINE void add_readings(batch b, uint32_t x)
{
    EACH_QUARTER (j)
        load(j, SUMS + b.band + in_spread(j));
    for (uint32_t t = 0; t < b.tiles; t++) {
        UNROLL
        for (uint32_t line = 0; line < TILE; line += GROUP_LINES) {
            load(L4, b.keys + x + t * TILE);
            EACH_QUARTER (j)
                load(L5 + j % 2, t * TILE_LINES + passing(j)), mad(j, L5 + j % 2, L4, j);
        }
        rewind_cursor();
    }
    EACH_QUARTER (j)
        store(SUMS + b.band + in_spread(j), j);
}

/* update = beta (v - decay k' S), and the sums start again. */
INLINE void find_update(uint32_t band, uint32_t decay, uint32_t beta)
{
    EACH_QUARTER (j)
        load(j, SUMS + band + in_spread(j)), store(SUMS + band + in_spread(j), ZERO);
    sum_down_columns();
    splat_bits(L6, decay), splat_bits(L7, beta);
    EACH_QUARTER (j) {
        load(L4, VALUES + band + in_spread(j));
        msub(j, L6, j, L4), mul(j, j, L7);
        store(VALUES + band + in_spread(j), j);
    }
}

/* S = decay S + k update'. Two vectors go side by side, since a product takes two cycles. */
INLINE void update_state(batch b, uint32_t decay)
{
    EACH_QUARTER (j)
        load(j, VALUES + b.band + in_spread(j));
    splat_bits(L7, decay);
    for (uint32_t t = 0; t < b.tiles; t++) {
        const uint32_t tile = t * TILE_LINES;
        UNROLL
        for (uint32_t line = 0; line < TILE; line += GROUP_LINES) {
            load(L4, b.keys + t * TILE);
            UNROLL
            for (uint32_t j = 0; j < 4; j += 2) {
                load(L5, tile + in_tile(j)), load(L6, tile + in_tile(j + 1));
                mul(L5, L5, L7), mul(L6, L6, L7);
                mad(L5, L4, j, L5), mad(L6, L4, j + 1, L6);
                store(tile + in_tile(j), L5), store(tile + passing(j + 1), L6);
            }
        }
        rewind_cursor();
    }
}

/* Up to 128 keys, a band stays in Dst for both passes. */
static void step_band(descriptor *d, const state_band *band, uint32_t index, uint32_t gates)
{
    const uint32_t decay = peek(gates + 4 * GATE_DECAY), beta = peek(gates + 4 * GATE_BETA);
    const uint32_t tiles = d->key_size / TILE, keys = keys_line(d), room = keys / TILE_LINES;
    for (uint32_t t = 0; t < tiles; t += room) {
        const batch b = {least(room, tiles - t), keys + t * TILE, index * BAND_LINES};
        unpack(0, band->from + t * TILE_BYTES, b.tiles * TILE_LINES);
        add_readings(b, 0);
    }
    find_update(index * BAND_LINES, decay, beta);
    for (uint32_t t = 0; t < tiles; t += room) {
        const batch b = {least(room, tiles - t), keys + t * TILE, index * BAND_LINES};
        if (tiles > room)
            unpack(0, band->from + t * TILE_BYTES, b.tiles * TILE_LINES);
        update_state(b, decay);
        save_tiles(band, t, 0, b.tiles);
        add_readings(b, ODD);
    }
}

void delta_row(worker *w, descriptor *d, delta_page in, uint32_t step)
{
    read_operands(d, in);
    for (uint32_t index = 0; index < d->value_size / TILE; index++) {
        const state_band band = open_band(w, step, index);
        step_band(d, &band, index, in.gates);
        close_band(w, &band);
    }

    const uint32_t lines = d->value_size / LINE, padded = whole_groups(lines);
    gather_lines(FIRST, SUMS, lines);
    if (d->weights) {
        normalise(FIRST, padded, true, d->epsilon, ONE_BITS);
        unpack(SECOND, in.weights, lines);
        multiply_lines(FIRST, SECOND, padded);
    }
    if (d->side) {
        unpack(SECOND, in.gate, lines);
        apply_gate(FIRST, SECOND, padded);
    }
    send(w, OUTPUTS, FIRST, padded);
}
