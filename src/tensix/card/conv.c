/* The causal convolution: over rows on the vector unit, and over chunks as a banded product. */
#include "tensix/card/compute.h"

/* Dst holds a whole page. Each output takes the place of its oldest input, which no later row
 * reads. */
void conv_rows(worker *w, descriptor *d)
{
    const uint32_t width = conv_page_channels(d), taps = d->taps;
    const bool linear = d->flags & LINEAR;
    for (uint32_t left = d->count; left; left -= least(width, left)) {
        const uint32_t stride = conv_row_lines(least(width, left)), history = (1 + taps) * stride;
        unpack(0, front_page(w, INPUTS), conv_page_rows(d) * stride);
        let_go(w, INPUTS);
        if (keeps_any_state(w))
            send(w, STATES_OUT, history, (taps - 1 + d->rows) * stride);

        for (uint32_t oldest = history; oldest < history + d->rows * stride; oldest += stride)
            EACH_VECTOR (stride) {
                load(L0, 0);
                for (uint32_t tap = 0; tap < taps * stride; tap += stride)
                    load(L1, stride + tap), load(L2, oldest + tap), mad(L0, L1, L2, L0);
                if (!linear)
                    silu();
                store(oldest, L0);
            }
        send(w, OUTPUTS, history, d->rows * stride);
    }
}

/* Lines of Dst. The first two tiles leave together, as the source of a window. */
enum {
    BEFORE = 0,
    CHUNK = BEFORE + TILE_LINES,
    SHIFTED = CHUNK + TILE_LINES,
    SUM = SHIFTED + TILE_LINES,
    LIVE_ROWS = SUM + TILE_LINES,
    BIAS = LIVE_ROWS + TILE, /* and then each tap's weights, spread */
    SPREAD_LINES = 2 * GROUP_LINES,
};

/* SUM = weights o tile + (the bias at the first tap, and else SUM) */
INLINE void add_tap(uint32_t tile, uint32_t tap, bool first)
{
    EACH_QUARTER (j) {
        load(L2, BIAS + (1 + tap) * SPREAD_LINES + in_spread(j));
        load(L3, BIAS + in_spread(j));
        EACH_GROUP (TILE) {
            if (!first)
                load(L3, SUM + in_tile(j));
            load(L0, tile + in_tile(j)), mad(L0, L0, L2, L3), store(SUM + in_tile(j), L0);
        }
    }
}

static void convolve_chunk(descriptor *d, uint32_t before, uint32_t chunk, uint32_t rows)
{
    add_tap(CHUNK, d->taps - 1u, true);
    for (uint32_t distance = 1; distance < d->taps; distance++) {
        const uint32_t shift = constant_at(SHIFT_TILES + 2 * (distance - 1));
        clear_tile(SHIFTED);
        add_product(SHIFTED, shift, chunk, AS_IS);
        add_product(SHIFTED, shift + TILE_BYTES, before, AS_IS);
        add_tap(SHIFTED, d->taps - 1u - distance, false);
    }
    if (!(d->flags & LINEAR))
        EACH_VECTOR (TILE_LINES)
            load(L0, SUM), silu(), store(SUM, L0);
    if (rows < TILE) {
        unpack(LIVE_ROWS, constant_at(STAIR_TILE) + (TILE - rows) * LINE_BYTES, TILE);
        scale_rows(SUM, LIVE_ROWS);
    }
}

void conv_chunks(worker *w, descriptor *d)
{
    const uint32_t carry = w->placement.starts[CARRY], weight_lines = 2 * (1u + d->taps);
    for (uint32_t channel = 0; channel < d->count; channel += TILE) {
        const uint32_t window = front_page(w, STATES_IN);
        unpack(SUM, window + TILE_BYTES, weight_lines);
        spread_lines(BIAS, SUM, weight_lines);
        for (uint32_t step = 0; step < steps_of(d); step++) {
            const uint32_t before = step ? carry : window, chunk = front_page(w, INPUTS);
            unpack(CHUNK, chunk, TILE_LINES);
            if (keeps_state(w, step)) {
                unpack(BEFORE, before, TILE_LINES);
                send(w, STATES_OUT, BEFORE, 2 * TILE_LINES);
            }
            convolve_chunk(d, before, chunk, chunk_rows(d, step));
            if (step + 1 < steps_of(d))
                pack(carry, CHUNK, TILE_LINES);
            send(w, OUTPUTS, SUM, TILE_LINES);
            let_go(w, INPUTS);
        }
        let_go(w, STATES_IN);
    }
}
