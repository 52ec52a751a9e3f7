#include "text/grammar.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"

#define UNKNOWN UINT32_MAX
#define MAX_PRUNED_BYTES 1000

/* ---- Storing ---- */

static uint32_t capped(uint64_t count) { return count < UNBOUNDED ? (uint32_t)count : UNBOUNDED; }
static uint32_t lesser(uint32_t a, uint32_t b) { return a < b ? a : b; }
static uint32_t greater(uint32_t a, uint32_t b) { return a > b ? a : b; }

static void may_start_as(term_facts *t, const term_facts *part)
{
    t->first_low = (uint8_t)lesser(t->first_low, part->first_low);
    t->first_high = (uint8_t)greater(t->first_high, part->first_high);
}

static term_facts facts_of(term_shape shape, const term_facts *a, const term_facts *b)
{
    term_facts t = *a;
    t.shape = shape;
    t.derived = UNKNOWN;
    t.note = 0;
    t.first_whole = NOTHING;
    t.width = capped((uint64_t)a->width + b->width);
    switch (shape.kind) {
    case TERM_BYTE:
        t.first_low = (uint8_t)shape.low;
        t.first_high = (uint8_t)shape.high;
        break;
    case TERM_THEN:
        t.shortest = capped((uint64_t)a->shortest + b->shortest);
        t.longest = capped((uint64_t)a->longest + b->longest);
        t.may_end = a->may_end && b->may_end;
        may_start_as(&t, a->may_end ? b : a);
        break;
    case TERM_EITHER:
        t.shortest = lesser(a->shortest, b->shortest);
        t.longest = greater(a->longest, b->longest);
        t.may_end = a->may_end || b->may_end;
        may_start_as(&t, b);
        break;
    case TERM_REPEAT:
        t.shortest = capped((uint64_t)a->shortest * shape.low);
        t.longest = capped((uint64_t)a->longest * shape.high);
        t.width = capped((uint64_t)a->width *
                         (shape.high == UNBOUNDED ? greater(shape.low, 1) : shape.high));
        t.may_end = !shape.low;
        break;
    case TERM_BOTH:
        t.shortest = greater(a->shortest, b->shortest);
        t.longest = lesser(a->longest, b->longest);
        t.may_end = a->may_end && b->may_end;
        break;
    default:
        break;
    }
    return t;
}

static bool is_free_or_holds(const gander_grammar *g, gander_term slot, term_shape shape)
{
    return !slot || !memcmp(&g->terms[slot].shape, &shape, sizeof shape);
}

/* The shape's slot, or the empty one where it would go. */
static gander_term *slot_of(const gander_grammar *g, term_shape shape)
{
    const uint64_t mixer = 0x9e3779b97f4a7c15;
    uint64_t parts = (uint64_t)shape.a << 32 | shape.b,
             range = (uint64_t)shape.high << 32 | shape.low;
    uint64_t hash = (parts * mixer + range) * mixer + shape.kind;
    for (size_t at = (hash ^ hash >> 32) * mixer >> 32;; at++) {
        gander_term *slot = &g->slots[at & (g->slot_count - 1)];
        if (is_free_or_holds(g, *slot, shape))
            return slot;
    }
}

static bool widen_table(gander_grammar *g)
{
    gander_term *old = g->slots;
    const size_t old_count = g->slot_count, slot_count = max_size(2 * old_count, 1024);
    gander_term *slots = calloc(slot_count, sizeof *slots);
    if (!slots)
        return false;
    g->slots = slots;
    g->slot_count = slot_count;
    for (size_t i = 0; i < old_count; i++)
        if (old[i])
            *slot_of(g, g->terms[old[i]].shape) = old[i];
    free(old);
    return true;
}

static bool make_room(gander_grammar *g)
{
    return gander_reserve(&g->terms, &g->capacity, max_size(g->count + 1, 512), sizeof *g->terms) &&
           (2 * g->slots_used < g->slot_count || widen_table(g));
}

/* Most terms, such as a text's, are the only one made from their newest part. That part finds them,
 * and the table stays small. */
static gander_term store(gander_grammar *g, term_shape shape)
{
    if (!g->status && !make_room(g))
        g->status = gander_out_of_memory(g->error);
    if (!gander_grammar_spend(g, 1))
        return NOTHING;
    gander_term *slot = &g->terms[greater(shape.a, shape.b)].first_whole;
    if (!is_free_or_holds(g, *slot, shape)) {
        slot = slot_of(g, shape);
        g->slots_used += !*slot;
    }
    if (!*slot) {
        g->budget -= 15;
        g->terms[g->count] = facts_of(shape, &g->terms[shape.a], &g->terms[shape.b]);
        *slot = (gander_term)g->count++;
    }
    return *slot;
}

gander_status gander_grammar_init(gander_grammar *g, gander_error *error)
{
    *g = (gander_grammar){.budget = GRAMMAR_BUDGET, .error = error};
    if (!make_room(g))
        return gander_out_of_memory(error);
    g->terms[NOTHING] = (term_facts){{TERM_NOTHING}, .first_low = UINT8_MAX};
    g->terms[EMPTY] = (term_facts){{TERM_EMPTY}, .first_low = UINT8_MAX, .may_end = true};
    g->terms[TICK] = (term_facts){{TERM_TICK}, 1, 1, 1, .first_low = UINT8_MAX, .may_end = true};
    g->count = TICK + 1;
    return GANDER_OK;
}

void gander_grammar_free(gander_grammar *g)
{
    free(g->terms);
    free(g->slots);
}

bool gander_grammar_spend(gander_grammar *g, size_t steps)
{
    g->budget -= (int64_t)steps;
    if (g->budget < 0 && !g->status)
        g->status = gander_fail(g->error, GANDER_UNSUPPORTED,
                                "the schema is too large to enforce; use a smaller one");
    return !g->status;
}

/* `moved` is nonzero for the terms to keep, and receives their new numbers. */
static void move_terms(gander_grammar *to, gander_term *moved, const gander_grammar *from)
{
    for (size_t t = from->count - 1; t > TICK; t--)
        if (moved[t])
            moved[from->terms[t].shape.a] = moved[from->terms[t].shape.b] = true;
    for (gander_term t = 0; t <= TICK; t++)
        moved[t] = t;
    for (size_t t = TICK + 1; t < from->count; t++) {
        term_shape s = from->terms[t].shape;
        s.a = moved[s.a];
        s.b = moved[s.b];
        if (moved[t])
            moved[t] = s.kind == TERM_EITHER ? gander_either(to, s.a, s.b) : store(to, s);
    }
}

bool gander_grammar_collect(gander_grammar *g, gander_term *roots, size_t count)
{
    gander_grammar kept;
    gander_term *moved = calloc(g->count, sizeof *moved);
    bool sound = !gander_grammar_init(&kept, NULL) && moved;
    if (sound) {
        for (size_t i = 0; i < count; i++)
            moved[roots[i]] = true;
        kept.budget = INT64_MAX;
        move_terms(&kept, moved, g);
        sound = !kept.status;
    }
    for (size_t i = 0; sound && i < count; i++)
        roots[i] = moved[roots[i]];
    gander_grammar_free(sound ? g : &kept);
    if (sound)
        *g = kept;
    free(moved);
    return sound;
}

/* ---- Building ---- */

gander_term gander_byte(gander_grammar *g, uint32_t low, uint32_t high)
{
    return low > high ? NOTHING : store(g, (term_shape){TERM_BYTE, .low = low, .high = high});
}

gander_term gander_word(gander_grammar *g, const char *text)
{
    gander_term rest = EMPTY;
    for (size_t at = strlen(text); at--;)
        rest = gander_then(g, gander_byte(g, (uint8_t)text[at], (uint8_t)text[at]), rest);
    return rest;
}

gander_term gander_then(gander_grammar *g, gander_term a, gander_term b)
{
    if (!a || !b)
        return NOTHING;
    return a == EMPTY ? b : b == EMPTY ? a : store(g, (term_shape){TERM_THEN, a, b});
}

gander_term gander_chain(gander_grammar *g, const gander_term *terms, size_t count)
{
    gander_term rest = EMPTY;
    while (count--)
        rest = gander_then(g, terms[count], rest);
    return rest;
}

static term_shape tree_of(const gander_grammar *g, gander_term t)
{
    term_shape shape = g->terms[t].shape;
    return shape.kind == TERM_EITHER ? shape : (term_shape){.low = t, .high = t};
}

/* A set has one radix tree, in whatever order it was gathered. That is what leaves a term with
 * finitely many derivatives. */
gander_term gander_either(gander_grammar *g, gander_term a, gander_term b)
{
    if (!a || !b || a == b)
        return a ? a : b;
    if (g->status)
        return NOTHING;
    term_shape wide = tree_of(g, a), narrow = tree_of(g, b);
    uint32_t span = wide.high - wide.low;
    if (span < narrow.high - narrow.low)
        return gander_either(g, b, a);
    if (narrow.low < wide.low || narrow.low > wide.high) {
        bool rising = wide.low < narrow.low;
        span = UINT32_MAX >> __builtin_clz(wide.low ^ narrow.low);
        wide = (term_shape){TERM_EITHER, rising ? a : b, rising ? b : a, wide.low & ~span,
                            wide.low | span};
    } else if (span == narrow.high - narrow.low) {
        wide.a = gander_either(g, wide.a, narrow.a);
        wide.b = gander_either(g, wide.b, narrow.b);
    } else if (narrow.low <= wide.low + span / 2) {
        wide.a = gander_either(g, wide.a, b);
    } else {
        wide.b = gander_either(g, wide.b, b);
    }
    return store(g, wide);
}

gander_term gander_repeat(gander_grammar *g, gander_term a, uint32_t least, uint32_t most)
{
    if (least > most || (least && !a))
        return NOTHING;
    if (!most || !a || a == EMPTY)
        return EMPTY;
    if (most == 1)
        return least ? a : optional(g, a);
    return store(g, (term_shape){TERM_REPEAT, a, .low = g->terms[a].may_end ? 0 : least, most});
}

gander_term gander_both(gander_grammar *g, gander_term a, gander_term b)
{
    const term_facts *x = &g->terms[a], *y = &g->terms[b];
    if (!a || !b || x->shortest > y->longest || y->shortest > x->longest)
        return NOTHING;
    return store(g, (term_shape){TERM_BOTH, a, b});
}

gander_term gander_unless(gander_grammar *g, gander_term a, gander_term b)
{
    if (!a || g->terms[b].may_end)
        return NOTHING;
    return b ? store(g, (term_shape){TERM_UNLESS, a, b}) : a;
}

gander_term gander_without(gander_grammar *g, gander_term a, gander_term b)
{
    gander_term anything = gander_repeat(g, gander_byte(g, 0, UINT8_MAX), 0, UNBOUNDED);
    return gander_unless(g, a, gander_then(g, anything, b));
}

/* ---- Deriving ---- */

static gander_term derive_shape(gander_grammar *g, term_shape s, uint8_t byte)
{
    gander_term a = gander_derive(g, s.a, byte);
    switch (s.kind) {
    case TERM_THEN:
        a = gander_then(g, a, s.b);
        return g->terms[s.a].may_end ? gander_either(g, a, gander_derive(g, s.b, byte)) : a;
    case TERM_EITHER:
        return gander_either(g, a, gander_derive(g, s.b, byte));
    case TERM_REPEAT:
        return gander_then(g, a,
                           gander_repeat(g, s.a, s.low - !!s.low, s.high - (s.high != UNBOUNDED)));
    case TERM_BOTH:
        return gander_both(g, a, gander_derive(g, s.b, byte));
    case TERM_UNLESS:
        return gander_unless(g, a, gander_derive(g, s.b, byte));
    default: /* a byte, which is in range */
        return EMPTY;
    }
}

gander_term gander_derive(gander_grammar *g, gander_term term, uint8_t byte)
{
    const term_facts *t = &g->terms[term];
    if (byte < t->first_low || byte > t->first_high)
        return NOTHING;
    if (t->derived != UNKNOWN && t->derived_by == byte)
        return t->derived;
    gander_term derived = gander_grammar_spend(g, 1) ? derive_shape(g, t->shape, byte) : NOTHING;
    g->terms[term].derived_by = byte;
    return g->terms[term].derived = derived;
}

/* A term's note is UNKNOWN while it is being pruned, and then one more than the result. */
static gander_term prune(gander_grammar *g, gander_term term, const char *keywords, size_t bytes)
{
    term_facts t = g->terms[term];
    if (t.note == UNKNOWN || bytes > MAX_PRUNED_BYTES)
        return gander_refuse(g, GANDER_UNSUPPORTED,
                             "the schema's %s cannot be enforced together; keep one", keywords);
    if (t.note)
        return t.note - 1;
    g->terms[term].note = UNKNOWN;
    gander_term stay = NOTHING, leave = t.may_end ? EMPTY : NOTHING;
    for (uint32_t byte = t.first_low; byte <= t.first_high && !g->status; byte++) {
        gander_term next = gander_derive(g, term, (uint8_t)byte);
        if (!next)
            continue;
        gander_term step = gander_then(g, TICK, gander_byte(g, byte, byte));
        if (next == term)
            stay = gander_either(g, stay, step);
        else
            leave =
                gander_either(g, leave, gander_then(g, step, prune(g, next, keywords, bytes + 1)));
    }
    gander_term pruned = gander_then(g, gander_repeat(g, stay, 0, UNBOUNDED), leave);
    g->terms[term].note = pruned + 1;
    return pruned;
}

gander_term gander_prune(gander_grammar *g, gander_term term, const char *keywords)
{
    return prune(g, term, keywords, 0);
}
