#include "text/chat.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "text/bpe.h"
#include "text/tools.h"
#include "text/utf8.h"

/* Text gathers until the next control token, so that it splits as the whole string would. The
 * first failure is kept. */
typedef struct {
    gander_tokens *tokens;
    const gander_tokenizer *tokenizer;
    gander_media_reader media;
    gander_buffer pending;
    gander_status status;
    gander_error *error;
    bool qwen;
    gander_chat_traits traits;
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

/* ChatML has no tools of its own, so it borrows Qwen's, and may have to spell their tags. */
static void put_tag(writer *w, const char *tag, const char *then)
{
    if (gander_tokenizer_find(w->tokenizer, tag) != NO_TOKEN) {
        put_control(w, tag, then);
    } else {
        put(w, tag);
        put(w, then);
    }
}

static size_t count_tokens(writer *w)
{
    flush(w);
    return w->tokens->count;
}

static void put_thought(writer *w, gander_text reasoning)
{
    put_control(w, "<think>", "\n");
    put_text(w, reasoning);
    put(w, "\n");
    put_control(w, "</think>", "\n\n");
}

/* ---- Tools ---- */

static void put_tools(writer *w, const gander_chat *chat)
{
    put(w, "# Tools\n\nYou have access to the following functions:\n\n<tools>\n");
    for (size_t i = 0; i < chat->tool_count && !w->status; i++) {
        w->status = gander_tool_describe(&w->pending, &chat->tools[i], w->error);
        put(w, "\n");
    }
    put(w, "</tools>\n\nIf you choose to call a function ONLY reply in the following format with "
           "NO suffix:\n\n");
    put_tag(w, CALL_OPENER,
            "\n<function=example_function_name>\n<parameter=example_parameter_1>\nvalue_1\n</"
            "parameter>\n<parameter=example_parameter_2>\nThis is the value for the second "
            "parameter\nthat can span\nmultiple lines\n</parameter>\n</function>\n");
    put_tag(w, CALL_CLOSER,
            "\n\n<IMPORTANT>\nReminder:\n- Function calls MUST follow the specified format: an "
            "inner <function=...></function> block must be nested within ");
    put_tag(w, CALL_OPENER, "");
    put_tag(
        w, CALL_CLOSER,
        " XML tags\n- Required parameters MUST be specified\n- You may provide optional reasoning "
        "for your function call in natural language BEFORE the function call, but NOT after\n- If "
        "there is no function call available, answer the question like normal with your current "
        "knowledge and do not tell the user about function calls\n</IMPORTANT>");
}

static void put_calls(writer *w, const gander_message *message, bool after_text)
{
    for (size_t i = 0; i < message->call_count; i++) {
        put(w, i ? "\n" : after_text ? "\n\n" : "");
        put_tag(w, CALL_OPENER, "\n");
        gander_call_describe(&w->pending, &message->calls[i], w->traits.json_scalars);
        put_tag(w, CALL_CLOSER, "");
    }
}

/* ---- Messages ---- */

static gander_text content_of(const writer *w, const char *content)
{
    return w->qwen ? gander_utf8_trim(text_of(content)) : text_of(content);
}

/* The template trims a message as a whole, so text beside an image keeps its space. */
static void put_content(writer *w, const gander_message *message)
{
    const char *whole = text_of(message->content).data;
    const gander_text kept = content_of(w, whole);
    size_t at = kept.bytes ? (size_t)(kept.data - whole) : SIZE_MAX;
    const size_t end = kept.bytes ? at + kept.bytes : 0;
    for (size_t i = 0; i < message->media_count; i++) {
        const gander_media *media = &message->media[i];
        if (media->offset > at)
            put_text(w, (gander_text){whole + at, media->offset - at});
        at = media->offset;
        flush(w);
        if (!w->status)
            w->status = w->media.append(w->media.user, w->tokens, media, w->error);
    }
    if (end > at)
        put_text(w, (gander_text){whole + at, end - at});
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

static void put_answer(writer *w, const gander_message *message, bool keeps_thought)
{
    gander_text content = content_of(w, message->content), reasoning = text_of(message->reasoning);
    const char *end = memmem(content.data, content.bytes, "</think>", strlen("</think>"));
    if (w->qwen && !w->traits.verbatim_answers && !message->reasoning && end) {
        reasoning =
            after_last((gander_text){content.data, (size_t)(end - content.data)}, "<think>");
        for (content = after_last(content, "</think>"); content.bytes && *content.data == '\n';)
            content = (gander_text){content.data + 1, content.bytes - 1};
    }
    if (w->qwen && keeps_thought)
        put_thought(w, gander_utf8_trim(reasoning));
    put_text(w, content);
    put_calls(w, message, content.bytes);
}

/* A run of results shares one user turn. */
static void put_result(writer *w, const gander_chat *chat, size_t i)
{
    if (i && chat->messages[i - 1].role == GANDER_TOOL)
        put(w, "\n");
    else
        open_turn(w, GANDER_USER);
    put_tag(w, "<tool_response>", "\n");
    put_content(w, &chat->messages[i]);
    put(w, "\n");
    put_tag(w, "</tool_response>", "");
    if (i + 1 == chat->count || chat->messages[i + 1].role != GANDER_TOOL)
        close_turn(w);
}

static const char *effort_line(const writer *w, const gander_chat *chat)
{
    if (!chat->think || !w->traits.effort)
        return "";
    return gander_effort_line(chat->effort ? chat->effort : w->traits.effort);
}

/* The effort, the tools, and the first system message or the format's own. Returns the messages
 * that it took. */
static size_t put_preamble(writer *w, const gander_chat_format *format, const gander_chat *chat)
{
    const bool given = chat->messages->role == GANDER_SYSTEM;
    const gander_text system = content_of(w, given     ? chat->messages->content
                                             : w->qwen ? ""
                                                       : format->default_system);
    const char *effort = effort_line(w, chat);
    const bool has_more = chat->tool_count || system.bytes;
    if (!*effort && !has_more && (!given || w->traits.skips_empty_system))
        return given;
    open_turn(w, GANDER_SYSTEM);
    put(w, effort);
    put(w, *effort && has_more ? "\n\n" : "");
    if (chat->tool_count)
        put_tools(w, chat);
    put(w, chat->tool_count && system.bytes ? "\n\n" : "");
    put_text(w, system);
    close_turn(w);
    return given;
}

/* The think blocks since the last query always stay. If the next query will drop them, it changes
 * all from the first. */
static void open_answer(writer *w, gander_prompt *prompt, bool after_query)
{
    open_turn(w, GANDER_ASSISTANT);
    if (w->qwen && !w->traits.keeps_thoughts && after_query && !prompt->lasting)
        prompt->lasting = count_tokens(w);
}

static void put_messages(writer *w, gander_prompt *prompt, const gander_chat *chat, size_t first)
{
    size_t after_query = chat->count;
    while (chat->ending != GANDER_NO_REPLY && after_query &&
           chat->messages[after_query - 1].role != GANDER_USER)
        after_query--;
    for (size_t i = first; i < chat->count && !w->status; i++) {
        const gander_message *message = &chat->messages[i];
        if (message->role == GANDER_TOOL && (w->qwen || chat->tool_count)) {
            put_result(w, chat, i);
            continue;
        }
        if (message->role == GANDER_ASSISTANT) {
            open_answer(w, prompt, i >= after_query);
            put_answer(w, message, i >= after_query || w->traits.keeps_thoughts);
        } else {
            open_turn(w, message->role);
            put_content(w, message);
        }
        if (i + 1 < chat->count || chat->ending != GANDER_SAME_REPLY)
            close_turn(w);
    }
}

static void put_ending(writer *w, gander_prompt *prompt, const gander_chat *chat)
{
    if (chat->ending == GANDER_NO_REPLY)
        prompt->stable = count_tokens(w);
    if (chat->ending != GANDER_NEW_REPLY)
        return;
    open_answer(w, prompt, true);
    /* In ChatML, the last newline may merge with the reply. */
    prompt->stable = less_or_zero(count_tokens(w), !w->qwen);
    prompt->thinking = chat->think;
    if (chat->think)
        put_control(w, "<think>", "\n");
    else if (w->qwen)
        put_thought(w, text_of(""));
}

static gander_status check_message(const gander_chat_format *format, const gander_message *message,
                                   gander_error *error)
{
    REQUIRE(message->role <= GANDER_TOOL, "a message has an unknown role");
    if (message->media_count && format->family != CHAT_QWEN35)
        return gander_fail(error, GANDER_UNSUPPORTED,
                           "this model reads only text; choose a Qwen3.5 model for images");
    REQUIRE(!message->media_count || message->role == GANDER_USER || message->role == GANDER_TOOL,
            "only a user's or a tool's message may hold images");
    REQUIRE(!message->call_count || message->role == GANDER_ASSISTANT,
            "only an assistant's message may call tools");
    for (size_t i = message->media_count, end = text_of(message->content).bytes; i--;) {
        REQUIRE(message->media[i].offset <= end,
                "a message's images must lie in order within its text");
        end = message->media[i].offset;
    }
    return GANDER_OK;
}

static gander_status check_chat(const gander_chat_format *format, const gander_chat *chat,
                                gander_error *error)
{
    if (format->family == CHAT_NONE || format->family == CHAT_UNKNOWN)
        return gander_fail(error, GANDER_UNSUPPORTED,
                           "the model has %s; use a raw prompt (--raw) or name a format "
                           "(--chat-format " CHAT_FORMAT_NAMES ")",
                           format->family ? "a chat template of an unknown family"
                                          : "no chat template");
    REQUIRE(!chat->think || format->family == CHAT_QWEN35,
            "this model has no thinking mode; leave thinking off");
    REQUIRE(chat->effort <= GANDER_XHIGH_EFFORT && chat->thoughts <= GANDER_DROP_THOUGHTS,
            "a chat has an unknown value of effort or thoughts");
    REQUIRE(chat->count, "a conversation needs a message");
    REQUIRE(chat->ending != GANDER_SAME_REPLY ||
                chat->messages[chat->count - 1].role == GANDER_ASSISTANT,
            "only an assistant's message can be continued");
    for (size_t i = 0; i < chat->count; i++)
        TRY(check_message(format, &chat->messages[i], error));
    return GANDER_OK;
}

gander_status gander_chat_render(gander_prompt *prompt, const gander_chat_format *format,
                                 const gander_tokenizer *tokenizer, gander_media_reader media,
                                 const gander_chat *chat, gander_error *error)
{
    *prompt = (gander_prompt){{prompt->tokens.ids, 0, prompt->tokens.capacity}};
    TRY(gander_tokenizer_require(tokenizer, error));
    TRY(check_chat(format, chat, error));
    writer w = {&prompt->tokens,
                tokenizer,
                media,
                .error = error,
                .qwen = format->family == CHAT_QWEN35,
                .traits = format->traits};
    if (chat->thoughts && w.traits.may_choose)
        w.traits.keeps_thoughts = chat->thoughts == GANDER_KEEP_THOUGHTS;
    put_messages(&w, prompt, chat, put_preamble(&w, format, chat));
    put_ending(&w, prompt, chat);
    flush(&w);
    free(w.pending.data);
    return w.status;
}
