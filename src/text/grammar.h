/* Grammars over bytes, as terms that are stored once each, and their derivatives.
 *
 * The derivative of a term by a byte matches whatever may follow that byte, so a term is also a
 * position in a text. A term that no text matches is always NOTHING, so there are no dead ends. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/size.h"
#include "base/status.h"

#define UNBOUNDED UINT32_MAX
#define GRAMMAR_BUDGET ((int64_t)1 << 24) /* steps; a new term takes 16 */

typedef uint32_t gander_term; /* an index, greater than those of its parts */

/* TICK matches the empty text too. One goes before each character, which gives terms lengths. */
enum { NOTHING, EMPTY, TICK };

typedef enum {
    TERM_NOTHING,
    TERM_EMPTY,
    TERM_TICK,
    TERM_BYTE,   /* one from low to high */
    TERM_THEN,   /* a, then b */
    TERM_EITHER, /* a or b: a radix tree over the terms from low to high */
    TERM_REPEAT, /* a, from low to high times */
    TERM_BOTH,
    TERM_UNLESS
} term_kind;

typedef struct {
    term_kind kind;
    gander_term a, b;
    uint32_t low, high;
} term_shape;

typedef struct {
    term_shape shape;
    uint32_t shortest, longest;    /* in characters */
    uint32_t width;                /* characters in the term itself, with its repeats written out */
    uint8_t first_low, first_high; /* no match starts with a byte outside these */
    bool may_end;
    uint8_t derived_by;
    gander_term derived;     /* the latest derivative, so that shared parts are derived once */
    uint32_t note;           /* 0, or what a walk over derivatives knows of this one */
    gander_term first_whole; /* the first term whose newest part this is */
} term_facts;

/* The first failure is kept, and no term is made after it: check `status` once, at the end. */
typedef struct {
    term_facts *terms;
    size_t count, capacity;
    gander_term *slots; /* [slot_count], a power of two, open addressing */
    size_t slot_count, slots_used;
    /* Terms that spelling.c needs often, for each spelling; NOTHING until they are made. */
    gander_term ascii[2][128], any_character[2];
    int64_t budget;
    gander_status status;
    gander_error *error;
} gander_grammar;

/* Records a failure and yields NOTHING. */
#define gander_refuse(g, why, ...) \
    ((g)->status = (g)->status ? (g)->status : gander_fail((g)->error, why, __VA_ARGS__), NOTHING)

gander_status gander_grammar_init(gander_grammar *g, gander_error *error);
void gander_grammar_free(gander_grammar *g);
/* Charges for work. False once anything has failed. */
bool gander_grammar_spend(gander_grammar *g, size_t steps);
/* Keeps only `roots`, which it renumbers, and forgets notes and failure. False without memory. */
bool gander_grammar_collect(gander_grammar *g, gander_term *roots, size_t count);

gander_term gander_byte(gander_grammar *g, uint32_t low, uint32_t high);
gander_term gander_word(gander_grammar *g, const char *text);
gander_term gander_then(gander_grammar *g, gander_term a, gander_term b);
gander_term gander_either(gander_grammar *g, gander_term a, gander_term b);
gander_term gander_repeat(gander_grammar *g, gander_term a, uint32_t least, uint32_t most);

gander_term gander_chain(gander_grammar *g, const gander_term *terms, size_t count);
#define SEQUENCE(g, ...) \
    gander_chain(g, (gander_term[]){__VA_ARGS__}, COUNT_OF(((gander_term[]){__VA_ARGS__})))

static inline gander_term optional(gander_grammar *g, gander_term a)
{
    return gander_either(g, a, EMPTY);
}

/* The next three see only some dead ends. Their callers must rule out the rest. */

/* What matches both. It ends where their ranges of lengths cease to overlap. */
gander_term gander_both(gander_grammar *g, gander_term a, gander_term b);
/* What matches `a` and does not start with a match of `b`. */
gander_term gander_unless(gander_grammar *g, gander_term a, gander_term b);
/* What matches `a` and holds no match of `b`. */
gander_term gander_without(gander_grammar *g, gander_term a, gander_term b);

gander_term gander_derive(gander_grammar *g, gander_term term, uint8_t byte);

/* Rewrites a term without dead ends, taking each byte for a character. Refuses, in the name of
 * `keywords`, one that is long or that loops over several bytes. */
gander_term gander_prune(gander_grammar *g, gander_term term, const char *keywords);
