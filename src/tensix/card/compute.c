/* Compute: the processor that drives the coprocessor. */
#include "tensix/card/compute.h"

void hand_on(worker *w, tensix_buffer buffer)
{
    finish();
    push_page(w, buffer);
}

void let_go(worker *w, tensix_buffer buffer)
{
    finish();
    pop_page(w, buffer);
}

void send(worker *w, tensix_buffer buffer, uint32_t line, uint32_t lines)
{
    pack(reserve_page(w, buffer), line, lines);
    hand_on(w, buffer);
}

state_band open_band(const worker *w, uint32_t step, uint32_t index)
{
    const uint32_t carry = w->placement.starts[CARRY] + index * band_bytes(&w->d);
    return (state_band){step ? carry : front_page(w, STATES_IN),
                        step + 1 < steps_of(&w->d) ? carry : 0,
                        keeps_state(w, step) ? reserve_page(w, STATES_OUT) : 0, !step};
}

void save_tiles(const state_band *band, uint32_t first_tile, uint32_t line, uint32_t tiles)
{
    if (band->carry)
        pack(band->carry + first_tile * TILE_BYTES, line, tiles * TILE_LINES);
    if (band->out)
        pack(band->out + first_tile * TILE_BYTES, line, tiles * TILE_LINES);
}

void close_band(worker *w, const state_band *band)
{
    if (band->out)
        hand_on(w, STATES_OUT);
    if (band->first)
        let_go(w, STATES_IN);
}

static void delta(worker *w, descriptor *d)
{
    for (uint32_t head = 0; head < d->count; head++)
        for (uint32_t step = 0; step < steps_of(d); step++) {
            const delta_page in = delta_page_at(d, front_page(w, INPUTS));
            (is_chunked(d) ? delta_chunk : delta_row)(w, d, in, step);
            let_go(w, INPUTS);
        }
}

void run_compute(void)
{
    worker w;
    worker_start(&w, COMPUTE);
    coprocessor_start();
    vectors_start();
    for (;;) {
        if (!next_descriptor(&w) || w.d.phase == COPY)
            continue;
        if (w.d.phase == CONV_ROWS)
            conv_rows(&w, &w.d);
        else if (w.d.phase == CONV_CHUNKS)
            conv_chunks(&w, &w.d);
        else
            delta(&w, &w.d);
    }
}
