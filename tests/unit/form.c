/* Forms: what they accept and refuse, and that whatever they allow can be completed. Here ' stands
 * for " in schemas and texts. */
#include "text/form.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/random.h"
#include "base/size.h"
#include "unit.h"

#define CALL(name, arguments) \
    "<tool_call>\n<function=" name ">\n" arguments "</function>\n</tool_call>"
#define ARG(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define STRICT(schema) \
    "[{'name':'f','strict':true,'parameters':{'required':['a'],'properties':{'a':" schema "}}}]"
#define F(value) CALL("f", ARG("a", value))

typedef struct {
    const char *schema;
    const char *good[6], *bad[8];
    const char *tools;
    bool must_call, one_call;
} example;

static const example examples[] = {
    {"true",
     {"null", "[1, -2.5e-7,'']", "{\n  'a': {\n    'b': []\n  }\n}", "1E+22"},
     {"", "01", "1.", "[1,]", "{} ", "[  1]", "True", "[\n                1]"}},
    {"{'type':'string'}",
     {"'é你🪿'", "'\\u0041\\/\\n\\ud83e\\uDEBF'"},
     {"'\n'", "'\\x'", "'\\ud83e'", "'\\udebf'", "'\xc0\xaf'", "'\xed\xa0\x80'",
      "'\xf4\x90\x80\x80'", "'\xe4\xbd'"}},
    {"{'minLength':2,'maxLength':3}",
     {"'你🪿'", "'\\ud83e\\udebf\\na'"},
     {"'🪿'", "'abcd'", "12"}},
    {"{'type':['integer','null'],'minimum':-12,'exclusiveMaximum':205}",
     {"-12", "0", "99", "204", "null"},
     {"-13", "205", "1.5", "007"}},
    {"{'type':'integer'}", {"9223372036854775807"}, {"9223372036854775808"}},
    {"{'exclusiveMinimum':0,'maximum':100.1}",
     {"0.001", "100.10", "100", "1e-05", "9.5e1"},
     {"0", "0.0", "100.11", "-1", "2e2"}},
    {"{'minimum':-0.3,'maximum':-0.25}", {"-0.3", "-0.25", "-0.299"}, {"-0.2", "-0.31", "0"}},
    {"{'enum':['a\\n',2,0.1,null,{'k':[true]}]}",
     {"'a\\n'", "2", "0.1", "{'k': [true]}"},
     {"'a'", "{}"}},
    {"{'type':'string','enum':['a','bb',1],'minLength':2,'nullable':true}",
     {"'bb'", "null"},
     {"'a'", "1"}},
    {"{'properties':{'a':{'const':1},'b':{'const':2},'c':{'const':3},'d':false},'required':['b']}",
     {"{'b':2}", "{'a':1,'b':2}", "{ 'b': 2, 'c': 3 }"},
     {"{}", "{'b':2,'a':1}", "{,'b':2}", "{'b':2,'d':1}", "{'b':2,'e':1}"}},
    {"{'properties':{'é':{'const':1}},'required':['r'],'additionalProperties':{'type':'null'}}",
     {"{'é':1,'r':null,'':null,'éa':null}"},
     {"{'é':1}", "{'r':null,'é':null}", "{'r':null,'\\u00E9':null}", "{'r':null,'\\u0072':null}"}},
    {"{'prefixItems':[{'const':1},{'const':2}],'items':{'type':'null'},'minItems':1,'maxItems':3}",
     {"[1]", "[1,2]", "[1,2,null]"},
     {"[]", "[2]", "[1,null]", "[1,2,null,null]"}},
    {"{'items':[{'const':1}],'maxItems':1}", {"[]", "[1]"}, {"[2]", "[1,1]"}},
    {"{'anyOf':[{'type':'null'},{'items':{'$ref':'#'},'maxItems':2}]}",
     {"[[null,[]],null]"},
     {"[1]"}},
    {"{'allOf':[{'$ref':'#/$defs/a~1%20/anyOf/0'}],'$defs':{'a/ "
     "':{'anyOf':[{'const':1}]}},'x-y':1}",
     {"1"},
     {"2"}},
    {"{'oneOf':[{'type':'string'},{'const':1},{'const':2}]}", {"''", "2"}, {"3"}},
    {"{'type':'object','discriminator':{'propertyName':'k'},'oneOf':[{'properties':{'k':{'const':1}"
     "}},{'properties':{'k':{'const':2}}}]}",
     {"{'k':1}", "{'k':2}"},
     {"{}"}},
    {"{'pattern':'^(?:[^\\\\Wa-c]{2,3}|\\\\x22é+?)\\\\.$|z'}",
     {"'d_9.'", "'\\'éé.'", "'a z b'"},
     {"'ad.'", "'dddd.'", "'dd'"}},
    {"{'pattern':'^(ab)+c?$','minLength':3,'maxLength':6}",
     {"'abc'", "'ababab'"},
     {"'ab'", "'abababc'"}},
    {"{'format':'date-time'}",
     {"'2024-02-29T23:59:59.5+01:00'"},
     {"'2100-02-29T00:00:00Z'", "'2024-04-31T00:00:00Z'", "'2024-01-01T00:00:00'"}},
    {"{'format':'ipv4','pattern':'^10\\\\.'}", {"'10.0.255.1'"}, {"'11.0.0.1'", "'10.0.256.1'"}},
    {"{'format':'email','maxLength':12}", {"'a.b@c-d.org'"}, {"'a@b'", "'abcdefgh@i.org'"}},
    {"{'format':'uuid'}", {"'123e4567-e89b-12d3-a456-426614174000'"}, {"'123e4567'"}},
    {NULL, {"", "a <tool_call", "\xff"}, {"<<tool_call>", F("1")}},
    {NULL,
     {"Hi", "So:\n\n" CALL("g", ARG("x y", "<a>\n")) "\n" CALL("f", "")},
     {CALL("h", ""), F("1") "\n", F("1") F("1"), F("</function>"), CALL("f", ARG("", "1"))},
     "[{'name':'f','parameters':{'not':1}},{'name':'g','strict':false}]"},
    {NULL,
     {CALL("f", "")},
     {"", "a" CALL("f", ""), F("1"), CALL("f", "") "\n" CALL("f", "")},
     "[{'name':'f','strict':true}]",
     true,
     true},
    {"{'const':1}",
     {"1", F("True"), F("false"), F("None")},
     {"a" F("true"), "1" F("true"), F("1"), CALL("f", "")},
     STRICT("{'type':['boolean','null']}")},
    {NULL,
     {F("'\\\n"), F("</parameter"), F("")},
     {F("</parameter>"), F("thirteen long")},
     STRICT("{'maxLength':12}"),
     true},
    {NULL,
     {F("a'b"), F("3")},
     {F("'a\\'b'"), F("</function>")},
     STRICT("{'enum':['a\\'b',3,'</function>']}"),
     true},
    {NULL, {F("</function!")}, {F("</function>")}, STRICT("{'pattern':'^</function[>!]$'}"), true},
    {NULL,
     {F("['a', true]")},
     {F("[True]"), F("['</parameter>']")},
     STRICT("{'type':'array'}"),
     true},
};

static char *requote(const char *text)
{
    char *copy = strdup(text);
    for (char *c = copy; (c = strchr(c, '\''));)
        *c = '"';
    return copy;
}

static json_t *parse(const char *text, size_t flags)
{
    if (!text)
        return NULL;
    char *quoted = requote(text);
    json_t *value = json_loads(quoted, JSON_DECODE_ANY | flags, NULL);
    free(quoted);
    assert_non_null(value);
    return value;
}

static gander_status create(gander_form **form, const example *e, size_t flags, gander_error *error)
{
    json_t *schema = parse(e->schema, flags), *tools = parse(e->tools, flags);
    gander_status status = gander_form_create(
        form, &(gander_form_spec){schema, tools, e->must_call, e->one_call}, error);
    json_decref(schema);
    json_decref(tools);
    return status;
}

static gander_form *form_of(const example *e, size_t flags)
{
    gander_form *form;
    gander_error error;
    if (create(&form, e, flags, &error))
        fail_msg("%s", error.message);
    return form;
}

static void expect(const example *e, const char *text, bool fits, size_t flags)
{
    gander_form *form = form_of(e, flags);
    char *quoted = requote(text);
    if (((!*text || gander_form_advance(form, quoted, strlen(text))) &&
         gander_form_may_end(form)) != fits)
        fail_msg("%s should %s %s", e->schema ? e->schema : e->tools, fits ? "take" : "refuse",
                 text);
    free(quoted);
    gander_form_destroy(form);
}

TEST(texts_fit_or_do_not)
{
    for (const example *e = examples; e < examples + COUNT_OF(examples); e++) {
        for (size_t i = 0; i < COUNT_OF(e->good) && e->good[i]; i++)
            expect(e, e->good[i], true, JSON_DECODE_INT_AS_REAL);
        for (size_t i = 0; i < COUNT_OF(e->bad) && e->bad[i]; i++)
            expect(e, e->bad[i], false, 0);
    }
}

static void expect_refusal(const example *e, const char *cause)
{
    gander_form *form;
    gander_error error = {""};
    gander_status status = create(&form, e, 0, &error);
    if ((status != GANDER_BAD_ARGUMENT && status != GANDER_UNSUPPORTED) ||
        !strstr(error.message, cause))
        fail_msg("expected a refusal for %s, not '%s'", cause, error.message);
}

TEST(what_cannot_be_enforced_is_refused_by_name)
{
    static const char *const schemas[][2] = {
        {"3", "must be an object"},
        {"false", "satisfies"},
        {"{'type':'integer','minimum':0.2,'maximum':0.8}", "satisfies"},
        {"{'properties':{'a':{'$ref':'#'}},'required':['a']}", "satisfies"},
        {"{'anyOf':[{'type':'null'},{'$ref':'#'}]}", "back to itself"},
        {"{'$ref':'other.json'}", "'$ref'"},
        {"{'items':{'multipleOf':2}}", "'multipleOf'"},
        {"{'type':'text'}", "'type'"},
        {"{'minItems':-1}", "'minItems'"},
        {"{'format':'uri'}", "'format'"},
        {"{'allOf':[{},{}]}", "'allOf'"},
        {"{'const':1,'enum':[2]}", "'const'"},
        {"{'anyOf':[{}],'minimum':1}", "'minimum' beside 'anyOf'"},
        {"{'oneOf':[{'type':'integer'},{'type':'number'}]}", "'oneOf'"},
        {"{'oneOf':[{'type':'string','nullable':true},{'const':null}]}", "'oneOf'"},
        {"{'type':'object','oneOf':[{'properties':{'k':{'const':1}}},{'properties':{'k':{'const':2}"
         "}}]}",
         "'oneOf'"},
        {"{'pattern':'(?=a)'}", "lookaround"},
        {"{'pattern':'a\\\\b'}", "escape"},
        {"{'pattern':'a$b'}", "anchor"},
        {"{'pattern':'[a'}", "unclosed"},
        {"{'pattern':'(a{999}){999}'}", "repeats"},
        {"{'pattern':'^(abc)+$','minLength':4,'maxLength':5}", "'minLength'"},
        {"{'pattern':'a','format':'email'}", "'format' and 'pattern'"},
    };
    for (size_t i = 0; i < COUNT_OF(schemas); i++)
        expect_refusal(&(example){schemas[i][0]}, schemas[i][1]);
    expect_refusal(&(example){.must_call = true}, "no tool");
    expect_refusal(&(example){.tools = "[{'name':'a>'}]"}, "'name'");
    expect_refusal(&(example){.tools = STRICT("{'not':{}}")}, "tool 'f'");
    expect_refusal(&(example){.tools = STRICT("{'pattern':'^.{10}>$'}")}, "'>'");
}

/* Often a byte that closes something, so that walks end. -1 if none is allowed. */
static int pick_byte(gander_form *form, uint64_t *random, bool hurry)
{
    for (const char *c = "\"]}>"; hurry && *c; c++)
        if (random_next(random) % 4 && gander_form_allows(form, c, 1))
            return *c;
    uint64_t first = random_next(random), stride = random_next(random) | 1;
    for (uint64_t i = 0; i < 256; i++)
        if (gander_form_allows(form, &(char){(char)(first + i * stride)}, 1))
            return (uint8_t)(first + i * stride);
    return -1;
}

static void walk(const example *e, uint64_t seed)
{
    gander_form *form = form_of(e, 0);
    gander_buffer text = {0};
    for (int byte; text.bytes < 300 && (byte = pick_byte(form, &seed, text.bytes > 20)) >= 0;) {
        assert_true(gander_form_advance(form, &(char){(char)byte}, 1));
        gander_buffer_append(&text, &(char){(char)byte}, 1);
    }
    assert_true(text.bytes == 300 || gander_form_may_end(form));
    if (!e->tools && e->schema && gander_form_may_end(form)) {
        json_t *value = json_loads(text.data, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        assert_non_null(value);
        json_decref(value);
    }
    free(text.data);
    gander_form_destroy(form);
}

TEST(random_walks_meet_no_dead_end_and_write_json)
{
    for (size_t i = 0; i < COUNT_OF(examples); i++)
        for (uint64_t seed = 0; seed < 6; seed++)
            walk(&examples[i], 100 * i + seed);
}

TEST(the_mask_agrees_with_allows)
{
    gander_tokenizer *tokenizer;
    setenv("GANDER_CACHE", CACHE, true);
    assert_ok(gander_tokenizer_open(&tokenizer, FIXTURE, NULL, NULL));
    gander_form *form = form_of(&(example){"{'additionalProperties':{'maxLength':3}}"}, 0);
    for (const char *c = "{\"a\": \"é\\n\"}"; *c; c++) {
        float logits[1000] = {0};
        gander_form_mask(logits, COUNT_OF(logits), form, tokenizer);
        for (gander_token token = 0; token < (gander_token)COUNT_OF(logits); token++) {
            size_t bytes;
            const char *text = gander_token_text(&bytes, tokenizer, token);
            assert_true(logits[token] == (gander_form_allows(form, text, bytes) ? 0 : -INFINITY));
        }
        assert_false(gander_form_advance(form, (char[]){*c, '\1'}, 2));
        assert_true(gander_form_advance(form, c, 1));
    }
    assert_true(gander_form_may_end(form));
    gander_form_destroy(form);
    gander_tokenizer_close(tokenizer);
}

TEST(counts_stay_exact_when_the_automaton_starts_afresh)
{
    static char text[10000];
    memset(text, 'a', sizeof text);
    gander_form *form = form_of(&(example){"{'minLength':10000,'maxLength':10000}"}, 0);
    assert_true(gander_form_advance(form, "\"", 1));
    assert_true(gander_form_allows(form, text, sizeof text));
    assert_true(gander_form_advance(form, text, sizeof text - 1));
    assert_false(gander_form_allows(form, "\"", 1));
    assert_false(gander_form_allows(form, "aa", 2));
    assert_true(gander_form_advance(form, "a\"", 2));
    gander_form_destroy(form);
}

TEST(branches_that_stay_alike_do_not_multiply)
{
    gander_form *form = form_of(
        &(example){
            "{'anyOf':[{'items':{'$ref':'#'},'maxItems':2},{'items':{'$ref':'#'},'maxItems':3}]}"},
        0);
    size_t depth = 0;
    while (gander_form_advance(form, "[", 1))
        depth++;
    assert_int_equal(depth, 32);
    gander_form_destroy(form);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(texts_fit_or_do_not),
        cmocka_unit_test(what_cannot_be_enforced_is_refused_by_name),
        cmocka_unit_test(random_walks_meet_no_dead_end_and_write_json),
        cmocka_unit_test(the_mask_agrees_with_allows),
        cmocka_unit_test(counts_stay_exact_when_the_automaton_starts_afresh),
        cmocka_unit_test(branches_that_stay_alike_do_not_multiply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
