/* The sampler against a float64 one that counts its way through the whole vocabulary. */
#include "engine/sampler.h"

#include <math.h>

#include "base/random.h"
#include "unit.h"

enum { VOCABULARY = 1100, DRAWS = 4000 };

static gander_sampler *start(gander_sampling sampling, const gander_token *prompt, size_t count)
{
    static gander_kernels kernels;
    gander_isa isa;
    gander_isa_choose(&isa, NULL, NULL);
    gander_kernels_init(&kernels, isa);
    gander_sampler *sampler = NULL;
    assert_ok(gander_sampler_start(&sampler, &kernels, VOCABULARY, &sampling, prompt, count, NULL));
    return sampler;
}

static void expected_chances(double *chances, const float *logits, gander_sampling p)
{
    double weights[VOCABULARY], above[VOCABULARY] = {0}, top = 0, in_top_k = 0, total = 0;
    for (size_t i = 0; i < VOCABULARY; i++)
        top = fmax(top, weights[i] = exp((double)logits[i] / p.temperature));
    for (size_t i = 0; i < VOCABULARY; i++) {
        size_t rank = 0;
        for (size_t j = 0; j < VOCABULARY; j++) {
            rank += weights[j] > weights[i];
            above[i] += weights[j] > weights[i] ? weights[j] : 0;
        }
        in_top_k += chances[i] = !p.top_k || rank < p.top_k ? weights[i] : 0;
    }
    for (size_t i = 0; i < VOCABULARY; i++) {
        if ((above[i] > 0 && above[i] >= p.top_p * in_top_k) || weights[i] < p.min_p * top)
            chances[i] = 0;
        total += chances[i];
    }
    for (size_t i = 0; i < VOCABULARY; i++)
        chances[i] /= total;
}

TEST(draws_follow_the_filtered_distribution)
{
    static const gander_sampling cases[] = {
        {1, 0, 1, 0, 1},        {0.5f, 0, 1, 0, 1}, {1, 3, 1, 0, 1},    {2, 20, 1, 0, 1},
        {1, 0, 0.6f, 0, 1},     {1, 0, 0, 0, 1},    {1, 0, 1, 0.2f, 1}, {0.7f, 20, 0.8f, 0, 1},
        {3, 40, 0.9f, 0.3f, 1}, {1, 5000, 1, 0, 1}, {1, 1, 1, 0, 1},    {0.3f, 0, 0.99f, 0, 1},
    };
    uint64_t random = 7;
    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        float logits[VOCABULARY];
        double chances[VOCABULARY], counts[VOCABULARY] = {0};
        for (size_t i = 0; i < VOCABULARY; i++)
            logits[i] = -1.3f * (float)log(1 - random_unit(&random)) - 12;
        expected_chances(chances, logits, cases[c]);
        gander_sampler *sampler = start(cases[c], NULL, 0);
        for (int draw = 0; draw < DRAWS; draw++)
            counts[gander_sampler_pick(sampler, logits)]++;
        for (size_t i = 0; i < VOCABULARY; i++) {
            double mean = DRAWS * chances[i];
            assert_true(fabs(counts[i] - mean) <= (mean > 0 ? 5 * sqrt(mean) + 3 : 0));
        }
        gander_sampler_destroy(sampler);
    }
}

static void expect_picks(gander_sampling sampling, const gander_token want[5])
{
    float logits[VOCABULARY];
    for (size_t i = 0; i < VOCABULARY; i++)
        logits[i] = -9;
    logits[5] = 4;
    logits[700] = 3.25f;
    logits[1099] = 2.5f;
    gander_sampler *sampler = start(sampling, (gander_token[]){5}, 1);
    for (size_t i = 0; i < 5; i++)
        assert_int_equal(gander_sampler_pick(sampler, logits), want[i]);
    gander_sampler_destroy(sampler);
}

TEST(only_the_repetition_penalty_counts_the_prompt)
{
    expect_picks((gander_sampling){0, 0, 1, 0, 1}, (gander_token[]){5, 5, 5, 5, 5});
    expect_picks((gander_sampling){0, 0, 1, 0, 2}, (gander_token[]){700, 1099, 5, 5, 5});
    expect_picks((gander_sampling){0, 0, 1, 0, 1, 1, 0}, (gander_token[]){5, 700, 5, 5, 5});
    expect_picks((gander_sampling){0, 0, 1, 0, 1, 0, 1}, (gander_token[]){5, 700, 5, 1099, 700});
}

TEST(settings_out_of_range_are_refused)
{
    static const gander_sampling cases[] = {
        {-1, 0, 1, 0, 1}, {NAN, 0, 1, 0, 1}, {1, 0, 1.5f, 0, 1}, {1, 0, 1, 0, 0}};
    gander_sampler *sampler;
    for (size_t c = 0; c < COUNT_OF(cases); c++)
        assert_int_equal(gander_sampler_start(&sampler, NULL, 9, &cases[c], NULL, 0, NULL),
                         GANDER_BAD_ARGUMENT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_filtered_distribution),
        cmocka_unit_test(only_the_repetition_penalty_counts_the_prompt),
        cmocka_unit_test(settings_out_of_range_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
