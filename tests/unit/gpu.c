/* The engine and the library on a GPU: gpu MODEL DEVICE */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/bits.h"
#include "base/random.h"
#include "gander/gander.h"
#include "gpu/jobs.h"
#include "ops/runtime.h"
#include "unit.h"

enum { SEQUENCES = 3, LONGEST = 70 };

static const char *model_name, *device;

static bool is_real(void) { return strncmp(device, "cuda", 4) == 0; }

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

static gander_runtime *start_runtime(void)
{
    gander_runtime *runtime = NULL;
    assert_ok(gander_runtime_create(&runtime, &(gander_runtime_options){.device = device}, NULL));
    return runtime;
}

enum { SIZE = 64, PAGE = 16 * SIZE };

/* One query, in the second page of `memory`, attends to one key. The output goes to the third. */
static gander_attention_args one_key(uint16_t *memory, size_t pages, const int32_t *page)
{
    static const int32_t length = 1;
    const gander_paged rows = {memory + 3 * PAGE, PAGE, SIZE};
    return (gander_attention_args){{1, 1},
                                   1,
                                   {memory + PAGE, GANDER_BFLOAT16},
                                   {memory + 2 * PAGE, GANDER_BFLOAT16},
                                   {GANDER_BFLOAT16, pages, 16, 1, SIZE, rows, rows, .table = page,
                                    .table_stride = 1, &length}};
}

TEST(a_cache_may_pass_four_gibibytes)
{
    const size_t pages = ((size_t)4 << 30) / (PAGE * sizeof(uint16_t)) + 2,
                 bytes = (pages + 3) * PAGE * sizeof(uint16_t);
    const int32_t last = (int32_t)pages - 1;
    gander_runtime *runtime = start_runtime();
    gander_gpu *gpu = runtime->gpu;
    gander_gpu_region on_gpu = {0};
    gander_region on_host = {0}; /* fibres reach it, and it is not filled */
    if (is_real())
        gander_gpu_allocate(gpu, &on_gpu, bytes);
    else
        assert_true(gander_region_reserve(&on_host, bytes));
    uint16_t *memory = (uint16_t *)(is_real() ? on_gpu.data : on_host.data), value[SIZE], got[SIZE];
    for (size_t i = 0; i < SIZE; i++)
        value[i] = bf16_from_float((float)i);

    gander_attention_args args = one_key(memory, pages, &last);
    gander_gpu_copy(gpu, memory, NULL, sizeof(uint16_t[6][PAGE]));
    gander_gpu_copy(gpu, memory + (pages + 2) * PAGE, value, sizeof value);
    assert_ok(gander_attention(runtime, &args, NULL));
    gander_gpu_copy(gpu, got, args.out.data, sizeof got);
    assert_ok(gander_gpu_wait(gpu, NULL));
    assert_memory_equal(got, value, sizeof got);
    args.plan.address_bits = 32;
    assert_int_equal(gander_attention(runtime, &args, NULL), GANDER_BAD_ARGUMENT);
    gander_gpu_release(gpu, &on_gpu);
    gander_region_release(&on_host);
    gander_runtime_destroy(runtime);
}

static char first_launch[128];

static void describe_launch(gander_gpu *gpu, const gander_launch *l)
{
    (void)gpu;
    if (!*first_launch)
        snprintf(first_launch, sizeof first_launch, "%s %d %zu %zu %zu %zu", l->kernel,
                 (int)l->instruction, l->blocks, l->threads, l->shared_bytes,
                 ((const attention_job *)l->job)->args.plan.address_bits);
}

TEST(each_field_of_a_plan_changes_the_launch)
{
    const gander_plan base = {.tile_queries = 16, 32, 1, .waves = 1, .key_buffers = 1, 1, 32};
    gander_plan plans[] = {base, base, base, base, base, base, base, base, base};
    plans[1].tile_queries = plans[2].tile_queries = 32;
    plans[2].waves = 2;
    plans[3].tile_keys = 96;
    plans[4].segments = 2;
    plans[5].scores = GANDER_SCORES_LOCAL;
    plans[6].key_buffers = plans[7].key_buffers = plans[7].value_buffers = 2;
    plans[8].address_bits = 64;

    gander_runtime *runtime = start_runtime();
    gander_driver spy = *runtime->gpu->driver;
    spy.launch = describe_launch;
    runtime->gpu->driver = &spy;
    gander_gpu_region memory;
    gander_gpu_allocate(runtime->gpu, &memory, sizeof(uint16_t[4][PAGE]));
    char launches[COUNT_OF(plans)][sizeof first_launch];
    for (size_t i = 0; i < COUNT_OF(plans); i++) {
        gander_attention_args args = one_key((uint16_t *)memory.data, 1, &(int32_t){0});
        args.plan = plans[i];
        *first_launch = '\0';
        assert_ok(gander_attention(runtime, &args, NULL));
        memcpy(launches[i], first_launch, sizeof first_launch);
        for (size_t j = 0; j < i; j++)
            assert_string_not_equal(launches[i], launches[j]);
    }
    gander_gpu_release(runtime->gpu, &memory);
    gander_runtime_destroy(runtime);
}

TEST(a_runtime_refuses_what_a_gpu_cannot_do)
{
    static float x[64];
    gander_runtime *runtime = start_runtime();
    gander_error error;
    const gander_attention_args attention = {{1, 1}, 1, .cache = {GANDER_FLOAT32, 1, 1, 1, 16}};
    assert_int_equal(gander_attention_reserve(NULL, runtime, &attention, &error),
                     GANDER_BAD_ARGUMENT);
    assert_non_null(strstr(error.message, "round_to_bf16"));
    const gander_conv_args conv = {{1, 1}, 1, 2, {x}, {x + 1}, {x + 2, .row_stride = 1}};
    if (is_real()) {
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
        cmocka_unit_test(a_cache_may_pass_four_gibibytes),
        cmocka_unit_test(each_field_of_a_plan_changes_the_launch),
        cmocka_unit_test(a_runtime_refuses_what_a_gpu_cannot_do),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
