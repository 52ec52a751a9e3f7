/* The tool-call parser gives the same events wherever its text is split. */
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "base/size.h"
#include "text/calls.h"
#include "unit.h"

#define CALL(name, body) "<tool_call>\n<function=" name ">\n" body "</function>\n</tool_call>"
#define SET(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define SIMPLE CALL("f", SET("s", "x"))
#define SIMPLE_SEEN "|N:f|J:{\"s\": \"x\"}"

static const gander_tool tool = {
    "f", NULL,
    "{\"$defs\": {\"T/ \": {\"type\": \"string\"}, \"L\": {\"$ref\": \"#/$defs/L\"}}, "
    "\"properties\": {"
    "\"s\": {\"type\": \"string\"}, \"n\": {\"type\": \"integer\"}, \"b\": {\"type\": \"boolean\"},"
    "\"o\": {\"anyOf\": [{\"$ref\": \"#/$defs/T~1%20\"}, {\"type\": \"null\"}]}, \"e\": {\"enum\": "
    "[\"1\"]},"
    "\"u\": {\"type\": [\"string\", \"number\"]}, \"l\": {\"$ref\": \"#/$defs/L\"}}}"};

typedef struct {
    const char *thought, *answer, *seen;
    bool cut, one_call;
} example;

typedef struct {
    gander_buffer text;
    int channel;
    size_t longest;
} events;

static void record(void *user, gander_channel channel, const char *text, size_t bytes)
{
    events *e = user;
    if ((int)channel != e->channel)
        gander_buffer_put(&e->text, (const char *[]){"|A:", "|R:", "|N:", "|J:"}[channel]);
    gander_buffer_append(&e->text, text, bytes);
    e->channel = (int)channel;
    e->longest = max_size(e->longest, bytes);
}

/* Returns the longest piece that came out. */
static size_t check(const example *x, uint64_t seed, size_t most)
{
    events e = {.channel = -1};
    json_t *tools;
    assert_ok(gander_tools_read(&tools, &tool, 1, NULL));
    gander_calls calls = {tools, x->one_call, true, record, &e};
    const char *texts[] = {x->thought, x->answer};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        for (const char *at = texts[i]; *at;) {
            const size_t bytes = strnlen(at, random_between(&seed, 1, most));
            gander_calls_write(&calls, i ? GANDER_ANSWER : GANDER_REASONING, at, bytes);
            at += bytes;
        }
    }
    assert_true(gander_calls_finish(&calls, !x->cut));
    assert_string_equal(e.text.data, x->seen);
    free(e.text.data);
    json_decref(tools);
    return e.longest;
}

static void check_all(const example *examples, size_t count)
{
    for (size_t i = 0; i < count; i++)
        for (size_t most = 1; most < 400; most += 1 + most / 4)
            check(&examples[i], most, most);
}

TEST(calls_leave_the_answer)
{
    static const example examples[] = {
        {"", "Let me see.\n\n" SIMPLE "\n" CALL("g", "") "\n",
         "|A:Let me see." SIMPLE_SEEN "|N:g|J:{}"},
        {"", SIMPLE "\n" SIMPLE, SIMPLE_SEEN, .one_call = true},
        {"", SIMPLE " Done.", SIMPLE_SEEN "|A: Done."},
        {"", "a < b, <tool_call> is a tag \n", "|A:a < b, <tool_call> is a tag \n"},
        {"", "so <tool_c", "|A:so <tool_c"},
        {"", "<tool_call><function=f><parameter=s>x</parameter></function></tool_call>",
         SIMPLE_SEEN},
        {"", "<tool_call>\n<function=f>\n<parameter=s>\nx\n</function>\n</tool_call>", SIMPLE_SEEN},
        {"", "<tool_call>\n<function=f>\n" SET("s", "x"), SIMPLE_SEEN},
        {"", "<tool_call>\n<function=f>\n<parameter=s>\nxy", "|N:f|J:{\"s\": \"xy", .cut = true},
    };
    check_all(examples, COUNT_OF(examples));
}

TEST(a_call_in_the_thought_counts_only_if_it_ends_the_reply)
{
    static const example examples[] = {
        {"Hm.\n" SIMPLE "\n", "", "|R:Hm." SIMPLE_SEEN},
        {"Hm.\n" SIMPLE "\n" SIMPLE, " ", "|R:Hm." SIMPLE_SEEN SIMPLE_SEEN},
        {"Say " SIMPLE, "No.", "|R:Say " SIMPLE "|A:No."},
        {SIMPLE " or not.", "", "|R:" SIMPLE " or not."},
        {SIMPLE " or " CALL("g", ""), "", "|R:" SIMPLE " or|N:g|J:{}"},
        {CALL("g", ""), SIMPLE, "|R:" CALL("g", "") SIMPLE_SEEN},
        {"<tool_call>\n<function=f>\n<param", "No.", "|R:<tool_call>\n<function=f>\n<param|A:No."},
        {"<tool_call>\n<function=f>\n", "", "|R:<tool_call>\n<function=f>\n"},
        {SIMPLE, "", "|R:" SIMPLE, .cut = true},
    };
    check_all(examples, COUNT_OF(examples));
}

TEST(values_keep_their_spaces_and_follow_the_schema)
{
#define VALUE(key, value, json)                                          \
    {                                                                    \
        "", CALL("f", SET(key, value)), "|N:f|J:{\"" key "\": " json "}" \
    }
    static const example examples[] = {
        VALUE("s", "\n    a\"\\\n\t\x01\n", "\"\\n    a\\\"\\\\\\n\\t\\u0001\\n\""),
        VALUE("s", "a\n</parameter>\nb</tool_call>", "\"a\\n</parameter>\\nb</tool_call>\""),
        VALUE("s", "", "\"\""),
        VALUE("s", "007", "\"007\""),
        VALUE("s", "{\"a\": 1}", "\"{\\\"a\\\": 1}\""),
        VALUE("e", "1", "\"1\""),
        VALUE("n", " 18446744073709551615", "18446744073709551615"),
        VALUE("n", "seven", "\"seven\""),
        VALUE("b", "True", "true"),
        VALUE("o", "None", "null"),
        VALUE("o", "12", "\"12\""),
        VALUE("u", "1.5", "1.5"),
        VALUE("u", "true", "\"true\""),
        VALUE("l", "[1, {\"a\": null}]", "[1, {\"a\": null}]"),
        VALUE("unknown", "007", "\"007\""),
        VALUE("unknown", "[1,", "\"[1,\""),
    };
    check_all(examples, COUNT_OF(examples));
}

TEST(a_long_argument_streams)
{
    static const char *const keys[] = {"s", "o", "unknown"};
    for (size_t k = 0; k < COUNT_OF(keys); k++) {
        gander_buffer answer = {0}, seen = {0};
        gander_buffer_put(&answer, "<tool_call>\n<function=f>\n<parameter=");
        gander_buffer_put(&answer, keys[k]);
        gander_buffer_put(&answer, ">\n");
        gander_buffer_put(&seen, "|N:f|J:{\"");
        gander_buffer_put(&seen, keys[k]);
        gander_buffer_put(&seen, "\": \"");
        while (answer.bytes < 20000) {
            gander_buffer_put(&answer, "if (a </para> \"b\")\n    ");
            gander_buffer_put(&seen, "if (a </para> \\\"b\\\")\\n    ");
        }
        gander_buffer_put(&answer, "\n</parameter>\n</function>\n</tool_call>");
        gander_buffer_put(&seen, "\"}");
        for (uint64_t seed = 0; seed < 4; seed++)
            assert_in_range(check(&(example){"", answer.data, seen.data}, seed, 8), 1, 32);
        free(answer.data);
        free(seen.data);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_leave_the_answer),
        cmocka_unit_test(a_call_in_the_thought_counts_only_if_it_ends_the_reply),
        cmocka_unit_test(values_keep_their_spaces_and_follow_the_schema),
        cmocka_unit_test(a_long_argument_streams),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
