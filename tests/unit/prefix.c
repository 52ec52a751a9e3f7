/* The prefix cache: what is read again, that answers are a cold run's, and its budget. */
#include <math.h>
#include <string.h>

#include "fixture.h"
#include "text/bpe.h"

enum { REPLY = 6, PLAIN_TOKENS = 800 /* those below the control tokens */ };

typedef struct {
    gander_model *model;
    gander_sequence *sequence;
    gander_request request;
    gander_reply reply;
    uint64_t random;
} client;

static client connect_to(gander_options options)
{
    options.quant = GANDER_BF16;
    gander_model *model = open_fixture(options);
    return (client){model, create(model), {{.top_p = 1, .repetition_penalty = 1}, REPLY}};
}

static void hang_up(client *c)
{
    gander_sequence_destroy(c->sequence);
    gander_prefix_forget(c->model, 0);
    assert_int_equal(c->model->budget.used_bytes, 0);
    gander_model_close(c->model);
    gander_tokens_free(&c->reply.tokens);
}

static void add_text(gander_prompt *prompt, client *c, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const gander_token token = (gander_token)random_between(&c->random, 0, PLAIN_TOKENS - 1);
        assert_true(gander_tokens_append(&prompt->tokens, &token, 1));
    }
}

static void add_message(gander_prompt *prompt, client *c, size_t count)
{
    const gander_token opener = gander_tokenizer_find(c->model->voice.tokenizer, "<|im_start|>");
    assert_true(gander_tokens_append(&prompt->tokens, &opener, 1));
    add_text(prompt, c, count - 1);
}

/* As in Qwen's format, what follows the reply's heading is gone by the next turn. */
static void add_turn(gander_prompt *prompt, client *c, size_t count)
{
    prompt->tokens.count = prompt->stable ? prompt->stable : prompt->tokens.count;
    add_message(prompt, c, count);
    add_message(prompt, c, 3);
    prompt->stable = prompt->tokens.count;
    add_text(prompt, c, 4);
}

static size_t ask(client *c, const gander_prompt *prompt)
{
    assert_ok(gander_generate(&c->reply, c->sequence, prompt, &c->request, NULL));
    return c->reply.cached_tokens;
}

/* The sequence's next logits depend on its state and on every page. The bound leaves room only for
 * the rounding of steps that are cut elsewhere. */
static void assert_as_if_cold(const client *c)
{
    const gander_tokens *held = &c->sequence->tokens;
    gander_sequence *warm, *cold = create(c->model);
    assert_ok(gander_sequence_fork(&warm, c->sequence, NULL));
    for (size_t at = 0; at < held->count; at += GANDER_STEP_ROWS) {
        gander_step_item item = {cold, held->ids + at,
                                 min_size(GANDER_STEP_ROWS, held->count - at)};
        assert_ok(gander_step(c->model, &item, 1, NULL));
    }
    gander_step_item items[] = {{warm, text, 1, 1}, {cold, text, 1, 1}};
    assert_ok(gander_step(c->model, items, 2, NULL));
    for (size_t i = 0; i < VOCABULARY; i++)
        assert_true(fabsf(items[0].logits[i] - items[1].logits[i]) < 0.05f);
    gander_sequence_destroy(warm);
    gander_sequence_destroy(cold);
}

TEST(prompts_that_differ_in_their_endings_read_little_more)
{
    client c = connect_to((gander_options){0});
    gander_prompt prompt = {0};
    add_text(&prompt, &c, 2000);
    const size_t cached[] = {0, 2010 - 64, 2010 - 64, 2010 - 64};
    for (size_t i = 0; i < COUNT_OF(cached); i++) {
        prompt.tokens.count = 2000;
        add_text(&prompt, &c, 10);
        assert_in_range(ask(&c, &prompt), cached[i], i ? 2000 : 0);
    }
    assert_int_equal(c.reply.cached_tokens, 2000);
    assert_as_if_cold(&c);
    gander_tokens_free(&prompt.tokens);
    hang_up(&c);
}

TEST(a_system_prompt_is_read_once_and_an_edit_goes_back_to_its_turn)
{
    client c = connect_to((gander_options){0});
    gander_prompt prompt = {0};
    add_message(&prompt, &c, 300);
    add_turn(&prompt, &c, 50);
    assert_int_equal(ask(&c, &prompt), 0);
    prompt.stable = 300;
    add_turn(&prompt, &c, 20);
    assert_int_equal(ask(&c, &prompt), 300);

    for (size_t i = 0; i < 5; i++) {
        const size_t before = prompt.stable;
        add_turn(&prompt, &c, 40);
        assert_int_equal(ask(&c, &prompt), before);
    }
    const size_t end = prompt.stable, turn = 43;
    for (size_t back = 1; back <= 5; back += 2) { /* older marks are sparser */
        prompt.stable = end - back * turn + 10;
        add_turn(&prompt, &c, 40);
        assert_in_range(ask(&c, &prompt), max_size(less_or_zero(end, (2 * back - 1) * turn), 300),
                        end - back * turn);
    }
    assert_as_if_cold(&c);
    gander_tokens_free(&prompt.tokens);
    hang_up(&c);
}

/* There is room for the four conversations' pages, and for a few marks more than one each. */
TEST(interleaved_conversations_keep_within_a_small_budget)
{
    enum { CONVERSATIONS = 4, TURNS = 200, TURN = 20 };
    gander_model_info info;
    assert_ok(gander_model_describe(&info, FIXTURE, NULL, NULL));
    const size_t tokens = TURNS * (TURN + 3) + 12 * PAGE_TOKENS;
    const size_t budget = tokens * info.kv_bytes_per_token + 8 * info.state_bytes;
    client c = connect_to((gander_options){.budget_bytes = budget});
    gander_prompt prompts[CONVERSATIONS] = {0};
    for (size_t turn = 0; turn < TURNS; turn++) {
        gander_prompt *prompt = &prompts[turn % CONVERSATIONS];
        const size_t before = prompt->stable;
        add_turn(prompt, &c, TURN);
        assert_int_equal(ask(&c, prompt), before);
        assert_in_range(c.model->budget.used_bytes, 0, budget);
    }
    assert_in_range(c.model->prefixes.count, CONVERSATIONS, 16);
    assert_as_if_cold(&c); /* which needs memory that only marks can give up */
    for (size_t i = 0; i < CONVERSATIONS; i++)
        gander_tokens_free(&prompts[i].tokens);
    hang_up(&c);
}

TEST(a_long_conversation_keeps_few_marks)
{
    client c = connect_to((gander_options){0});
    gander_prompt prompt = {0};
    for (size_t turn = 0; turn < 64; turn++) {
        add_turn(&prompt, &c, 10);
        ask(&c, &prompt);
    }
    assert_in_range(c.model->prefixes.count, 6, 14);
    gander_tokens_free(&prompt.tokens);
    hang_up(&c);
}

/* Each edit of the second query leaves a branch behind. Other conversations are not doubted. In FP8
 * a page is smaller than a state, as in real models. */
TEST(edits_leave_few_marks_unless_a_budget_is_chosen)
{
    enum { EDITS = 30, OTHERS = 12 };
    for (size_t chosen = 0; chosen < 2; chosen++) {
        client c = connect_to((gander_options){.kv_fp8 = true, .budget_bytes = chosen << 30});
        c.request.max_tokens = 1;
        gander_prompt others[OTHERS] = {0}, prompt = {0};
        for (size_t i = 0; i < OTHERS; i++) {
            add_turn(&others[i], &c, 10);
            ask(&c, &others[i]);
        }
        add_message(&prompt, &c, 10);
        add_turn(&prompt, &c, 10);
        ask(&c, &prompt);
        const size_t first_turn = prompt.stable;
        for (size_t i = 0; i < EDITS; i++) {
            prompt.stable = first_turn;
            add_turn(&prompt, &c, 2);
            assert_int_equal(ask(&c, &prompt), first_turn);
        }
        const size_t count = c.model->prefixes.count - OTHERS;
        assert_true(chosen ? count > EDITS : count < EDITS * 2 / 3);
        for (size_t i = 0; i < OTHERS; i++) {
            assert_int_equal(ask(&c, &others[i]), others[i].stable);
            gander_tokens_free(&others[i].tokens);
        }
        gander_tokens_free(&prompt.tokens);
        hang_up(&c);
    }
}

static bool after_a_step(void *user) { return ((client *)user)->sequence->tokens.count; }

TEST(a_cancelled_prefill_resumes_after_another_request)
{
    client c = connect_to((gander_options){0});
    gander_prompt prompt = {0}, other = {0};
    add_text(&prompt, &c, 1500);
    add_text(&other, &c, 50);
    c.request.cancelled = after_a_step, c.request.user = &c;
    ask(&c, &prompt);
    const size_t read = c.sequence->tokens.count;
    assert_true(c.reply.finish == GANDER_FINISH_CANCELLED && read > 400 && read < 600);
    c.request.cancelled = NULL;
    assert_int_equal(ask(&c, &other), 0);
    assert_int_equal(ask(&c, &prompt), read);
    assert_as_if_cold(&c);
    gander_tokens_free(&prompt.tokens);
    gander_tokens_free(&other.tokens);
    hang_up(&c);
}

TEST(a_state_that_is_not_finite_is_not_kept_and_nor_is_a_one_off)
{
    client c = connect_to((gander_options){0});
    gander_prompt prompt = {0}, other = {0};
    add_turn(&prompt, &c, 100);
    add_turn(&other, &c, 100);
    c.request.one_off = true;
    ask(&c, &prompt);
    ask(&c, &other);
    assert_int_equal(c.model->prefixes.count, 0);

    c.request.one_off = false;
    ask(&c, &prompt);
    assert_int_equal(c.model->prefixes.count, 1);
    const gander_region *spoilt = (gander_region *)c.model->prefixes.marks[0].sequence->state;
    memset(spoilt->data, 0xFF, c.model->info.state_bytes);
    add_turn(&prompt, &c, 100);
    assert_int_equal(gander_generate(&c.reply, c.sequence, &prompt, &c.request, NULL),
                     GANDER_NOT_FINITE);
    assert_int_equal(ask(&c, &prompt), 0);
    gander_tokens_free(&prompt.tokens);
    gander_tokens_free(&other.tokens);
    hang_up(&c);
}

int main(void)
{
    set_up_fixture();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prompts_that_differ_in_their_endings_read_little_more),
        cmocka_unit_test(a_system_prompt_is_read_once_and_an_edit_goes_back_to_its_turn),
        cmocka_unit_test(interleaved_conversations_keep_within_a_small_budget),
        cmocka_unit_test(a_long_conversation_keeps_few_marks),
        cmocka_unit_test(edits_leave_few_marks_unless_a_budget_is_chosen),
        cmocka_unit_test(a_cancelled_prefill_resumes_after_another_request),
        cmocka_unit_test(a_state_that_is_not_finite_is_not_kept_and_nor_is_a_one_off),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
