/* Anthropic's messages, and its count of tokens. */
#include <string.h>

#include "server.h"

#define BILLING_LINE "x-anthropic-billing-header:"
#define SIGNATURE "gander" /* clients expect one, and it is never checked */

/* ---- Requests ---- */

static void read_content(exchange *x, const json_t *content, gander_role role, bool in_result);

/* Claude Code starts its system prompt with a line that changes, and would spoil the cache. */
static void read_text(exchange *x, const char *words, gander_role role)
{
    if (role == GANDER_SYSTEM && !strncmp(words, BILLING_LINE, strlen(BILLING_LINE))) {
        words += strcspn(words, "\n");
        words += strspn(words, "\n");
    }
    extend_message(x, role);
    add_text(x, words);
}

static void read_source(exchange *x, const json_t *block, gander_role role)
{
    const json_t *source = get_object(x, block, "source");
    extend_message(x, role);
    if (is(block, "type", "image"))
        add_image(x, is(source, "type", "base64")
                         ? image_from_base64(x, need_text(x, source, "data"))
                         : image_from_url(x, get_text(x, source, "url", "")));
    else if (is(source, "type", "text"))
        add_text(x, need_text(x, source, "data"));
    else
        refuse(x, "content",
               "a document must be plain text; send a PDF's text or its pages as images");
}

/* A deferred tool is shown where it is found, so that the start of the prompt stays as it was. */
static void read_tool_reference(exchange *x, const json_t *block)
{
    const char *name = need_text(x, block, "tool_name");
    const json_t *tool = get(x->tool_notes, name);
    add_text(x, keep_json(x, json_pack("{ss s{ss sO* sO*}}", "type", "function", "function", "name",
                                       name, "description", get(tool, "description"), "parameters",
                                       get(tool, "input_schema"))));
}

static void read_result(exchange *x, const json_t *block)
{
    open_message(x, GANDER_TOOL);
    add_text(x, get_flag(x, block, "is_error", false) ? "Error:" : "");
    read_content(x, get(block, "content"), GANDER_TOOL, true);
}

static void read_block(exchange *x, const json_t *block, gander_role role, bool in_result)
{
    const char *type = need_text(x, block, "type");
    if (!strcmp(type, "text"))
        read_text(x, need_text(x, block, "text"), role);
    else if (!strcmp(type, "image") || !strcmp(type, "document"))
        read_source(x, block, role);
    else if (!strcmp(type, "thinking") && role == GANDER_ASSISTANT)
        add_reasoning(x, need_text(x, block, "thinking"));
    else if (!strcmp(type, "tool_use") && role == GANDER_ASSISTANT)
        add_call(x, need_text(x, block, "name"), keep_json(x, json_incref(get(block, "input"))));
    else if (!strcmp(type, "tool_result") && role == GANDER_USER)
        read_result(x, block);
    else if (!strcmp(type, "tool_reference") && in_result)
        read_tool_reference(x, block);
    else if (strcmp(type, "redacted_thinking") != 0 && strcmp(type, "server_tool_use") != 0 &&
             !strstr(type, "_tool_result")) /* these come from another server's history */
        refuse(x, "content", "a block of type '%.40s' is not supported in this place", type);
}

static void read_content(exchange *x, const json_t *content, gander_role role, bool in_result)
{
    if (json_is_string(content))
        read_text(x, json_string_value(content), role);
    else if (content && !json_is_array(content))
        refuse(x, "content", "content must be a string or a list");
    for (size_t i = 0; i < json_array_size(content) && !failed(x); i++)
        read_block(x, json_array_get(content, i), role, in_result);
}

/* Neighbours of one role are one turn. */
static void read_messages(exchange *x)
{
    const json_t *message;
    size_t i;
    read_content(x, get(x->request, "system"), GANDER_SYSTEM, false);
    json_array_foreach (get_list(x, x->request, "messages"), i, message) {
        const gander_role role = role_of(x, message);
        if (role == GANDER_TOOL)
            refuse(x, "role", "a tool's result goes in a user's message, as a tool_result block");
        if ((x->continues = role == GANDER_ASSISTANT))
            extend_message(x, role);
        read_content(x, get(message, "content"), role, false);
    }
    if (!json_array_size(get(x->request, "messages")))
        refuse(x, "messages", "messages must hold at least one message");
}

static void read_tools(exchange *x)
{
    json_t *tool, *choice = get_object(x, x->request, "tool_choice");
    size_t i;
    x->tool_notes = json_object();
    json_array_foreach (get_list(x, x->request, "tools"), i, tool) {
        if (get(tool, "type") && !is(tool, "type", "custom")) {
            leave_out_tool(x, tool);
            continue;
        }
        json_object_set(x->tool_notes, need_text(x, tool, "name"), tool);
        add_tool(x,
                 (gander_tool){need_text(x, tool, "name"), get_text(x, tool, "description", NULL),
                               keep_json(x, json_incref(get(tool, "input_schema"))),
                               get_flag(x, tool, "strict", false)},
                 !get_flag(x, tool, "defer_loading", false) || !x->listed_tools);
    }
    x->settings.one_call =
        get_flag(x, choice, "disable_parallel_tool_use", false) || is(choice, "type", "tool");
    if (is(choice, "type", "tool"))
        restrict_tools(x, get(choice, "name"));
    if (is(choice, "type", "tool") || is(choice, "type", "any"))
        x->settings.tool_choice = GANDER_MUST_CALL;
    else if (is(choice, "type", "none"))
        x->settings.tool_choice = GANDER_NO_CALL;
    else if (choice && !is(choice, "type", "auto"))
        refuse(x, "tool_choice", "the type of tool_choice must be auto, any, tool or none");
}

static void read_thinking(exchange *x, const json_t *output)
{
    const json_t *thinking = get_object(x, x->request, "thinking");
    x->think = thinking ? !is(thinking, "type", "disabled") : x->server->args->think;
    if (thinking && x->think && !is(thinking, "type", "enabled") &&
        !is(thinking, "type", "adaptive"))
        refuse(x, "thinking", "the type of thinking must be enabled, adaptive or disabled");
    read_effort(x, get_text(x, output, "effort", NULL));
    x->settings.thinking_tokens =
        get_count(x, thinking, "budget_tokens", 1, x->settings.thinking_tokens);
    x->think &= x->server->info.can_think && !x->continues;
}

/* A chat format keeps the thinking of all earlier queries, or of none. */
static void read_edits(exchange *x)
{
    const json_t *edit;
    size_t i;
    json_array_foreach (get(get(x->request, "context_management"), "edits"), i, edit) {
        if (strncmp(need_text(x, edit, "type"), "clear_thinking", strlen("clear_thinking")) != 0)
            refuse(x, "context_management",
                   "of context_management's edits, only clear_thinking is supported");
        const bool all = is(edit, "keep", "all") || is(get(edit, "keep"), "type", "all");
        x->thoughts = all ? GANDER_KEEP_THOUGHTS : GANDER_DROP_THOUGHTS;
    }
}

static void read_request(exchange *x)
{
    const json_t *output = get_object(x, x->request, "output_config");
    const json_t *format = get(output, "format") ? get_object(x, output, "format")
                                                 : get_object(x, x->request, "output_format");
    read_tools(x);
    read_messages(x);
    read_thinking(x, output);
    read_edits(x);
    read_settings(x);
    read_format(x, format, format);
    prepare_prompt(x);
}

void answer_token_count(exchange *x)
{
    read_request(x);
    if (!failed(x))
        send_json(x, json_pack("{sI}", "input_tokens", (json_int_t)x->task.prompt.tokens.count));
}

/* ---- Responses ---- */

static json_t *block_json(const part *p, const char *signature)
{
    if (p->channel == GANDER_ANSWER)
        return json_pack("{ss ss%}", "type", "text", "text", p->text.data, p->text.bytes);
    if (p->channel == GANDER_REASONING)
        return json_pack("{ss ss% ss}", "type", "thinking", "thinking", p->text.data, p->text.bytes,
                         "signature", signature);
    json_t *input = json_loads(p->text.data, JSON_ALLOW_NUL, NULL); /* none, if it was cut off */
    input =
        input ? input : json_loads(p->text.data, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    return json_pack("{ss ss+ ss so}", "type", "tool_use", "id", "toolu_", p->id, "name", p->name,
                     "input", input ? input : json_object());
}

/* Its input tokens do not include the cached ones. */
static json_t *usage_json(const exchange *x)
{
    const size_t cached = x->ended ? x->task.reply.cached_tokens : 0;
    return json_pack("{sI sI si sI}", "input_tokens",
                     (json_int_t)(x->task.prompt.tokens.count - cached), "cache_read_input_tokens",
                     (json_int_t)cached, "cache_creation_input_tokens", 0, "output_tokens",
                     (json_int_t)(x->ended ? reply_tokens(x) : 0));
}

static json_t *stop_json(const exchange *x)
{
    const gander_reply *r = &x->task.reply;
    const bool stopped = r->finish == GANDER_FINISH_STOP_STRING;
    const bool full = x->task.prompt.tokens.count + r->tokens.count >= x->server->context;
    return json_pack("{ss ss?}", "stop_reason",
                     was_cut(x) ? (full ? "model_context_window_exceeded" : "max_tokens")
                     : stopped  ? "stop_sequence"
                     : r->calls ? "tool_use"
                                : "end_turn",
                     "stop_sequence", stopped ? x->settings.stop[r->stop_index] : NULL);
}

static json_t *message_json(const exchange *x)
{
    return json_pack("{ss ss ss ss s[] sn sn so}", "id", x->id, "type", "message", "role",
                     "assistant", "model", x->server->name, "content", "stop_reason",
                     "stop_sequence", "usage", usage_json(x));
}

static json_t *whole(exchange *x)
{
    json_t *message = message_json(x);
    for (size_t i = 0; i < x->part_count; i++)
        json_array_append_new(get(message, "content"), block_json(&x->parts[i], SIGNATURE));
    json_object_update_new(message, stop_json(x));
    return message;
}

/* ---- Streams ---- */

static void send_typed(exchange *x, const char *type, json_t *fields)
{
    json_t *event = json_pack("{ss}", "type", type);
    json_object_update_new(event, fields);
    send_event(x, type, event);
}

static void send_block(exchange *x, const part *p, const char *type, const char *key, json_t *value)
{
    send_typed(x, type, json_pack("{sI so*}", "index", (json_int_t)(p - x->parts), key, value));
}

static void send_delta(exchange *x, const part *p, const char *type, const char *key, json_t *piece)
{
    send_block(x, p, "content_block_delta", "delta",
               json_pack("{ss so}", "type", type, key, piece));
}

static void begin(exchange *x)
{
    send_typed(x, "message_start", json_pack("{so}", "message", message_json(x)));
}

static void open_block(exchange *x, const part *p)
{
    send_block(x, p, "content_block_start", "content_block", block_json(p, ""));
}

static void grow_block(exchange *x, const part *p, json_t *piece)
{
    if (p->channel == GANDER_ANSWER)
        send_delta(x, p, "text_delta", "text", piece);
    else if (p->channel == GANDER_REASONING)
        send_delta(x, p, "thinking_delta", "thinking", piece);
    else
        send_delta(x, p, "input_json_delta", "partial_json", piece);
}

static void close_block(exchange *x, const part *p)
{
    if (p->channel == GANDER_REASONING)
        send_delta(x, p, "signature_delta", "signature", json_string(SIGNATURE));
    send_block(x, p, "content_block_stop", "", NULL);
}

static void ping(exchange *x) { send_typed(x, "ping", json_object()); }

static void end(exchange *x)
{
    send_typed(x, "message_delta",
               json_pack("{so so}", "delta", stop_json(x), "usage", usage_json(x)));
    send_typed(x, "message_stop", json_object());
}

static void give_up(exchange *x) { send_event(x, "error", failure_json(x)); }

const dialect anthropic_dialect = {"msg_",     read_request, whole, begin, open_block,
                                   grow_block, close_block,  ping,  end,   give_up};
