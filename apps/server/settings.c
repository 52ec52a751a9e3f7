/* How to generate. Whatever would change the answer is honoured or refused. */
#include <stdlib.h>
#include <string.h>

#include <openssl/rand.h>

#include "server.h"

#define MAX_STOPS 64
#define MAX_STOP_BYTES 1024

/* Those of OpenAI, Anthropic, vLLM and llama.cpp that Gander lacks, with the values at which they
 * do nothing. */
static const struct {
    const char *key, *harmless;
} lacking[] = {
    {"n", "[1]"},
    {"best_of", "[1]"},
    {"echo", "[false]"},
    {"suffix", "[\"\"]"},
    {"functions", "[[]]"},
    {"function_call", "[\"none\"]"},
    {"modalities", "[[\"text\"]]"},
    {"audio", "[]"},
    {"web_search_options", "[]"},
    {"previous_response_id", "[]"},
    {"conversation", "[]"},
    {"background", "[false]"},
    {"truncation", "[\"disabled\"]"},
    {"mcp_servers", "[[]]"},
    {"container", "[]"},
    {"use_beam_search", "[false]"},
    {"length_penalty", "[1]"},
    {"stop_token_ids", "[[]]"},
    {"include_stop_str_in_output", "[false]"},
    {"no_stop_trim", "[false]"},
    {"truncate_prompt_tokens", "[]"},
    {"prompt_logprobs", "[]"},
    {"prompt_embeds", "[]"},
    {"allowed_token_ids", "[]"},
    {"bad_words", "[[]]"},
    {"logits_processors", "[[]]"},
    {"structured_outputs", "[]"},
    {"guided_json", "[]"},
    {"guided_regex", "[]"},
    {"guided_choice", "[]"},
    {"guided_grammar", "[]"},
    {"regex", "[]"},
    {"ebnf", "[]"},
    {"think", "[]"},
    {"chat_template", "[]"},
    {"documents", "[[]]"},
    {"mm_processor_kwargs", "[{}]"},
    {"separate_reasoning", "[true]"},
    {"include_reasoning", "[true]"},
    {"grammar", "[\"\"]"},
    {"json_schema", "[]"},
    {"typical_p", "[1]"},
    {"tfs_z", "[1]"},
    {"top_a", "[0]"},
    {"top_n_sigma", "[-1]"},
    {"mirostat", "[0]"},
    {"dry_multiplier", "[0]"},
    {"xtc_probability", "[0]"},
    {"dynatemp_range", "[0]"},
    {"lora", "[[]]"},
    {"lora_path", "[]"},
};

static bool is_among(const json_t *value, const char *list)
{
    json_t *values = json_loads(list, 0, NULL), *each;
    bool found = false;
    size_t i;
    json_array_foreach (values, i, each)
        found |= json_is_number(value) && json_is_number(each)
                     ? json_number_value(value) == json_number_value(each)
                     : json_equal(value, each);
    json_decref(values);
    return found;
}

/* APIs have different names for the same thing. Returns the first that the request has. */
static const char *spelling(const exchange *x, const char *const *keys)
{
    while (keys[1] && !get(x->request, *keys))
        keys++;
    return *keys;
}
#define ANY_OF(...) spelling(x, (const char *const[]){__VA_ARGS__, NULL})

static uint64_t read_seed(exchange *x)
{
    const json_t *seed = get(x->request, "seed");
    const double number = json_number_value(seed);
    uint64_t chosen = 0;
    if (json_is_integer(seed))
        return (uint64_t)json_integer_value(seed);
    if (seed && (!json_is_number(seed) || number != floor(number)))
        refuse(x, "seed", "seed must be a whole number");
    if (seed)
        return (uint64_t)(int64_t)fmod(number, 0x1p63);
    RAND_bytes((unsigned char *)&chosen, sizeof chosen);
    return chosen;
}

static void read_sampling(exchange *x)
{
    const json_t *r = x->request;
    const gander_sampling asked = {
        get_real(x, r, "temperature"),
        json_number_value(get(r, "top_k")) == -1 ? 0 : get_count(x, r, "top_k", 0, UNSET),
        get_real(x, r, "top_p"),
        get_real(x, r, "min_p"),
        get_real(x, r, ANY_OF("repetition_penalty", "repeat_penalty")),
        get_real(x, r, "presence_penalty"),
        get_real(x, r, "frequency_penalty"),
    };
    const server *s = x->server;
    x->settings.sampling = override_sampling(chosen_sampling(s->args, s->model, x->think), &asked);
    x->settings.sampling.seed = read_seed(x);
}

static void read_biases(exchange *x)
{
    json_t *biases = get_object(x, x->request, "logit_bias"), *value;
    gander_score *list = keep(x, json_object_size(biases), sizeof *list);
    const char *key;
    x->settings.biases = list;
    json_object_foreach (biases, key, value) {
        char *end;
        const long token = strtol(key, &end, 10);
        if (!*key || *end || token != (gander_token)token || !json_is_number(value))
            refuse(x, "logit_bias", "logit_bias must map token ids to numbers");
        else
            list[x->settings.bias_count++] =
                (gander_score){(gander_token)token, get_real(x, biases, key)};
    }
}

static void read_stops(exchange *x)
{
    const char *key = ANY_OF("stop", "stop_sequences");
    const json_t *given = get(x->request, key);
    const size_t count = json_is_array(given) ? json_array_size(given) : given != NULL;
    const char **stops = (const char **)keep(x, count, sizeof *stops);
    for (size_t i = 0; i < count; i++) {
        stops[i] = json_string_value(json_is_array(given) ? json_array_get(given, i) : given);
        if (!stops[i] || strlen(stops[i]) > MAX_STOP_BYTES || count > MAX_STOPS)
            refuse(x, key, "%s must be at most %d strings of up to %d bytes", key, MAX_STOPS,
                   MAX_STOP_BYTES);
    }
    x->settings.stop = stops;
    x->settings.stop_count = count;
}

void read_settings(exchange *x)
{
    const json_t *r = x->request;
    for (size_t i = 0; i < COUNT_OF(lacking); i++)
        if (get(r, lacking[i].key) && !is_among(get(r, lacking[i].key), lacking[i].harmless))
            refuse(x, lacking[i].key, "%s is not supported; leave it out", lacking[i].key);
    read_sampling(x);
    read_biases(x);
    read_stops(x);
    const char *limit =
        ANY_OF("max_completion_tokens", "max_output_tokens", "max_tokens", "n_predict");
    x->settings.max_tokens = json_number_value(get(r, limit)) == -1
                                 ? 0
                                 : get_count(x, r, limit, 1, x->settings.max_tokens);
    x->settings.min_tokens =
        get_flag(x, r, "ignore_eos", false) ? SIZE_MAX : get_count(x, r, "min_tokens", 0, 0);
    x->task.streams = get_flag(x, r, "stream", false);
    x->wants_usage = get_flag(x, get_object(x, r, "stream_options"), "include_usage", false);
}

/* ---- Thinking ---- */

void read_effort(exchange *x, const char *effort)
{
    static const struct {
        const char *name;
        gander_effort nearest;
        size_t tokens;
    } efforts[] = {
        {"none"},
        {"minimal", GANDER_LOW_EFFORT, 128},
        {"low", GANDER_LOW_EFFORT, 1024},
        {"medium", GANDER_MEDIUM_EFFORT, 8192},
        {"high", GANDER_XHIGH_EFFORT},
        {"xhigh", GANDER_XHIGH_EFFORT},
        {"max", GANDER_XHIGH_EFFORT},
    };
    if (!effort)
        return;
    for (size_t i = 0; i < COUNT_OF(efforts); i++) {
        if (!strcmp(effort, efforts[i].name)) {
            x->effort = efforts[i].nearest;
            x->settings.thinking_tokens = x->server->info.has_efforts ? 0 : efforts[i].tokens;
            return;
        }
    }
    refuse(x, "effort", "there is no effort '%.40s'; choose none, minimal, low, medium or high",
           effort);
}

static bool is_template_option(const server *s, const char *key)
{
    return !strcmp(key, "enable_thinking") || !strcmp(key, "reasoning_effort") ||
           (!strcmp(key, "preserve_thinking") && s->info.can_keep_thoughts);
}

/* A budget is only a limit, so a model that cannot think keeps to any. */
void read_openai_thinking(exchange *x, const char *effort)
{
    const server *s = x->server;
    json_t *template = get_object(x, x->request, "chat_template_kwargs"), *value;
    const char *key;
    json_object_foreach (template, key, value)
        if (!is_template_option(s, key) && !json_is_false(value))
            refuse(x, "chat_template_kwargs", "the chat format has no option '%.40s'", key);
    if (get(template, "preserve_thinking"))
        x->thoughts = get_flag(x, template, "preserve_thinking", false) ? GANDER_KEEP_THOUGHTS
                                                                        : GANDER_DROP_THOUGHTS;

    effort = get_text(x, template, "reasoning_effort", effort);
    read_effort(x, effort);
    const json_t *thinking = get_object(x, x->request, "thinking"); /* as gateways pass it on */
    x->think = thinking ? !is(thinking, "type", "disabled")
               : effort ? strcmp(effort, "none") != 0
                        : s->thinks;
    x->settings.thinking_tokens =
        get_count(x, thinking, "budget_tokens", 1, x->settings.thinking_tokens);
    const size_t budget = get_count(
        x, x->request, ANY_OF("thinking_token_budget", "thinking_budget_tokens", "thinking_budget"),
        0, UNSET);
    if (budget != UNSET)
        x->think = (x->settings.thinking_tokens = budget);
    x->think = get_flag(x, template, "enable_thinking",
                        get_flag(x, x->request, "enable_thinking", x->think));
    x->think &= s->info.can_think && budget;
}

/* ---- The answer's form ---- */

void read_verbosity(exchange *x, const json_t *holder)
{
    if (is(holder, "verbosity", "low"))
        x->advice = "Keep your answers brief.";
    else if (is(holder, "verbosity", "high"))
        x->advice = "Give thorough, detailed answers.";
    else if (get(holder, "verbosity") && !is(holder, "verbosity", "medium"))
        refuse(x, "verbosity", "verbosity must be low, medium or high");
}

void read_format(exchange *x, const json_t *format, const json_t *holder)
{
    if (!format || is(format, "type", "text"))
        return;
    x->settings.schema = keep_json(x, json_incref(get(holder, "schema")));
    if (is(format, "type", "json_object"))
        x->settings.schema = x->settings.schema ? x->settings.schema : "{\"type\": \"object\"}";
    else if (!is(format, "type", "json_schema") || !x->settings.schema)
        refuse(x, "format",
               "a format's type must be text, json_object, or json_schema with a schema");
}

static json_t *name_of(const json_t *tool)
{
    return get(get(tool, "function") ? get(tool, "function") : tool, "name");
}

static void read_allowed_tools(exchange *x, const json_t *allowed)
{
    json_t *names = json_array(), *tool;
    size_t i;
    json_array_foreach (get_list(x, allowed, "tools"), i, tool)
        json_array_append(names, name_of(tool));
    restrict_tools(x, names);
    json_decref(names);
    x->settings.tool_choice =
        is(allowed, "mode", "required") ? GANDER_MUST_CALL : GANDER_MAY_CALL_ONLY;
}

void read_openai_tool_choice(exchange *x)
{
    const json_t *r = x->request, *choice = get(r, "tool_choice");
    x->settings.one_call = !get_flag(x, r, "parallel_tool_calls", true);
    if (is(r, "tool_choice", "none")) {
        x->settings.tool_choice = GANDER_NO_CALL;
    } else if (is(r, "tool_choice", "required")) {
        x->settings.tool_choice = GANDER_MUST_CALL;
    } else if (is(choice, "type", "allowed_tools")) {
        read_allowed_tools(x, get(choice, "allowed_tools") ? get(choice, "allowed_tools") : choice);
    } else if (choice && !is(r, "tool_choice", "auto")) {
        restrict_tools(x, name_of(choice));
        x->settings.tool_choice = GANDER_MUST_CALL;
        x->settings.one_call = true;
    }
}
