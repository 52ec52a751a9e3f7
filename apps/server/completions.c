/* OpenAI's chat completions, and the plain completions that they grew out of. */
#include <string.h>

#include "server.h"

#define DEFAULT_COMPLETION_TOKENS 16

static bool is_chat(const exchange *x) { return x->route->dialect == &chat_dialect; }

/* ---- Requests ---- */

static void read_message(exchange *x, const json_t *message)
{
    open_message(x, role_of(x, message));
    add_reasoning(x,
                  get_text(x, message, "reasoning_content", get_text(x, message, "reasoning", "")));
    add_openai_content(x, get(message, "content"));
    const json_t *call;
    size_t i;
    json_array_foreach (get_list(x, message, "tool_calls"), i, call) {
        const json_t *function = get_object(x, call, "function");
        json_t *given = get(function, "arguments");
        add_call(x, need_text(x, function, "name"),
                 json_is_string(given) ? json_string_value(given)
                                       : keep_json(x, json_incref(given)));
    }
}

static void read_tool(exchange *x, const json_t *tool)
{
    const json_t *function = get_object(x, tool, "function");
    if (function || is(tool, "type", "function"))
        add_tool(x, openai_function(x, function), true);
    else if (is(tool, "type", "custom"))
        refuse(x, "tools", "custom tools need /v1/responses; here, give a function");
    else
        leave_out_tool(x, tool);
}

static void read_response_format(exchange *x)
{
    const json_t *format = get_object(x, x->request, "response_format");
    read_format(x, format, get(format, "json_schema") ? get(format, "json_schema") : format);
}

static void read_chat(exchange *x)
{
    const json_t *r = x->request, *each;
    size_t i;
    json_array_foreach (get_list(x, r, "messages"), i, each)
        read_message(x, each);
    json_array_foreach (get_list(x, r, "tools"), i, each)
        read_tool(x, each);
    read_openai_tool_choice(x);
    read_openai_thinking(x, get_text(x, r, "reasoning_effort",
                                     get_text(x, get_object(x, r, "reasoning"), "effort", NULL)));
    read_settings(x);
    read_verbosity(x, r);
    read_response_format(x);
    x->settings.top_logprobs = get_count(x, r, "top_logprobs", 0, 0);
    x->wants_scores = get_flag(x, r, "logprobs", false) || x->settings.top_logprobs;
    x->continues = get_flag(x, r, "continue_final_message", false);
    if (!get_flag(x, r, "add_generation_prompt", true) && !x->continues)
        refuse(x, "add_generation_prompt",
               "add_generation_prompt may be false only with continue_final_message");
    prepare_prompt(x);
}

static void read_token_ids(exchange *x, const json_t *list)
{
    gander_tokens *tokens = &x->task.prompt.tokens;
    tokens->ids = reallocate(NULL, tokens->capacity = json_array_size(list), sizeof *tokens->ids);
    while (tokens->count < tokens->capacity && !failed(x)) {
        const json_t *id = json_array_get(list, tokens->count);
        if (json_is_integer(id) && (uint64_t)json_integer_value(id) < x->server->info.vocabulary)
            tokens->ids[tokens->count++] = (gander_token)json_integer_value(id);
        else
            refuse(x, "prompt", "prompt must be one string, or one list of token ids below %zu",
                   x->server->info.vocabulary);
    }
}

/* The prompt is formatted by hand, so it may spell control tokens. */
static void read_completion(exchange *x)
{
    const json_t *r = x->request, *prompt = get(r, "prompt");
    x->settings.max_tokens = DEFAULT_COMPLETION_TOKENS;
    read_settings(x);
    read_response_format(x);
    x->wants_scores = get(r, "logprobs");
    x->settings.top_logprobs = get_count(x, r, "logprobs", 0, 0);
    if (json_array_size(prompt) == 1 && !json_is_integer(json_array_get(prompt, 0)))
        prompt = json_array_get(prompt, 0);
    gander_error error;
    if (!json_is_string(prompt))
        read_token_ids(x, prompt);
    else if (!failed(x))
        refuse_for(x,
                   gander_tokenize(&x->task.prompt.tokens, gander_model_tokenizer(x->server->model),
                                   json_string_value(prompt), json_string_length(prompt),
                                   GANDER_PARSE_CONTROL, &error),
                   &error);
}

/* ---- Responses ---- */

static json_t *older_scores(exchange *x, const json_t *scores)
{
    json_t *tokens = json_array(), *values = json_array(), *likeliest = json_array(),
           *offsets = json_array();
    const json_t *entry, *rival;
    size_t i, j;
    json_array_foreach (scores, i, entry) {
        json_t *rivals = json_object();
        json_array_foreach (get(entry, "top_logprobs"), j, rival)
            json_object_set(rivals, json_string_value(get(rival, "token")), get(rival, "logprob"));
        json_array_append(tokens, get(entry, "token"));
        json_array_append(values, get(entry, "logprob"));
        json_array_append_new(likeliest, rivals);
        json_array_append_new(offsets, json_integer(x->scored_characters));
        json_array_foreach (get(entry, "bytes"), j, rival)
            x->scored_characters += (json_integer_value(rival) & 0xC0) != 0x80;
    }
    return json_pack("{so so so so}", "tokens", tokens, "token_logprobs", values, "top_logprobs",
                     likeliest, "text_offset", offsets);
}

static json_t *scores_json(exchange *x)
{
    json_t *fresh = fresh_scores(x);
    json_t *scores = !json_array_size(fresh) ? json_null()
                     : is_chat(x)            ? json_pack("{sO sn}", "content", fresh, "refusal")
                                             : older_scores(x, fresh);
    json_decref(fresh);
    return scores;
}

static const char *finish_reason(const exchange *x)
{
    return was_cut(x) ? "length" : x->task.reply.calls ? "tool_calls" : "stop";
}

/* Takes over `value`. With none, there is no choice. */
static json_t *envelope(exchange *x, json_t *value, const char *finish)
{
    const bool streams = x->task.streams;
    json_t *choices = !value
                          ? json_array()
                          : json_pack("[{si so so ss?}]", "index", 0,
                                      !is_chat(x) ? "text"
                                      : streams   ? "delta"
                                                  : "message",
                                      value, "logprobs", scores_json(x), "finish_reason", finish);
    return json_pack("{ss ss sI ss so}", "id", x->id, "object",
                     !is_chat(x) ? "text_completion"
                     : streams   ? "chat.completion.chunk"
                                 : "chat.completion",
                     "created", x->created, "model", x->server->name, "choices", choices);
}

/* The timings are as llama.cpp gives them, which chat pages read. */
static json_t *with_usage(const exchange *x, json_t *response)
{
    const gander_reply *r = &x->task.reply;
    const size_t prompt = x->task.prompt.tokens.count, read = prompt - r->cached_tokens;
    json_object_set_new(response, "usage",
                        json_pack("{sI sI sI s{sI} s{sI}}", "prompt_tokens", (json_int_t)prompt,
                                  "completion_tokens", (json_int_t)reply_tokens(x), "total_tokens",
                                  (json_int_t)prompt + (json_int_t)reply_tokens(x),
                                  "prompt_tokens_details", "cached_tokens",
                                  (json_int_t)r->cached_tokens, "completion_tokens_details",
                                  "reasoning_tokens", (json_int_t)r->reasoning_tokens));
    json_object_set_new(response, "timings",
                        json_pack("{sI sI sf sI sf}", "cache_n", (json_int_t)r->cached_tokens,
                                  "prompt_n", (json_int_t)read, "prompt_per_second",
                                  per_second(read, r->prefill_seconds), "predicted_n",
                                  (json_int_t)reply_tokens(x), "predicted_per_second",
                                  per_second(r->decode_steps, r->decode_seconds)));
    return response;
}

static json_t *call_json(const part *p)
{
    return json_pack("{ss+ ss s{ss ss%}}", "id", "call_", p->id, "type", "function", "function",
                     "name", p->name, "arguments", p->text.data, p->text.bytes);
}

/* Clients know the reasoning by either name. */
static void set_reasoning(json_t *holder, json_t *reasoning)
{
    json_object_set(holder, "reasoning_content", reasoning);
    json_object_set(holder, "reasoning", reasoning);
}

static json_t *message_json(const exchange *x)
{
    json_t *content = joined_parts(x, GANDER_ANSWER),
           *reasoning = joined_parts(x, GANDER_REASONING);
    json_t *calls = json_array();
    for (size_t i = 0; i < x->part_count; i++)
        if (x->parts[i].channel == GANDER_CALL_ARGUMENTS)
            json_array_append_new(calls, call_json(&x->parts[i]));
    const bool called = json_array_size(calls);
    json_t *message = json_pack("{ss sO? sO*}", "role", "assistant", "content",
                                called && !json_string_length(content) ? NULL : content,
                                "tool_calls", called ? calls : NULL);
    if (json_string_length(reasoning))
        set_reasoning(message, reasoning);
    json_decref(content);
    json_decref(reasoning);
    json_decref(calls);
    return message;
}

static json_t *whole(exchange *x)
{
    return with_usage(x, envelope(x, is_chat(x) ? message_json(x) : joined_parts(x, GANDER_ANSWER),
                                  finish_reason(x)));
}

/* ---- Streams ---- */

static void ping(exchange *x) { text_put(&x->out, ": ping\n\n"); }

static void begin_chat(exchange *x)
{
    send_event(x, NULL,
               envelope(x, json_pack("{ss ss}", "role", "assistant", "content", ""), NULL));
}

static void send_call(exchange *x, json_t *call)
{
    json_object_set_new(call, "index", json_integer((json_int_t)x->call_count - 1));
    send_event(x, NULL, envelope(x, json_pack("{s[o]}", "tool_calls", call), NULL));
}

static void open_chat_part(exchange *x, const part *p)
{
    if (p->channel == GANDER_CALL_ARGUMENTS) {
        x->call_count++;
        send_call(x, call_json(p));
    }
}

static void grow_chat_part(exchange *x, const part *p, json_t *piece)
{
    if (p->channel == GANDER_CALL_ARGUMENTS) {
        send_call(x, json_pack("{s{so}}", "function", "arguments", piece));
        return;
    }
    json_t *delta = json_object();
    if (p->channel == GANDER_ANSWER)
        json_object_set(delta, "content", piece);
    else
        set_reasoning(delta, piece);
    json_decref(piece);
    send_event(x, NULL, envelope(x, delta, NULL));
}

static void grow_text(exchange *x, const part *p, json_t *piece)
{
    (void)p;
    send_event(x, NULL, envelope(x, piece, NULL));
}

static void end(exchange *x)
{
    send_event(x, NULL,
               envelope(x, is_chat(x) ? json_object() : json_string(""), finish_reason(x)));
    if (x->wants_usage)
        send_event(x, NULL, with_usage(x, envelope(x, NULL, NULL)));
    text_put(&x->out, "data: [DONE]\n\n");
}

static void give_up(exchange *x) { send_event(x, NULL, failure_json(x)); }

const dialect chat_dialect = {"chatcmpl-",    read_chat,    whole, begin_chat, open_chat_part,
                              grow_chat_part, .ping = ping, end,   give_up};
const dialect completions_dialect = {"cmpl-",           read_completion, whole, ping,
                                     .grow = grow_text, .ping = ping,    end,   give_up};
