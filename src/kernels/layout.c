#include "kernels/layout.h"

#include <string.h>

void gander_page_put(uint8_t *page, size_t head_size, size_t slot, const uint16_t *key,
                     const uint16_t *value)
{
    for (size_t step = 0; step < head_size / 2; step++)
        memcpy(page + (step * PAGE_TOKENS + slot) * STEP_BYTES, key + 2 * step, STEP_BYTES);
    uint32_t *pairs = (uint32_t *)(page + page_key_bytes(head_size)) + slot / 2 * VALUE_BLOCK;
    for (size_t at = 0; at < head_size; at += VALUE_BLOCK, pairs += PAGE_TOKENS / 2 * VALUE_BLOCK) {
        size_t count = min_size(VALUE_BLOCK, head_size - at);
        for (size_t i = 0; i < count; i++)
            pairs[i] =
                slot % 2 ? (pairs[i] & 0xffff) | (uint32_t)value[at + i] << 16 : value[at + i];
    }
}
