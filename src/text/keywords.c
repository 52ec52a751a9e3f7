#include "text/keywords.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "text/pattern.h"

#define MAX_COMPARISON_DEPTH 16
#define MOST_SCHEMA_VISITS 256 /* references may go round */

/* ---- Types and values ---- */

static const struct {
    const char *name;
    unsigned type;
} type_names[] = {{"null", TYPE_NULL},     {"boolean", TYPE_BOOLEAN}, {"integer", TYPE_INTEGER},
                  {"number", TYPE_NUMBER}, {"string", TYPE_STRING},   {"array", TYPE_ARRAY},
                  {"object", TYPE_OBJECT}};

static unsigned type_named(const json_t *name)
{
    for (size_t i = 0; i < COUNT_OF(type_names); i++)
        if (gander_json_equals(name, type_names[i].name))
            return type_names[i].type;
    return 0;
}

/* None, if a name is unknown or there are too many. */
static unsigned types_named(const json_t *names)
{
    unsigned types = type_named(names);
    for (size_t i = 0; i < json_array_size(names); i++) {
        unsigned type = type_named(json_array_get(names, i));
        if (!type || i == COUNT_OF(type_names))
            return 0;
        types |= type;
    }
    return types;
}

unsigned gander_schema_types(const json_t *schema)
{
    const json_t *names = json_object_get(schema, "type");
    return json_is_false(schema) ? 0 : names ? types_named(names) : TYPE_ANY;
}

unsigned gander_value_type(const json_t *value)
{
    double number = json_number_value(value);
    if (json_is_number(value))
        return number == floor(number) ? TYPE_INTEGER : TYPE_FRACTION;
    return json_is_string(value)    ? TYPE_STRING
           : json_is_array(value)   ? TYPE_ARRAY
           : json_is_object(value)  ? TYPE_OBJECT
           : json_is_boolean(value) ? TYPE_BOOLEAN
                                    : TYPE_NULL;
}

const json_t *gander_schema_value(const json_t *schema, size_t index)
{
    const json_t *only = json_object_get(schema, "const");
    if (only)
        return index ? NULL : only;
    return json_array_get(json_object_get(schema, "enum"), index);
}

static bool is_nullable(const json_t *schema)
{
    return json_is_true(json_object_get(schema, "nullable"));
}

static bool holds(const json_t *list, const json_t *value)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), value))
            return true;
    return false;
}

/* ---- Checking ---- */

static bool is_text(const json_t *v)
{
    return json_is_string(v) && strlen(json_string_value(v)) == json_string_length(v);
}

static bool is_texts(const json_t *v)
{
    for (size_t i = 0; i < json_array_size(v); i++)
        if (!is_text(json_array_get(v, i)))
            return false;
    return json_is_array(v);
}

static bool is_count(const json_t *v)
{
    return gander_value_type(v) == TYPE_INTEGER && json_number_value(v) >= 0;
}
static bool is_number(const json_t *v) { return json_is_number(v); }
static bool is_flag(const json_t *v) { return json_is_boolean(v); }
static bool is_false(const json_t *v) { return json_is_false(v); }
static bool is_map(const json_t *v) { return json_is_object(v); }
static bool is_list(const json_t *v) { return json_array_size(v) > 0; }
static bool is_single(const json_t *v) { return json_array_size(v) == 1; }
static bool is_types(const json_t *v) { return types_named(v) != 0; }
static bool is_format(const json_t *v)
{
    return is_text(v) && gander_format_pattern(json_string_value(v));
}
static bool is_any_string(const json_t *v)
{
    return json_object_size(v) == 1 && gander_schema_types(v) == TYPE_STRING;
}

typedef struct {
    const char *name;
    bool (*accepts)(const json_t *value); /* NULL: anything, or a schema that is checked in turn */
    const char *wants;
    unsigned constrains; /* these types */
    bool defers;         /* to other schemas */
} keyword;

static const keyword keywords[] = {
    {"type", is_types, "a JSON type or a list of them"},
    {"nullable", is_flag, "true or false"},
    {"$ref", is_text, "a string", .defers = true},
    {"allOf", is_single, "a list of one schema", .defers = true},
    {"anyOf", is_list, "a list of schemas", .defers = true},
    {"oneOf", is_list, "a list of schemas", .defers = true},
    {"const"},
    {"enum", is_list, "a list of values"},
    {"minimum", is_number, "a number", TYPE_NUMBER},
    {"maximum", is_number, "a number", TYPE_NUMBER},
    {"exclusiveMinimum", is_number, "a number", TYPE_NUMBER},
    {"exclusiveMaximum", is_number, "a number", TYPE_NUMBER},
    {"minLength", is_count, "a count", TYPE_STRING},
    {"maxLength", is_count, "a count", TYPE_STRING},
    {"pattern", is_text, "a string", TYPE_STRING},
    {"format", is_format, "date, time, date-time, uuid, email or ipv4", TYPE_STRING},
    {"items", .constrains = TYPE_ARRAY},
    {"prefixItems", is_list, "a list of schemas", TYPE_ARRAY},
    {"minItems", is_count, "a count", TYPE_ARRAY},
    {"maxItems", is_count, "a count", TYPE_ARRAY},
    {"uniqueItems", is_false, "false", TYPE_ARRAY},
    {"properties", is_map, "an object", TYPE_OBJECT},
    {"required", is_texts, "a list of names", TYPE_OBJECT},
    {"additionalProperties", .constrains = TYPE_OBJECT},
    {"propertyNames", is_any_string, "{\"type\": \"string\"}", TYPE_OBJECT},
};

static bool is_annotation(const char *name)
{
    static const char *const annotations[] = {
        "title",         "description", "default",    "examples", "$schema",
        "$id",           "$comment",    "deprecated", "readOnly", "writeOnly",
        "discriminator", "$defs",       "definitions"};
    for (size_t i = 0; i < COUNT_OF(annotations); i++)
        if (!strcmp(name, annotations[i]))
            return true;
    return !strncmp(name, "x-", 2);
}

static const keyword *check_keyword(gander_grammar *g, const char *name, const json_t *value)
{
    for (const keyword *k = keywords; k < keywords + COUNT_OF(keywords); k++) {
        if (strcmp(name, k->name) != 0)
            continue;
        if (k->accepts && !k->accepts(value))
            (void)gander_refuse(g, GANDER_BAD_ARGUMENT,
                                "the schema's '%s' must be %s; change it or leave it out", name,
                                k->wants);
        return k;
    }
    if (!is_annotation(name))
        (void)gander_refuse(g, GANDER_UNSUPPORTED,
                            "Gander does not enforce the schema's '%.80s'; leave it out", name);
    return NULL;
}

unsigned gander_keywords_check(gander_grammar *g, const json_t *schema)
{
    if (schema && !json_is_object(schema) && !json_is_boolean(schema))
        return gander_refuse(g, GANDER_BAD_ARGUMENT, "a schema must be an object, true or false");
    const char *name, *deferring = NULL, *beside = NULL;
    const json_t *value;
    unsigned constrained = 0;
    json_object_foreach ((json_t *)schema, name, value) {
        const keyword *k = check_keyword(g, name, value);
        if (!k || !strcmp(name, "type") || !strcmp(name, "nullable"))
            continue;
        constrained |= k->constrains;
        *(k->defers && !deferring ? &deferring : &beside) = name;
    }
    if (deferring && beside)
        return gander_refuse(
            g, GANDER_UNSUPPORTED,
            "Gander does not enforce '%s' beside '%s'; move it into the schemas there", beside,
            deferring);
    const json_t *only = json_object_get(schema, "const"), *list = json_object_get(schema, "enum");
    if (only && list && !holds(list, only))
        return gander_refuse(g, GANDER_BAD_ARGUMENT,
                             "the schema's 'const' is not in its 'enum'; keep one");
    gander_grammar_spend(g, 8 * json_object_size(schema) + json_array_size(list));
    return constrained;
}

/* ---- Branches ---- */

/* Follows one step of a JSON pointer in a URI, and moves `at` past it. */
static const json_t *follow(const json_t *parent, const char **at)
{
    char name[1024];
    size_t bytes = 0;
    const char *c = *at + 1;
    for (; *c && *c != '/' && bytes < sizeof name - 1; c++) {
        if (*c == '~' && (c[1] == '0' || c[1] == '1')) {
            name[bytes++] = *++c == '0' ? '~' : '/';
        } else if (*c == '%' && c[1] && c[2]) {
            name[bytes++] = (char)strtol((char[]){c[1], c[2], '\0'}, NULL, 16);
            c += 2;
        } else {
            name[bytes++] = *c;
        }
    }
    name[bytes] = '\0';
    *at = c;
    if (json_is_array(parent) && bytes && strspn(name, "0123456789") == bytes)
        return json_array_get(parent, strtoul(name, NULL, 10));
    return json_object_get(parent, name);
}

/* NULL if there is none, or no reference. */
static const json_t *target_of(const json_t *root, const char *reference)
{
    if (!reference || *reference++ != '#')
        return NULL;
    while (root && *reference == '/')
        root = follow(root, &reference);
    return *reference ? NULL : root;
}

static const json_t *resolve(gander_grammar *g, const json_t *root, const char *reference)
{
    const json_t *target = target_of(root, reference);
    if (target && gander_grammar_spend(g, strlen(reference) / 4))
        return target;
    (void)gander_refuse(g, GANDER_BAD_ARGUMENT,
                        "the schema has nothing at the '$ref' '%.200s'; point to '#/$defs/NAME'",
                        reference);
    return NULL;
}

const json_t *gander_schema_branch(gander_grammar *g, const json_t *root, const json_t *schema,
                                   size_t index)
{
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    if (reference)
        return index ? NULL : resolve(g, root, reference);
    const json_t *list = json_object_get(schema, "anyOf");
    list = list ? list : json_object_get(schema, "oneOf");
    return json_array_get(list ? list : json_object_get(schema, "allOf"), index);
}

/* Of the value itself, or with a key of that member. */
static unsigned types_of(const json_t *schema, const char *key, const json_t *root, int *visits)
{
    if (!schema || ++*visits > MOST_SCHEMA_VISITS)
        return 0;
    static const char *const unions[] = {"anyOf", "oneOf", "allOf"};
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    unsigned types = types_of(target_of(root, reference), key, root, visits);
    size_t i;
    const json_t *each, *type = json_object_get(schema, "type");
    for (size_t u = 0; u < COUNT_OF(unions); u++)
        json_array_foreach (json_object_get(schema, unions[u]), i, each)
            types |= types_of(each, key, root, visits);
    if (key) {
        const json_t *member = json_object_get(json_object_get(schema, "properties"), key);
        member = member ? member : json_object_get(schema, "additionalProperties");
        return types | types_of(member, NULL, root, visits);
    }
    json_array_foreach (type, i, each)
        types |= type_named(each);
    for (i = 0; (each = gander_schema_value(schema, i)); i++)
        types |= gander_value_type(each);
    return types | type_named(type) | (is_nullable(schema) ? TYPE_NULL : 0);
}

unsigned gander_member_types(const json_t *schema, const char *key)
{
    return types_of(schema, key, schema, &(int){0});
}

/* ---- Telling branches apart ---- */

typedef struct {
    gander_grammar *g;
    const json_t *root;
    unsigned types; /* that a value of both might still have */
    const char *tag;
    size_t depth;
} comparison;

static bool excludes(comparison c, const json_t *a, const json_t *b);

static bool may_equal(const json_t *a, const json_t *b)
{
    if (json_is_number(a) && json_is_number(b))
        return json_number_value(a) == json_number_value(b);
    bool nested = json_is_array(a) || json_is_object(a); /* json_equal tells [1] from [1.0] */
    return nested ? json_typeof(a) == json_typeof(b) : json_equal(a, b);
}

static bool values_exclude(comparison c, const json_t *a, const json_t *b)
{
    const json_t *x, *y;
    for (size_t i = 0; (x = gander_schema_value(a, i)); i++) {
        if (!gander_grammar_spend(c.g, 2) ||
            (gander_value_type(x) & c.types && !gander_schema_value(b, 0)))
            return false;
        for (size_t j = 0; (y = gander_schema_value(b, j)); j++)
            if (!gander_grammar_spend(c.g, 2) || may_equal(x, y))
                return false;
    }
    return gander_schema_value(a, 0) != NULL;
}

static bool property_excludes(comparison c, const json_t *a, const json_t *b, const char *key)
{
    const json_t *x = json_object_get(json_object_get(a, "properties"), key);
    const json_t *y = json_object_get(json_object_get(b, "properties"), key);
    return gander_grammar_spend(c.g, 4) && x && y &&
           excludes((comparison){c.g, c.root, TYPE_ANY, NULL, c.depth}, x, y);
}

/* By a property that `a` always has. */
static bool objects_exclude(comparison c, const json_t *a, const json_t *b)
{
    const json_t *required = json_object_get(a, "required");
    for (size_t i = 0; i < json_array_size(required); i++)
        if (property_excludes(c, a, b, json_string_value(json_array_get(required, i))))
            return true;
    return c.tag && property_excludes(c, a, b, c.tag);
}

static bool each_branch_excludes(comparison c, const json_t *a, const json_t *b)
{
    const json_t *branch;
    if (json_object_get(a, "oneOf")) /* which writes a tag of its own */
        c.tag = NULL;
    for (size_t i = 0; (branch = gander_schema_branch(c.g, c.root, a, i)); i++)
        if (!excludes(c, branch, b))
            return false;
    return true;
}

static bool excludes(comparison c, const json_t *a, const json_t *b)
{
    if (++c.depth > MAX_COMPARISON_DEPTH || !gander_grammar_spend(c.g, 16))
        return false;
    if (c.types & TYPE_NULL && (is_nullable(a) || is_nullable(b))) {
        comparison null = {c.g, c.root, TYPE_NULL, NULL, c.depth};
        if ((is_nullable(a) && is_nullable(b)) ||
            !excludes(null, is_nullable(a) ? b : a, json_true()))
            return false;
    }
    c.types &= gander_schema_types(a) & gander_schema_types(b);
    if (!c.types)
        return true;
    if (gander_schema_branch(c.g, c.root, a, 0))
        return each_branch_excludes(c, a, b);
    if (gander_schema_branch(c.g, c.root, b, 0))
        return each_branch_excludes(c, b, a);
    return values_exclude(c, a, b) || values_exclude(c, b, a) ||
           (c.types == TYPE_OBJECT && (objects_exclude(c, a, b) || objects_exclude(c, b, a)));
}

bool gander_branches_exclude(gander_grammar *g, const json_t *root, const json_t *branches,
                             unsigned types, const char *tag)
{
    for (size_t i = 0; i < json_array_size(branches); i++)
        for (size_t j = 0; j < i; j++)
            if (!excludes((comparison){g, root, types, tag}, json_array_get(branches, i),
                          json_array_get(branches, j)))
                return false;
    return true;
}
