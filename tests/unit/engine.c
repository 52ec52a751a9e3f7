/* Steps, sequences and generation, on the fixture. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/internal.h"
#include "base/buffer.h"
#include "fixture.h"

/* A prefill, then a token at a time, on one thread. */
static logits_row *decode_alone(gander_quant quant)
{
    static logits_row rows[LENGTH];
    gander_model *model = open_fixture((gander_options){.quant = quant, .threads = 1});
    gander_sequence *sequence = create(model);
    advance(sequence, PROMPT);
    for (size_t at = PROMPT; at < LENGTH; at++)
        memcpy(rows[at], advance(sequence, 1), sizeof rows[at]);
    gander_sequence_destroy(sequence);
    gander_model_close(model);
    return rows;
}

static void check_ragged_batches(gander_quant quant, size_t threads)
{
    logits_row *want = decode_alone(quant);
    gander_model *model = open_fixture((gander_options){.quant = quant, .threads = threads});
    gander_sequence *first = create(model), *second, *other = create(model);
    advance(first, PROMPT);
    assert_ok(gander_sequence_fork(&second, first, NULL));
    uint64_t random = threads;
    while (gander_sequence_length(first) + GANDER_EXACT_ROWS <= LENGTH) {
        gander_sequence_rewind(other, 0);
        gander_step_item items[] = {next(first, random_between(&random, 1, GANDER_EXACT_ROWS)),
                                    next(other, random_between(&random, 1, 90)), next(second, 1)};
        assert_ok(gander_step(model, items, COUNT_OF(items), NULL));
        for (size_t i = 0; i < COUNT_OF(items); i += 2)
            for (size_t row = 0; row < items[i].count; row++)
                assert_memory_equal(items[i].logits + row * items[i].logit_stride,
                                    want[items[i].tokens + row - text], sizeof(logits_row));
    }
    gander_sequence_destroy(first);
    gander_sequence_destroy(second);
    gander_sequence_destroy(other);
    assert_int_equal(model->budget.used_bytes, 0);
    gander_model_close(model);
}

TEST(decoded_rows_have_the_same_bits_in_any_batch)
{
    for (size_t threads = 1; threads <= 5; threads++) {
        check_ragged_batches(GANDER_Q8, threads);
        check_ragged_batches(GANDER_BF16, threads);
        check_ragged_batches(threads % 2 ? GANDER_Q4 : GANDER_Q5, threads);
    }
}

TEST(forks_and_rewinds_leave_no_trace)
{
    logits_row *want = decode_alone(GANDER_Q8);
    gander_model *model = open_fixture((gander_options){0});
    gander_sequence *sequence = create(model), *fork;
    advance(sequence, PROMPT);
    assert_ok(gander_sequence_snapshot(sequence, NULL));
    assert_ok(gander_sequence_fork(&fork, sequence, NULL));
    assert_int_equal(fork->pages[0], sequence->pages[0]);

    advance(sequence, 2);
    assert_ok(gander_step(model, &(gander_step_item){fork, text, 70}, 1, NULL));
    assert_memory_equal(advance(sequence, 1), want[PROMPT + 2], sizeof(logits_row));

    assert_ok(gander_step(model, &(gander_step_item){sequence, text, 70}, 1, NULL));
    assert_int_equal(gander_sequence_rewind(sequence, PROMPT + 9), PROMPT);
    assert_memory_equal(advance(sequence, 1), want[PROMPT], sizeof(logits_row));

    assert_int_equal(gander_sequence_rewind(sequence, PROMPT - 1), 0);
    advance(sequence, PROMPT);
    assert_memory_equal(advance(sequence, 1), want[PROMPT], sizeof(logits_row));
    gander_sequence_destroy(sequence);
    gander_sequence_destroy(fork);
    gander_model_close(model);
}

TEST(an_item_fails_alone)
{
    logits_row *want = decode_alone(GANDER_Q8);
    gander_model *model = open_fixture((gander_options){.context = LENGTH});
    gander_sequence *s[4];
    for (size_t i = 0; i < COUNT_OF(s); i++)
        advance(s[i] = create(model), PROMPT);
    *(float *)s[0]->state->memory.data = NAN;
    gander_step_item items[] = {next(s[0], 1),
                                {s[1], text, LENGTH - PROMPT + 1},
                                {s[2], (gander_token[]){-1}, 1},
                                next(s[3], 1),
                                next(s[3], 1)};
    assert_int_not_equal(gander_step(model, items, COUNT_OF(items), NULL), GANDER_OK);

    const gander_status statuses[] = {GANDER_NOT_FINITE, GANDER_CONTEXT_FULL, GANDER_BAD_ARGUMENT,
                                      GANDER_OK, GANDER_BAD_ARGUMENT};
    const size_t lengths[] = {0, PROMPT, PROMPT, PROMPT + 1, PROMPT + 1};
    for (size_t i = 0; i < COUNT_OF(items); i++) {
        assert_int_equal(items[i].status, statuses[i]);
        assert_int_equal(gander_sequence_length(items[i].sequence), lengths[i]);
    }
    assert_memory_equal(items[3].logits, want[PROMPT], sizeof(logits_row));
    advance(s[0], PROMPT);
    assert_memory_equal(advance(s[0], 1), want[PROMPT], sizeof(logits_row));
    for (size_t i = 0; i < COUNT_OF(s); i++)
        gander_sequence_destroy(s[i]);
    gander_model_close(model);
}

TEST(pages_and_states_share_one_budget)
{
    gander_model_info info;
    assert_ok(gander_model_describe(&info, FIXTURE, NULL, NULL));
    size_t budget = info.state_bytes + 2 * PAGE_TOKENS * info.kv_bytes_per_token;
    gander_model *model = open_fixture((gander_options){.budget_bytes = budget});
    gander_sequence *sequence = create(model), *second;
    gander_step_item too_long = next(sequence, 2 * PAGE_TOKENS + 1);
    assert_int_equal(gander_step(model, &too_long, 1, NULL), GANDER_NO_MEMORY);
    advance(sequence, 2 * PAGE_TOKENS);
    assert_int_equal(gander_sequence_create(&second, model, NULL), GANDER_NO_MEMORY);
    gander_sequence_destroy(sequence);
    advance(second = create(model), 2 * PAGE_TOKENS);
    gander_sequence_destroy(second);
    gander_model_close(model);
}

static void keep_answer(void *user, gander_channel channel, const char *piece, size_t bytes)
{
    if (channel == GANDER_ANSWER)
        gander_buffer_append(user, piece, bytes);
}

static bool has_begun(void *user) { return ((gander_buffer *)user)->bytes; }

TEST(a_later_turn_reads_only_what_is_new)
{
    static const gander_message messages[] = {{GANDER_USER, "Remember the word marble."},
                                              {GANDER_ASSISTANT, "I will remember it."},
                                              {GANDER_USER, "What is 1 + 2?"},
                                              {GANDER_ASSISTANT, "It is 3."},
                                              {GANDER_USER, "What was the word?"},
                                              {GANDER_ASSISTANT, "The word was marble."}};
    gander_model *model = open_fixture((gander_options){0});
    gander_sequence *sequence = create(model);
    gander_prompt prompt = {0};
    gander_reply reply = {0};
    gander_buffer answer = {0};
    gander_request request = {
        {.top_p = 1, .repetition_penalty = 1}, .on_text = keep_answer, .user = &answer};
    for (size_t count = 1, stable = 0; count < COUNT_OF(messages); count += 2) {
        assert_ok(gander_chat_encode(&prompt, model, messages, count, count == 3, NULL));
        request.cancelled = has_begun;
        answer.bytes = 0;
        assert_ok(gander_generate(&reply, sequence, &prompt, &request, NULL));
        assert_int_equal(reply.finish, GANDER_FINISH_CANCELLED);
        assert_int_equal(reply.cached_tokens, stable);

        request.cancelled = NULL;
        answer.bytes = 0;
        assert_ok(gander_generate(&reply, sequence, &prompt, &request, NULL));
        assert_string_equal(answer.data, messages[count].content);
        assert_int_equal(reply.cached_tokens, stable = prompt.stable);
        assert_in_range(prompt.tokens.count - stable, 1, 6);
    }
    free(answer.data);
    gander_tokens_free(&prompt.tokens);
    gander_tokens_free(&reply.tokens);
    gander_sequence_destroy(sequence);
    gander_model_close(model);
}

static void a_prefill_has_the_same_bits_on_any_number_of_threads(void **state)
{
    (void)state;
    static logits_row got[2];
    for (size_t run = 0; run < 2; run++) {
        gander_model *model =
            open_fixture((gander_options){.threads = run ? 12 : 1, .kv_fp8 = true});
        gander_sequence *sequence = create(model), *copy = NULL;
        advance(sequence, LENGTH - 20);
        assert_ok(gander_sequence_fork(&copy, sequence, NULL));
        memcpy(got[run], advance(run ? copy : sequence, 20), sizeof got[run]);
        gander_sequence_destroy(copy);
        gander_sequence_destroy(sequence);
        gander_model_close(model);
    }
    assert_memory_equal(got[0], got[1], sizeof got[0]);
}

int main(void)
{
    set_up_fixture();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decoded_rows_have_the_same_bits_in_any_batch),
        cmocka_unit_test(a_prefill_has_the_same_bits_on_any_number_of_threads),
        cmocka_unit_test(forks_and_rewinds_leave_no_trace),
        cmocka_unit_test(an_item_fails_alone),
        cmocka_unit_test(pages_and_states_share_one_budget),
        cmocka_unit_test(a_later_turn_reads_only_what_is_new),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
