/* Terms for characters and numbers. */
#pragma once

#include "text/grammar.h"

#define LAST_CHARACTER 0x10ffff

typedef enum {
    SPELL_RAW, /* UTF-8, without NUL */
    SPELL_JSON /* inside a JSON string */
} gander_spelling;

/* The code points from `low` to `high`, with no TICK. Printable ASCII gets no needless escapes. */
gander_term gander_spell_range(gander_grammar *g, uint32_t low, uint32_t high, gander_spelling how);
/* One character of any kind, in every spelling. */
gander_term gander_spell_any(gander_grammar *g, gander_spelling how);
gander_term gander_spell_text(gander_grammar *g, const char *text, size_t bytes,
                              gander_spelling how);

/* JSON numbers from `low` to `high`, which may be infinite. All of them fit an int64 or a double.
 */
gander_term gander_spell_numbers(gander_grammar *g, double low, double high, bool whole);
