/* Tools and their calls, as the chat format writes them: with JSON as Python prints it. */
#pragma once

#include "base/buffer.h"
#include "format/json.h"
#include "gander/gander.h"

#define CALL_OPENER "<tool_call>"
#define CALL_CLOSER "</tool_call>"

/* Any JSON value. NULL if it is not one. */
json_t *gander_json_read(const char *text, size_t bytes);
/* Appends the inside of a JSON string. */
void gander_json_escape(gander_buffer *out, const char *text, size_t bytes);

/* A new array of objects, each with a name, `strict` and perhaps parameters. */
gander_status gander_tools_read(json_t **list, const gander_tool *tools, size_t count,
                                gander_error *error);

/* Appends a tool's line of the system message. */
gander_status gander_tool_describe(gander_buffer *out, const gander_tool *tool,
                                   gander_error *error);
/* Appends what lies between a call's tags. Without `json_scalars`, scalars are spelled as in
 * Python. */
void gander_call_describe(gander_buffer *out, const gander_call *call, bool json_scalars);
