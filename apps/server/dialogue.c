/* The conversation and the tools that every API's request comes down to. */
#include <stdlib.h>
#include <string.h>

#include "server.h"

#define MAX_TOOLS 4096

/* ---- Messages ---- */

gander_role role_of(exchange *x, const json_t *message)
{
    static const struct {
        const char *name;
        gander_role role;
    } roles[] = {{"system", GANDER_SYSTEM}, {"developer", GANDER_SYSTEM},
                 {"user", GANDER_USER},     {"assistant", GANDER_ASSISTANT},
                 {"tool", GANDER_TOOL},     {"function", GANDER_TOOL}};
    const char *name = need_text(x, message, "role");
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (!strcmp(name, roles[i].name))
            return roles[i].role;
    refuse(x, "role", "there is no role '%.40s'; use system, developer, user, assistant or tool",
           name);
    return GANDER_USER;
}

static gander_message *last_message(const exchange *x)
{
    return &x->messages[x->message_count - 1];
}

static void close_message(exchange *x)
{
    if (!x->message_count)
        return;
    last_message(x)->content = keep_text(x, &x->content);
    last_message(x)->reasoning = x->reasoning.bytes ? keep_text(x, &x->reasoning) : NULL;
}

/* The system messages at the start become one, as the model expects. Later ones stay in place. */
void open_message(exchange *x, gander_role role)
{
    if (role == GANDER_SYSTEM && x->message_count == 1 && x->messages->role == GANDER_SYSTEM)
        return;
    close_message(x);
    gander_message *message =
        keep_another(x, (void *)&x->messages, &x->message_count, sizeof *message);
    message->role = role;
}

void extend_message(exchange *x, gander_role role)
{
    if (!x->message_count || last_message(x)->role != role)
        open_message(x, role);
}

void add_text(exchange *x, const char *words)
{
    const gander_message *m = last_message(x);
    const size_t after_image = m->media_count ? m->media[m->media_count - 1].offset : 0;
    if (*words && x->content.bytes > after_image)
        text_put(&x->content, m->role == GANDER_SYSTEM ? "\n\n" : "\n");
    text_put(&x->content, words);
}

void add_reasoning(exchange *x, const char *words)
{
    text_put(&x->reasoning, *words && x->reasoning.bytes ? "\n" : "");
    text_put(&x->reasoning, words);
}

void add_image(exchange *x, gander_media image)
{
    gander_message *m = last_message(x);
    image.offset = x->content.bytes;
    *(gander_media *)keep_another(x, (void *)&m->media, &m->media_count, sizeof image) = image;
}

void add_call(exchange *x, const char *name, const char *values)
{
    gander_message *m = last_message(x);
    *(gander_call *)keep_another(x, (void *)&m->calls, &m->call_count, sizeof *m->calls) =
        (gander_call){name, values};
}

static void add_openai_part(exchange *x, const json_t *piece)
{
    if (is(piece, "type", "text") || is(piece, "type", "input_text") ||
        is(piece, "type", "output_text"))
        add_text(x, need_text(x, piece, "text"));
    else if (is(piece, "type", "refusal"))
        add_text(x, need_text(x, piece, "refusal"));
    else if (is(piece, "type", "image_url") || is(piece, "type", "input_image"))
        add_image(x, image_from_part(x, piece));
    else
        refuse(x, "content", "content of type '%.40s' is not supported; send text or images",
               need_text(x, piece, "type"));
}

void add_openai_content(exchange *x, const json_t *content)
{
    if (json_is_string(content))
        add_text(x, json_string_value(content));
    else if (content && !json_is_array(content))
        refuse(x, "content", "content must be a string or a list");
    for (size_t i = 0; i < json_array_size(content) && !failed(x); i++)
        add_openai_part(x, json_array_get(content, i));
}

/* ---- Tools ---- */

gander_tool openai_function(exchange *x, const json_t *function)
{
    return (gander_tool){need_text(x, function, "name"), get_text(x, function, "description", NULL),
                         keep_json(x, json_incref(get(function, "parameters"))),
                         get_flag(x, function, "strict", false)};
}

void add_tool(exchange *x, gander_tool tool, bool listed)
{
    if (x->tool_count == MAX_TOOLS) {
        refuse(x, "tools", "there may be at most %d tools", MAX_TOOLS);
        return;
    }
    gander_tool *last = keep_another(x, (void *)&x->tools, &x->tool_count, sizeof tool);
    gander_tool *place = listed ? &x->tools[x->listed_tools++] : last;
    *last = *place;
    *place = tool;
    x->settings.tools = x->tools;
    x->settings.tool_count = x->tool_count;
}

void leave_out_tool(exchange *x, const json_t *tool)
{
    const char *type = need_text(x, tool, "type");
    const size_t plain = strspn(type, "abcdefghijklmnopqrstuvwxyz0123456789_");
    if (!failed(x))
        fprintf(stderr, "Left out a hosted tool: %.*s\n", plain < 60 ? (int)plain : 60, type);
}

/* The prompt still lists them all, so that it stays cached. */
void restrict_tools(exchange *x, const json_t *names)
{
    const size_t count = json_is_array(names) ? json_array_size(names) : 1;
    gander_tool *chosen = keep(x, count, sizeof *chosen);
    for (size_t i = 0; i < count && !failed(x); i++) {
        const char *name =
            json_string_value(json_is_array(names) ? json_array_get(names, i) : names);
        for (size_t t = 0; name && t < x->tool_count; t++)
            chosen[i] = strcmp(x->tools[t].name, name) ? chosen[i] : x->tools[t];
        if (!chosen[i].name || count > x->tool_count)
            refuse(x, "tool_choice", "tool_choice must name functions that are among the tools");
    }
    x->settings.tools = chosen;
    x->settings.tool_count = count;
}

/* ---- The prompt ---- */

static void add_advice(exchange *x)
{
    text advice = {0};
    const bool has_system = x->message_count && x->messages->role == GANDER_SYSTEM;
    if (!x->advice || !x->message_count)
        return;
    if (has_system) {
        text_print(&advice, "%s\n\n", x->messages->content);
    } else {
        keep_another(x, (void *)&x->messages, &x->message_count, sizeof *x->messages);
        memmove(x->messages + 1, x->messages, (x->message_count - 1) * sizeof *x->messages);
    }
    text_put(&advice, x->advice);
    *x->messages = (gander_message){GANDER_SYSTEM, keep_text(x, &advice)};
}

void prepare_prompt(exchange *x)
{
    close_message(x);
    add_advice(x);
    if (failed(x))
        return;
    const gander_chat chat = {x->messages, x->message_count,
                              x->tools,    x->listed_tools,
                              x->think,    x->continues ? GANDER_SAME_REPLY : GANDER_NEW_REPLY,
                              x->effort,   x->thoughts};
    gander_error error;
    refuse_for(x, gander_chat_prepare(&x->task.prompt, x->server->model, &chat, &error), &error);
}
