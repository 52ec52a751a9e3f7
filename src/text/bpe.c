#include "text/bpe.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "text/utf8.h"

#define WINDOW ((size_t)1024) /* symbols of a long word that are merged at a time */
#define OVERLAP ((size_t)192) /* at a window's end, where what follows may change the tokens */

/* A doubly linked list; -1 ends it. */
typedef struct bpe_symbol {
    gander_token token;
    int32_t previous, next;
    uint32_t rank; /* of its merge with the next; 0: there is none */
    gander_token merged;
} symbol;

static void heap_push(gander_bpe *bpe, uint64_t key)
{
    size_t at = bpe->heap_count++;
    for (; at && bpe->heap[(at - 1) / 2] > key; at = (at - 1) / 2)
        bpe->heap[at] = bpe->heap[(at - 1) / 2];
    bpe->heap[at] = key;
}

static uint64_t heap_pop(gander_bpe *bpe)
{
    uint64_t *heap = bpe->heap, least = heap[0], last = heap[--bpe->heap_count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < bpe->heap_count; at = child) {
        child += heap[child + 1] < heap[child];
        if (last <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return least;
}

/* Keys order merges by rank, then from the left. */
static void offer(gander_bpe *bpe, const gander_vocabulary *vocabulary, int32_t at)
{
    if (at < 0)
        return;
    symbol *s = &bpe->symbols[at];
    s->rank = 0;
    if (s->next < 0)
        return;
    const vocabulary_merge *pair =
        vocabulary_merge_of(vocabulary, s->token, bpe->symbols[s->next].token);
    s->rank = pair->rank;
    s->merged = pair->merged;
    if (s->rank)
        heap_push(bpe, (uint64_t)s->rank << 32 | (uint32_t)at);
}

/* Leaves the result as a list that starts at the first symbol. False when out of memory. */
static bool merge(gander_bpe *bpe, const gander_vocabulary *vocabulary, const gander_token *ids,
                  size_t count)
{
    if (!gander_reserve(&bpe->symbols, &bpe->symbol_capacity, count, sizeof *bpe->symbols) ||
        !gander_reserve(&bpe->heap, &bpe->heap_capacity, 2 * count, sizeof *bpe->heap))
        return false;
    symbol *symbols = bpe->symbols;
    for (int32_t at = 0; at < (int32_t)count; at++)
        symbols[at] = (symbol){.token = ids[at], .previous = at - 1, .next = at + 1};
    symbols[count - 1].next = -1;
    for (int32_t at = 0; at < (int32_t)count; at++)
        offer(bpe, vocabulary, at);

    while (bpe->heap_count) {
        uint64_t key = heap_pop(bpe);
        int32_t at = (int32_t)(key & INT32_MAX);
        symbol *s = &symbols[at];
        if (s->rank != key >> 32) /* a neighbour has merged since */
            continue;
        symbols[s->next].rank = 0;
        s->token = s->merged;
        s->next = symbols[s->next].next;
        if (s->next >= 0)
            symbols[s->next].previous = at;
        offer(bpe, vocabulary, s->previous);
        offer(bpe, vocabulary, at);
    }
    return true;
}

/* Symbols start as bytes or, for captions, as the characters that have a token. A byte with none is
 * dropped, as the tokenizers library does. */
static size_t first_symbols(gander_token *ids, const gander_vocabulary *vocabulary,
                            const char *word, size_t bytes)
{
    size_t count = 0;
    for (size_t at = 0, length = 1; at < bytes; at += length) {
        gander_token token = NO_TOKEN;
        if (vocabulary->header->kind == VOCABULARY_CAPTION_BPE) {
            bool whole;
            length = gander_utf8_next(&whole, word + at, bytes - at);
            token = *gander_vocabulary_word(vocabulary, word + at, length);
        }
        if (token == NO_TOKEN) {
            length = 1;
            token = vocabulary->header->byte_tokens[(uint8_t)word[at]];
        }
        if (token != NO_TOKEN)
            ids[count++] = token;
    }
    return count;
}

/* Merges in place, and updates *count. If no two neighbours would merge across their border by
 * themselves, none does in the whole word. So each window starts at a token of the last, and the
 * result is exact if it finds that token again. False if it does not, or without memory. */
static bool merge_in_windows(gander_token *ids, size_t *count, gander_bpe *bpe,
                             const gander_vocabulary *vocabulary, size_t window)
{
    size_t merged = 0;
    gander_token seam = NO_TOKEN;
    for (size_t start = 0; start < *count;) {
        const bool last = *count - start <= window;
        if (!merge(bpe, vocabulary, ids + start, last ? *count - start : window) ||
            (start && bpe->symbols->token != seam))
            return false;
        const symbol *symbols = bpe->symbols;
        int32_t at = 0;
        for (; last ? at >= 0 : (size_t)symbols[at].next <= window - OVERLAP; at = symbols[at].next)
            ids[merged++] = symbols[at].token;
        if (last)
            break;
        if (!at)
            return false;
        seam = symbols[at].token;
        start += (size_t)at;
    }
    *count = merged;
    return true;
}

bool gander_bpe_encode(gander_tokens *tokens, gander_bpe *bpe, const gander_vocabulary *vocabulary,
                       const char *word, size_t bytes)
{
    if (vocabulary->header->kind == VOCABULARY_BYTE_LEVEL) {
        const gander_token *whole = gander_vocabulary_word(vocabulary, word, bytes);
        if (*whole != NO_TOKEN)
            return gander_tokens_append(tokens, whole, 1);
    }
    if (!gander_reserve(&tokens->ids, &tokens->capacity, tokens->count + bytes + 1,
                        sizeof *tokens->ids))
        return false;
    gander_token *ids = tokens->ids + tokens->count;
    const size_t windows[] = {WINDOW, bytes};
    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        size_t count = first_symbols(ids, vocabulary, word, bytes);
        if (merge_in_windows(ids, &count, bpe, vocabulary, windows[i])) {
            tokens->count += count;
            return true;
        }
    }
    return false;
}

void gander_bpe_release(gander_bpe *bpe)
{
    free(bpe->symbols);
    free(bpe->heap);
}

bool gander_tokens_append(gander_tokens *tokens, const gander_token *ids, size_t count)
{
    if (!gander_reserve(&tokens->ids, &tokens->capacity, tokens->count + count, sizeof *ids))
        return false;
    if (count)
        memcpy(tokens->ids + tokens->count, ids, count * sizeof *ids);
    tokens->count += count;
    return true;
}

void gander_tokens_free(gander_tokens *tokens)
{
    free(tokens->ids);
    *tokens = (gander_tokens){0};
}
