/* The form that an answer must take: JSON of a schema, free text, or Qwen3.5's tool calls. */
#pragma once

#include "format/json.h"
#include "gander/gander.h"

/* A grammar, and how far a text has come in it. It belongs to one thread at a time. */
typedef struct gander_form gander_form;

typedef struct {
    const json_t *schema; /* the answer is JSON of this schema; NULL: free text */
    /* An array of {"name": string, "parameters": schema (may be absent), "strict": bool (may be
     * absent)}: the tools that may be called. NULL or empty: none, and free text may then not
     * contain "<tool_call>". */
    const json_t *tools;
    bool must_call; /* the answer is calls and nothing else */
    bool one_call;  /* at most one */
} gander_form_spec;

/* Keeps no pointer into the spec. */
gander_status gander_form_create(gander_form **form, const gander_form_spec *spec,
                                 gander_error *error);
/* Accepts NULL. */
void gander_form_destroy(gander_form *form);

/* Leaves the position alone. False for a count of 0. What is allowed can always be completed. */
bool gander_form_allows(gander_form *form, const char *bytes, size_t count);
/* False, with no change, if the bytes are not allowed or memory runs out. */
bool gander_form_advance(gander_form *form, const char *bytes, size_t count);
bool gander_form_may_end(const gander_form *form);

/* Sets to -INFINITY the logit of each token below `count` whose text is not allowed next. End and
 * control tokens count as their text. */
void gander_form_mask(float *logits, size_t count, gander_form *form,
                      const gander_tokenizer *tokenizer);
