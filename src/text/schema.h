/* Terms for what a JSON schema describes. Both functions refuse a schema that nothing satisfies. */
#pragma once

#include "format/json.h"
#include "text/grammar.h"

/* Set the first two members, and zero the rest. Schemas that share one share its work, and must
 * outlive it. */
typedef struct {
    gander_grammar *g;
    json_t *compiled; /* an object of terms, by what they were made from; null while under way */
    const json_t *root;
    size_t nesting;
} gander_compiler;

gander_term gander_schema_json(gander_compiler *c, const json_t *schema);

/* An object as the <parameter=KEY> blocks of a Qwen3.5 tool call. */
gander_term gander_schema_arguments(gander_compiler *c, const json_t *schema);
