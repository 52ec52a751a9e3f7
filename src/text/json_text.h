/* JSON in prompts and replies, which is written as Python prints it. */
#pragma once

#include "base/buffer.h"
#include "format/json.h"

/* Any JSON value. NULL if it is not one. */
json_t *gander_json_read(const char *text, size_t bytes);
/* Appends the inside of a JSON string. */
void gander_json_escape(gander_buffer *out, const char *text, size_t bytes);
void gander_json_put(gander_buffer *out, json_t *value);

typedef struct {
    char text[40];
} gander_scalar_text;

/* Null, a flag, or a number with the fewest digits that give it back. */
gander_scalar_text gander_json_scalar(const json_t *value);
