/* Knowing a chat format by its template. */
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "text/chat.h"

/* A whole system turn inside one string literal. False if it is there but cannot be read. */
static bool find_default_system(gander_chat_format *format, const char *jinja)
{
    static const char opening[] = "<|im_start|>system";
    for (const char *at = jinja; (at = strstr(at, opening));) {
        at += strlen(opening);
        const char *line = after_prefix(at + (*at == '\r'), *at == '\\' ? "\\n" : "\n");
        const char *end = strstr(at, "<|im_end|>");
        if (!line || !end || line + strcspn(line, "{}+~") < end)
            continue;
        size_t length = (size_t)(end - line);
        snprintf(format->default_system, sizeof format->default_system, "%.*s", (int)length, line);
        return length < sizeof format->default_system && strcspn(line, "\\\r") >= length;
    }
    return true;
}

static bool has_any(const char *text, const char *const *markers)
{
    while (*markers && !strstr(text, *markers))
        markers++;
    return *markers;
}
#define HAS_ANY(text, ...) has_any(text, (const char *const[]){__VA_ARGS__, NULL})

const char *gander_effort_line(gander_effort effort)
{
    if (effort == GANDER_LOW_EFFORT)
        return "Reasoning effort is set to low. Keep your thinking brief and focused, moving "
               "directly to the conclusion without unnecessary elaboration.";
    if (effort == GANDER_XHIGH_EFFORT)
        return "Reasoning effort is set to xhigh. Please think carefully through the task, "
               "validate key assumptions, consider plausible alternatives, and prioritize "
               "correctness, consistency, and clarity in the final answer.";
    return "";
}

/* 0, unless the efforts are Qwen3.8's, word for word. */
static gander_effort find_default_effort(const char *jinja)
{
    if (!strstr(jinja, gander_effort_line(GANDER_LOW_EFFORT)) ||
        !strstr(jinja, gander_effort_line(GANDER_XHIGH_EFFORT)))
        return GANDER_DEFAULT_EFFORT;
    return strstr(jinja, "default('xhigh')")    ? GANDER_XHIGH_EFFORT
           : strstr(jinja, "default('medium')") ? GANDER_MEDIUM_EFFORT
           : strstr(jinja, "default('low')")    ? GANDER_LOW_EFFORT
                                                : GANDER_DEFAULT_EFFORT;
}

/* False if it has efforts of another kind. */
static bool find_traits(gander_chat_traits *traits, const char *jinja)
{
    const gander_effort effort = find_default_effort(jinja);
    if (!effort && strstr(jinja, "reasoning_effort"))
        return false;
    /* Ornith's template still finds the last query, but compares nothing with it. */
    const bool never_drops = strstr(jinja, "ns.last_query_index") &&
                             !HAS_ANY(jinja, "> ns.last_query_index", ">= ns.last_query_index");
    *traits = (gander_chat_traits){
        .keeps_thoughts = never_drops || HAS_ANY(jinja, "preserve_thinking is undefined",
                                                 "preserve_thinking is not defined",
                                                 "preserve_thinking is defined else true"),
        .may_choose = strstr(jinja, "preserve_thinking"),
        .json_scalars = strstr(jinja, "value is string else"),
        .skips_empty_system = effort || strstr(jinja, "if merged_system"),
        .verbatim_answers = effort && !strstr(jinja, "split('</think>')"),
        .effort = effort,
    };
    return true;
}

void gander_chat_recognise(gander_chat_format *format, const char *jinja)
{
    *format = (gander_chat_format){.family = jinja ? CHAT_UNKNOWN : CHAT_NONE};
    if (!jinja || !strstr(jinja, "<|im_start|>"))
        return;
    format->thinks = strstr(jinja, "<think>") && (!strstr(jinja, "enable_thinking is true") ||
                                                  strstr(jinja, "enable_thinking is undefined or"));
    if (strstr(jinja, "<think>") && strstr(jinja, "<function=") &&
        find_traits(&format->traits, jinja))
        format->family = CHAT_QWEN35;
    else if (!HAS_ANY(jinja, "<think>", "bos_token", "trim", "strip", "system_message",
                      "system_prompt") &&
             find_default_system(format, jinja))
        format->family = CHAT_CHATML;
}

static gander_status adopt(gander_chat_format *format, const char *name, gander_error *error)
{
    static const struct {
        const char *name;
        gander_chat_family family;
        bool thinks; /* whatever the template says */
        gander_chat_traits traits;
    } formats[] = {
        {"chatml", CHAT_CHATML},
        {"qwen3.5", CHAT_QWEN35},
        {"qwen3.6", CHAT_QWEN35, true, {.may_choose = true, .json_scalars = true}},
        {"qwen3.8",
         CHAT_QWEN35,
         true,
         {.keeps_thoughts = true,
          .may_choose = true,
          .json_scalars = true,
          .skips_empty_system = true,
          .verbatim_answers = true,
          .effort = GANDER_XHIGH_EFFORT}},
    };
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (!strcmp(name, formats[i].name)) {
            format->family = formats[i].family;
            format->traits = formats[i].traits;
            format->thinks |= formats[i].thinks;
            return GANDER_OK;
        }
    }
    return gander_fail(error, GANDER_BAD_ARGUMENT,
                       "there is no chat format '%s'; choose " CHAT_FORMAT_NAMES, name);
}

gander_status gander_chat_choose(gander_chat_format *format, const char *name, gander_error *error)
{
    if (name)
        TRY(adopt(format, name, error));
    format->thinks = format->thinks && format->family == CHAT_QWEN35;
    return GANDER_OK;
}
