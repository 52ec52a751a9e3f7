#include "text/tools.h"

#include <string.h>

#define MAX_NAME_BYTES 256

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
    gander_json_put(out, whole);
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
        gander_json_put(out, value);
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
