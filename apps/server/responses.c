/* OpenAI's responses, which are never stored. */
#include <stdlib.h>
#include <string.h>

#include "server.h"

/* ---- Tools. One in a namespace goes by both names, and a custom one takes a string. ---- */

static const char *full_name(exchange *x, const char *space, const char *name)
{
    text both = {0};
    text_print(&both, "%s%s%s", space ? space : "", space ? "." : "", name);
    return keep_text(x, &both);
}

/* Its grammar is shown to the model, but not enforced. */
static const char *custom_parameters(exchange *x, const json_t *tool)
{
    const char *grammar = get_text(x, get_object(x, tool, "format"), "definition", NULL);
    return keep_json(x, json_pack("{ss s{s{ss ss+}} s[s]}", "type", "object", "properties", "input",
                                  "type", "string", "description",
                                  grammar ? "Text in this grammar:\n" : "Free text.",
                                  grammar ? grammar : "", "required", "input"));
}

static void read_tool(exchange *x, const json_t *tool, const char *space)
{
    const bool custom = is(tool, "type", "custom");
    if (is(tool, "type", "namespace") && !space) {
        const json_t *member;
        size_t i;
        json_array_foreach (get_list(x, tool, "tools"), i, member)
            read_tool(x, member, need_text(x, tool, "name"));
    } else if (custom || is(tool, "type", "function")) {
        gander_tool function = openai_function(x, tool);
        json_t *note =
            json_pack("{ss ss* sb}", "name", function.name, "namespace", space, "custom", custom);
        function.name = full_name(x, space, function.name);
        function.parameters = custom ? custom_parameters(x, tool) : function.parameters;
        json_object_set_new(x->tool_notes, function.name, note);
        add_tool(x, function, true);
    } else {
        leave_out_tool(x, tool);
    }
}

/* ---- Requests ---- */

static void read_reasoning(exchange *x, const json_t *item)
{
    const json_t *list = get_list(x, item, "content"), *piece;
    size_t i;
    open_message(x, GANDER_ASSISTANT);
    json_array_foreach (json_array_size(list) ? list : get_list(x, item, "summary"), i, piece)
        add_reasoning(x, need_text(x, piece, "text"));
}

static void read_call(exchange *x, const json_t *item, const char *values)
{
    extend_message(x, GANDER_ASSISTANT);
    add_call(x, full_name(x, get_text(x, item, "namespace", NULL), need_text(x, item, "name")),
             values);
}

static void read_item(exchange *x, const json_t *item)
{
    const char *type = get_text(x, item, "type", "message");
    if (!strcmp(type, "message")) {
        const gander_role role = role_of(x, item);
        (role == GANDER_ASSISTANT ? extend_message : open_message)(x, role);
        add_openai_content(x, get(item, "content"));
    } else if (!strcmp(type, "reasoning")) {
        read_reasoning(x, item);
    } else if (!strcmp(type, "function_call")) {
        read_call(x, item, need_text(x, item, "arguments"));
    } else if (!strcmp(type, "custom_tool_call")) {
        read_call(x, item, keep_json(x, json_pack("{ss}", "input", need_text(x, item, "input"))));
    } else if (!strcmp(type, "function_call_output") || !strcmp(type, "custom_tool_call_output")) {
        open_message(x, GANDER_TOOL);
        add_openai_content(x, get(item, "output"));
    } else if (!strstr(type, "_call") && strcmp(type, "tool_search_output") != 0) {
        /* What hosted tools did on another server is left out with them. */
        refuse(x, "input", "an item of type '%.40s' is not supported; send the items themselves",
               type);
    }
}

static void read_request(exchange *x)
{
    const json_t *r = x->request, *each, *style = get_object(x, r, "text");
    size_t i;
    if (get(r, "prompt") || json_array_size(get(r, "context_management")))
        refuse(x, NULL, "stored prompts and context_management are not supported; leave them out");
    if (get(r, "instructions")) {
        open_message(x, GANDER_SYSTEM);
        add_text(x, need_text(x, r, "instructions"));
    }
    if (json_is_string(get(r, "input"))) {
        open_message(x, GANDER_USER);
        add_openai_content(x, get(r, "input"));
    } else {
        json_array_foreach (get_list(x, r, "input"), i, each)
            read_item(x, each);
    }
    x->tool_notes = json_object();
    json_array_foreach (get_list(x, r, "tools"), i, each)
        read_tool(x, each, NULL);
    read_openai_tool_choice(x);
    read_openai_thinking(x, get_text(x, get_object(x, r, "reasoning"), "effort", NULL));
    read_settings(x);
    read_verbosity(x, style);
    read_format(x, get_object(x, style, "format"), get(style, "format"));
    x->wants_scores = (x->settings.top_logprobs = get_count(x, r, "top_logprobs", 0, 0));
    json_array_foreach (get_list(x, r, "include"), i, each)
        x->wants_scores |= json_is_string(each) &&
                           !strcmp(json_string_value(each), "message.output_text.logprobs");
    prepare_prompt(x);
}

/* ---- Items ---- */

typedef enum { REASONING, MESSAGE, FUNCTION_CALL, CUSTOM_CALL } item_kind;

static const struct {
    const char *type, *id_prefix;
    const char *events, *field; /* of its text, in a stream */
} kinds[] = {
    {"reasoning", "rs_", "reasoning_text", "text"},
    {"message", "msg_", "output_text", "text"},
    {"function_call", "fc_", "function_call_arguments", "arguments"},
    {"custom_tool_call", "ctc_", "custom_tool_call_input", "input"},
};

static item_kind kind_of(const exchange *x, const part *p)
{
    if (p->channel != GANDER_CALL_ARGUMENTS)
        return p->channel == GANDER_ANSWER ? MESSAGE : REASONING;
    return json_is_true(get(get(x->tool_notes, p->name), "custom")) ? CUSTOM_CALL : FUNCTION_CALL;
}

static json_t *text_of(const exchange *x, const part *p)
{
    if (kind_of(x, p) != CUSTOM_CALL)
        return json_stringn(p->text.data, p->text.bytes);
    json_t *values = json_loads(p->text.data, JSON_ALLOW_NUL, NULL), *input = get(values, "input");
    input = json_is_string(input) ? json_incref(input) : json_string("");
    json_decref(values);
    return input;
}

static json_t *content_json(const exchange *x, const part *p)
{
    if (p->channel == GANDER_REASONING)
        return json_pack("{ss so}", "type", "reasoning_text", "text", text_of(x, p));
    return json_pack("{ss so s[] sO}", "type", "output_text", "text", text_of(x, p), "annotations",
                     "logprobs", x->scores);
}

static json_t *item_json(const exchange *x, const part *p, bool done)
{
    const item_kind kind = kind_of(x, p);
    const bool cut = x->ended && was_cut(x) && p == &x->parts[x->part_count - 1];
    const json_t *note = get(x->tool_notes, p->name);
    json_t *item = json_pack("{ss+ ss ss}", "id", kinds[kind].id_prefix, p->id, "type",
                             kinds[kind].type, "status",
                             !done ? "in_progress"
                             : cut ? "incomplete"
                                   : "completed");
    if (kind >= FUNCTION_CALL) {
        json_object_update_new(
            item, json_pack("{ss+ ss sO* so}", "call_id", "call_", p->id, "name",
                            note ? json_string_value(get(note, "name")) : p->name, "namespace",
                            get(note, "namespace"), kinds[kind].field, text_of(x, p)));
        return item;
    }
    json_object_set_new(item, "content",
                        done ? json_pack("[o]", content_json(x, p)) : json_array());
    json_object_update_new(item, kind == MESSAGE ? json_pack("{ss}", "role", "assistant")
                                                 : json_pack("{s[]}", "summary"));
    return item;
}

/* ---- Responses ---- */

static json_t *response_json(const exchange *x, const char *status)
{
    static const char *const echoed[] = {"instructions", "metadata", "parallel_tool_calls",
                                         "temperature",  "text",     "tool_choice",
                                         "tools",        "top_p",    "max_output_tokens"};
    json_t *response =
        json_pack("{ss ss sI ss ss s[] sn sn sn sb sb ss s[]}", "id", x->id, "object", "response",
                  "created_at", x->created, "status", status, "model", x->server->name, "output",
                  "usage", "error", "incomplete_details", "store", false, "parallel_tool_calls",
                  true, "tool_choice", "auto", "tools");
    for (size_t i = 0; i < COUNT_OF(echoed); i++)
        if (get(x->request, echoed[i]))
            json_object_set(response, echoed[i], get(x->request, echoed[i]));
    return response;
}

static json_t *whole(exchange *x)
{
    const gander_reply *r = &x->task.reply;
    const json_int_t input = (json_int_t)x->task.prompt.tokens.count,
                     output = (json_int_t)reply_tokens(x);
    json_t *response = response_json(x, was_cut(x) ? "incomplete" : "completed");
    for (size_t i = 0; i < x->part_count; i++)
        json_array_append_new(get(response, "output"), item_json(x, &x->parts[i], true));
    if (was_cut(x))
        json_object_set_new(response, "incomplete_details",
                            json_pack("{ss}", "reason", "max_output_tokens"));
    json_object_set_new(
        response, "usage",
        json_pack("{sI s{sI si} sI s{sI} sI}", "input_tokens", input, "input_tokens_details",
                  "cached_tokens", (json_int_t)r->cached_tokens, "cache_write_tokens", 0,
                  "output_tokens", output, "output_tokens_details", "reasoning_tokens",
                  (json_int_t)r->reasoning_tokens, "total_tokens", input + output));
    return response;
}

/* ---- Streams ---- */

static void send_typed(exchange *x, const char *subject, const char *verb, json_t *fields)
{
    text type = {0};
    text_print(&type, "response.%s%s", subject, verb);
    json_t *event = json_pack("{ss sI}", "type", type.data, "sequence_number", x->events++);
    json_object_update_new(event, fields);
    send_event(x, type.data, event);
    free(type.data);
}

static void send_response(exchange *x, const char *verb, json_t *response)
{
    send_typed(x, "", verb, json_pack("{so}", "response", response));
}

static void send_item(exchange *x, const part *p, const char *verb, bool done)
{
    send_typed(x, "output_item", verb,
               json_pack("{sI so}", "output_index", (json_int_t)(p - x->parts), "item",
                         item_json(x, p, done)));
}

/* An event about a part's text. */
static void send_within(exchange *x, const part *p, const char *subject, const char *verb,
                        const char *key, json_t *value)
{
    const item_kind kind = kind_of(x, p);
    json_t *fields = json_pack("{ss+ sI so}", "item_id", kinds[kind].id_prefix, p->id,
                               "output_index", (json_int_t)(p - x->parts), key, value);
    if (kind < FUNCTION_CALL)
        json_object_set_new(fields, "content_index", json_integer(0));
    if (kind == MESSAGE && subject == kinds[kind].events)
        json_object_set_new(fields, "logprobs",
                            strcmp(key, "delta") ? json_incref(x->scores) : fresh_scores(x));
    if (kind == FUNCTION_CALL && strcmp(key, "delta") != 0)
        json_object_set_new(fields, "name", json_string(p->name));
    send_typed(x, subject, verb, fields);
}

/* Codex takes no comment for a sign of life. */
static void ping(exchange *x) { send_response(x, "in_progress", response_json(x, "in_progress")); }

static void begin(exchange *x)
{
    send_response(x, "created", response_json(x, "in_progress"));
    ping(x);
}

static void open_item(exchange *x, const part *p)
{
    send_item(x, p, ".added", false);
    if (kind_of(x, p) < FUNCTION_CALL)
        send_within(x, p, "content_part", ".added", "part", content_json(x, p));
}

static void grow_item(exchange *x, const part *p, json_t *piece)
{
    if (kind_of(x, p) == CUSTOM_CALL)
        json_decref(piece);
    else
        send_within(x, p, kinds[kind_of(x, p)].events, ".delta", "delta", piece);
}

static void close_item(exchange *x, const part *p)
{
    const item_kind kind = kind_of(x, p);
    if (kind == CUSTOM_CALL)
        send_within(x, p, kinds[kind].events, ".delta", "delta", text_of(x, p));
    send_within(x, p, kinds[kind].events, ".done", kinds[kind].field, text_of(x, p));
    if (kind < FUNCTION_CALL)
        send_within(x, p, "content_part", ".done", "part", content_json(x, p));
    send_item(x, p, ".done", true);
}

static void end(exchange *x)
{
    send_response(x, was_cut(x) ? "incomplete" : "completed", whole(x));
}

static void give_up(exchange *x)
{
    json_t *response = response_json(x, "failed");
    json_object_set_new(response, "error",
                        json_pack("{ss so}", "code", "server_error", "message",
                                  path_json(x->failure.error.message)));
    send_response(x, "failed", response);
}

const dialect responses_dialect = {"resp_",   read_request, whole, begin, open_item,
                                   grow_item, close_item,   ping,  end,   give_up};
