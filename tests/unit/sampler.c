/* The sampler against a float64 one that counts its way through the whole vocabulary. */
#include "engine/sampler.h"

#include <math.h>
#include <stdlib.h>

#include "base/random.h"
#include "engine/draw.h"
#include "unit.h"

enum { VOCABULARY = 1100, DRAWS = 4000, WIDE = 40001 /* five threads' parts */ };

static gander_cpu cpu;

static gander_sampler *start(gander_sampling sampling, const gander_token *prompt, size_t count)
{
    gander_sampler *sampler = NULL;
    assert_ok(gander_sampler_start(&sampler, &cpu, VOCABULARY, &sampling, prompt, count, NULL));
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

static int by_falling_value(const void *a, const void *b)
{
    const float first = ((const gander_score *)a)->value, second = ((const gander_score *)b)->value;
    return (first < second) - (first > second);
}

/* Its ends are barred, so some parts hold no candidate. */
static void make_wide_row(float *logits, gander_score *sorted)
{
    uint64_t random = 11;
    for (gander_token i = 0; i < WIDE; i++) {
        logits[i] = i < 300 || i > 30000 ? -INFINITY : -1.3f * (float)log(1 - random_unit(&random));
        sorted[i] = (gander_score){i, logits[i]};
    }
    qsort(sorted, WIDE, sizeof *sorted, by_falling_value);
}

static double weight_of(float logit, const gander_sampling *p)
{
    return exp((double)logit / p->temperature);
}

static float least_kept_logit(const gander_score *sorted, const gander_sampling *p)
{
    double left = 0;
    const size_t count = p->top_k ? p->top_k : WIDE;
    for (size_t i = 0; i < count; i++)
        left += p->top_p * weight_of(sorted[i].value, p);
    size_t last = 0;
    while (last + 1 < count && (left -= weight_of(sorted[last].value, p)) > 0 &&
           weight_of(sorted[last + 1].value - sorted[0].value, p) > p->min_p)
        last++;
    return sorted[last].value;
}

TEST(a_wide_row_gives_the_token_at_the_random_mark_on_any_threads)
{
    static const gander_sampling cases[] = {{2, 0, 1, 0, 1},         {1, 0, 0.9f, 0, 1},
                                            {2, 0, 1, 0.01f, 1},     {2, 9000, 1, 0, 1},
                                            {3, 100, 0.8f, 0.1f, 1}, {50, 0, 0.5f, 0, 1}};
    static float logits[WIDE];
    static gander_score sorted[WIDE];
    static double before[WIDE + 1];
    make_wide_row(logits, sorted);
    gander_urn *urn = gander_urn_create(&cpu.kernels, WIDE);
    for (const gander_sampling *p = cases; p < cases + COUNT_OF(cases); p++) {
        const float least = least_kept_logit(sorted, p);
        for (size_t i = 0; i < WIDE; i++)
            before[i + 1] = before[i] + (logits[i] >= least ? weight_of(logits[i], p) : 0);
        for (int step = 0; step <= 8; step++) {
            const gander_pick pick = {*p, fmin(step / 8.0, 1 - 0x1p-53)};
            const gander_token token = gander_urn_draw(urn, &(gander_row){logits}, &pick);
            assert_int_equal(gander_urn_draw(urn, &(gander_row){logits, cpu.pool}, &pick), token);
            assert_true(logits[token] >= least);
            assert_true(before[token] / before[WIDE] < pick.chance + 1e-6);
            assert_true(before[token + 1] / before[WIDE] > pick.chance - 1e-6);
        }
    }
    gander_urn_destroy(urn);
}

TEST(a_wide_row_gives_its_log_probabilities)
{
    static float logits[WIDE];
    static gander_score sorted[WIDE];
    make_wide_row(logits, sorted);
    double total = 0;
    for (size_t i = 0; i < WIDE; i++)
        total += exp((double)logits[i]);
    gander_urn *urn = gander_urn_create(&cpu.kernels, WIDE);
    gander_score best[GANDER_MAX_LOGPROBS];
    const gander_row row = {logits, cpu.pool};
    assert_true(fabs(gander_urn_score(best, COUNT_OF(best), urn, &row) - log(total)) < 1e-5);
    for (size_t i = 0; i < COUNT_OF(best); i++) {
        assert_int_equal(best[i].token, sorted[i].token);
        assert_true(fabs(best[i].value - (sorted[i].value - log(total))) < 1e-5);
    }
    gander_urn_destroy(urn);
}

static void expect_picks(gander_sampling sampling, const gander_token want[5])
{
    float logits[VOCABULARY];
    for (size_t i = 0; i < VOCABULARY; i++)
        logits[i] = -9;
    logits[2] = logits[701] = -INFINITY; /* as a caller bars tokens */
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
    if (gander_cpu_start(&cpu, &(gander_options){.threads = 3}, NULL))
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_filtered_distribution),
        cmocka_unit_test(a_wide_row_gives_the_token_at_the_random_mark_on_any_threads),
        cmocka_unit_test(a_wide_row_gives_its_log_probabilities),
        cmocka_unit_test(only_the_repetition_penalty_counts_the_prompt),
        cmocka_unit_test(settings_out_of_range_are_refused),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    gander_cpu_stop(&cpu);
    return failed;
}
