/* Knowing a chat format by its template. */
#include <stdio.h>
#include <string.h>

#include "text/chat.h"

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
