/* From a GGUF's keys to tokenizer.json. */
#include <stdio.h>
#include <string.h>

#include "format/gguf/original.h"

#define QWEN_PATTERN(letters)                                                                  \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?[" letters "]+|\\p{N}| ?[^\\s" letters \
    "\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* A file holds only the name of the steps that come before BPE. */
typedef struct {
    const char *name, *pattern;
    bool nfc, splits_as_gpt2;
} pre_tokenizer;

static const pre_tokenizer pre_tokenizers[] = {
    {"qwen35", QWEN_PATTERN("\\p{L}\\p{M}"), .nfc = true},
    {"qwen2", QWEN_PATTERN("\\p{L}"), .nfc = true},
    {"smollm", "\\p{N}", .splits_as_gpt2 = true},
};

enum { TOKEN_CONTROL = 3, TOKEN_ADDED = 4, TOKEN_UNUSED = 5, TOKEN_BYTE = 6 };

/* Converters make up tokens for the embedding's spare rows, and Ollama marks them as added. */
static bool is_padding(const json_t *text, size_t id)
{
    char padding[32];
    snprintf(padding, sizeof padding, "[PAD%zu]", id);
    return gander_json_equals(text, padding);
}

static bool add_token(json_t *vocabulary, json_t *added, size_t id, json_t *text,
                      const json_t *kind)
{
    size_t type;
    if (!gander_json_size(&type, kind, TOKEN_BYTE))
        return false;
    if (type == TOKEN_UNUSED || is_padding(text, id))
        return true;
    if (type == TOKEN_CONTROL || type == TOKEN_ADDED)
        return !json_array_append_new(added, json_pack("{sf sO sb}", "id", (double)id, "content",
                                                       text, "special", type == TOKEN_CONTROL));
    return !json_object_set_new(vocabulary, json_string_value(text), json_real((double)id));
}

static json_t *build(const gander_gguf *file, const pre_tokenizer *pre)
{
    json_t *tokens = gander_gguf_list(file, "tokenizer.ggml.tokens");
    json_t *types = gander_gguf_list(file, "tokenizer.ggml.token_type");
    json_t *vocabulary = json_object(), *added = json_array();
    bool sound = json_array_size(tokens) == json_array_size(types);
    for (size_t id = 0; sound && id < json_array_size(tokens); id++)
        sound =
            add_token(vocabulary, added, id, json_array_get(tokens, id), json_array_get(types, id));
    json_decref(tokens);
    json_decref(types);
    json_t *steps =
        json_pack("[{ss ss s{ss}} {ss sb}]", "type", "Split", "behavior", "Isolated", "pattern",
                  "Regex", pre->pattern, "type", "ByteLevel", "use_regex", pre->splits_as_gpt2);
    /* A member that is NULL fails the whole, and releases the others. */
    return json_pack("{so so s{so} s{so so}}", "added_tokens", added, "normalizer",
                     pre->nfc ? json_pack("{ss}", "type", "NFC") : json_null(), "pre_tokenizer",
                     "pretokenizers", steps, "model", "vocab", vocabulary, "merges",
                     sound ? gander_gguf_list(file, "tokenizer.ggml.merges") : NULL);
}

gander_status gander_gguf_tokenizer(json_t **root, const gander_gguf *file, const char *name,
                                    gander_error *error)
{
    static const gander_json_rule rules[] = {
        {"tokenizer.ggml.add_bos_token", "[false]"},
        {"tokenizer.ggml.add_eos_token", "[false]"},
        {"tokenizer.ggml.add_space_prefix", "[false]"},
    };
    const char *model = gguf_text(file, "tokenizer.ggml.model");
    const char *pre = gguf_text(file, "tokenizer.ggml.pre");
    for (size_t i = 0; i < COUNT_OF(pre_tokenizers) && !strcmp(model, "gpt2"); i++) {
        if (strcmp(pre, pre_tokenizers[i].name) != 0)
            continue;
        TRY(gander_json_require(file->keys, rules, COUNT_OF(rules), name, error));
        *root = build(file, &pre_tokenizers[i]);
        return *root ? GANDER_OK : damaged(error, name, "has an inconsistent vocabulary", "");
    }
    return gander_fail(error, GANDER_UNSUPPORTED,
                       "%s has the tokenizer '%.40s' with the pre-tokenizer '%.40s'; choose a "
                       "model that has gpt2 with qwen35, qwen2 or smollm, or its safetensors",
                       name, model, pre);
}
