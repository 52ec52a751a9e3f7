#include "text/pipeline.h"

#include <stdio.h>
#include <string.h>

/* PCRE2's \s also matches U+180E, which is not white space. */
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"
/* What ByteLevel splits by when use_regex is set. */
#define GPT2_PATTERN \
    "'(?:[stmd]|re|ve|ll)| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

typedef struct {
    vocabulary_header *header;
    bool byte_level;
} pipeline;

static bool is_type(const json_t *step, const char *type)
{
    return gander_json_equals(json_object_get(step, "type"), type);
}

static bool is_set(const json_t *step, const char *key)
{
    return json_is_true(json_object_get(step, key));
}

static bool add_split(vocabulary_header *header, const char *pattern)
{
    if (!pattern || header->splits == MAX_SPLITS)
        return false;
    char *out = header->patterns[header->splits++];
    size_t used = 0;
    for (bool in_class = false; *pattern && used < MAX_PATTERN_BYTES;) {
        int length = pattern[0] == '\\' && pattern[1] ? 2 : 1;
        const char *instead = NULL;
        if (!strncmp(pattern, "\\s", 2))
            instead = in_class ? WHITE_SPACE : "[" WHITE_SPACE "]";
        else if (!strncmp(pattern, "\\S", 2) && !in_class)
            instead = "[^" WHITE_SPACE "]";
        in_class = *pattern == '[' || (in_class && *pattern != ']');
        used +=
            (size_t)snprintf(out + used, MAX_PATTERN_BYTES - used, "%.*s",
                             instead ? (int)strlen(instead) : length, instead ? instead : pattern);
        pattern += length;
    }
    return used < MAX_PATTERN_BYTES;
}

static bool read_normalizer(pipeline *p, const json_t *step)
{
    p->header->nfc = true;
    return is_type(step, "NFC");
}

static bool read_splitter(pipeline *p, const json_t *step)
{
    if (p->byte_level)
        return false;
    if (is_type(step, "Digits"))
        return add_split(p->header, is_set(step, "individual_digits") ? "\\p{N}" : "\\p{N}+");
    if (is_type(step, "Split")) {
        const json_t *regex = json_object_get(json_object_get(step, "pattern"), "Regex");
        return gander_json_equals(json_object_get(step, "behavior"), "Isolated") &&
               !is_set(step, "invert") && add_split(p->header, json_string_value(regex));
    }
    p->byte_level = true;
    return is_type(step, "ByteLevel") && !is_set(step, "add_prefix_space") &&
           (json_is_false(json_object_get(step, "use_regex")) ||
            add_split(p->header, GPT2_PATTERN));
}

/* Only those that add no token. */
static bool read_post_processor(pipeline *p, const json_t *step)
{
    (void)p;
    return is_type(step, "ByteLevel") || (is_type(step, "TemplateProcessing") &&
                                          json_array_size(json_object_get(step, "single")) == 1);
}

static bool read_decoder(pipeline *p, const json_t *step)
{
    (void)p;
    return is_type(step, "ByteLevel");
}

gander_status gander_pipeline_read(vocabulary_header *header, const json_t *root, const char *name,
                                   gander_error *error)
{
    static const struct {
        const char *key, *list_key; /* a Sequence keeps its steps under list_key */
        bool (*read)(pipeline *p, const json_t *step);
    } stages[] = {
        {"normalizer", "normalizers", read_normalizer},
        {"pre_tokenizer", "pretokenizers", read_splitter},
        {"post_processor", "processors", read_post_processor},
        {"decoder", "decoders", read_decoder},
    };
    pipeline p = {header, false};
    const char *refused = NULL;
    for (size_t s = 0; s < COUNT_OF(stages) && !refused; s++) {
        const json_t *stage = gander_json_get(root, stages[s].key);
        const json_t *list = json_object_get(stage, stages[s].list_key);
        for (size_t i = 0; i < (list ? json_array_size(list) : stage != NULL); i++)
            if (!stages[s].read(&p, list ? json_array_get(list, i) : stage))
                refused = stages[s].key;
    }
    if (refused || !p.byte_level)
        return gander_fail(error, GANDER_UNSUPPORTED,
                           "%s has a %s that Gander does not implement; choose a model with a "
                           "byte-level BPE tokenizer like Qwen's or SmolLM's",
                           name, refused ? refused : "pre_tokenizer");
    return GANDER_OK;
}
