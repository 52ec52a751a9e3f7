/* Byte-pair encoding of one word, in linear time with any usual vocabulary, and n log n at worst.
 */
#pragma once

#include "text/vocabulary.h"

/* Working memory, kept between words. Start with all zeroes. */
typedef struct {
    struct bpe_symbol *symbols;
    uint64_t *heap;
    size_t symbol_capacity, heap_capacity, heap_count;
} gander_bpe;

/* Appends a word of under 2^31 bytes. False when out of memory. */
bool gander_bpe_encode(gander_tokens *tokens, gander_bpe *bpe, const gander_vocabulary *vocabulary,
                       const char *word, size_t bytes);
void gander_bpe_release(gander_bpe *bpe);

/* False when out of memory. */
bool gander_tokens_append(gander_tokens *tokens, const gander_token *ids, size_t count);
