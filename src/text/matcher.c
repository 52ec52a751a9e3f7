#include "text/matcher.h"

#include <string.h>

#define SPARE_TERMS ((size_t)1 << 16)

static matcher_state state_of(gander_matcher *m, gander_term term)
{
    uint32_t *state = &m->grammar.terms[term].note;
    if (!*state) {
        *state = m->count++;
        m->terms[*state] = term;
        memset(m->next[*state], STATE_UNKNOWN, sizeof m->next[*state]);
    }
    return (matcher_state)*state;
}

/* The terms must have no notes. */
static void place_at(gander_matcher *m, gander_term at)
{
    m->most_terms = 2 * m->grammar.count + SPARE_TERMS;
    m->count = STATE_REFUSED;
    state_of(m, NOTHING);
    m->at = state_of(m, at);
}

/* Counting characters or items makes new terms without end, so the old ones have to go. */
static bool start_afresh(gander_matcher *m, gander_term *walked)
{
    gander_term roots[] = {m->terms[m->at], *walked};
    if (!gander_grammar_collect(&m->grammar, roots, COUNT_OF(roots)))
        return false;
    place_at(m, roots[0]);
    *walked = roots[1];
    return true;
}

void gander_matcher_start(gander_matcher *m, gander_term start)
{
    m->grammar.error = NULL; /* it was the builder's */
    for (size_t t = 0; t < m->grammar.count; t++)
        m->grammar.terms[t].note = 0;
    place_at(m, start);
}

matcher_state gander_matcher_learn(gander_matcher *m, matcher_state from, uint8_t byte)
{
    gander_grammar *g = &m->grammar;
    gander_term term = m->terms[from];
    bool full = m->count == MAX_STATES || g->count > m->most_terms;
    if ((full || g->status) && !start_afresh(m, &term))
        return STATE_REFUSED;
    g->budget = GRAMMAR_BUDGET;
    gander_term next = gander_derive(g, term, byte);
    if (g->status)
        return STATE_REFUSED;
    from = state_of(m, term);
    return m->next[from][byte] = state_of(m, next);
}
