#include "engine/budget.h"

#include <stdlib.h>

#include "base/buffer.h"

static void release_idle(gander_budget *b)
{
    if (b->idle)
        b->backend->state_destroy(b->backend, b->idle);
    b->idle = NULL;
}

static gander_status afford(const gander_budget *budget, size_t bytes, gander_error *error)
{
    do {
        if (bytes <= budget->limit_bytes - budget->used_bytes)
            return GANDER_OK;
    } while (budget->reclaim(budget->owner));
    return gander_fail(error, GANDER_NO_MEMORY,
                       "the %.1f MB of memory for contexts is used up; use a shorter text, or free "
                       "some memory",
                       (double)budget->limit_bytes / 1e6);
}

void gander_budget_release(gander_budget *budget) { free(budget->pages); }

gander_status gander_page_take(uint32_t *page, gander_budget *b, gander_error *error)
{
    TRY(afford(b, b->page_bytes, error));
    if (b->state_bytes > b->limit_bytes - b->used_bytes - b->page_bytes)
        release_idle(b);
    if (b->first_free) {
        *page = b->first_free - 1;
        b->first_free = b->pages[*page].next_free;
    } else if (gander_reserve(&b->pages, &b->capacity, b->count + 1, sizeof *b->pages)) {
        if (b->backend->pages_reserve)
            TRY(b->backend->pages_reserve(b->backend, b->count + 1, error));
        *page = (uint32_t)b->count++;
    } else {
        return gander_out_of_memory(error);
    }
    b->pages[*page].references = 1;
    b->used_bytes += b->page_bytes;
    return GANDER_OK;
}

void gander_page_share(gander_budget *b, uint32_t page) { b->pages[page].references++; }

void gander_page_drop(gander_budget *b, uint32_t page)
{
    if (--b->pages[page].references)
        return;
    b->pages[page].next_free = b->first_free;
    b->first_free = page + 1;
    b->used_bytes -= b->page_bytes;
}

gander_status gander_page_own(uint32_t *page, gander_budget *b, gander_error *error)
{
    uint32_t shared = *page;
    if (b->pages[shared].references == 1)
        return GANDER_OK;
    TRY(gander_page_take(page, b, error));
    b->backend->page_copy(b->backend, *page, shared);
    gander_page_drop(b, shared);
    return GANDER_OK;
}

static gander_status make_state(gander_state **state, gander_budget *b, gander_error *error)
{
    if (!b->idle)
        return b->backend->state_create(b->backend, state, error);
    b->backend->state_copy(b->backend, b->idle, NULL);
    *state = b->idle;
    b->idle = NULL;
    return GANDER_OK;
}

gander_status gander_state_take(gander_state **state, gander_budget *b, gander_error *error)
{
    TRY(afford(b, b->state_bytes, error));
    gander_status status;
    do /* a device may fill up before the budget does */
        status = make_state(state, b, error);
    while (status == GANDER_NO_MEMORY && b->reclaim(b->owner));
    TRY(status);
    b->states++;
    b->used_bytes += b->state_bytes;
    return GANDER_OK;
}

void gander_state_drop(gander_budget *b, gander_state *state)
{
    if (!state)
        return;
    release_idle(b);
    b->idle = state;
    b->used_bytes -= b->state_bytes;
    if (!--b->states)
        release_idle(b);
}
