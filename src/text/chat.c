#include "text/chat.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "text/bpe.h"
#include "text/utf8.h"

/* ---- Recognising ---- */

static const char *after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

/* A whole system turn inside one string literal. False if it is there but cannot be read. */
static bool find_default_system(gander_chat_format *format, const char *jinja)
{
    static const char opening[] = "<|im_start|>system";
    for (const char *at = jinja; (at = strstr(at, opening));) {
        at += strlen(opening);
        const char *line = after(at + (*at == '\r'), *at == '\\' ? "\\n" : "\n");
        const char *end = strstr(at, "<|im_end|>");
        if (!line || !end || line + strcspn(line, "{}+~") < end)
            continue;
        size_t length = (size_t)(end - line);
        snprintf(format->default_system, sizeof format->default_system, "%.*s", (int)length, line);
        return length < sizeof format->default_system && strcspn(line, "\\\r") >= length;
    }
    return true;
}

static bool has_any(const char *text, const char *const *markers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strstr(text, markers[i]))
            return true;
    return false;
}

void gander_chat_recognise(gander_chat_format *format, const char *jinja)
{
    static const char *const beyond_chatml[] = {"<think>", "bos_token",      "trim",
                                                "strip",   "system_message", "system_prompt"};
    *format = (gander_chat_format){.family = jinja ? CHAT_UNKNOWN : CHAT_NONE};
    if (!jinja || !strstr(jinja, "<|im_start|>"))
        return;
    format->thinks = strstr(jinja, "<think>") && !strstr(jinja, "enable_thinking is true");
    if (strstr(jinja, "<think>") && strstr(jinja, "<function=") &&
        !strstr(jinja, "reasoning_effort"))
        format->family = CHAT_QWEN35;
    else if (!has_any(jinja, beyond_chatml, COUNT_OF(beyond_chatml)) &&
             find_default_system(format, jinja))
        format->family = CHAT_CHATML;
}

gander_status gander_chat_choose(gander_chat_format *format, const char *name, gander_error *error)
{
    if (name && strcmp(name, "chatml") != 0 && strcmp(name, "qwen3.5") != 0)
        return gander_fail(error, GANDER_BAD_ARGUMENT,
                           "there is no chat format '%s'; choose chatml or qwen3.5", name);
    if (name)
        format->family = strcmp(name, "chatml") ? CHAT_QWEN35 : CHAT_CHATML;
    format->thinks = format->thinks && format->family == CHAT_QWEN35;
    return GANDER_OK;
}

/* ---- Rendering ---- */

/* Text gathers until the next control token, so that it splits as the whole string would. The
 * first failure is kept. */
typedef struct {
    gander_tokens *tokens;
    const gander_tokenizer *tokenizer;
    gander_media_reader media;
    gander_buffer pending;
    gander_status status;
    gander_error *error;
} writer;

static gander_text text_of(const char *text)
{
    return (gander_text){text ? text : "", text ? strlen(text) : 0};
}

static void put_text(writer *w, gander_text text)
{
    gander_buffer_append(&w->pending, text.data, text.bytes);
}

static void put(writer *w, const char *text) { put_text(w, text_of(text)); }

static void flush(writer *w)
{
    if (!w->status && w->pending.failed)
        w->status = gander_out_of_memory(w->error);
    if (!w->status)
        w->status = gander_tokenize(w->tokens, w->tokenizer, w->pending.data, w->pending.bytes,
                                    GANDER_PLAIN_TEXT, w->error);
    w->pending.bytes = 0;
}

static void put_control(writer *w, const char *control, const char *then)
{
    flush(w);
    gander_token token = gander_tokenizer_find(w->tokenizer, control);
    if (!w->status && token == NO_TOKEN)
        w->status = gander_fail(w->error, GANDER_BAD_MODEL,
                                "the tokenizer has no %s, which this chat format needs; use a raw "
                                "prompt or another format",
                                control);
    if (!w->status && !gander_tokens_append(w->tokens, &token, 1))
        w->status = gander_out_of_memory(w->error);
    put(w, then);
}

static void open_turn(writer *w, gander_role role)
{
    static const char *const headings[] = {"system\n", "user\n", "assistant\n", "tool\n"};
    put_control(w, "<|im_start|>", headings[role]);
}

static void close_turn(writer *w) { put_control(w, "<|im_end|>", "\n"); }

static void put_turn(writer *w, gander_role role, gander_text content)
{
    open_turn(w, role);
    put_text(w, content);
    close_turn(w);
}

static void put_thought(writer *w, gander_text reasoning)
{
    put_control(w, "<think>", "\n");
    put_text(w, reasoning);
    put(w, "\n");
    put_control(w, "</think>", "\n\n");
}

static void render_chatml(writer *w, const gander_chat_format *format,
                          const gander_message *messages, size_t count)
{
    if (messages[0].role != GANDER_SYSTEM && *format->default_system)
        put_turn(w, GANDER_SYSTEM, text_of(format->default_system));
    for (size_t i = 0; i < count; i++)
        put_turn(w, messages[i].role, text_of(messages[i].content));
}

/* What follows the last `marker`, or all of `text`. */
static gander_text after_last(gander_text text, const char *marker)
{
    for (const char *at; (at = memmem(text.data, text.bytes, marker, strlen(marker)));) {
        text.bytes -= (size_t)(at - text.data) + strlen(marker);
        text.data = at + strlen(marker);
    }
    return text;
}

static void put_qwen_answer(writer *w, const gander_message *message, gander_text content,
                            bool keeps_thought)
{
    gander_text reasoning = text_of(message->reasoning);
    const char *end = memmem(content.data, content.bytes, "</think>", strlen("</think>"));
    if (!message->reasoning && end) {
        reasoning =
            after_last((gander_text){content.data, (size_t)(end - content.data)}, "<think>");
        for (content = after_last(content, "</think>"); content.bytes && *content.data == '\n';)
            content = (gander_text){content.data + 1, content.bytes - 1};
    }
    open_turn(w, GANDER_ASSISTANT);
    if (keeps_thought)
        put_thought(w, gander_utf8_trim(reasoning));
    put_text(w, content);
    close_turn(w);
}

/* The template trims a message as a whole, so text after an image keeps its leading space. */
static void put_qwen_media_turn(writer *w, const gander_message *message, gander_text trimmed)
{
    open_turn(w, GANDER_USER);
    flush(w);
    for (size_t i = 0; i < message->media_count && !w->status; i++)
        w->status = w->media.append(w->media.user, w->tokens, &message->media[i], w->error);
    if (trimmed.bytes)
        put_text(w, (gander_text){message->content,
                                  (size_t)(trimmed.data - message->content) + trimmed.bytes});
    close_turn(w);
}

static void render_qwen(writer *w, const gander_message *messages, size_t count)
{
    size_t after_query = count;
    while (after_query && messages[after_query - 1].role != GANDER_USER)
        after_query--;
    for (size_t i = 0; i < count; i++) {
        gander_text content = gander_utf8_trim(text_of(messages[i].content));
        if (messages[i].role == GANDER_ASSISTANT) {
            put_qwen_answer(w, &messages[i], content, i >= after_query);
        } else if (messages[i].role == GANDER_TOOL) { /* a run of results shares one user turn */
            if (i && messages[i - 1].role == GANDER_TOOL)
                put(w, "\n");
            else
                open_turn(w, GANDER_USER);
            put_control(w, "<tool_response>", "\n");
            put_text(w, content);
            put(w, "\n");
            put_control(w, "</tool_response>", "");
            if (i + 1 == count || messages[i + 1].role != GANDER_TOOL)
                close_turn(w);
        } else if (messages[i].media_count) {
            put_qwen_media_turn(w, &messages[i], content);
        } else {
            put_turn(w, messages[i].role, content);
        }
    }
}

static gander_status check_request(const gander_chat_format *format, const gander_message *messages,
                                   size_t count, bool think, gander_error *error)
{
    if (format->family == CHAT_NONE || format->family == CHAT_UNKNOWN)
        return gander_fail(error, GANDER_UNSUPPORTED,
                           "the model has %s; use a raw prompt (--raw) or name a format "
                           "(--chat-format chatml or qwen3.5)",
                           format->family ? "a chat template of an unknown family"
                                          : "no chat template");
    if (think && format->family != CHAT_QWEN35)
        return gander_fail(error, GANDER_BAD_ARGUMENT,
                           "this model has no thinking mode; leave thinking off");
    if (!count)
        return gander_fail(error, GANDER_BAD_ARGUMENT, "a conversation needs a message");
    for (size_t i = 0; i < count; i++) {
        if (messages[i].role > GANDER_TOOL)
            return gander_fail(error, GANDER_BAD_ARGUMENT, "message %zu has an unknown role", i);
        if (messages[i].media_count && format->family != CHAT_QWEN35)
            return gander_fail(error, GANDER_UNSUPPORTED,
                               "this model reads only text; choose a Qwen3.5 model for images");
        if (messages[i].media_count && messages[i].role != GANDER_USER)
            return gander_fail(error, GANDER_BAD_ARGUMENT, "only a user's message may hold images");
    }
    return GANDER_OK;
}

gander_status gander_chat_render(gander_prompt *prompt, const gander_chat_format *format,
                                 const gander_tokenizer *tokenizer, gander_media_reader media,
                                 const gander_message *messages, size_t count, bool think,
                                 gander_error *error)
{
    TRY(gander_tokenizer_require(tokenizer, error));
    TRY(check_request(format, messages, count, think, error));
    prompt->tokens.count = 0;
    prompt->thinking = think;
    writer w = {.tokens = &prompt->tokens, .tokenizer = tokenizer, .media = media, .error = error};
    bool qwen = format->family == CHAT_QWEN35;
    if (qwen)
        render_qwen(&w, messages, count);
    else
        render_chatml(&w, format, messages, count);
    open_turn(&w, GANDER_ASSISTANT);
    flush(&w);

    /* Qwen's next turn drops the think block. In ChatML, the last newline may merge with the reply.
     */
    prompt->stable = w.status ? 0 : prompt->tokens.count - (qwen ? 0 : 1);
    if (think)
        put_control(&w, "<think>", "\n");
    else if (qwen)
        put_thought(&w, text_of(""));
    flush(&w);
    free(w.pending.data);
    return w.status;
}
