#include "kernels/layout.h"

#include <string.h>

#include "base/bits.h"

static void copy_steps(uint8_t *to, size_t to_stride, const uint8_t *from, size_t from_stride,
                       size_t steps, uint32_t flip)
{
    for (size_t step = 0; step < steps; step++) {
        uint32_t bits = load_u32(from + step * from_stride) ^ flip;
        memcpy(to + step * to_stride, &bits, STEP_BYTES);
    }
}

/* A run of steps that is contiguous in a packed row, and strided in a panel. */
static void exchange(uint8_t *row, uint8_t *column, size_t steps, uint32_t flip, bool put)
{
    if (put)
        copy_steps(column, PANEL_STEP_BYTES, row, STEP_BYTES, steps, flip);
    else
        copy_steps(row, STEP_BYTES, column, PANEL_STEP_BYTES, steps, flip);
}

static void exchange_output(const gander_matrix *matrix, size_t output, uint8_t *row, bool put)
{
    const gander_format *f = &matrix->format;
    uint8_t *column = matrix->panels + output / PANEL_COLUMNS * format_panel_bytes(f) +
                      output % PANEL_COLUMNS * STEP_BYTES;
    if (f->type == GANDER_TYPE_BF16) {
        exchange(row, column, format_value_bytes(f) / STEP_BYTES, 0, put);
        return;
    }
    uint8_t *group = row + f->depth;
    for (size_t at = 0; at < f->depth; at += f->scale_width, group += sizeof(gander_group)) {
        size_t steps = min_size(f->scale_width, f->depth - at) / STEP_BYTES;
        exchange(row + at, column, steps, 0x80808080, put);
        exchange(group, column + steps * PANEL_STEP_BYTES, 1, 0, put);
        column += (steps + 1) * PANEL_STEP_BYTES;
    }
}

void gander_matrix_put(const gander_matrix *matrix, size_t output, const uint8_t *row)
{
    exchange_output(matrix, output, (uint8_t *)row, true);
}

void gander_matrix_get(uint8_t *row, const gander_matrix *matrix, size_t output)
{
    exchange_output(matrix, output, row, false);
}

void gander_page_put(uint8_t *page, size_t head_size, size_t slot, const uint16_t *key,
                     const uint16_t *value)
{
    copy_steps(page + slot * STEP_BYTES, PAGE_TOKENS * STEP_BYTES, (const uint8_t *)key, STEP_BYTES,
               head_size / 2, 0);
    uint32_t *pairs = (uint32_t *)(page + page_key_bytes(head_size)) + slot / 2 * VALUE_BLOCK;
    for (size_t at = 0; at < head_size; at += VALUE_BLOCK, pairs += PAGE_TOKENS / 2 * VALUE_BLOCK) {
        size_t count = min_size(VALUE_BLOCK, head_size - at);
        for (size_t i = 0; i < count; i++)
            pairs[i] = slot % 2 ? (pairs[i] & 0xffff) | (uint32_t)value[at + i] << 16
                                : value[at + i];
    }
}
