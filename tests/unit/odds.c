/* The choice of drafts, against made-up machines and texts, with no model and no clock. */
#include "engine/odds.h"
#include "base/random.h"
#include "base/size.h"
#include "unit.h"

enum { LENGTH = 1500 };

static gander_match look_up_once(const gander_token *text, size_t count)
{
    gander_lookup *lookup = gander_lookup_create();
    const gander_match match = gander_look_up(lookup, text, count);
    gander_lookup_destroy(lookup);
    return match;
}

TEST(the_longest_and_then_latest_match_goes_on)
{
    gander_match match = look_up_once((gander_token[]){1, 2, 3, 9, 2, 4, 5, 1, 2}, 9);
    assert_int_equal(match.length, 2);
    assert_false(match.contested);
    assert_memory_equal(match.guesses, ((gander_token[]){3, 9, 2, 4, 5, 1, 2, 3, 9}),
                        9 * sizeof(gander_token));
    match = look_up_once((gander_token[]){2, 3, 2, 4, 2}, 5);
    assert_true(match.contested);
    assert_int_equal(match.guesses[0], 4);
    assert_int_equal(look_up_once((gander_token[]){1, 2, 3}, 3).count, 0);
    assert_int_equal(look_up_once((gander_token[]){1}, 1).count, 0);
}

/* The text outgrows the index twice, and then shrinks. */
TEST(the_index_finds_what_a_scan_does)
{
    static gander_token text[2500];
    uint64_t random = 1;
    for (size_t i = 0; i < COUNT_OF(text); i++)
        text[i] = i >= 700 && i % 100 < 50 && random_next(&random) % 30
                      ? text[i - 700]
                      : (gander_token)(random_next(&random) % 60) - 5;
    gander_lookup *lookup = gander_lookup_create();
    for (size_t step = 0; step < 1000; step++) {
        const size_t count = 1 + 3 * step % COUNT_OF(text);
        size_t longest = 0, after = 0;
        for (size_t end = 1; end < count; end++) {
            size_t length = 0;
            while (length < min_size(end, LONGEST_MATCH) &&
                   text[end - 1 - length] == text[count - 1 - length])
                length++;
            if (length >= longest)
                longest = length, after = end;
        }
        const gander_match match = gander_look_up(lookup, text, count);
        assert_int_equal(match.length, longest);
        assert_int_equal(match.guesses[0], longest ? text[after] : 0);
    }
    gander_lookup_destroy(lookup);
}

typedef struct {
    double row, prediction; /* costs, in plain steps; 0: there is no MTP layer */
    double foresight;       /* the chance that a prediction is right */
    size_t words;           /* that the text is drawn from */
    double copying;         /* the chance that it goes on as it did 100 tokens before */
} world;

/* Every step's time is off by up to a fifth, and one in 50 is interrupted. */
static double noisy(double cost, uint64_t *random)
{
    return cost * (1 + 0.2 * random_signed(random)) * (random_next(random) % 50 ? 1 : 20);
}

/* Tokens for the time of a plain step. */
static double speed_in(world w)
{
    static gander_token text[LENGTH + GANDER_MAX_DRAFTS];
    uint64_t random = 5;
    for (size_t i = 0; i < COUNT_OF(text); i++)
        text[i] = i >= 100 && random_unit(&random) < w.copying
                      ? text[i - 100]
                      : (gander_token)(random_next(&random) % w.words);
    gander_odds odds;
    gander_pace pace = {0};
    gander_odds_start(&odds);
    gander_lookup *lookup = gander_lookup_create();
    double time = 0;
    size_t length = 100;
    while (length < LENGTH) {
        const gander_match match = gander_look_up(lookup, text, length);
        gander_odds_open(&odds, text, length, &match, w.prediction > 0 ? GANDER_MAX_DRAFTS : 0);
        size_t drafts = SIZE_MAX, accepted = 0;
        gander_wager *wager = gander_odds_choose(&odds, &drafts, &pace);
        for (size_t i = 0; i < odds.predicted.count; i++, time += w.prediction) {
            wager->tokens[i] = random_unit(&random) < w.foresight ? text[length + i] : -1;
            gander_pace_predict(&pace, noisy(w.prediction, &random));
        }
        while (accepted < drafts && wager->tokens[accepted] == text[length + accepted])
            accepted++;
        time += 1 + w.row * (double)drafts;
        gander_pace_step(&pace, drafts, noisy(1 + w.row * (double)drafts, &random));
        length += 1 + accepted;
    }
    gander_lookup_destroy(lookup);
    return (double)(length - 100) / time;
}

TEST(drafts_never_cost_three_percent)
{
    static const double rows[] = {0.03, 0.15, 0.4, 0.9}, predictions[] = {0, 0.05, 0.3};
    static const size_t words[] = {2, 10, 300, 50000};
    for (size_t i = 0; i < COUNT_OF(rows) * COUNT_OF(predictions) * COUNT_OF(words) * 4; i++) {
        const world w = {rows[i % 4], predictions[i / 4 % 3], i / 48 % 2 ? 0.3 : 0,
                         words[i / 12 % 4], i / 96 ? 0.5 : 0};
        const double speed = speed_in(w);
        if (speed < 0.97)
            fail_msg("world %zu runs at %.3f", i, speed);
    }
}

TEST(good_guesses_are_followed_far)
{
    assert_true(speed_in((world){0.15, 0, 0, 50000, 0.99}) > 4);    /* 4.9 with no mistake */
    assert_true(speed_in((world){0.07, 0.06, 0.75, 50000}) > 1.85); /* 2.0 at the best depth */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_longest_and_then_latest_match_goes_on),
        cmocka_unit_test(the_index_finds_what_a_scan_does),
        cmocka_unit_test(drafts_never_cost_three_percent),
        cmocka_unit_test(good_guesses_are_followed_far),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
