/* K/V pages and recurrent states, drawn from one budget of bytes. */
#pragma once

#include "backend/backend.h"
#include "base/status.h"

typedef struct {
    uint32_t references;
    uint32_t next_free; /* plus one; 0 ends the list */
} budget_page;

/* Set the first six members, and zero the rest. */
typedef struct {
    gander_backend *backend;
    size_t limit_bytes, page_bytes, state_bytes;
    bool (*reclaim)(void *owner); /* frees something, unless nothing is left that may go */
    void *owner;

    size_t used_bytes, states;
    gander_state *idle; /* kept for the next to be taken, since fresh memory is slow to touch */
    budget_page *pages; /* those ever used: freed ones go out first, so memory grows with use */
    size_t count, capacity;
    uint32_t first_free; /* plus one */
} gander_budget;

void gander_budget_release(gander_budget *budget);

gander_status gander_page_take(uint32_t *page, gander_budget *budget, gander_error *error);
void gander_page_share(gander_budget *budget, uint32_t page);
void gander_page_drop(gander_budget *budget, uint32_t page);
/* Swaps a shared page for a copy that may be written. */
gander_status gander_page_own(uint32_t *page, gander_budget *budget, gander_error *error);

gander_status gander_state_take(gander_state **state, gander_budget *budget, gander_error *error);
/* Accepts NULL. */
void gander_state_drop(gander_budget *budget, gander_state *state);
