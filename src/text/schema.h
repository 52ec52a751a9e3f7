/* Terms for what a JSON schema describes. Both functions refuse a schema that nothing satisfies. */
#pragma once

#include "format/json.h"
#include "text/grammar.h"

gander_term gander_schema_json(gander_grammar *g, const json_t *schema);

/* An object as the <parameter=KEY> blocks of a Qwen3.5 tool call. */
gander_term gander_schema_arguments(gander_grammar *g, const json_t *schema);
