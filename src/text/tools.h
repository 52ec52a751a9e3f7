/* Tools and their calls, as the chat format writes them. */
#pragma once

#include "gander/gander.h"
#include "text/json_text.h"

#define CALL_OPENER "<tool_call>"
#define CALL_CLOSER "</tool_call>"

/* A new array of objects, each with a name, `strict` and perhaps parameters. */
gander_status gander_tools_read(json_t **list, const gander_tool *tools, size_t count,
                                gander_error *error);

/* Appends a tool's line of the system message. */
gander_status gander_tool_describe(gander_buffer *out, const gander_tool *tool,
                                   gander_error *error);
/* Appends what lies between a call's tags. Without `json_scalars`, scalars are spelled as in
 * Python. */
void gander_call_describe(gander_buffer *out, const gander_call *call, bool json_scalars);
