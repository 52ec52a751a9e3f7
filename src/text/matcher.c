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

/* Counting characters or items makes new terms without end, so the old ones have to go. */
static bool start_afresh(gander_matcher *m, gander_term at, gander_term *walked)
{
    gander_term roots[] = {at, *walked};
    if (!gander_grammar_collect(&m->grammar, roots, COUNT_OF(roots)))
        return false;
    m->most_terms = 2 * m->grammar.count + SPARE_TERMS;
    m->count = STATE_REFUSED;
    state_of(m, NOTHING);
    m->at = state_of(m, roots[0]);
    *walked = roots[1];
    return true;
}

bool gander_matcher_start(gander_matcher *m, gander_term start)
{
    return start_afresh(m, start, &start);
}

matcher_state gander_matcher_learn(gander_matcher *m, matcher_state from, uint8_t byte)
{
    gander_grammar *g = &m->grammar;
    gander_term term = m->terms[from];
    bool full = m->count == MAX_STATES || g->count > m->most_terms;
    if ((full || g->status) && !start_afresh(m, m->terms[m->at], &term))
        return STATE_REFUSED;
    g->budget = GRAMMAR_BUDGET;
    gander_term next = gander_derive(g, term, byte);
    if (g->status)
        return STATE_REFUSED;
    from = state_of(m, term);
    return m->next[from][byte] = state_of(m, next);
}
