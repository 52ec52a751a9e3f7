/* Finding things in the operands of gander/kernels.h. */
#pragma once

#include "base/size.h"

static inline void *element_at(const void *data, gander_dtype type, size_t index)
{
    return (uint8_t *)data + index * dtype_bytes(type);
}

static inline void *tensor_at(const gander_tensor *t, size_t row, size_t head)
{
    return element_at(t->data, t->type, row * t->row_stride + head * t->head_stride);
}

static inline gander_range rows_of(const gander_ragged *batch, size_t sequence)
{
    const int32_t *starts = batch->starts;
    const size_t count = starts ? (uint32_t)(starts[sequence + 1] - starts[sequence])
                                : (uint32_t)batch->rows / (uint32_t)batch->sequences;
    gander_range rows = {starts ? (size_t)starts[sequence] : sequence * count, count};
    if (batch->lengths)
        rows.count = (size_t)batch->lengths[sequence];
    return rows;
}

/* `batch.sequences` for a row that belongs to none. */
static inline size_t sequence_of(const gander_ragged *batch, size_t row)
{
    size_t low = 0;
    for (size_t high = batch->sequences; low + 1 < high;) {
        const size_t middle = (low + high) / 2;
        if (rows_of(batch, middle).first <= row)
            low = middle;
        else
            high = middle;
    }
    const gander_range rows = rows_of(batch, low);
    return row - rows.first < rows.count ? low : batch->sequences;
}

static inline gander_range slice_or_all(gander_range slice, size_t all)
{
    return slice.count ? slice : (gander_range){0, all};
}

/* ---- States ---- */

/* NULL when the slots are unset. */
static inline void *slot_at(const gander_slots *slots, gander_dtype type, size_t index)
{
    if (slots->each || !slots->data)
        return slots->each ? slots->each[index] : NULL;
    const size_t slot = slots->indices ? (size_t)slots->indices[index] : index;
    return element_at(slots->data, type, slot * slots->stride);
}

/* SIZE_MAX past the last checkpoint. */
static inline size_t checkpoint_row(const gander_states *states, size_t index)
{
    if (index >= states->checkpoint_count)
        return SIZE_MAX;
    return states->checkpoint_rows ? (size_t)states->checkpoint_rows[index] : index;
}

/* The first checkpoint at `row` or after it. */
static inline size_t checkpoint_from(const gander_states *states, size_t row)
{
    size_t low = 0;
    for (size_t high = states->checkpoint_count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (checkpoint_row(states, middle) < row)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static inline size_t window_rows_of(const gander_conv_args *conv)
{
    return conv->window_rows ? conv->window_rows : conv->taps - 1;
}

static inline size_t key_head_of(const gander_delta_args *d, size_t head)
{
    const uint32_t keys = (uint32_t)d->key_heads; /* a GPU divides 32 bits much faster */
    return d->interleaved ? (uint32_t)head % keys
                          : (uint32_t)head / ((uint32_t)d->value_heads / keys);
}

static inline size_t trace_floats(const gander_delta_args *d)
{
    return d->key_size + d->value_size + 1;
}

/* ---- Caches ---- */

static inline size_t keys_of(const gander_cache *cache, size_t sequence)
{
    return cache->lengths ? (size_t)cache->lengths[sequence] : cache->page_tokens;
}

static inline size_t page_of(const gander_cache *cache, size_t sequence, size_t index)
{
    return cache->table ? (size_t)cache->table[sequence * cache->table_stride + index] : sequence;
}

static inline void *paged_at(const gander_paged *p, gander_dtype type, size_t page, size_t slot,
                             size_t head)
{
    return element_at(p->data, type,
                      page * p->page_stride + slot * p->token_stride + head * p->head_stride);
}

static inline bool is_biased(const gander_attention_args *a)
{
    return a->softcap != 0 || a->alibi_slopes || a->qq_bias.data;
}

/* What the planner needs to know of a call whose indices are on the host. */
gander_problem gander_problem_of(const gander_attention_args *args);

/* The keys that some of a sequence's `rows` see, from the first row's first to the last's last. */
static inline gander_range keys_seen(const gander_attention_args *a, size_t keys, size_t rows,
                                     gander_range some)
{
    /* Positions are offset by `rows`, since with fewer keys than rows the first are negative. */
    const size_t low = keys + some.first, high = low + some.count - 1;
    const size_t right = a->causal ? 1 : a->window_right;
    const size_t first = a->window_left ? less_or_zero(low + 1, rows + a->window_left) : 0;
    const size_t end = right ? min_size(keys, less_or_zero(high + right, rows)) : keys;
    return (gander_range){first, less_or_zero(end, first)};
}
