#include "text/form.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "text/matcher.h"
#include "text/schema.h"
#include "text/tokenizer.h"
#include "text/tools.h"

struct gander_form {
    gander_matcher matcher;
};

/* ---- The grammar ---- */

static gander_term strict_arguments(gander_compiler *c, const json_t *tool, const char *name)
{
    gander_grammar *g = c->g;
    const json_t *parameters = gander_json_get(tool, "parameters");
    gander_term arguments = parameters ? gander_schema_arguments(c, parameters) : EMPTY;
    if (g->status && g->error) {
        gander_error cause = *g->error;
        gander_error_set(g->error, "tool '%.80s': %s", name, cause.message);
    }
    return arguments;
}

/* From the name to the last argument. `loose` is the arguments of a tool that is not strict. */
static gander_term invocation(gander_compiler *c, const json_t *tool, gander_term loose)
{
    gander_grammar *g = c->g;
    const json_t *name = json_object_get(tool, "name"), *strict = gander_json_get(tool, "strict");
    const char *text = json_string_value(name);
    if (!text || !*text || strcspn(text, ">\n") != json_string_length(name))
        return gander_refuse(g, GANDER_BAD_ARGUMENT,
                             "each tool needs a 'name', without '>' or a newline");
    if (strict && !json_is_boolean(strict))
        return gander_refuse(g, GANDER_BAD_ARGUMENT, "a tool's 'strict' must be true or false");
    gander_term arguments = json_is_true(strict) ? strict_arguments(c, tool, text) : loose;
    return SEQUENCE(g, gander_word(g, text), gander_word(g, ">\n"), arguments);
}

static gander_term calls(gander_compiler *c, const gander_form_spec *spec)
{
    gander_grammar *g = c->g;
    if (!json_array_size(spec->tools))
        return NOTHING;
    gander_term any = NOTHING, loose = gander_schema_arguments(c, json_true());
    for (size_t i = 0; i < json_array_size(spec->tools) && !g->status; i++)
        any = gander_either(g, any, invocation(c, json_array_get(spec->tools, i), loose));
    gander_term call = SEQUENCE(g, gander_word(g, CALL_OPENER "\n<function="), any,
                                gander_word(g, "</function>\n" CALL_CLOSER));
    gander_term another = gander_then(g, gander_word(g, "\n"), call);
    return gander_then(g, call, gander_repeat(g, another, 0, spec->one_call ? 0 : UNBOUNDED));
}

static gander_term answer(gander_compiler *c, const gander_form_spec *spec)
{
    gander_grammar *g = c->g;
    gander_term called = calls(c, spec);
    if (spec->schema) {
        gander_term json = gander_schema_json(c, spec->schema);
        return spec->must_call ? called : gander_either(g, json, called);
    }
    gander_term anything = gander_repeat(g, gander_byte(g, 0, UINT8_MAX), 0, UNBOUNDED);
    gander_term text = gander_without(g, anything, gander_word(g, CALL_OPENER));
    return spec->must_call ? called : gander_then(g, text, optional(g, called));
}

static gander_status begin(gander_matcher *m, const gander_form_spec *spec, gander_error *error)
{
    TRY(gander_grammar_init(&m->grammar, error));
    gander_compiler c = {&m->grammar, json_object()};
    gander_term start = answer(&c, spec);
    json_decref(c.compiled);
    TRY(m->grammar.status);
    gander_matcher_start(m, start);
    return GANDER_OK;
}

gander_status gander_form_create(gander_form **form, const gander_form_spec *spec,
                                 gander_error *error)
{
    *form = NULL;
    REQUIRE(!spec->tools || json_is_array(spec->tools), "the tools must be a JSON array");
    REQUIRE(!spec->must_call || json_array_size(spec->tools),
            "a call is required, but there is no tool; give one");
    gander_form *made = malloc(sizeof *made); /* most of its pages are never touched */
    if (!made)
        return gander_out_of_memory(error);
    gander_status status = begin(&made->matcher, spec, error);
    if (status)
        gander_form_destroy(made);
    else
        *form = made;
    return status;
}

void gander_form_destroy(gander_form *form)
{
    if (form)
        gander_grammar_free(&form->matcher.grammar);
    free(form);
}

/* ---- Matching ---- */

bool gander_form_allows(gander_form *form, const char *bytes, size_t count)
{
    return count && matcher_walk(&form->matcher, bytes, count) != STATE_REFUSED;
}

bool gander_form_advance(gander_form *form, const char *bytes, size_t count)
{
    matcher_state state = count ? matcher_walk(&form->matcher, bytes, count) : STATE_REFUSED;
    if (state != STATE_REFUSED)
        form->matcher.at = state;
    return state != STATE_REFUSED;
}

bool gander_form_may_end(const gander_form *form)
{
    const gander_matcher *m = &form->matcher;
    return m->grammar.terms[m->terms[m->at]].may_end;
}

void gander_form_mask(float *logits, size_t count, gander_form *form,
                      const gander_tokenizer *tokenizer)
{
    const gander_vocabulary *v = gander_tokenizer_tables(tokenizer);
    for (size_t token = 0; token < count; token++) {
        const vocabulary_text t =
            token < v->header->tokens ? v->texts[token] : (vocabulary_text){0};
        if (!t.bytes || matcher_walk(&form->matcher, v->text + t.at, t.bytes) == STATE_REFUSED)
            logits[token] = -INFINITY;
    }
}
