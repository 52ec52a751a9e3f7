#include "text/captions.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/bits.h"
#include "base/buffer.h"
#include "text/bpe.h"
#include "text/utf8.h"

#define SPACE_MARK "\xe2\x96\x81" /* SentencePiece's space, U+2581 */
#define PUNCTUATION "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"
#define MAX_PIECE_BYTES ((size_t)64)
#define UNKNOWN_SCORE (-100.0f) /* below every piece's */

static void lower(gander_buffer *out, const char *text, bool unigram)
{
    gander_buffer_put(out, "");
    for (int32_t character; *text;) {
        text += utf8proc_iterate((const uint8_t *)text, -1, &character);
        uint8_t bytes[4];
        if (character == 0x130) /* the one capital whose lower case is two characters */
            gander_buffer_put(out, "i\xcc\x87");
        else if (unigram ? gander_is_space(character) : character == ' ')
            gander_buffer_put(out, unigram ? " " : SPACE_MARK);
        else if (!unigram || character > 127 || !strchr(PUNCTUATION, character))
            gander_buffer_append(out, bytes,
                                 (size_t)utf8proc_encode_char(utf8proc_tolower(character), bytes));
    }
}

static size_t unit_offset(uint32_t unit) { return (size_t)(unit >> 10) << (unit & 512 ? 8 : 0); }

/* The map is a length, a double-array trie of that many bytes, and the replacements that its leaves
 * point to. Finds the longest key that `text` starts with, and returns its length. */
static size_t find_replacement(gander_text *replacement, const gander_vocabulary *v,
                               const char *text)
{
    const size_t map_bytes = v->header->map_bytes;
    const size_t trie_bytes = map_bytes >= 8 ? load_u32(v->character_map) : 0,
                 units = trie_bytes / 4;
    if (!units || trie_bytes > map_bytes - 4)
        return 0;
    const uint8_t *trie = v->character_map + 4;
    const gander_text pool = {(const char *)trie + trie_bytes, map_bytes - 4 - trie_bytes};
    size_t longest = 0, node = unit_offset(load_u32(trie));
    for (size_t i = 0; text[i] && (node ^= (uint8_t)text[i]) < units; i++) {
        const uint32_t unit = load_u32(trie + 4 * node);
        if ((unit & 0x800000ff) != (uint8_t)text[i] || (node ^= unit_offset(unit)) >= units)
            break;
        const size_t at = load_u32(trie + 4 * node) & 0x7fffffff;
        if (unit & 256 && at < pool.bytes) {
            *replacement = (gander_text){pool.data + at, strnlen(pool.data + at, pool.bytes - at)};
            longest = i + 1;
        }
    }
    return longest;
}

/* Applies the map, and puts one mark before each word. */
static void normalise(gander_buffer *out, const gander_vocabulary *v, const char *text)
{
    bool in_word = false;
    for (size_t length; *text; text += max_size(length, 1)) {
        gander_text part = {text, 1};
        length = find_replacement(&part, v, text);
        for (const char *byte = part.data; byte < part.data + part.bytes; byte++) {
            if (*byte != ' ' && !in_word)
                gander_buffer_put(out, SPACE_MARK);
            in_word = *byte != ' ';
            gander_buffer_append(out, byte, in_word);
        }
    }
}

typedef struct {
    float score;   /* of the best cutting of the text before this place */
    size_t length; /* of its last piece; 0: no piece ends here */
    gander_token token;
} cutting;

static void extend_cuttings(cutting *best, const gander_vocabulary *v, const char *text,
                            size_t bytes)
{
    bool whole;
    const size_t character = gander_utf8_next(&whole, text, bytes);
    for (size_t length = character; length <= min_size(bytes, MAX_PIECE_BYTES); length++) {
        gander_token token = *gander_vocabulary_word(v, text, length);
        if (token == NO_TOKEN && length > character)
            continue;
        float score = best->score + (token == NO_TOKEN ? UNKNOWN_SCORE : v->scores[token]);
        if (!best[length].length || score > best[length].score)
            best[length] = (cutting){score, length, token};
    }
}

/* The likeliest cutting into pieces, by Viterbi's method. A character with no piece becomes bytes.
 */
static bool encode_unigram(gander_tokens *tokens, const gander_vocabulary *v, const char *text,
                           size_t bytes)
{
    cutting *best = calloc(bytes + 1, sizeof *best);
    gander_token *ids = malloc((bytes + 1) * sizeof *ids);
    size_t first = bytes;
    for (size_t at = 0; at < bytes && best; at++)
        if (!at || best[at].length)
            extend_cuttings(best + at, v, text + at, bytes - at);
    for (size_t end = bytes; end && best && ids; end -= best[end].length) {
        for (size_t i = 1; i <= (best[end].token == NO_TOKEN ? best[end].length : 1); i++) {
            ids[first - 1] = best[end].token == NO_TOKEN
                                 ? v->header->byte_tokens[(uint8_t)text[end - i]]
                                 : best[end].token;
            first -= ids[first - 1] != NO_TOKEN;
        }
    }
    bool encoded = best && ids && gander_tokens_append(tokens, ids + first, bytes - first);
    free(best);
    free(ids);
    return encoded;
}

gander_status gander_caption_encode(gander_tokens *tokens, const gander_tokenizer *tokenizer,
                                    const char *text, gander_error *error)
{
    if (strlen(text) > MAX_CAPTION_BYTES)
        return gander_fail(error, GANDER_BAD_ARGUMENT, "a caption is over 1 MiB; shorten it");
    TRY(gander_utf8_require(text, strlen(text), error));
    const gander_vocabulary *v = gander_tokenizer_tables(tokenizer);
    const bool unigram = v->header->kind == VOCABULARY_CAPTION_UNIGRAM;
    gander_buffer lowered = {0}, normal = {0};
    gander_bpe bpe = {0};
    lower(&lowered, text, unigram);
    if (unigram && !lowered.failed)
        normalise(&normal, v, lowered.data);
    bool encoded = !lowered.failed && !normal.failed &&
                   (unigram ? encode_unigram(tokens, v, normal.data, normal.bytes)
                            : gander_bpe_encode(tokens, &bpe, v, lowered.data, lowered.bytes));
    gander_bpe_release(&bpe);
    free(lowered.data);
    free(normal.data);
    return encoded ? GANDER_OK : gander_out_of_memory(error);
}
