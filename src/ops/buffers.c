#include "ops/buffers.h"

#define MAX_ELEMENTS ((size_t)1 << 46) /* beyond any address space in use */

/* Sorts the axes that have more than one item by stride, and returns how many they are. */
static size_t sort_axes(axis sorted[MAX_AXES], const axis axes[MAX_AXES])
{
    size_t count = 0;
    for (const axis *a = axes; a < axes + MAX_AXES; a++) {
        if (a->count < 2)
            continue;
        size_t at = count++;
        for (; at && sorted[at - 1].stride > a->stride; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = *a;
    }
    return count;
}

gander_status gander_add_buffer(buffer_list *list, const char *name, unsigned use, const void *data,
                                gander_dtype type, const axis axes[MAX_AXES], gander_error *error)
{
    if (!axes[2].count || (!data && use & BUFFER_OPTIONAL))
        return GANDER_OK;
    REQUIRE(data, "%s is not set", name);
    REQUIRE((size_t)type < GANDER_DTYPE_COUNT, "%s has a type that is not a gander_dtype", name);
    const size_t bytes = dtype_bytes(type);
    REQUIRE(!((uintptr_t)data & (bytes - 1)), "%s is not aligned for its type", name);

    axis sorted[MAX_AXES];
    size_t extent = 1, run = 1, period = 0;
    for (size_t i = 0, count = sort_axes(sorted, axes); i < count; i++) {
        size_t reach;
        REQUIRE(!__builtin_mul_overflow(sorted[i].count - 1, sorted[i].stride, &reach) &&
                    reach < MAX_ELEMENTS,
                "%s has a stride of %zu, which is too large", name, sorted[i].stride);
        REQUIRE(sorted[i].stride >= extent || (!sorted[i].stride && !(use & BUFFER_WRITTEN)),
                "%s has a stride of %zu, so its elements overlap; it must be at least %zu", name,
                sorted[i].stride, extent);
        run = extent;
        period = sorted[i].stride;
        extent += reach;
    }
    list->items[list->count++] = (buffer){
        name,           use & BUFFER_WRITTEN, (uintptr_t)data, (uintptr_t)data + extent * bytes,
        period * bytes, run * bytes};
    return GANDER_OK;
}

gander_status gander_add_batch(buffer_list *list, const gander_ragged *batch, gander_error *error)
{
    REQUIRE_WITHIN("batch.sequences", batch->sequences, 1, INT32_MAX);
    REQUIRE_WITHIN("batch.rows", batch->rows, 0, INT32_MAX);
    REQUIRE(batch->starts || batch->rows % batch->sequences == 0,
            "batch.rows (%zu) must be a multiple of batch.sequences (%zu), or batch.starts be set",
            batch->rows, batch->sequences);
    TRY(add_words(list, "batch.starts", batch->starts, batch->sequences + 1, error));
    TRY(add_words(list, "batch.lengths", batch->lengths, batch->sequences, error));
    for (size_t s = 0; batch->starts && s <= batch->sequences; s++)
        REQUIRE(batch->starts[s] >= (s ? batch->starts[s - 1] : 0) &&
                    (size_t)batch->starts[s] <= batch->rows,
                "batch.starts[%zu] is %d; starts must not fall, and must lie within the %zu rows",
                s, batch->starts[s], batch->rows);
    const gander_ragged whole = {batch->sequences, batch->rows, batch->starts};
    for (size_t s = 0; batch->lengths && s < batch->sequences; s++)
        REQUIRE((size_t)batch->lengths[s] <= rows_of(&whole, s).count,
                "batch.lengths[%zu] is %d, but that sequence has %zu rows", s, batch->lengths[s],
                rows_of(&whole, s).count);
    return GANDER_OK;
}

/* Buffers that are different columns of the same rows interleave, but do not overlap. */
bool gander_buffers_overlap(const buffer *a, const buffer *b)
{
    if (a->end <= b->start || b->end <= a->start)
        return false;
    const buffer *low = a->start <= b->start ? a : b, *high = low == a ? b : a;
    if (!a->period_bytes || a->period_bytes != b->period_bytes)
        return true;
    const size_t offset = (high->start - low->start) % a->period_bytes;
    return offset < low->run_bytes || offset + high->run_bytes > a->period_bytes;
}

gander_status gander_check_overlaps(const buffer_list *list, gander_error *error)
{
    for (const buffer *a = list->items; a < list->items + list->count; a++)
        for (const buffer *b = list->items; a->written && b < list->items + list->count; b++)
            REQUIRE(a == b || !gander_buffers_overlap(a, b), "%s overlaps %s", a->name, b->name);
    return GANDER_OK;
}
