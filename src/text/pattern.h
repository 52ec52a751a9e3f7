/* Terms for a schema's `pattern` and `format`. */
#pragma once

#include "text/spelling.h"

#define MAX_PATTERN_SOURCE_BYTES 2000

/* The strings in which a regular expression, in a plain subset of ECMAScript's, finds a match. */
gander_term gander_pattern(gander_grammar *g, const char *pattern, gander_spelling how);

/* The pattern of a format, or NULL. */
const char *gander_format_pattern(const char *format);
