/* For runs of 1, 2, 4 and 8 tokens, a chain links the places where those with one hash end. */
#include "engine/lookup.h"

#include <stdlib.h>

#include "base/size.h"

#define LEVELS 4
#define MOST_TRIES 64 /* in one chain */
#define LEAST_BITS 9

/* A place is the length of the text up to it, and 0 ends a chain. */
typedef uint32_t links[LEVELS];

struct gander_lookup {
    size_t count;  /* places up to this are linked */
    unsigned bits; /* of a hash */
    links *latest; /* [1 << bits], by hash */
    links *before; /* [2 << bits], by place */
};

gander_lookup *gander_lookup_create(void) { return calloc(1, sizeof(gander_lookup)); }

void gander_lookup_destroy(gander_lookup *lookup)
{
    if (lookup)
        free(lookup->latest);
    free(lookup);
}

static bool start_over(gander_lookup *l, size_t count)
{
    free(l->latest);
    *l = (gander_lookup){.bits = LEAST_BITS};
    while ((size_t)2 << l->bits <= count)
        l->bits++;
    l->latest = calloc((size_t)3 << l->bits, sizeof(links));
    l->before = l->latest ? l->latest + ((size_t)1 << l->bits) : NULL;
    return l->latest;
}

static void link_place(gander_lookup *l, const gander_token *text, size_t place)
{
    uint64_t hash = 0;
    for (size_t level = 0, length = 0; level < LEVELS && (size_t)1 << level <= place; level++) {
        while (length < (size_t)1 << level)
            hash = (hash + (uint32_t)text[place - ++length]) * 0x9e3779b97f4a7c15;
        uint32_t *latest = &l->latest[hash >> (64 - l->bits)][level];
        l->before[place][level] = *latest;
        *latest = (uint32_t)place;
    }
}

/* Returns where the best match in the chain ends. */
static size_t follow(gander_match *match, const gander_lookup *l, const gander_token *text,
                     size_t level)
{
    const size_t count = l->count;
    size_t after = 0, end = l->before[count][level];
    *match = (gander_match){0};
    for (int tries = 0; end && tries < MOST_TRIES && match->length < LONGEST_MATCH; tries++) {
        size_t length = 0;
        while (length < min_size(end, LONGEST_MATCH) &&
               text[end - 1 - length] == text[count - 1 - length])
            length++;
        if (length > match->length) {
            *match = (gander_match){length};
            after = end;
        } else if (length && length == match->length) {
            match->contested |= text[end] != text[after];
        }
        end = l->before[end][level];
    }
    return after;
}

gander_match gander_look_up(gander_lookup *l, const gander_token *text, size_t count)
{
    gander_match match = {0};
    if ((!l->latest || count < l->count || count >= (size_t)2 << l->bits) && !start_over(l, count))
        return match;
    while (l->count < count)
        link_place(l, text, ++l->count);
    size_t level = LEVELS, after;
    do
        after = follow(&match, l, text, --level);
    while (level && match.length < (size_t)1 << level);

    /* A match that runs into the end goes on with its own guesses, as a loop would. */
    for (; match.length && match.count < GANDER_MAX_DRAFTS; match.count++, after++)
        match.guesses[match.count] = after < count ? text[after] : match.guesses[after - count];
    return match;
}
