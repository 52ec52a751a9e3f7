/* The card's memory: allocating it, and copying to, from and within it. */
#include <string.h>

#include "base/buffer.h"
#include "tensix/card.h"
#include "tensix/layouts.h"

static size_t extent_end(const tensix_extent *e) { return (size_t)e->address + e->bytes; }

/* The first gap that is large enough. */
gander_status gander_tensix_take(uint32_t *address, gander_tensix *card, size_t bytes,
                                 gander_error *error)
{
    size_t index = 0, start = ZERO_BYTES;
    bytes = round_up(min_size(max_size(bytes, 1), DRAM_BYTES), LINE_BYTES);
    for (; index < card->extent_count && card->extents[index].address < start + bytes; index++)
        start = extent_end(&card->extents[index]);
    if (start + bytes > DRAM_BYTES)
        return gander_fail(error, GANDER_NO_MEMORY,
                           "the Tensix card's memory is full; Gander can use 4 GB of it");
    if (!gander_reserve(&card->extents, &card->extent_capacity, card->extent_count + 1,
                        sizeof *card->extents))
        return gander_out_of_memory(error);
    tensix_extent *e = card->extents + index;
    memmove(e + 1, e, (card->extent_count++ - index) * sizeof *e);
    *e = (tensix_extent){*address = (uint32_t)start, (uint32_t)bytes};
    return GANDER_OK;
}

static tensix_extent *extent_at(const gander_tensix *card, uint32_t address)
{
    for (size_t i = 0; i < card->extent_count; i++)
        if (address - card->extents[i].address < card->extents[i].bytes)
            return &card->extents[i];
    return NULL;
}

void gander_tensix_drop(gander_tensix *card, uint32_t address)
{
    tensix_extent *e = extent_at(card, address);
    if (e)
        memmove(e, e + 1, (size_t)(card->extents + --card->extent_count - e) * sizeof *e);
}

gander_status gander_tensix_check_memory(const gander_tensix *card, const char *name, const void *p,
                                         size_t bytes, gander_error *error)
{
    const uint32_t address = is_on_card(card, p) ? dram_address(card, p) : 0;
    const tensix_extent *e = extent_at(card, address);
    REQUIRE(e && bytes <= extent_end(e) - address, "%s is not within this card's memory", name);
    REQUIRE((address | bytes) % LINE_BYTES == 0, "%s is not aligned to 64 bytes", name);
    return GANDER_OK;
}

gander_status gander_tensix_reserve_staging(gander_tensix *card, size_t bytes, gander_error *error)
{
    return gander_reserve(&card->staging, &card->staging_capacity, bytes, 1)
               ? GANDER_OK
               : gander_out_of_memory(error);
}

void gander_tensix_post_copy(gander_tensix *card, uint32_t to, uint32_t from, uint32_t bytes)
{
    const tensix_descriptor d = {COPY, .image = IMAGE_WORD, .count = bytes, .state_in = from,
                                 .state_out = to};
    gander_tensix_post(card, &d, NULL, LINE_BYTES);
}

static gander_status copy(gander_tensix *card, void *to, const void *from, size_t bytes,
                          gander_error *error)
{
    const bool writes = is_on_card(card, to), reads = is_on_card(card, from);
    REQUIRE(to && (writes || reads), "one side of a copy must be in this card's memory");
    if (writes)
        TRY(gander_tensix_check_memory(card, "to", to, bytes, error));
    if (reads)
        TRY(gander_tensix_check_memory(card, "from", from, bytes, error));
    const uintptr_t low = min_size((uintptr_t)to, (uintptr_t)from);
    REQUIRE(max_size((uintptr_t)to, (uintptr_t)from) - low >= bytes || !from, "to overlaps from");

    if (!writes)
        gander_tensix_read_dram(card, to, dram_address(card, from), (uint32_t)bytes);
    else if (from && !reads)
        gander_tensix_write_dram(card, dram_address(card, to), from, (uint32_t)bytes);
    else
        gander_tensix_post_copy(card, dram_address(card, to), dram_address(card, from),
                                (uint32_t)bytes);
    return gander_tensix_wait(card, error);
}

static gander_status copy_state(gander_tensix *card, float *to, const float *from,
                                const gander_delta_args *shape, gander_error *error)
{
    REQUIRE(shape && from && is_on_card(card, to) != is_on_card(card, from),
            "a state needs its shape, and one side in this card's memory");
    REQUIRE_WITHIN("value_heads", shape->value_heads, 1, MAX_HEADS);
    REQUIRE(max_size(shape->key_size, shape->value_size) <= MAX_SIZE &&
                is_head_size((uint32_t)shape->key_size) &&
                is_head_size((uint32_t)shape->value_size),
            "key_size and value_size must be multiples of 32, up to 256");
    const size_t bytes = state_floats(shape) * sizeof(float);
    TRY(gander_tensix_reserve_staging(card, bytes, error));
    if (is_on_card(card, to)) {
        gander_tensix_retile_state(card->staging, from, shape, true);
        return copy(card, to, card->staging, bytes, error);
    }
    REQUIRE(to, "to is not set");
    TRY(copy(card, card->staging, from, bytes, error));
    gander_tensix_retile_state(to, card->staging, shape, false);
    return GANDER_OK;
}

static gander_status alloc(void **memory, gander_tensix *card, size_t bytes, gander_error *error)
{
    uint32_t address;
    TRY(gander_tensix_take(&address, card, bytes, error));
    const gander_status status =
        copy(card, card->space + address, NULL, round_up(bytes, LINE_BYTES), error);
    if (status)
        gander_tensix_drop(card, address);
    else
        *memory = card->space + address;
    return status;
}

gander_status gander_tensix_alloc(void **memory, gander_tensix *card, size_t bytes,
                                  gander_error *error)
{
    RETURN_LOCKED(card, alloc(memory, card, bytes, error));
}

gander_status gander_tensix_copy(gander_tensix *card, void *to, const void *from, size_t bytes,
                                 gander_error *error)
{
    RETURN_LOCKED(card, copy(card, to, from, bytes, error));
}

gander_status gander_tensix_copy_state(gander_tensix *card, float *to, const float *from,
                                       const gander_delta_args *shape, gander_error *error)
{
    RETURN_LOCKED(card, copy_state(card, to, from, shape, error));
}

void gander_tensix_free(gander_tensix *card, void *memory)
{
    if (!card || !is_on_card(card, memory))
        return;
    pthread_mutex_lock(&card->lock);
    gander_tensix_drop(card, dram_address(card, memory));
    pthread_mutex_unlock(&card->lock);
}
