#include "text/vocabulary.h"

#include <openssl/evp.h>
#include <string.h>
#include <utf8proc.h>

#include "base/buffer.h"
#include "format/prepared.h"
#include "text/bpe.h"
#include "text/pipeline.h"

#define MAX_TOKEN_ID (((size_t)1 << 22) - 1)
#define MAX_MERGES ((size_t)1 << 23)
#define ALPHABET_END 324 /* 256 + the 68 bytes that do not stand for themselves */

size_t gander_vocabulary_bind(gander_vocabulary *v, uint8_t *block, const vocabulary_header *counts)
{
    gander_arena arena = {block, 0};
    v->header = gander_arena_take(&arena, sizeof *v->header);
    v->texts = gander_arena_take(&arena, counts->tokens * sizeof *v->texts);
    v->merges = gander_arena_take(&arena, counts->merge_slots * sizeof *v->merges);
    v->words = gander_arena_take(&arena, counts->word_slots * sizeof *v->words);
    v->added = gander_arena_take(&arena, counts->added * sizeof *v->added);
    v->text = gander_arena_take(&arena, counts->text_bytes);
    v->scores = gander_arena_take(
        &arena, counts->kind == VOCABULARY_CAPTION_UNIGRAM ? counts->tokens * sizeof(float) : 0);
    v->character_map = gander_arena_take(&arena, counts->map_bytes);
    return arena.used;
}

gander_token *gander_vocabulary_word(const gander_vocabulary *v, const char *word, size_t bytes)
{
    for (size_t slot = gander_hash(0, word, bytes);; slot++) {
        gander_token *id = &v->words[slot & (v->header->word_slots - 1)];
        if (*id == NO_TOKEN ||
            (v->texts[*id].bytes == bytes && !memcmp(v->text + v->texts[*id].at, word, bytes)))
            return id;
    }
}

typedef struct {
    gander_vocabulary tables;
    json_t *ids, *merges, *added;
    const json_t *pieces, *map; /* a unigram's [text, score] pairs, and its normaliser in base 64 */
    bool ignores_merges;        /* for a word that is a token */
    uint32_t text_used;
    int byte_of[ALPHABET_END]; /* -1 for a character outside the alphabet */
    gander_buffer joined;
} builder;

/* The file spells each byte as a visible character: itself, or the next one from U+0100. */
static void learn_alphabet(builder *b)
{
    memset(b->byte_of, -1, sizeof b->byte_of);
    for (int byte = 0, spare = 256; byte < 256; byte++) {
        bool visible = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
        b->byte_of[visible ? byte : spare++] = byte;
    }
}

static bool count_token(vocabulary_header *counts, const json_t *id, size_t bytes)
{
    size_t number;
    if (!bytes || !gander_json_size(&number, id, MAX_TOKEN_ID))
        return false;
    counts->tokens = (uint32_t)max_size(counts->tokens, number + 1);
    counts->text_bytes += (uint32_t)bytes;
    return true;
}

static uint32_t slots_for(size_t entries)
{
    uint32_t slots = 1;
    while (slots <= 3 * entries / 2)
        slots *= 2;
    return slots;
}

static bool count_tables(vocabulary_header *counts, const builder *b)
{
    const char *spelling;
    json_t *id;
    bool sound = json_object_size(b->ids) && (b->pieces || json_is_array(b->merges)) &&
                 json_array_size(b->merges) <= MAX_MERGES;
    json_object_foreach (b->ids, spelling, id)
        sound &= count_token(counts, id, strlen(spelling));
    counts->added = (uint32_t)json_array_size(b->added);
    for (size_t i = 0; i < counts->added; i++) {
        const json_t *token = json_array_get(b->added, i);
        sound &= count_token(counts, json_object_get(token, "id"),
                             json_string_length(json_object_get(token, "content")));
    }
    counts->map_bytes = (uint32_t)(json_string_length(b->map) / 4 * 3);
    counts->merge_slots = slots_for(json_array_size(b->merges));
    counts->word_slots = slots_for(json_object_size(b->ids));
    return sound;
}

static gander_token id_of(const json_t *id)
{
    return id ? (gander_token)json_real_value(id) : NO_TOKEN;
}

static void store_text(builder *b, gander_token id, const char *text, size_t bytes)
{
    memcpy(b->tables.text + b->text_used, text, bytes);
    b->tables.texts[id] = (vocabulary_text){b->text_used, (uint32_t)bytes};
    b->text_used += (uint32_t)bytes;
}

/* A spelling with a character outside the alphabet stands for itself. */
static void store_spelled(builder *b, gander_token id, const char *spelling)
{
    uint8_t *out = (uint8_t *)b->tables.text + b->text_used;
    uint32_t bytes = 0;
    for (const char *at = spelling; *at;) {
        int32_t character;
        at += utf8proc_iterate((const uint8_t *)at, -1, &character);
        if (character >= ALPHABET_END || b->byte_of[character] < 0) {
            store_text(b, id, spelling, strlen(spelling));
            return;
        }
        out[bytes++] = (uint8_t)b->byte_of[character];
    }
    if (bytes == 1)
        b->tables.header->byte_tokens[out[0]] = id;
    b->tables.texts[id] = (vocabulary_text){b->text_used, bytes};
    b->text_used += bytes;
    if (b->ignores_merges)
        *gander_vocabulary_word(&b->tables, (const char *)out, bytes) = id;
}

static void store_piece(builder *b, gander_token id, const char *text)
{
    char *end = NULL;
    unsigned long byte =
        strlen(text) == 6 && !strncmp(text, "<0x", 3) ? strtoul(text + 3, &end, 16) : 0;
    store_text(b, id, text, strlen(text));
    if (end == text + 5 && byte < 256)
        b->tables.header->byte_tokens[byte] = id;
    else
        *gander_vocabulary_word(&b->tables, text, strlen(text)) = id;
    if (b->pieces)
        b->tables.scores[id] =
            (float)json_real_value(json_array_get(json_array_get(b->pieces, (size_t)id), 1));
}

/* A merge is ["a", "b"], or in older files "a b". */
static bool store_merge(builder *b, size_t index)
{
    const json_t *merge = json_array_get(b->merges, index);
    const char *left = json_string_value(json_is_array(merge) ? json_array_get(merge, 0) : merge);
    const char *right = json_string_value(json_array_get(merge, 1));
    size_t left_bytes = !left ? 0 : right ? strlen(left) : strcspn(left, " ");
    if (!left || (!right && !left[left_bytes]))
        return false;
    right = right ? right : left + left_bytes + 1;

    b->joined.bytes = 0;
    gander_buffer_append(&b->joined, left, left_bytes);
    gander_buffer_append(&b->joined, right, strlen(right));
    if (b->joined.failed)
        return false;
    vocabulary_merge entry = {
        .right = id_of(json_object_get(b->ids, right)),
        .merged = id_of(json_object_get(b->ids, b->joined.data)),
        .rank = (uint32_t)index + 1,
    };
    b->joined.data[left_bytes] = '\0';
    entry.left = id_of(json_object_get(b->ids, b->joined.data));
    *vocabulary_merge_of(&b->tables, entry.left, entry.right) = entry;
    return entry.left != NO_TOKEN && entry.right != NO_TOKEN && entry.merged != NO_TOKEN;
}

/* Qwen leaves <think> and <tool_call> unmarked, but text must not forge those either. */
static void store_added(builder *b, size_t index)
{
    const json_t *token = json_array_get(b->added, index);
    const json_t *content = json_object_get(token, "content");
    const char *text = json_string_value(content);
    size_t bytes = json_string_length(content);
    gander_token id = id_of(json_object_get(token, "id"));
    bool tag = text[0] == '<' && text[bytes - 1] == '>';
    b->tables.added[index] =
        (vocabulary_added){id, tag || json_is_true(json_object_get(token, "special"))};
    store_text(b, id, text, bytes);
}

static bool fill_tables(builder *b)
{
    const char *spelling;
    json_t *id;
    learn_alphabet(b);
    memset(b->tables.words, NO_TOKEN, b->tables.header->word_slots * sizeof(gander_token));
    json_object_foreach (b->ids, spelling, id)
        (b->tables.header->kind ? store_piece : store_spelled)(b, id_of(id), spelling);
    for (size_t i = 0; i < json_array_size(b->added); i++)
        store_added(b, i);
    bool sound = !b->map || EVP_DecodeBlock(b->tables.character_map,
                                            (const uint8_t *)json_string_value(b->map),
                                            (int)(b->tables.header->map_bytes / 3 * 4)) >= 0;
    for (size_t i = 0; sound && i < json_array_size(b->merges); i++)
        sound = store_merge(b, i);
    free(b->joined.data);
    return sound;
}

/* Most words are one token. Those that their merges lead to can be looked up instead. */
static bool list_whole_words(const gander_vocabulary *v)
{
    gander_bpe bpe = {0};
    gander_tokens merged = {0};
    bool sound = true;
    for (gander_token id = 0; sound && (uint32_t)id < v->header->tokens; id++) {
        const char *text = v->text + v->texts[id].at;
        merged.count = 0;
        sound = gander_bpe_encode(&merged, &bpe, v, text, v->texts[id].bytes);
        if (merged.count == 1 && *merged.ids == id)
            *gander_vocabulary_word(v, text, v->texts[id].bytes) = id;
    }
    gander_tokens_free(&merged);
    gander_bpe_release(&bpe);
    return sound;
}

static gander_status require_plain_bpe(const json_t *model, const json_t *added, const char *name,
                                       gander_error *error)
{
    static const gander_json_rule model_rules[] = {
        {"type", "[\"BPE\"]"},
        {"dropout", "[0]"},
        {"byte_fallback", "[false]"},
        {"continuing_subword_prefix", "[\"\"]"},
        {"end_of_word_suffix", "[\"\"]"},
    };
    static const gander_json_rule added_rules[] = {
        {"single_word", "[false]"}, {"lstrip", "[false]"}, {"rstrip", "[false]"}};
    for (size_t i = 0; i < json_array_size(added); i++)
        TRY(gander_json_require(json_array_get(added, i), added_rules, COUNT_OF(added_rules), name,
                                error));
    return gander_json_require(model, model_rules, COUNT_OF(model_rules), name, error);
}

/* An unknown token matters only when some byte has none of its own. */
static gander_status require_no_unknown(const vocabulary_header *header, const json_t *model,
                                        const char *name, gander_error *error)
{
    for (size_t byte = 0; byte < COUNT_OF(header->byte_tokens); byte++)
        if (header->byte_tokens[byte] == NO_TOKEN)
            return gander_json_require(model, &(gander_json_rule){"unk_token", "[]"}, 1, name,
                                       error);
    return GANDER_OK;
}

static gander_status inconsistent(const char *name, gander_error *error)
{
    return gander_fail(error, GANDER_BAD_MODEL,
                       "%s has an inconsistent vocabulary; download the model again", name);
}

/* SigLIP's steps around the vocabulary are fixed, and captions.c holds them. */
static gander_status begin_captions(builder *b, vocabulary_header *header, const json_t *root,
                                    const char *name, gander_error *error)
{
    const json_t *model = json_object_get(root, "model");
    if (!json_is_true(json_object_get(model, "byte_fallback")))
        return gander_fail(error, GANDER_UNSUPPORTED,
                           "%s is not a SigLIP tokenizer; choose another model", name);
    header->kind = json_is_array(b->ids) ? VOCABULARY_CAPTION_UNIGRAM : VOCABULARY_CAPTION_BPE;
    if (header->kind == VOCABULARY_CAPTION_BPE)
        return GANDER_OK;
    b->pieces = b->ids;
    b->ids = json_object();
    for (size_t i = 0; i < json_array_size(b->pieces); i++)
        if (json_object_set_new(b->ids,
                                json_string_value(json_array_get(json_array_get(b->pieces, i), 0)),
                                json_real((double)i)))
            return inconsistent(name, error);
    const json_t *steps = json_object_get(json_object_get(root, "normalizer"), "normalizers");
    for (size_t i = 0; i < json_array_size(steps) && !json_is_string(b->map); i++)
        b->map = json_object_get(json_array_get(steps, i), "precompiled_charsmap");
    b->map = json_is_string(b->map) ? b->map : NULL;
    return GANDER_OK;
}

static gander_status build(gander_region *block, size_t *bytes, builder *b, const json_t *root,
                           bool captions, const char *name, gander_error *error)
{
    const json_t *model = json_object_get(root, "model");
    vocabulary_header header = {0};
    memset(header.byte_tokens, NO_TOKEN, sizeof header.byte_tokens);
    if (captions) {
        TRY(begin_captions(b, &header, root, name, error));
    } else {
        TRY(require_plain_bpe(model, b->added, name, error));
        TRY(gander_pipeline_read(&header, root, name, error));
    }
    if (!count_tables(&header, b))
        return inconsistent(name, error);
    *bytes = gander_vocabulary_bind(&b->tables, NULL, &header);
    if (!gander_region_reserve(block, *bytes))
        return gander_out_of_memory(error);
    gander_vocabulary_bind(&b->tables, block->data, &header);
    *b->tables.header = header;
    if (!fill_tables(b))
        return inconsistent(name, error);
    if (captions)
        return GANDER_OK;
    if (!b->ignores_merges && !list_whole_words(&b->tables))
        return gander_out_of_memory(error);
    return require_no_unknown(b->tables.header, model, name, error);
}

gander_status gander_vocabulary_build(gander_region *block, size_t *bytes, const json_t *root,
                                      bool captions, const char *name, gander_error *error)
{
    const json_t *model = json_object_get(root, "model");
    builder b = {.ids = json_object_get(model, "vocab"),
                 .merges = json_object_get(model, "merges"),
                 .added = json_object_get(root, "added_tokens"),
                 .ignores_merges = json_is_true(json_object_get(model, "ignore_merges"))};
    *block = (gander_region){0};
    gander_status status = build(block, bytes, &b, root, captions, name, error);
    if (b.pieces)
        json_decref(b.ids);
    if (status)
        gander_region_release(block);
    return status;
}
