/* Streaming: the same whole characters come out, wherever the tokens split. */
#include "text/stream.h"

#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "base/size.h"
#include "text/utf8.h"
#include "unit.h"

#define BAD "\xef\xbf\xbd"

static void collect(void *user, const char *text, size_t bytes)
{
    assert_ok(gander_utf8_require(text, bytes, NULL));
    gander_buffer_append(user, text, bytes);
}

static void check(const char *input, const char *first_stop, const char *second_stop,
                  const char *want, bool stops)
{
    const char *stop[] = {first_stop, second_stop};
    for (uint64_t seed = 0; seed < 200; seed++) {
        gander_buffer out = {0};
        gander_buffer_append(&out, "", 0);
        gander_stream stream = {stop, second_stop ? 2 : first_stop != NULL, collect, &out};
        uint64_t random = seed;
        for (size_t at = 0, bytes; input[at]; at += bytes) {
            bytes = min_size(random_between(&random, 0, 1 + seed % 9), strlen(input + at));
            assert_true(gander_stream_write(&stream, input + at, bytes));
        }
        gander_stream_finish(&stream);
        assert_string_equal(out.data, want);
        assert_int_equal(stream.stopped, stops);
        free(out.data);
    }
}

TEST(characters_stay_whole) { check("é你🪿!", NULL, NULL, "é你🪿!", false); }

TEST(stray_bytes_are_replaced_as_unicode_advises)
{
    check("x\x80y\xe4\xbdz\xf0\x9f", NULL, NULL, "x" BAD "y" BAD "z" BAD, false);
    check("\xed\xa0\x80 \xc0\xaf \xf4\x90", NULL, NULL, BAD BAD BAD " " BAD BAD " " BAD BAD, false);
}

TEST(a_stop_string_ends_the_text)
{
    check("one ST STOP two", "STOP", NULL, "one ST ", true);
    check("aaab!", "aab", NULL, "a", true);
    check("你好世界", "世", NULL, "你好", true);
    check("xabcd", "abcd", "bc", "xa", true);
    check("ends in STO", "STOP", NULL, "ends in STO", false);
}

TEST(text_that_cannot_stop_is_not_held_back)
{
    gander_buffer out = {0};
    gander_stream stream = {(const char *[]){"STOP"}, 1, collect, &out};
    gander_stream_write(&stream, "go ST", 5);
    assert_string_equal(out.data, "go ");
    gander_stream_write(&stream, "ill", 3);
    assert_string_equal(out.data, "go STill");
    gander_stream_finish(&stream);
    free(out.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(characters_stay_whole),
        cmocka_unit_test(stray_bytes_are_replaced_as_unicode_advises),
        cmocka_unit_test(a_stop_string_ends_the_text),
        cmocka_unit_test(text_that_cannot_stop_is_not_held_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
