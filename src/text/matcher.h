/* Following text through a grammar, with an automaton that is built as its states are reached. */
#pragma once

#include "text/grammar.h"

#define MAX_STATES 4096 /* when they run out, the automaton starts afresh */

typedef uint16_t matcher_state;
enum { STATE_UNKNOWN, STATE_REFUSED };

typedef struct {
    gander_grammar grammar;
    size_t most_terms; /* before the grammar is collected */
    matcher_state at, count;
    gander_term terms[MAX_STATES]; /* the note of each is its state */
    matcher_state next[MAX_STATES][256];
} gander_matcher;

/* Puts the matcher at the start of a term of its grammar. */
void gander_matcher_start(gander_matcher *m, gander_term start);

/* Works out a transition. It may renumber the states, and then keeps only `at` and the result. */
matcher_state gander_matcher_learn(gander_matcher *m, matcher_state from, uint8_t byte);

/* Where `bytes` lead from `at`. Valid until the next walk, unless it is stored in `at`. */
static inline matcher_state matcher_walk(gander_matcher *m, const char *bytes, size_t count)
{
    matcher_state state = m->at;
    for (size_t i = 0; i < count && state != STATE_REFUSED; i++) {
        matcher_state next = m->next[state][(uint8_t)bytes[i]];
        state = next ? next : gander_matcher_learn(m, state, (uint8_t)bytes[i]);
    }
    return state;
}
