/* The kernels, and how they take and give pages. */
#pragma once

#include "tensix/card/tiles.h"
#include "tensix/card/vectors.h"
#include "tensix/card/worker.h"

void conv_rows(worker *w, descriptor *d);
void conv_chunks(worker *w, descriptor *d);
/* One step of one head. */
void delta_row(worker *w, descriptor *d, delta_page in, uint32_t step);
void delta_chunk(worker *w, descriptor *d, delta_page in, uint32_t step);

/* Push and pop, once the coprocessor is done with the page. */
void hand_on(worker *w, tensix_buffer buffer);
void let_go(worker *w, tensix_buffer buffer);
/* Packs lines of Dst as one page. */
void send(worker *w, tensix_buffer buffer, uint32_t line, uint32_t lines);

/* A band of the state in one step. It comes from the reader or from the step before, and goes to
 * the next step, the writer, both or neither. */
typedef struct {
    uint32_t from, carry, out; /* in L1; the last two may be 0 */
    bool first;
} state_band;

state_band open_band(const worker *w, uint32_t step, uint32_t index);
void save_tiles(const state_band *band, uint32_t first_tile, uint32_t line, uint32_t tiles);
void close_band(worker *w, const state_band *band);
