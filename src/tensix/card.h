/* The host's side of a card. Once the card has failed, nothing here reaches it again, so a caller
 * need only check at the end, with gander_tensix_wait or `failure`. */
#pragma once

#include <pthread.h>

#include "base/memory.h"
#include "base/status.h"
#include "gander/tensix.h"
#include "tensix/protocol.h"

typedef struct {
    gander_tensix_node node;
    uint32_t posted;      /* slots of its ring */
    tensix_report report; /* as last read */
} tensix_core;

typedef struct {
    uint32_t address, bytes;
} tensix_extent;

struct gander_tensix {
    pthread_mutex_t lock;
    gander_tensix_transport transport;
    tensix_core cores[GANDER_TENSIX_MAX_CORES];
    gander_tensix_node banks[MAX_BANKS];
    size_t core_count, bank_count;
    double timeout;
    uint32_t l1_bytes;

    uint8_t *space;         /* addresses that stand for DRAM's, with no memory behind them */
    tensix_extent *extents; /* in use, rising */
    size_t extent_count, extent_capacity;
    float *staging; /* one operand, in the card's layout */
    size_t staging_capacity;

    gander_status failure;
    gander_error why;
};

/* The body of a public call. */
#define RETURN_LOCKED(card, call)         \
    REQUIRE(card, "card must be set");    \
    pthread_mutex_lock(&(card)->lock);    \
    const gander_status status_ = (call); \
    pthread_mutex_unlock(&(card)->lock);  \
    return status_

/* ---- card.c: the transport and the rings ---- */

void gander_tensix_write_dram(gander_tensix *card, uint32_t to, const void *from, uint32_t bytes);
void gander_tensix_read_dram(gander_tensix *card, void *to, uint32_t from, uint32_t bytes);

/* Asks the validator that the card will ask. */
gander_status gander_tensix_check(const gander_tensix *card, descriptor *d, gander_error *error);
/* Gives each core its share of a slice, in whole units. `step_states` is read if `d` is extended.
 */
void gander_tensix_post(gander_tensix *card, descriptor *d, const uint32_t *step_states,
                        uint32_t unit);
/* Until every core is idle. */
gander_status gander_tensix_wait(gander_tensix *card, gander_error *error);

/* ---- dram.c ---- */

#define DRAM_BYTES ((size_t)0xFF000000) /* what one bank holds */

static inline bool is_on_card(const gander_tensix *card, const void *p)
{
    return (uintptr_t)p - (uintptr_t)card->space < DRAM_BYTES;
}

/* 0 for NULL. */
static inline uint32_t dram_address(const gander_tensix *card, const void *p)
{
    return p ? (uint32_t)((const uint8_t *)p - card->space) : 0;
}

/* Not cleared. */
gander_status gander_tensix_take(uint32_t *address, gander_tensix *card, size_t bytes,
                                 gander_error *error);
void gander_tensix_drop(gander_tensix *card, uint32_t address);
/* Refuses memory that is not aligned, or not within one allocation. */
gander_status gander_tensix_check_memory(const gander_tensix *card, const char *name, const void *p,
                                         size_t bytes, gander_error *error);
/* Posts a copy within the card. Other descriptors may overtake it until a wait. */
void gander_tensix_post_copy(gander_tensix *card, uint32_t to, uint32_t from, uint32_t bytes);
gander_status gander_tensix_reserve_staging(gander_tensix *card, size_t bytes, gander_error *error);
