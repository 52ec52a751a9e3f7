/* Checking, composing and trimming UTF-8. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/status.h"

typedef struct {
    const char *data;
    size_t bytes;
} gander_text;

gander_status gander_utf8_require(const char *text, size_t bytes, gander_error *error);

/* How many of the first bytes belong together: at least one. They are a character if *whole is set,
 * and otherwise as much of one as there is. */
size_t gander_utf8_next(bool *whole, const char *text, size_t bytes);

/* The most combining marks in a row, in valid text. */
size_t gander_utf8_most_marks(const char *text, size_t bytes);
/* Appends valid text in NFC. */
void gander_utf8_compose(gander_buffer *out, const char *text, size_t bytes);

/* As Python's str.isspace() and str.strip(). */
bool gander_is_space(int32_t character);
gander_text gander_utf8_trim(gander_text text);
