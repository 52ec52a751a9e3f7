/* One role's view of its core: the ring of descriptors, and its ends of the circular buffers. */
#pragma once

#include "tensix/card/hardware.h"

typedef struct {
    tensix_role role;
    tensix_setup setup;
    uint32_t slots; /* of the ring, with this descriptor's */
    tensix_descriptor d;
    tensix_refusal refusal;
    tensix_placement placement;
    uint32_t pages[CIRCULAR_COUNT]; /* that this end has pushed or popped */
    uint32_t page_at[CIRCULAR_COUNT];
    uint32_t requests; /* what the NoC's counter shows once all are answered */
} worker;

void run_reader(void);
void run_compute(void);
void run_writer(void);

void worker_start(worker *w, tensix_role role);
/* Ends one descriptor, and waits for the next. False if that is refused. */
bool next_descriptor(worker *w);

/* Tells the host, and stops this role. */
_Noreturn void give_up(const worker *w, uint32_t what);

/* Waits until a word equals, or differs from, a value. */
INLINE void await(const worker *w, uint32_t what, uint32_t address, uint32_t value, bool equals)
{
    for (uint32_t turns = 0; fence(), (peek(address) == value) != equals; turns++)
        if (turns == w->setup.patience)
            give_up(w, what);
}

/* Before a push or a pop, all that the role has started on the page must have ended. */
uint32_t reserve_page(const worker *w, tensix_buffer buffer);
void push_page(worker *w, tensix_buffer buffer);
uint32_t front_page(const worker *w, tensix_buffer buffer);
void pop_page(worker *w, tensix_buffer buffer);

/* Where the state goes after a step: for that step, and as the descriptor's last. Either may be 0.
 */
typedef struct {
    uint32_t at[2];
} state_targets;

state_targets targets_after(const worker *w, uint32_t step);

INLINE bool keeps_state(const worker *w, uint32_t step)
{
    const state_targets targets = targets_after(w, step);
    return targets.at[0] | targets.at[1];
}

INLINE bool keeps_any_state(const worker *w) { return w->d.state_out || w->d.flags & EXTENDED; }

INLINE uint32_t slice_end(descriptor *d) { return d->first + d->count; }

/* Of the rows that a chunk really has. */
INLINE uint32_t chunk_rows(descriptor *d, uint32_t step)
{
    return least(TILE, d->rows - step * TILE);
}
