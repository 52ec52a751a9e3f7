/* Reading a JSON schema: which keywords it has, what it refers to, and what it rules out. */
#pragma once

#include "format/json.h"
#include "text/grammar.h"

/* A set of types. */
enum {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_FRACTION = 8,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_NESTED = TYPE_ARRAY | TYPE_OBJECT,
    TYPE_ANY = 127
};

/* Refuses what would not be enforced, looking no deeper than this schema's own keywords. Returns
 * the types that they constrain. */
unsigned gander_keywords_check(gander_grammar *g, const json_t *schema);

unsigned gander_value_type(const json_t *value);
/* What `type` allows. */
unsigned gander_schema_types(const json_t *schema);
/* Those that are named for an object's member, in any branch. The schema need not be sound. */
unsigned gander_member_types(const json_t *schema, const char *key);

/* The values of `const` or `enum`, and then NULL. */
const json_t *gander_schema_value(const json_t *schema, size_t index);
/* The schemas that `$ref`, `allOf`, `anyOf` or `oneOf` defers to, and then NULL. */
const json_t *gander_schema_branch(gander_grammar *g, const json_t *root, const json_t *schema,
                                   size_t index);

/* Whether it is plain that no value of `types` fits two branches of `oneOf`. `tag`, if not NULL,
 * is a property that is written wherever it is declared. */
bool gander_branches_exclude(gander_grammar *g, const json_t *root, const json_t *branches,
                             unsigned types, const char *tag);
