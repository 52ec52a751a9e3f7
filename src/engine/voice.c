#include "engine/voice.h"

#include <stdlib.h>

#include "base/buffer.h"

static gander_status load_tokenizer(gander_tokenizer **tokenizer, gander_source *source,
                                    bool needed, gander_error *error)
{
    gander_path path, prepared = gander_path_of("%s/tokenizer", source->prepared.text);
    if (source_is_gguf(source))
        return gander_tokenizer_load_gguf(tokenizer, &source->gguf.first, source->config.text,
                                          prepared.text, error);
    TRY((needed ? gander_source_need : gander_source_want)(&path, source, "tokenizer.json", error));
    return *path.text ? gander_tokenizer_load(tokenizer, path.text, prepared.text, false, error)
                      : GANDER_OK;
}

gander_status gander_tokenizer_open(gander_tokenizer **tokenizer, const char *name,
                                    const gander_options *options, gander_error *error)
{
    const gander_options chosen = options ? *options : (gander_options){0};
    gander_source source;
    gander_status status = gander_source_open(&source, name, false, &chosen, error);
    if (!status)
        status = load_tokenizer(tokenizer, &source, true, error);
    gander_source_close(&source);
    return status;
}

static gander_status read_jinja(gander_chat_format *chat, const char *path, gander_error *error)
{
    gander_region file;
    gander_buffer text = {0};
    TRY(gander_file_map(&file, path, error));
    gander_buffer_append(&text, file.data, file.bytes);
    gander_region_release(&file);
    gander_chat_recognise(chat, text.data);
    free(text.data);
    return text.failed ? gander_out_of_memory(error) : GANDER_OK;
}

/* As in transformers, the template's own file wins, and a list of templates has a default. */
static gander_status read_chat_format(gander_chat_format *chat, gander_source *source,
                                      gander_error *error)
{
    gander_path path;
    TRY(gander_source_want(&path, source, "chat_template.jinja", error));
    if (*path.text)
        return read_jinja(chat, path.text, error);
    json_t *root;
    TRY(gander_source_want_json(&root, &path, source, "tokenizer_config.json", error));
    const json_t *list = json_object_get(root, "chat_template"), *jinja = list;
    for (size_t i = 0; i < json_array_size(list); i++)
        if (gander_json_equals(json_object_get(json_array_get(list, i), "name"), "default"))
            jinja = json_object_get(json_array_get(list, i), "template");
    gander_chat_recognise(chat, json_string_value(jinja));
    json_decref(root);
    return GANDER_OK;
}

/* From the model cards, since the smaller models' files hold no recommendation. */
static void recommend(gander_voice *v, bool qwen)
{
    static const gander_sampling smollm = {0.2f, 0, 0.9f, 0, 1, 0, 0, 0};
    static const gander_sampling qwen_small = {1, 20, 1, 0, 1, 2, 0, 0};
    static const gander_sampling qwen_large = {0.7f, 20, 0.8f, 0, 1, 1.5f, 0, 0};
    static const gander_sampling qwen_thinking = {1, 20, 0.95f, 0, 1, 1.5f, 0, 0};
    v->sampling[false] = !qwen ? smollm : v->chat.thinks ? qwen_large : qwen_small;
    v->sampling[true] = qwen_thinking;
}

static gander_status read_generation(gander_voice *v, gander_source *source, gander_error *error)
{
    gander_path path;
    json_t *root;
    TRY(gander_source_want_json(&root, &path, source, "generation_config.json", error));
    gander_sampling sampling;
    bool recommended = false;
    gander_status status =
        gander_generation_read(&sampling, &recommended, &v->ends, root, path.text, error);
    json_decref(root);
    if (recommended)
        v->sampling[false] = v->sampling[true] = sampling;
    return status;
}

static void end_at(gander_voice *v, const char *text)
{
    gander_token end = v->tokenizer ? gander_tokenizer_find(v->tokenizer, text) : NO_TOKEN;
    if (end != NO_TOKEN)
        gander_end_tokens_add(&v->ends, end);
}

gander_status gander_voice_open(gander_voice *v, gander_source *source, const gander_config *config,
                                const gander_options *options, gander_error *error)
{
    *v = (gander_voice){.ends = config->ends};
    if (source)
        TRY(read_chat_format(&v->chat, source, error));
    TRY(gander_chat_choose(&v->chat, options->chat_format, error));
    recommend(v, config->delta.layers || v->chat.family == CHAT_QWEN35);
    if (!source)
        return GANDER_OK;
    TRY(read_generation(v, source, error));
    TRY(load_tokenizer(&v->tokenizer, source, source->remote, error));

    /* Qwen3.5's config names only the end of a document, and its GGUF only the end of a turn. */
    end_at(v, "<|im_end|>");
    if (config->delta.layers && source_is_gguf(source))
        end_at(v, "<|endoftext|>");
    return GANDER_OK;
}

void gander_voice_close(gander_voice *v) { gander_tokenizer_close(v->tokenizer); }
