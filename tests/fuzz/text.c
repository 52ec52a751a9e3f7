/* Any bytes as a chat template, as messages and as a reply. */
#include <string.h>

#include "fuzz.h"
#include "text/chat.h"
#include "text/stream.h"
#include "text/utf8.h"

static void check_piece(void *user, const char *text, size_t bytes)
{
    (void)user;
    insist(!gander_utf8_require(text, bytes, NULL));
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
    free(text);
    return 0;
}
