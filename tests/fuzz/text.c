/* Any bytes as a chat template, as messages and as a reply. */
#include <string.h>
#include <utf8proc.h>

#include "fuzz.h"
#include "text/calls.h"
#include "text/chat.h"
#include "text/stream.h"
#include "text/utf8.h"

static void check_piece(void *user, const char *text, size_t bytes)
{
    (void)user;
    insist(!gander_utf8_require(text, bytes, NULL));
}

static void check_arguments(gander_buffer *arguments)
{
    json_t *value =
        arguments->bytes ? gander_json_read(arguments->data, arguments->bytes) : json_object();
    insist(json_is_object(value));
    json_decref(value);
    arguments->bytes = 0;
}

static void keep_arguments(void *user, gander_channel channel, const char *text, size_t bytes)
{
    check_piece(NULL, text, bytes);
    if (channel == GANDER_CALL_ARGUMENTS)
        gander_buffer_append(user, text, bytes);
    else
        check_arguments(user);
}

/* Whatever the model writes, a call's arguments are a JSON object. A text that starts with JSON is
 * the tool's schema too. */
static void find_calls(const char *text)
{
    json_t *tools = json_pack("[{ss so*}]", "name", "f", "parameters",
                              json_loads(text, JSON_DISABLE_EOF_CHECK, NULL));
    for (gander_channel channel = GANDER_ANSWER; channel <= GANDER_REASONING; channel++) {
        gander_buffer arguments = {0};
        gander_calls calls = {tools, false, true, keep_arguments, &arguments};
        bool whole = true;
        for (size_t bytes, at = 0;
             text[at] &&
             (bytes = gander_utf8_next(&whole, text + at, strnlen(text + at, 4)), whole);
             at += bytes)
            gander_calls_write(&calls, channel, text + at, bytes);
        gander_calls_finish(&calls, true);
        check_arguments(&arguments);
        free(arguments.data);
    }
    json_decref(tools);
}

static void compose(const char *text)
{
    if (gander_utf8_require(text, strlen(text), NULL))
        return;
    gander_buffer composed = {0};
    gander_utf8_compose(&composed, text, strlen(text));
    char *whole = (char *)utf8proc_NFC((const uint8_t *)text);
    insist(!strcmp(composed.data, whole));
    free(whole);
    free(composed.data);
}

static size_t count_token(const gander_tokens *tokens, gander_token token)
{
    size_t count = 0;
    for (size_t i = 0; i < tokens->count; i++)
        count += tokens->ids[i] == token;
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static gander_tokenizer *tokenizer;
    if (!tokenizer)
        insist(!gander_tokenizer_open(&tokenizer, FIXTURE, NULL, NULL));
    char *text = strndup((const char *)data, bytes);
    gander_chat_format format;
    gander_chat_recognise(&format, text);

    format.family = CHAT_QWEN35;
    gander_message messages[] = {
        {GANDER_USER, text}, {GANDER_ASSISTANT, text}, {GANDER_TOOL, text}};
    gander_prompt prompt = {0};
    if (!gander_chat_render(&prompt, &format, tokenizer, (gander_media_reader){0},
                            &(gander_chat){messages, 3, .think = true}, NULL))
        insist(count_token(&prompt.tokens, gander_tokenizer_find(tokenizer, "<|im_end|>")) == 3);
    gander_tokens_free(&prompt.tokens);

    gander_stream stream = {(const char *[]){"\xc3\xa9\xc3\xa9", "stop"}, 2, check_piece};
    for (size_t at = 0; at < bytes; at += 3)
        gander_stream_write(&stream, (const char *)data + at, min_size(3, bytes - at));
    gander_stream_finish(&stream);
    compose(text);
    find_calls(text);
    free(text);
    return 0;
}
