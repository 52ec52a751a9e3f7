/* Random operands for the checks, and their values in float64. */
#include "selftest/harness.h"

double gander_test_value(gander_dtype type, const void *p)
{
    switch (type) {
    case GANDER_FLOAT32:
        return *(const float *)p;
    case GANDER_BFLOAT16:
        return float_from_bf16(*(const uint16_t *)p);
    case GANDER_FLOAT16:
        return float_from_fp16(*(const uint16_t *)p);
    default:
        return float_from_fp8(*(const uint8_t *)p);
    }
}

void gander_test_put(gander_dtype type, void *p, double value)
{
    if (type == GANDER_FLOAT32)
        *(float *)p = (float)value;
    else if (type == GANDER_FLOAT8)
        *(uint8_t *)p = fp8_from_float((float)value);
    else
        *(uint16_t *)p =
            (type == GANDER_BFLOAT16 ? bf16_from_float : fp16_from_float)((float)value);
}

double gander_test_rounding(gander_dtype type, double value)
{
    static const double relative[] = {FLOAT_UNIT, BF16_UNIT, 0x1p-11, 0x1p-4};
    static const double least[] = {1e-37, 1e-37, 0x1p-25, 0x1p-10};
    return fmax(relative[type] * fabs(value), least[type]);
}

gander_tensor gander_test_tensor(harness *h, gander_dtype type, size_t rows, size_t heads,
                                 size_t size, double range)
{
    gander_tensor t = {.type = type, .head_stride = size + (draw(h, 0, 2) ? 0 : draw(h, 1, 3))};
    t.row_stride = heads * t.head_stride + (draw(h, 0, 1) ? 0 : draw(h, 1, 5));
    if (h->plain) {
        t = gander_dense(NULL, type, heads, size);
    } else if (!draw(h, 0, 3)) { /* heads first */
        t.row_stride = t.head_stride;
        t.head_stride *= max_size(rows, 1);
    }
    const size_t count = rows ? (rows - 1) * t.row_stride + (heads - 1) * t.head_stride + size : 0;
    t.data = gander_test_nans(h, count * dtype_bytes(type));
    for (size_t i = 0; i < rows * heads * size && range > 0; i++)
        put(&t, i / size / heads, i / size % heads, i % size, range * random_signed(&h->random));
    return t;
}

gander_ragged gander_test_batch(harness *h, size_t edge)
{
    gander_ragged batch = {draw(h, 1, 3)};
    int32_t *starts = gander_test_memory(h, (batch.sequences + 1) * sizeof *starts);
    starts[0] = (int32_t)draw(h, 0, 2);
    for (size_t s = 0; s < batch.sequences; s++) {
        const size_t rows =
            draw(h, 0, 1) ? draw(h, s ? 0 : 1, 4) : edge * draw(h, 1, 3) + 1 - draw(h, 0, 2);
        starts[s + 1] = starts[s] + (int32_t)rows;
    }
    batch.rows = (size_t)starts[batch.sequences] + draw(h, 0, 1);
    batch.starts = starts;
    return batch;
}

gander_slots gander_test_slots(harness *h, gander_dtype type, size_t count, size_t elements)
{
    gander_slots slots = {.count = count, .stride = elements + draw(h, 0, !h->plain)};
    const size_t total = count ? (count - 1) * slots.stride + elements : 0;
    slots.data = gander_test_memory(h, total * dtype_bytes(type));
    for (size_t i = 0; i < total; i++)
        gander_test_put(type, element_at(slots.data, type, i), random_signed(&h->random));
    int32_t *indices = gander_test_memory(h, count * sizeof *indices);
    void **each = gander_test_memory(h, count * sizeof *each);
    for (size_t i = 0; i < count; i++) {
        indices[i] = (int32_t)(count - 1 - i);
        each[i] = element_at(slots.data, type, (size_t)indices[i] * slots.stride);
    }
    const size_t kind = draw(h, 0, 2);
    slots.indices = kind == 1 ? indices : NULL;
    return kind == 2 ? (gander_slots){.each = each} : slots;
}

gander_states gander_test_states(harness *h, const gander_ragged *batch, gander_dtype type,
                                 size_t elements)
{
    gander_states states = {.out = gander_test_slots(h, type, batch->sequences, elements)};
    const size_t start = draw(h, 0, 3);
    if (start)
        states.in =
            start == 1 ? gander_test_slots(h, type, batch->sequences, elements) : states.out;
    int32_t *rows = gander_test_memory(h, batch->rows * sizeof *rows);
    const size_t rarity = draw(h, 0, 1) ? 1000 : batch->rows / 4;
    for (int32_t row = batch->starts[0]; row < batch->starts[batch->sequences]; row++)
        if (!draw(h, 0, rarity))
            rows[states.checkpoint_count++] = row;
    states.checkpoint_rows = rows;
    states.checkpoints = gander_test_slots(h, type, states.checkpoint_count, elements);
    return states;
}

double *gander_test_initial(harness *h, const gander_states *states, gander_dtype type,
                            size_t sequences, size_t elements)
{
    double *values = gander_test_memory(h, sequences * elements * sizeof *values);
    for (size_t s = 0; s < sequences; s++) {
        const void *slot = slot_at(&states->in, type, s);
        for (size_t i = 0; slot && i < elements; i++)
            values[s * elements + i] = gander_test_value(type, element_at(slot, type, i));
    }
    return values;
}
