#include "text/tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

#include "format/gguf/original.h"
#include "format/prepared.h"
#include "text/bpe.h"
#include "text/utf8.h"

#define MAX_MARKS 1000 /* utf8proc sorts a run of them in quadratic time */

struct gander_tokenizer {
    gander_region block;
    gander_vocabulary tables;
    pcre2_code *splits[MAX_SPLITS];
    pcre2_match_context *limits;
    bool starts_added[256];
};

static gander_status compile_splits(gander_tokenizer *t, gander_error *error)
{
    if (!(t->limits = pcre2_match_context_create(NULL)))
        return gander_out_of_memory(error);
    pcre2_set_match_limit(t->limits, UINT32_MAX); /* a long run of spaces passes the default */
    for (size_t i = 0; i < t->tables.header->splits; i++) {
        int cause;
        size_t offset;
        t->splits[i] =
            pcre2_compile((PCRE2_SPTR)t->tables.header->patterns[i], PCRE2_ZERO_TERMINATED,
                          PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &cause, &offset, NULL);
        if (!t->splits[i])
            return gander_fail(error, GANDER_UNSUPPORTED,
                               "tokenizer.json has a pattern that PCRE2 cannot compile (error %d); "
                               "choose another model",
                               cause);
        pcre2_jit_compile(t->splits[i], PCRE2_JIT_COMPLETE);
    }
    return GANDER_OK;
}

gander_status gander_tokenizer_create(gander_tokenizer **tokenizer, gander_region block,
                                      gander_error *error)
{
    gander_tokenizer *t = calloc(1, sizeof *t);
    if (!t) {
        gander_region_release(&block);
        return gander_out_of_memory(error);
    }
    t->block = block;
    gander_vocabulary_bind(&t->tables, block.data, (const vocabulary_header *)block.data);
    for (size_t i = 0, bytes; i < t->tables.header->added; i++)
        t->starts_added[(uint8_t)*gander_token_text(&bytes, t, t->tables.added[i].id)] = true;
    gander_status status = compile_splits(t, error);
    if (status)
        gander_tokenizer_close(t);
    else
        *tokenizer = t;
    return status;
}

void gander_tokenizer_close(gander_tokenizer *t)
{
    if (!t)
        return;
    for (size_t i = 0; i < MAX_SPLITS; i++)
        pcre2_code_free(t->splits[i]);
    pcre2_match_context_free(t->limits);
    gander_region_release(&t->block);
    free(t);
}

typedef struct {
    const char *path;
    bool captions;
    const gander_gguf *gguf; /* NULL: `text` is JSON */
    gander_region text, block;
    size_t bytes;
} parsing;

static gander_status parse_tables(void *user, size_t *bytes, gander_error *error)
{
    parsing *p = user;
    json_t *root;
    TRY(p->gguf ? gander_gguf_tokenizer(&root, p->gguf, p->path, error)
                : gander_json_parse(&root, p->text.data, p->text.bytes, p->path, error));
    gander_status status =
        gander_vocabulary_build(&p->block, &p->bytes, root, p->captions, p->path, error);
    json_decref(root);
    gander_heap_trim();
    *bytes = p->bytes;
    return status;
}

static gander_status copy_tables(void *user, uint8_t *contents, gander_error *error)
{
    (void)error;
    const parsing *p = user;
    memcpy(contents, p->block.data, p->bytes);
    return GANDER_OK;
}

static gander_status load(gander_tokenizer **tokenizer, parsing *p, const char *prepared,
                          gander_error *error)
{
    gander_recipe recipe = {
        .path = prepared,
        .stamp = gander_hash(2 * VOCABULARY_VERSION + (p->captions ? 1 : 0), p->text.data,
                             p->text.bytes),
        .measure = parse_tables,
        .fill = copy_tables,
        .user = p,
    };
    gander_region file = {0};
    gander_status status = gander_prepared_open(&file, &recipe, error);
    gander_region_release(&p->block);
    return status ? status : gander_tokenizer_create(tokenizer, file, error);
}

gander_status gander_tokenizer_load(gander_tokenizer **tokenizer, const char *path,
                                    const char *prepared, bool captions, gander_error *error)
{
    parsing p = {path, captions};
    TRY(gander_file_map(&p.text, path, error));
    gander_status status = load(tokenizer, &p, prepared, error);
    gander_region_release(&p.text);
    return status;
}

gander_status gander_tokenizer_load_gguf(gander_tokenizer **tokenizer, const gander_gguf *gguf,
                                         const char *path, const char *prepared,
                                         gander_error *error)
{
    parsing p = {path, false, gguf, {gguf->stored.shards->file.data, gguf->header_bytes}};
    return load(tokenizer, &p, prepared, error);
}

const gander_vocabulary *gander_tokenizer_tables(const gander_tokenizer *t) { return &t->tables; }

const char *gander_token_text(size_t *bytes, const gander_tokenizer *t, gander_token token)
{
    bool known = token >= 0 && (uint32_t)token < t->tables.header->tokens;
    *bytes = known ? t->tables.texts[token].bytes : 0;
    return *bytes ? t->tables.text + t->tables.texts[token].at : "";
}

/* The longest added token that `text` starts with. Returns its length, or 0. */
static size_t match_added(gander_token *token, const gander_tokenizer *t, const char *text,
                          size_t bytes, gander_text_mode mode)
{
    size_t longest = 0, length;
    for (size_t i = 0; i < t->tables.header->added; i++) {
        vocabulary_added added = t->tables.added[i];
        if (added.control && mode == GANDER_PLAIN_TEXT)
            continue;
        const char *spelling = gander_token_text(&length, t, added.id);
        if (length > longest && length <= bytes && !memcmp(text, spelling, length)) {
            longest = length;
            *token = added.id;
        }
    }
    return longest;
}

gander_token gander_tokenizer_find(const gander_tokenizer *t, const char *text)
{
    gander_token token = NO_TOKEN;
    size_t bytes = strlen(text);
    return match_added(&token, t, text, bytes, GANDER_PARSE_CONTROL) == bytes ? token : NO_TOKEN;
}

typedef struct {
    const gander_tokenizer *tokenizer;
    gander_tokens *tokens;
    pcre2_match_data *match;
    gander_buffer composed;
    gander_bpe bpe;
} encoder;

/* Each match, and each stretch between matches, goes on to the next level. */
static bool encode_piece(encoder *e, size_t level, const char *text, size_t bytes)
{
    const gander_tokenizer *t = e->tokenizer;
    if (level == t->tables.header->splits)
        return gander_bpe_encode(e->tokens, &e->bpe, &t->tables, text, bytes);
    for (size_t at = 0; at < bytes;) {
        int found = pcre2_match(t->splits[level], (PCRE2_SPTR)text, bytes, at,
                                PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, e->match, t->limits);
        if (found < 0 && found != PCRE2_ERROR_NOMATCH)
            return false;
        const size_t *span = pcre2_get_ovector_pointer(e->match);
        size_t start = found < 0 ? bytes : span[0], end = found < 0 ? bytes : span[1];
        if ((start > at && !encode_piece(e, level + 1, text + at, start - at)) ||
            (end > start && !encode_piece(e, level + 1, text + start, end - start)))
            return false;
        at = end;
    }
    return true;
}

static bool encode_stretch(encoder *e, const char *text, size_t bytes)
{
    if (!bytes || !e->tokenizer->tables.header->nfc)
        return encode_piece(e, 0, text, bytes);
    e->composed.bytes = 0;
    gander_utf8_compose(&e->composed, text, bytes);
    return !e->composed.failed && encode_piece(e, 0, e->composed.data, e->composed.bytes);
}

static bool encode(encoder *e, const char *text, size_t bytes, gander_text_mode mode)
{
    size_t done = 0;
    for (size_t at = 0, length; at < bytes; at += max_size(length, 1)) {
        gander_token token = NO_TOKEN;
        length = e->tokenizer->starts_added[(uint8_t)text[at]]
                     ? match_added(&token, e->tokenizer, text + at, bytes - at, mode)
                     : 0;
        if (!length)
            continue;
        if (!encode_stretch(e, text + done, at - done) ||
            !gander_tokens_append(e->tokens, &token, 1))
            return false;
        done = at + length;
    }
    return done == bytes || encode_stretch(e, text + done, bytes - done);
}

gander_status gander_tokenize(gander_tokens *tokens, const gander_tokenizer *tokenizer,
                              const char *text, size_t bytes, gander_text_mode mode,
                              gander_error *error)
{
    TRY(gander_tokenizer_require(tokenizer, error));
    if (bytes > GANDER_MAX_TEXT_BYTES)
        return gander_fail(error, GANDER_BAD_ARGUMENT, "the text is over %zu MiB; split it up",
                           GANDER_MAX_TEXT_BYTES >> 20);
    TRY(gander_utf8_require(text, bytes, error));
    if (tokenizer->tables.header->nfc && gander_utf8_most_marks(text, bytes) > MAX_MARKS)
        return gander_fail(error, GANDER_BAD_ARGUMENT,
                           "the text has over %d combining marks in a row; remove them", MAX_MARKS);
    size_t before = tokens->count;
    encoder e = {
        .tokenizer = tokenizer, .tokens = tokens, .match = pcre2_match_data_create(1, NULL)};
    bool encoded = e.match && encode(&e, text, bytes, mode);
    pcre2_match_data_free(e.match);
    free(e.composed.data);
    gander_bpe_release(&e.bpe);
    if (encoded)
        return GANDER_OK;
    tokens->count = before;
    return gander_out_of_memory(error);
}
