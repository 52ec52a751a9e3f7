#include "tensix/card/worker.h"

/* Words of L1, into a struct on the stack. */
INLINE void peek_all(void *to, uint32_t address, uint32_t bytes)
{
    typedef uint32_t __attribute__((may_alias)) word;
    UNROLL
    for (uint32_t i = 0; i < bytes / 4; i++)
        ((word *)to)[i] = peek(address + 4 * i);
}

void worker_start(worker *w, tensix_role role)
{
    *w = (worker){role};
    peek_all(&w->setup, MAIL(setup), sizeof w->setup);
}

void give_up(const worker *w, uint32_t what)
{
    poke(MAIL(report.stalls) + 4 * w->role, 1 + what);
    for (;;)
        fence();
}

bool next_descriptor(worker *w)
{
    /* Reader, compute and writer end in that order, and none starts again before the writer ends,
     * since the next descriptor moves the buffers and may read this one's states. */
    if (w->role != READER)
        await(w, AWAITS_ROLES, MAIL(report.done) + 4 * (w->role - 1), w->slots, true);
    poke(MAIL(report.done) + 4 * w->role, w->slots);
    await(w, AWAITS_ROLES, MAIL(report.done[WRITER]), w->slots, true);
    do /* the one wait with no bound: the host may have no work for days */
        fence();
    while (peek(MAIL(posted)) == w->slots);
    peek_all(&w->d, slot_address(w->slots), sizeof w->d);
    w->slots += w->d.flags & EXTENDED ? 2 : 1;
    w->refusal = validate(&w->placement, &w->d, w->setup.l1_bytes);
    for (uint32_t b = 0; b < CIRCULAR_COUNT; b++)
        w->page_at[b] = w->placement.starts[b];
    return !w->refusal;
}

static void turn_page(worker *w, tensix_buffer b, uint32_t counts)
{
    w->page_at[b] += w->placement.sizes.page_bytes[b];
    if (w->page_at[b] == w->placement.starts[b + 1])
        w->page_at[b] = w->placement.starts[b];
    poke(counts + 4 * b, ++w->pages[b]);
}

uint32_t reserve_page(const worker *w, tensix_buffer b)
{
    await(w, b, MAIL(report.popped) + 4 * b, w->pages[b] - PAGES, false);
    return w->page_at[b];
}

uint32_t front_page(const worker *w, tensix_buffer b)
{
    await(w, b, MAIL(report.pushed) + 4 * b, w->pages[b], false);
    return w->page_at[b];
}

void push_page(worker *w, tensix_buffer b) { turn_page(w, b, MAIL(report.pushed)); }
void pop_page(worker *w, tensix_buffer b) { turn_page(w, b, MAIL(report.popped)); }

state_targets targets_after(const worker *w, uint32_t step)
{
    return (state_targets){{w->d.flags & EXTENDED ? peek(slot_address(w->slots - 1) + 4 * step) : 0,
                            step + 1 == steps_of(&w->d) ? w->d.state_out : 0}};
}
