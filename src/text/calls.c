#include "text/calls.h"

#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "text/keywords.h"
#include "text/utf8.h"

/* ---- Tags ---- */

/* In a pattern, a space stands for any blanks, and ^ for a newline or nothing. A value ends only
 * where what follows fits too, so it may itself hold a closing tag. */
static const struct {
    call_place from, to;
    const char *pattern;
} moves[] = {
    {IN_TEXT, IN_NAME, " " CALL_OPENER " <function="},
    {IN_NAME, IN_BODY, ">"},
    {IN_BODY, IN_KEY, "<parameter="},
    {IN_BODY, IN_TEXT, CALL_CLOSER},
    {IN_KEY, IN_VALUE, ">^"},
    {IN_VALUE, IN_KEY, "^</parameter> <parameter="},
    {IN_VALUE, IN_BODY, "^</parameter> </function>"},
    {IN_VALUE, IN_TEXT, "^</parameter> " CALL_CLOSER},
    {IN_VALUE, IN_TEXT, "\n</function> " CALL_CLOSER},
};

static bool is_blank(char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; }

/* The end of the match, or NULL. If the text runs out first, *partial is set. */
static const char *match(bool *partial, const char *pattern, const char *at, const char *end)
{
    for (; *pattern; pattern++) {
        while (*pattern == ' ' && at < end && is_blank(*at))
            at++;
        if (at == end) {
            *partial = true;
            return NULL;
        }
        if (*pattern == '^')
            at += *at == '\n';
        else if (*pattern != ' ' && *at++ != *pattern)
            return NULL;
    }
    return at;
}

/* ---- Calls ---- */

static void say(const gander_calls *c, gander_channel channel, const char *text, size_t bytes)
{
    if (bytes && (c->channel == GANDER_ANSWER || channel == GANDER_REASONING))
        c->emit(c->user, channel, text, bytes);
}

static void send_json(gander_calls *c)
{
    say(c, GANDER_CALL_ARGUMENTS, c->json.data, c->json.bytes);
    c->json.bytes = 0;
}

static gander_text trimmed_word(gander_calls *c)
{
    gander_buffer_put(&c->word, "");
    return gander_utf8_trim((gander_text){c->word.data ? c->word.data : "", c->word.bytes});
}

static void open_call(gander_calls *c)
{
    const gander_text name = trimmed_word(c);
    c->schema = NULL;
    for (size_t i = 0; i < json_array_size(c->tools); i++) {
        const json_t *tool = json_array_get(c->tools, i), *its = json_object_get(tool, "name");
        if (json_string_length(its) == name.bytes &&
            !memcmp(json_string_value(its), name.data, name.bytes))
            c->schema = json_object_get(tool, "parameters");
    }
    if (c->channel == GANDER_ANSWER)
        c->emit(c->user, GANDER_CALL_NAME, name.data, name.bytes);
    c->has_arguments = false;
    gander_buffer_put(&c->json, "{");
}

static void open_value(gander_calls *c)
{
    const gander_text key = trimmed_word(c);
    char *terminated = strndup(key.data, key.bytes);
    c->json.failed |= !terminated;
    c->types = gander_member_types(c->schema, terminated);
    free(terminated);
    gander_buffer_put(&c->json, c->has_arguments ? ", \"" : "\"");
    gander_json_escape(&c->json, key.data, key.bytes);
    gander_buffer_put(&c->json, "\": ");
    c->has_arguments = true;
    c->streams = false;
}

static void stream_string(gander_calls *c)
{
    gander_buffer_put(&c->json, c->streams ? "" : "\"");
    gander_json_escape(&c->json, c->word.data, c->word.bytes);
    c->word.bytes = 0;
    c->streams = true;
}

/* Qwen3.5's template writes these three as Python does. */
static gander_text as_json(gander_text text)
{
    static const char *const spellings[][2] = {
        {"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        if (text.bytes == strlen(spellings[i][0]) &&
            !memcmp(text.data, spellings[i][0], text.bytes))
            return (gander_text){spellings[i][1], text.bytes};
    return text;
}

/* Text that is JSON of another type than string is taken as such, unless the schema allows a string
 * and not that type. */
static bool is_typed(const gander_calls *c, gander_text text)
{
    json_t *value = gander_json_read(text.data, text.bytes);
    const bool typed = value && !json_is_string(value) &&
                       (!(c->types & TYPE_STRING) || c->types & gander_value_type(value));
    json_decref(value);
    return typed;
}

/* Text that can only be a string goes out at once. The rest must first be seen to be JSON. */
static bool must_be_string(const gander_calls *c)
{
    const char first = *c->word.data;
    const bool may_be_json =
        is_blank(first) || strchr("[{-0123456789", first) || c->word.bytes <= 2 * strlen("False");
    return c->streams || c->types == TYPE_STRING || !may_be_json ||
           (c->types == (TYPE_STRING | TYPE_NULL) && c->word.bytes > strlen("None"));
}

static void close_value(gander_calls *c)
{
    const gander_text text = as_json(trimmed_word(c));
    if (!c->streams && is_typed(c, text)) {
        gander_buffer_append(&c->json, text.data, text.bytes);
    } else {
        stream_string(c);
        gander_buffer_put(&c->json, "\"");
    }
}

static void move_to(gander_calls *c, call_place to)
{
    if (c->place == IN_NAME)
        open_call(c);
    else if (c->place == IN_KEY && to == IN_VALUE)
        open_value(c);
    else if (c->place == IN_VALUE)
        close_value(c);
    if (to == IN_TEXT) {
        gander_buffer_put(&c->json, "}");
        c->after_call = true;
        c->count += c->channel == GANDER_ANSWER;
    }
    c->place = to;
    c->word.bytes = 0;
    send_json(c);
}

/* ---- Reading ---- */

/* The calls in the think block were only quoted. */
static void dismiss(gander_calls *c)
{
    if (c->doubted.bytes)
        c->emit(c->user, GANDER_REASONING, c->doubted.data, c->doubted.bytes);
    c->doubted.bytes = 0;
}

static void take_text(gander_calls *c, const char *text, size_t bytes)
{
    if (c->place != IN_TEXT) {
        gander_buffer_append(&c->word, text, bytes);
        if (c->place == IN_VALUE && c->word.bytes && must_be_string(c))
            stream_string(c);
        send_json(c);
    } else if (bytes) {
        dismiss(c);
        c->after_call = false;
        say(c, c->channel, text, bytes);
    }
}

/* Reads up to the next tag and through it. False when no more can be read yet. */
static bool read_to_tag(gander_calls *c, const char **from, const char *end)
{
    const char *start = *from, *at = start, *after = NULL;
    call_place to = c->place;
    for (bool partial = false; at < end; at++) {
        if (c->place == IN_TEXT && at > start && is_blank(at[-1]))
            continue; /* it was tried with the blanks before it */
        for (size_t i = 0; i < COUNT_OF(moves) && !after; i++)
            if (moves[i].from == c->place && (after = match(&partial, moves[i].pattern, at, end)))
                to = moves[i].to;
        if (after || partial)
            break;
    }
    const char *doubted = c->place == IN_TEXT ? at : start;
    take_text(c, start, (size_t)(at - start));
    *from = after ? after : at;
    if (c->channel == GANDER_REASONING)
        gander_buffer_append(&c->doubted, doubted, (size_t)(*from - doubted));
    if (after && c->place == IN_TEXT && c->channel == GANDER_ANSWER)
        dismiss(c);
    if (after)
        move_to(c, to);
    return after;
}

static void read_more(gander_calls *c, const char *text, size_t bytes)
{
    gander_buffer_append(&c->held, text, bytes);
    if (!c->held.data)
        return;
    const char *at = c->held.data, *end = at + c->held.bytes;
    while (!(c->one_call && c->count) && read_to_tag(c, &at, end))
        continue;
    gander_buffer_drop_front(&c->held, (size_t)(at - c->held.data));
}

static bool holds_only_blanks(const gander_calls *c)
{
    return !c->held.bytes || !gander_utf8_trim((gander_text){c->held.data, c->held.bytes}).bytes;
}

/* Calls stay in doubt only if they are complete, and nothing follows them. */
static void leave_thought(gander_calls *c)
{
    if (c->place != IN_TEXT || !c->after_call || !holds_only_blanks(c)) {
        dismiss(c);
        say(c, GANDER_REASONING, c->held.data, c->held.bytes);
    }
    c->held.bytes = c->word.bytes = 0;
    c->place = IN_TEXT;
    c->channel = GANDER_ANSWER;
    c->after_call = false;
}

void gander_calls_write(gander_calls *c, gander_channel channel, const char *text, size_t bytes)
{
    if (channel == GANDER_ANSWER && c->channel == GANDER_REASONING)
        leave_thought(c);
    c->channel = channel;
    if (channel == GANDER_REASONING && !c->from_thought)
        say(c, channel, text, bytes);
    else
        read_more(c, text, bytes);
}

bool gander_calls_finish(gander_calls *c, bool ended)
{
    if (c->channel == GANDER_REASONING)
        leave_thought(c);
    if (ended && c->doubted.bytes && holds_only_blanks(c)) {
        const size_t bytes = c->doubted.bytes;
        c->doubted.bytes = c->held.bytes = 0;
        read_more(c, c->doubted.data, bytes);
    }
    dismiss(c);
    if (ended && c->place > IN_NAME)
        move_to(c, IN_TEXT);
    else if (c->place == IN_TEXT && !(c->after_call && (c->one_call || holds_only_blanks(c))))
        say(c, GANDER_ANSWER, c->held.data, c->held.bytes);

    bool failed = false;
    gander_buffer *buffers[] = {&c->held, &c->word, &c->doubted, &c->json};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        failed |= buffers[i]->failed;
        free(buffers[i]->data);
        *buffers[i] = (gander_buffer){0};
    }
    return !failed;
}
