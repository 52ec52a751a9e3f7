/* The tensor types: how many items go in how many bytes, and unpacking GGUF's blocks. */
#pragma once

#include "format/tensor.h"

#define MAX_BLOCK_ITEMS ((size_t)256)
#define MIN_SPAN ((size_t)16)

/* value = scale * (code - zero) + offset, or scale * curve[code], with a scale for each span. */
typedef struct {
    uint8_t codes[MAX_BLOCK_ITEMS];
    float scales[MAX_BLOCK_ITEMS / MIN_SPAN], offsets[MAX_BLOCK_ITEMS / MIN_SPAN];
} gander_block;

typedef struct {
    const char *name;
    size_t items, bytes; /* of a block; a float is a block of one */
    /* Leaves the offsets alone if the type has none. NULL for floats. */
    void (*unpack)(gander_block *restrict block, const uint8_t *restrict stored);
    unsigned bits, span;
    float zero;
    const float *curve;
} gander_block_type;

extern const gander_block_type gander_block_types[TENSOR_OTHER];

/* Of the whole blocks among `items`. */
static inline size_t stored_bytes(gander_tensor_type type, size_t items)
{
    return items / gander_block_types[type].items * gander_block_types[type].bytes;
}
