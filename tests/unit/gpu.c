/* Steps on a GPU against the same steps on the CPU: gpu MODEL DEVICE */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "gander/gander.h"
#include "unit.h"

enum { SEQUENCES = 3, LONGEST = 70 };

static const char *model_name, *device;

typedef struct {
    gander_model *model;
    gander_sequence *sequences[SEQUENCES];
    gander_step_item items[SEQUENCES];
} side;

static side open_side(gander_options options)
{
    side s = {0};
    assert_ok(gander_model_open(&s.model, model_name, &options, NULL));
    for (size_t i = 0; i < SEQUENCES; i++)
        assert_ok(gander_sequence_create(&s.sequences[i], s.model, NULL));
    return s;
}

static void close_side(side *s)
{
    for (size_t i = 0; i < SEQUENCES; i++)
        gander_sequence_destroy(s->sequences[i]);
    gander_model_close(s->model);
}

static void draw_tokens(gander_token *tokens, size_t count, const side *s, uint64_t *random)
{
    for (size_t i = 0; i < count; i++)
        tokens[i] =
            (gander_token)random_between(random, 0, gander_model_get_info(s->model).vocabulary - 1);
}

static double distance(const gander_step_item *got, const gander_step_item *want, size_t vocabulary)
{
    double errors = 0, squares = 1e-30;
    for (size_t at = 0; at < got->logit_rows * vocabulary; at++) {
        const size_t row = at / vocabulary, i = at % vocabulary;
        const double exact = want->logits[row * want->logit_stride + i];
        errors += pow(got->logits[row * got->logit_stride + i] - exact, 2);
        squares += exact * exact;
    }
    return sqrt(errors / squares);
}

/* Forks, takes a snapshot, or rewinds. */
static void disturb(side *s, size_t round)
{
    gander_sequence **sequence = &s->sequences[round % SEQUENCES];
    if (round % 7 == 3) {
        gander_sequence_destroy(*sequence);
        assert_ok(gander_sequence_fork(sequence, s->sequences[(round + 1) % SEQUENCES], NULL));
    } else if (round % 7 == 4) {
        assert_ok(gander_sequence_snapshot(*sequence, NULL));
    } else if (round % 7 == 0) {
        gander_sequence_rewind(*sequence, gander_sequence_length(*sequence) - 1);
    }
}

/* Short steps repeat their shapes with other sequences and lengths, and so replay graphs. */
static void compare_steps(bool fp8, double allowed)
{
    side sides[] = {open_side((gander_options){GANDER_BF16, .kv_fp8 = fp8, .device = device}),
                    open_side((gander_options){GANDER_BF16, .kv_fp8 = fp8})};
    uint64_t random = 5;
    for (size_t round = 0; round < 40; round++) {
        gander_token tokens[SEQUENCES][LONGEST];
        const size_t count = random_between(&random, 1, SEQUENCES);
        for (size_t i = 0; i < count; i++) {
            const size_t rows = random_between(&random, 1, round % 4 ? 2 : LONGEST);
            const size_t logit_rows = random_between(&random, round % 4 != 0, rows);
            draw_tokens(tokens[i], rows, sides, &random);
            for (side *s = sides; s < sides + 2; s++)
                s->items[i] = (gander_step_item){s->sequences[(round + i) % SEQUENCES], tokens[i],
                                                 rows, logit_rows};
        }
        for (side *s = sides; s < sides + 2; s++)
            assert_ok(gander_step(s->model, s->items, count, NULL));
        for (size_t i = 0; i < count; i++)
            assert_true(distance(&sides[0].items[i], &sides[1].items[i],
                                 gander_model_get_info(sides->model).vocabulary) < allowed);
        disturb(&sides[0], round);
        disturb(&sides[1], round);
    }
    close_side(&sides[0]);
    close_side(&sides[1]);
}

TEST(ragged_steps_forks_and_rewinds_match_the_cpu) { compare_steps(false, 0.03); }

/* A key that differs in its last bit may round to another code. */
TEST(so_they_do_with_an_fp8_cache) { compare_steps(true, 0.06); }

/* Twins read the same tokens in one step. One picks on the GPU, and one on the host. */
TEST(a_step_picks_what_the_sampler_picks_from_its_logits)
{
    static const gander_sampling cases[] = {{0, 0, 1, 0, 1},
                                            {0, 0, 1, 0, 1.5f, 2, 1},
                                            {3, 20, 0.9f, 0, 1, 1.5f, 0, 7},
                                            {5, 0, 1, 0.01f, 1.1f, 0, 0, 8}};
    side s = open_side((gander_options){.device = device});
    for (const gander_sampling *p = cases; p < cases + sizeof cases / sizeof *cases; p++) {
        gander_token token = 11;
        gander_sampler *inside = NULL, *outside = NULL;
        assert_ok(gander_sampler_create(&inside, s.model, p, &token, 1, NULL));
        assert_ok(gander_sampler_create(&outside, s.model, p, &token, 1, NULL));
        for (int step = 0; step < 8; step++) {
            gander_step_item twins[] = {{s.sequences[0], &token, 1, 1},
                                        {s.sequences[1], &token, 1, 1, .sampler = inside}};
            assert_ok(gander_step(s.model, twins, 2, NULL));
            assert_null(twins[1].logits);
            token = gander_sampler_pick(outside, twins[0].logits);
            assert_int_equal(twins[1].token, token);
        }
        gander_sampler_destroy(inside);
        gander_sampler_destroy(outside);
    }
    close_side(&s);
}

TEST(a_runtime_refuses_what_a_gpu_cannot_do)
{
    static float x[64];
    gander_runtime *runtime = NULL;
    gander_error error;
    assert_ok(gander_runtime_create(&runtime, &(gander_runtime_options){.device = device}, NULL));
    const gander_attention_args attention = {{1, 1}, 1, .cache = {GANDER_FLOAT32, 1, 1, 1, 16}};
    assert_int_equal(gander_attention_reserve(NULL, runtime, &attention, &error),
                     GANDER_BAD_ARGUMENT);
    assert_non_null(strstr(error.message, "round_to_bf16"));
    const gander_conv_args conv = {{1, 1}, 1, 2, {x}, {x + 1}, {x + 2, .row_stride = 1}};
    if (strncmp(device, "cuda", 4) == 0) {
        assert_int_equal(gander_conv(runtime, &conv, &error), GANDER_BAD_ARGUMENT);
        assert_string_equal(error.message, "x is not in this GPU's memory");
    }
    gander_runtime_destroy(runtime);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return EXIT_FAILURE;
    model_name = argv[1];
    device = argv[2];
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ragged_steps_forks_and_rewinds_match_the_cpu),
        cmocka_unit_test(so_they_do_with_an_fp8_cache),
        cmocka_unit_test(a_step_picks_what_the_sampler_picks_from_its_logits),
        cmocka_unit_test(a_runtime_refuses_what_a_gpu_cannot_do),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
