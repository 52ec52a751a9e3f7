/* Guesses that a text will go on as it did before. */
#pragma once

#include "gander/gander.h"

#define LONGEST_MATCH ((size_t)32)

typedef struct {
    size_t length;  /* of the match; 0: there is none */
    bool contested; /* a match as long went on differently */
    size_t count;
    gander_token guesses[GANDER_MAX_DRAFTS];
} gander_match;

/* An index of one text. Another text only gets worse guesses from it. */
typedef struct gander_lookup gander_lookup;

/* NULL if memory runs out. */
gander_lookup *gander_lookup_create(void);
void gander_lookup_destroy(gander_lookup *lookup);

/* Finds the latest of the longest earlier matches for the end of a text, and what followed it. It
 * tries a bounded number of places, and none if memory runs out. */
gander_match gander_look_up(gander_lookup *lookup, const gander_token *text, size_t count);
