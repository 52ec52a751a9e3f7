#include "text/tools.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_NAME_BYTES 256

json_t *gander_json_read(const char *text, size_t bytes)
{
    const size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL;
    json_t *value = json_loadb(text, bytes, flags, NULL);
    /* A whole number may be beyond int64. */
    return value ? value : json_loadb(text, bytes, flags | JSON_DECODE_INT_AS_REAL, NULL);
}

void gander_json_escape(gander_buffer *out, const char *text, size_t bytes)
{
    static const char special[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    for (const char *at = text; at < text + bytes; at++) {
        const char *known = memchr(special, *at, sizeof special - 1);
        char escape[8] = {*at};
        if (known)
            snprintf(escape, sizeof escape, "\\%c", letters[known - special]);
        else if ((uint8_t)*at < ' ')
            snprintf(escape, sizeof escape, "\\u%04x", (uint8_t)*at);
        gander_buffer_put(out, escape);
    }
}

static void put_string(gander_buffer *out, const char *text, size_t bytes)
{
    gander_buffer_put(out, "\"");
    gander_json_escape(out, text, bytes);
    gander_buffer_put(out, "\"");
}

/* The fewest digits that give it back, through Jansson, which ignores the locale. */
static void put_scalar(gander_buffer *out, const json_t *value)
{
    char text[40];
    size_t bytes = 0;
    for (size_t digits = 15, same = false; digits <= 17 && !same; digits++) {
        bytes = json_dumpb(value, text, sizeof text, JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
        json_t *again = gander_json_read(text, bytes);
        same = json_equal(again, value) != 0;
        json_decref(again);
    }
    text[bytes] = '\0';
    char *exponent = json_is_real(value) ? strchr(text, 'e') : NULL;
    if (exponent)
        snprintf(exponent + 1, 8, "%+03d", (int)strtol(exponent + 1, NULL, 10) % 1000);
    gander_buffer_put(out, text);
}

static void put_json(gander_buffer *out, json_t *value)
{
    const char *key, *gap = "";
    json_t *member;
    if (json_is_object(value)) {
        gander_buffer_put(out, "{");
        json_object_foreach (value, key, member) {
            gander_buffer_put(out, gap);
            put_string(out, key, strlen(key));
            gander_buffer_put(out, ": ");
            put_json(out, member);
            gap = ", ";
        }
        gander_buffer_put(out, "}");
    } else if (json_is_array(value)) {
        gander_buffer_put(out, "[");
        for (size_t i = 0; i < json_array_size(value); i++) {
            gander_buffer_put(out, i ? ", " : "");
            put_json(out, json_array_get(value, i));
        }
        gander_buffer_put(out, "]");
    } else if (json_is_string(value)) {
        put_string(out, json_string_value(value), json_string_length(value));
    } else {
        put_scalar(out, value);
    }
}

/* *parameters is NULL if it has none. */
static gander_status read_tool(json_t **parameters, const gander_tool *tool, gander_error *error)
{
    const char *text = tool->parameters;
    REQUIRE(tool->name && *tool->name && strlen(tool->name) <= MAX_NAME_BYTES &&
                !strpbrk(tool->name, "<>\n"),
            "a tool needs a name of at most %d bytes, with no angle bracket or newline",
            MAX_NAME_BYTES);
    *parameters = text ? gander_json_read(text, strlen(text)) : NULL;
    REQUIRE(*parameters || !text, "the parameters of the tool %s are not JSON", tool->name);
    return GANDER_OK;
}

gander_status gander_tools_read(json_t **list, const gander_tool *tools, size_t count,
                                gander_error *error)
{
    *list = json_array();
    for (const gander_tool *tool = tools; tool < tools + count; tool++) {
        json_t *parameters;
        TRY(read_tool(&parameters, tool, error));
        REQUIRE(!json_array_append_new(*list, json_pack("{ss sb so*}", "name", tool->name, "strict",
                                                        tool->strict, "parameters", parameters)),
                "a tool's name is not UTF-8");
    }
    return GANDER_OK;
}

gander_status gander_tool_describe(gander_buffer *out, const gander_tool *tool, gander_error *error)
{
    json_t *parameters;
    TRY(read_tool(&parameters, tool, error));
    json_t *whole =
        json_pack("{ss s{ss ss* so*}}", "type", "function", "function", "name", tool->name,
                  "description", tool->description, "parameters", parameters);
    REQUIRE(whole, "a tool's name or description is not UTF-8");
    put_json(out, whole);
    json_decref(whole);
    return GANDER_OK;
}

static void put_argument(gander_buffer *out, const char *key, json_t *value, bool json_scalars)
{
    gander_buffer_put(out, "<parameter=");
    gander_buffer_put(out, key);
    gander_buffer_put(out, ">\n");
    if (json_is_string(value))
        gander_buffer_append(out, json_string_value(value), json_string_length(value));
    else if (!json_scalars && (json_is_boolean(value) || json_is_null(value)))
        gander_buffer_put(out, json_is_null(value)   ? "None"
                               : json_is_true(value) ? "True"
                                                     : "False");
    else
        put_json(out, value);
    gander_buffer_put(out, "\n</parameter>\n");
}

/* Arguments that were cut off are shown as they are, so that the conversation can go on. */
void gander_call_describe(gander_buffer *out, const gander_call *call, bool json_scalars)
{
    const char *text = call->arguments ? call->arguments : "", *key;
    json_t *arguments = gander_json_read(text, strlen(text)), *value;
    gander_buffer_put(out, "<function=");
    gander_buffer_put(out, call->name ? call->name : "");
    gander_buffer_put(out, ">\n");
    json_object_foreach (arguments, key, value)
        put_argument(out, key, value, json_scalars);
    if (*text && !json_is_object(arguments)) {
        gander_buffer_put(out, text);
        gander_buffer_put(out, "\n");
    }
    gander_buffer_put(out, "</function>\n");
    json_decref(arguments);
}
