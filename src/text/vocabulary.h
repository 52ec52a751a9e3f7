/* A tokenizer's tables, in one block that can be stored and mapped. */
#pragma once

#include "base/memory.h"
#include "format/json.h"
#include "gander/gander.h"

#define VOCABULARY_VERSION 3 /* of the block's layout and meaning */
#define MAX_SPLITS ((size_t)6)
#define MAX_PATTERN_BYTES ((size_t)2048)
#define NO_TOKEN (-1)

/* Captions use the two kinds that spell tokens in plain text, with bytes to fall back on. */
typedef enum {
    VOCABULARY_BYTE_LEVEL,
    VOCABULARY_CAPTION_BPE,
    VOCABULARY_CAPTION_UNIGRAM
} vocabulary_kind;

typedef struct {
    uint32_t kind, map_bytes;
    uint32_t tokens, merge_slots, word_slots, added, text_bytes;
    uint32_t nfc, splits;
    char patterns[MAX_SPLITS][MAX_PATTERN_BYTES]; /* for PCRE2; each cuts the pieces of the last */
    gander_token byte_tokens[256];
} vocabulary_header;

typedef struct {
    gander_token left, right, merged;
    uint32_t rank; /* from 1; 0 marks an empty slot */
} vocabulary_merge;

/* A token that is matched whole, before the text is split. */
typedef struct {
    gander_token id;
    uint32_t control; /* plain text never yields it */
} vocabulary_added;

typedef struct {
    uint32_t at, bytes;
} vocabulary_text;

typedef struct {
    vocabulary_header *header;
    vocabulary_text *texts;   /* [tokens] */
    vocabulary_merge *merges; /* [merge_slots], a power of two, open addressing */
    gander_token *words;      /* [word_slots], likewise: tokens that skip the merges */
    vocabulary_added *added;
    char *text;
    float *scores;          /* [tokens] log-probabilities, for unigram */
    uint8_t *character_map; /* [map_bytes]: SentencePiece's compiled normaliser */
} gander_vocabulary;

/* Points at the tables of a block that has these counts, and returns its size. */
size_t gander_vocabulary_bind(gander_vocabulary *vocabulary, uint8_t *block,
                              const vocabulary_header *counts);

/* Builds a block from tokenizer.json. */
gander_status gander_vocabulary_build(gander_region *block, size_t *bytes, const json_t *root,
                                      bool captions, const char *name, gander_error *error);

/* The word's slot, or the one with NO_TOKEN where it would go. */
gander_token *gander_vocabulary_word(const gander_vocabulary *vocabulary, const char *word,
                                     size_t bytes);

/* The pair's slot, or the empty one where it would go. */
static inline vocabulary_merge *vocabulary_merge_of(const gander_vocabulary *v, gander_token left,
                                                    gander_token right)
{
    uint64_t pair = (uint64_t)(uint32_t)left << 32 | (uint32_t)right;
    for (size_t slot = pair * 0x9e3779b97f4a7c15 >> 40;; slot++) {
        vocabulary_merge *merge = &v->merges[slot & (v->header->merge_slots - 1)];
        if (!merge->rank || (merge->left == left && merge->right == right))
            return merge;
    }
}
