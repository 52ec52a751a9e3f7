/* A schema is compiled once for each depth at which it may stand. So recursion unrolls, and the
 * grammar is regular. */
#include "text/schema.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "text/json_text.h"
#include "text/keywords.h"
#include "text/pattern.h"

#define MAX_DEPTH 32    /* of arrays and objects */
#define MAX_NESTING 400 /* of schemas, counting references and branches */
#define MAX_COUNT 1000000000

typedef enum {
    AS_JSON,
    AS_ARGUMENTS, /* the object that a tool is called with */
    AS_ARGUMENT   /* one of its values */
} value_style;

/* Where a value stands, and what the schemas around it ask of it. */
typedef struct {
    uint32_t depth;
    value_style style;
    unsigned types;
    const char *tag; /* a discriminator, which is written even if it is optional */
} place;

static gander_term compile(gander_compiler *c, const json_t *schema, place at);

static void remember(gander_compiler *c, const char *key, json_t *term)
{
    if (json_object_set_new_nocheck(c->compiled, key, term) && !c->g->status)
        c->g->status = gander_out_of_memory(c->g->error);
}

static gander_term recall(const gander_compiler *c, const char *key)
{
    return (gander_term)json_integer_value(json_object_get(c->compiled, key));
}

static place inside(place at)
{
    return (place){at.depth + 1, at.style == AS_ARGUMENTS ? AS_ARGUMENT : AS_JSON, TYPE_ANY};
}

static gander_spelling spelling_at(place at)
{
    return at.style == AS_JSON ? SPELL_JSON : SPELL_RAW;
}

/* Upper bounds come down to MAX_COUNT, and lower ones beyond it cannot be met. */
static void read_counts(uint32_t *least, uint32_t *most, const json_t *low, const json_t *high)
{
    *least = (uint32_t)fmin(json_number_value(low), MAX_COUNT + 1);
    *most =
        high || *least > MAX_COUNT ? (uint32_t)fmin(json_number_value(high), MAX_COUNT) : UNBOUNDED;
}

/* ---- Punctuation ---- */

/* Nothing, a space, or a new line with an indent that suits the depth. */
static gander_term space(gander_grammar *g, uint32_t depth)
{
    gander_term blank = gander_either(g, gander_word(g, " "), gander_word(g, "\t"));
    gander_term line =
        gander_then(g, gander_word(g, "\n"), gander_repeat(g, blank, 0, 4 * depth + 4));
    return optional(g, gander_either(g, gander_word(g, " "), line));
}

static gander_term comma(gander_grammar *g, place at)
{
    return at.style == AS_ARGUMENTS ? EMPTY
                                    : gander_then(g, gander_word(g, ","), space(g, at.depth + 1));
}

/* `some` is the contents when there are any. */
static gander_term enclose(gander_grammar *g, const char *brackets, gander_term some,
                           bool may_be_empty, place at)
{
    gander_term none = may_be_empty ? EMPTY : NOTHING;
    if (at.style == AS_ARGUMENTS)
        return gander_either(g, some, none);
    gander_term contents = gander_either(g, gander_then(g, space(g, at.depth + 1), some), none);
    return SEQUENCE(g, gander_word(g, (char[]){brackets[0], '\0'}), contents, space(g, at.depth),
                    gander_word(g, brackets + 1));
}

static gander_term quote(gander_grammar *g, gander_term text, place at)
{
    return at.style == AS_JSON ? SEQUENCE(g, gander_word(g, "\""), text, gander_word(g, "\""))
                               : text;
}

/* A key and the mark that ends it. */
static gander_term close_key(gander_grammar *g, gander_term key, place at)
{
    return gander_then(g, key, gander_word(g, at.style == AS_ARGUMENTS ? ">" : "\""));
}

static gander_term named_key(gander_grammar *g, const char *name, place at)
{
    bool raw = at.style == AS_ARGUMENTS;
    if (raw && (!*name || strpbrk(name, ">\n")))
        return gander_refuse(g, GANDER_BAD_ARGUMENT,
                             "a tool's parameter cannot be called '%.80s'; rename it", name);
    return close_key(g, gander_spell_text(g, name, strlen(name), raw ? SPELL_RAW : SPELL_JSON), at);
}

static gander_term any_key(gander_grammar *g, place at)
{
    bool raw = at.style == AS_ARGUMENTS;
    gander_term character = gander_spell_range(g, 1, LAST_CHARACTER, raw ? SPELL_RAW : SPELL_JSON);
    if (raw)
        character = gander_unless(g, character,
                                  gander_either(g, gander_word(g, ">"), gander_word(g, "\n")));
    return close_key(g, gander_repeat(g, gander_then(g, TICK, character), raw, UNBOUNDED), at);
}

static gander_term member(gander_grammar *g, gander_term key, gander_term value, place at)
{
    if (at.style != AS_ARGUMENTS)
        return SEQUENCE(g, gander_word(g, "\""), key, gander_word(g, ":"),
                        optional(g, gander_word(g, " ")), value);
    gander_term tags =
        gander_either(g, gander_word(g, "</parameter>"), gander_word(g, "</function>"));
    return SEQUENCE(g, gander_word(g, "<parameter="), key, gander_word(g, "\n"),
                    gander_without(g, value, tags), gander_word(g, "\n</parameter>\n"));
}

/* ---- Given values ---- */

static gander_term literal(gander_grammar *g, const json_t *value, place at);

static gander_term literal_name(gander_grammar *g, const char *json, const char *python, place at)
{
    return gander_either(g, gander_word(g, json),
                         at.style == AS_ARGUMENT ? gander_word(g, python) : NOTHING);
}

/* A whole number is written as an integer. */
static gander_term literal_number(gander_grammar *g, const json_t *value)
{
    const double number = json_number_value(value);
    json_t *whole = json_is_real(value) && number == floor(number) && fabs(number) < 0x1p63
                        ? json_integer((json_int_t)number)
                        : NULL;
    const gander_term digits = gander_grammar_spend(g, 64)
                                   ? gander_word(g, gander_json_scalar(whole ? whole : value).text)
                                   : NOTHING;
    json_decref(whole);
    return digits;
}

static gander_term literal_string(gander_grammar *g, const json_t *value, place at)
{
    const char *text = json_string_value(value);
    if (at.style == AS_ARGUMENT && (strstr(text, "</parameter>") || strstr(text, "</function>")))
        return NOTHING;
    return quote(g, gander_spell_text(g, text, json_string_length(value), spelling_at(at)), at);
}

/* Jansson walks an object only forwards, and terms are best built backwards. */
static json_t *keys_of(gander_grammar *g, const json_t *object)
{
    json_t *keys = json_array();
    const char *key;
    const json_t *value;
    bool sound = keys;
    json_object_foreach ((json_t *)object, key, value)
        sound =
            sound && gander_grammar_spend(g, 4) && !json_array_append_new(keys, json_string(key));
    if (!sound && !g->status)
        g->status = gander_out_of_memory(g->error);
    return keys;
}

static gander_term literal_container(gander_grammar *g, const json_t *value, place at)
{
    if (at.depth == MAX_DEPTH)
        return NOTHING;
    json_t *keys = keys_of(g, value);
    size_t count = json_array_size(keys) + json_array_size(value);
    gander_term rest = count ? EMPTY : NOTHING;
    for (size_t i = count; i-- && !g->status;) {
        const char *key = json_string_value(json_array_get(keys, i));
        gander_term item =
            literal(g, key ? json_object_get(value, key) : json_array_get(value, i), inside(at));
        rest = SEQUENCE(g, i ? comma(g, at) : EMPTY,
                        key ? member(g, named_key(g, key, at), item, at) : item, rest);
    }
    json_decref(keys);
    return enclose(g, json_is_array(value) ? "[]" : "{}", rest, !count, at);
}

static gander_term literal(gander_grammar *g, const json_t *value, place at)
{
    switch (json_typeof(value)) {
    case JSON_NULL:
        return literal_name(g, "null", "None", at);
    case JSON_TRUE:
        return literal_name(g, "true", "True", at);
    case JSON_FALSE:
        return literal_name(g, "false", "False", at);
    case JSON_STRING:
        return literal_string(g, value, at);
    case JSON_ARRAY:
    case JSON_OBJECT:
        return literal_container(g, value, at);
    default:
        return literal_number(g, value);
    }
}

/* ---- Types ---- */

static gander_term numbers(gander_compiler *c, const json_t *schema, bool whole)
{
    const json_t *minimum = json_object_get(schema, "minimum");
    const json_t *maximum = json_object_get(schema, "maximum");
    const json_t *above = json_object_get(schema, "exclusiveMinimum");
    const json_t *below = json_object_get(schema, "exclusiveMaximum");
    double low = minimum ? json_number_value(minimum) : -INFINITY;
    double high = maximum ? json_number_value(maximum) : INFINITY;
    if (above)
        low = fmax(low, nextafter(json_number_value(above), INFINITY));
    if (below)
        high = fmin(high, nextafter(json_number_value(below), -INFINITY));
    char key[80];
    snprintf(key, sizeof key, "numbers %d %a %a", whole, low, high);
    if (!json_object_get(c->compiled, key))
        remember(c, key, json_integer(gander_spell_numbers(c->g, low, high, whole)));
    return recall(c, key);
}

static gander_term matches(gander_compiler *c, const char *pattern, gander_spelling how)
{
    char key[MAX_PATTERN_SOURCE_BYTES + 32]; /* one that is cut short is refused */
    snprintf(key, sizeof key, "pattern %d %s", how, pattern);
    if (!json_object_get(c->compiled, key))
        remember(c, key, json_integer(gander_pattern(c->g, pattern, how)));
    return recall(c, key);
}

/* A pattern's lengths have no gap as large as its width. So if the bounds are that far apart, or
 * only one of them matters, a range of lengths that overlaps them has a length between them. */
static gander_term bound_length(gander_grammar *g, gander_term pattern, gander_term lengths)
{
    term_facts p = g->terms[pattern], bounds = g->terms[lengths];
    const bool too_short = p.shortest < bounds.shortest;
    const bool too_long = p.longest > bounds.longest;
    if (too_short && too_long && bounds.longest - bounds.shortest + 1 < p.width)
        return gander_refuse(g, GANDER_UNSUPPORTED,
                             "'minLength' and 'maxLength' are too close to enforce beside this "
                             "'pattern' or 'format'; put the length in a pattern");
    return too_short || too_long || !lengths ? gander_both(g, pattern, lengths) : pattern;
}

static gander_term strings(gander_compiler *c, const json_t *schema, place at)
{
    gander_grammar *g = c->g;
    const char *pattern = json_string_value(json_object_get(schema, "pattern"));
    const char *format = json_string_value(json_object_get(schema, "format"));
    gander_spelling how = spelling_at(at);
    uint32_t least, most;
    read_counts(&least, &most, json_object_get(schema, "minLength"),
                json_object_get(schema, "maxLength"));
    gander_term lengths = gander_repeat(g, gander_spell_any(g, how), least, most);
    if (!pattern && !format)
        return quote(g, lengths, at);
    gander_term text = matches(c, format ? gander_format_pattern(format) : pattern, how);
    if (pattern && format)
        text = gander_prune(g, gander_both(g, text, matches(c, pattern, how)),
                            "'format' and 'pattern'");
    return quote(g, bound_length(g, text, lengths), at);
}

static gander_term arrays(gander_compiler *c, const json_t *schema, place at)
{
    gander_grammar *g = c->g;
    const json_t *prefix = json_object_get(schema, "prefixItems"),
                 *items = json_object_get(schema, "items");
    if (json_is_array(items) && !prefix) { /* a tuple, as drafts before 2020 wrote it */
        prefix = items;
        items = NULL;
    }
    uint32_t least, most, listed = (uint32_t)max_size(json_array_size(prefix), 1);
    read_counts(&least, &most, json_object_get(schema, "minItems"),
                json_object_get(schema, "maxItems"));
    gander_term item = compile(c, items, inside(at)), separator = comma(g, at);
    gander_term rest =
        gander_repeat(g, gander_then(g, separator, item), (uint32_t)less_or_zero(least, listed),
                      most == UNBOUNDED ? most : (uint32_t)less_or_zero(most, listed));
    for (uint32_t i = listed; i--;) {
        gander_term next =
            json_array_size(prefix) ? compile(c, json_array_get(prefix, i), inside(at)) : item;
        rest = i < most ? SEQUENCE(g, i ? separator : EMPTY, next, rest) : NOTHING;
        rest = i && i >= least ? optional(g, rest) : rest;
    }
    return enclose(g, "[]", rest, !least, at);
}

/* The members of an object from some point on. */
typedef struct {
    gander_term some; /* when there is at least one */
    bool may_be_empty;
} members;

static members prepend(gander_grammar *g, gander_term first, bool required, members rest, place at)
{
    gander_term after = gander_then(g, comma(g, at), rest.some);
    gander_term with = gander_then(g, first, rest.may_be_empty ? optional(g, after) : after);
    return required ? (members){with, false}
                    : (members){gander_either(g, with, rest.some), rest.may_be_empty};
}

/* Each key that the schema names, in order, and whether it must be written. */
static json_t *named_keys(gander_grammar *g, const json_t *schema, const char *tag)
{
    json_t *named = json_object(), *required = json_object_get(schema, "required");
    const char *key;
    const json_t *value;
    bool sound = named;
    json_object_foreach (json_object_get(schema, "properties"), key, value)
        sound = sound && gander_grammar_spend(g, 4) &&
                !json_object_set_new(named, key, json_boolean(tag && !strcmp(key, tag)));
    for (size_t i = 0; sound && i < json_array_size(required); i++)
        sound = gander_grammar_spend(g, 4) &&
                !json_object_set_new(named, json_string_value(json_array_get(required, i)),
                                     json_true());
    if (!sound && !g->status)
        g->status = gander_out_of_memory(g->error);
    return named;
}

static members extra_members(gander_compiler *c, const json_t *schema, const json_t *keys, place at)
{
    gander_grammar *g = c->g;
    const json_t *extra = json_object_get(schema, "additionalProperties");
    if (extra ? json_is_false(extra) : json_object_get(schema, "properties") != NULL)
        return (members){NOTHING, true};
    gander_term taken = NOTHING;
    for (size_t i = 0; i < json_array_size(keys); i++)
        taken =
            gander_either(g, taken, named_key(g, json_string_value(json_array_get(keys, i)), at));
    gander_term one =
        member(g, gander_unless(g, any_key(g, at), taken), compile(c, extra, inside(at)), at);
    gander_term more = gander_repeat(g, gander_then(g, comma(g, at), one), 0, UNBOUNDED);
    return (members){gander_then(g, one, more), true};
}

static gander_term objects(gander_compiler *c, const json_t *schema, place at)
{
    gander_grammar *g = c->g;
    json_t *named = named_keys(g, schema, at.tag), *keys = keys_of(g, named);
    members rest = extra_members(c, schema, keys, at);
    for (size_t i = json_array_size(keys); i-- && !g->status;) {
        const char *key = json_string_value(json_array_get(keys, i));
        const json_t *own = json_object_get(json_object_get(schema, "properties"), key);
        gander_term value =
            compile(c, own ? own : json_object_get(schema, "additionalProperties"), inside(at));
        rest = prepend(g, member(g, named_key(g, key, at), value, at),
                       json_is_true(json_object_get(named, key)), rest, at);
    }
    json_decref(keys);
    json_decref(named);
    return enclose(g, "{}", rest.some, rest.may_be_empty, at);
}

static gander_term typed(gander_compiler *c, const json_t *schema, place at)
{
    gander_grammar *g = c->g;
    gander_term all = at.types & TYPE_NULL ? literal(g, json_null(), at) : NOTHING;
    if (at.types & TYPE_BOOLEAN)
        all = gander_either(
            g, all, gander_either(g, literal(g, json_true(), at), literal(g, json_false(), at)));
    if (at.types & TYPE_NUMBER)
        all = gander_either(g, all, numbers(c, schema, !(at.types & TYPE_FRACTION)));
    if (at.types & TYPE_STRING)
        all = gander_either(g, all, strings(c, schema, at));
    if (at.types & TYPE_ARRAY && at.depth < MAX_DEPTH)
        all = gander_either(g, all, arrays(c, schema, at));
    if (at.types & TYPE_OBJECT && at.depth < MAX_DEPTH)
        all = gander_either(g, all, objects(c, schema, at));
    return all;
}

/* ---- Schemas ---- */

/* The values of `const` or `enum` that the other keywords allow too. */
static gander_term listed_values(gander_compiler *c, const json_t *schema, unsigned constrained,
                                 place at)
{
    gander_grammar *g = c->g;
    gander_term all = NOTHING;
    const json_t *value;
    for (size_t i = 0; !g->status && (value = gander_schema_value(schema, i)); i++) {
        place own = {at.depth, at.style, at.types & gander_value_type(value), at.tag};
        gander_term text = own.types ? literal(g, value, at) : NOTHING;
        if (!(own.types & constrained) ||
            gander_prune(g, gander_both(g, text, typed(c, schema, own)),
                         "'enum' or 'const' and its other keywords"))
            all = gander_either(g, all, text);
    }
    return all;
}

static gander_term branches(gander_compiler *c, const json_t *schema, place at)
{
    gander_grammar *g = c->g;
    const json_t *exclusive = json_object_get(schema, "oneOf"), *branch;
    if (exclusive)
        at.tag = json_string_value(
            json_object_get(json_object_get(schema, "discriminator"), "propertyName"));
    gander_term all = NOTHING;
    for (size_t i = 0; !g->status && (branch = gander_schema_branch(g, c->root, schema, i)); i++)
        all = gander_either(g, all, compile(c, branch, at));
    if (!gander_branches_exclude(g, c->root, exclusive, at.types, at.tag))
        return gander_refuse(g, GANDER_UNSUPPORTED,
                             "a value might fit two branches of the schema's 'oneOf'; use 'anyOf', "
                             "or give each a required 'const' property");
    return all;
}

/* In two parts, so that every depth shares the scalars. */
static gander_term any_value(gander_compiler *c, place at)
{
    gander_term scalars =
        compile(c, json_true(), (place){0, at.style, at.types & ~(unsigned)TYPE_NESTED});
    at.types &= TYPE_NESTED;
    return gander_either(c->g, scalars, typed(c, NULL, at));
}

static gander_term compile_afresh(gander_compiler *c, const json_t *schema, place at)
{
    gander_grammar *g = c->g;
    if (!schema)
        return any_value(c, at);
    unsigned constrained = gander_keywords_check(g, schema);
    if (g->status)
        return NOTHING;
    bool nullable = at.types & TYPE_NULL && json_is_true(json_object_get(schema, "nullable"));
    gander_term null = nullable ? literal(g, json_null(), at) : NOTHING;
    at.types &= gander_schema_types(schema);
    if (gander_schema_branch(g, c->root, schema, 0))
        return gander_either(g, null, branches(c, schema, at));
    if (gander_schema_value(schema, 0))
        return gander_either(g, null, listed_values(c, schema, constrained, at));
    /* A schema with properties and no type means an object, though any string would pass. */
    if (!json_object_get(schema, "type") && at.types & constrained)
        at.types &= constrained;
    return gander_either(g, null, typed(c, schema, at));
}

/* NULL stands for any value. */
static gander_term compile(gander_compiler *c, const json_t *schema, place at)
{
    if (!gander_grammar_spend(c->g, 32))
        return NOTHING;
    if (!(at.types & gander_schema_types(schema) & TYPE_NESTED))
        at.depth = 0; /* which makes no difference to a scalar, so compile it once */
    char key[80];
    snprintf(key, sizeof key, "%p %u %u %u %p", (const void *)schema, at.depth, at.style, at.types,
             (const void *)at.tag);
    const json_t *known = json_object_get(c->compiled, key);
    if (json_is_null(known))
        return gander_refuse(c->g, GANDER_BAD_ARGUMENT,
                             "a '$ref' in the schema leads straight back to itself; recurse only "
                             "through properties or items");
    if (known)
        return (gander_term)json_integer_value(known);
    if (c->nesting == MAX_NESTING)
        return gander_refuse(
            c->g, GANDER_UNSUPPORTED,
            "the schema nests over %d deep, counting each '$ref' and branch; flatten it",
            MAX_NESTING);
    remember(c, key, json_null());
    c->nesting++;
    gander_term term = compile_afresh(c, schema, at);
    c->nesting--;
    remember(c, key, json_integer(term));
    return term;
}

static gander_term compile_root(gander_compiler *c, const json_t *schema, place at)
{
    c->root = schema;
    gander_term term = compile(c, schema, at);
    if (!term)
        return gander_refuse(c->g, GANDER_BAD_ARGUMENT,
                             "no %s within %d levels satisfies the schema; loosen it",
                             at.style == AS_JSON ? "value" : "object", MAX_DEPTH);
    return term;
}

gander_term gander_schema_json(gander_compiler *c, const json_t *schema)
{
    return compile_root(c, schema, (place){0, AS_JSON, TYPE_ANY});
}

gander_term gander_schema_arguments(gander_compiler *c, const json_t *schema)
{
    return compile_root(c, schema, (place){0, AS_ARGUMENTS, TYPE_OBJECT});
}
