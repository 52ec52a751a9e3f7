/* Drafts and the split head change nothing but speed. On the fixture. */
#include <math.h>
#include <string.h>

#include "fixture.h"

static const gander_sampling greedy = {.top_p = 1, .repetition_penalty = 1};

static gander_sampler *sampler_for(const gander_model *model, gander_sampling sampling)
{
    gander_sampler *sampler = NULL;
    assert_ok(gander_sampler_create(&sampler, model, &sampling, text, PROMPT, NULL));
    return sampler;
}

static gander_token pick_after(gander_sequence *s, gander_sampler *sampler, gander_token token)
{
    gander_step_item item = {s, &token, 1, 1, .sampler = sampler};
    assert_ok(gander_step(s->model, &item, 1, NULL));
    return item.token;
}

/* In tokens, windows, states and MTP's hidden row; then in a further step's logits, for the cache.
 */
static void assert_same_sequences(gander_sequence *a, gander_sequence *b)
{
    const gander_model *model = a->model;
    gander_backend *backend = model->budget.backend;
    const size_t bytes = model->info.state_bytes;
    uint8_t *states = test_malloc(2 * bytes);
    backend->state_read(backend, (float *)states, a->state);
    backend->state_read(backend, (float *)(states + bytes), b->state);
    assert_memory_equal(states, states + bytes, bytes);
    test_free(states);
    assert_int_equal(a->tokens.count, b->tokens.count);
    assert_memory_equal(a->tokens.ids, b->tokens.ids, a->tokens.count * sizeof(gander_token));
    assert_memory_equal(a->hidden, b->hidden, model->info.width * sizeof(float));
    logits_row want;
    memcpy(want, advance(a, 1), sizeof want);
    assert_memory_equal(advance(b, 1), want, sizeof want);
}

/* The verify shares its step with a prefill and a plain decode, which must not be rolled back. */
static void check_rollback(gander_sequence *start, size_t drafts, size_t right)
{
    gander_model *model = start->model;
    const gander_sampling sampling = {1.5f, 40, 0.95f, 0, 1.2f, 0.5f, 0, drafts * 16 + right};
    gander_sampler *plain_sampler = sampler_for(model, sampling),
                   *sampler = sampler_for(model, sampling);
    gander_sequence *s[4], *others[] = {create(model), create(model)};
    for (size_t i = 0; i < COUNT_OF(s); i++)
        assert_ok(gander_sequence_fork(&s[i], start, NULL));
    gander_token tokens[2 + GANDER_MAX_DRAFTS] = {7};
    for (size_t i = 0; i <= right; i++)
        tokens[i + 1] = pick_after(s[0], plain_sampler, tokens[i]);
    const gander_token last = tokens[right + 1];
    tokens[right + 1] = (last + 1) % VOCABULARY;
    advance(s[2], 1);
    advance(others[0], 20);

    gander_step_item items[] = {
        next(others[1], 20),
        {s[1], tokens, 1 + drafts, 1 + drafts, .sampler = sampler, .drafts = drafts},
        next(s[3], 1)};
    assert_ok(gander_step(model, items, COUNT_OF(items), NULL));
    assert_int_equal(items[1].accepted, right);
    assert_int_equal(items[1].token, last);
    assert_int_equal(pick_after(s[1], sampler, last), pick_after(s[0], plain_sampler, last));
    assert_same_sequences(s[0], s[1]);
    assert_same_sequences(s[2], s[3]);
    assert_same_sequences(others[0], others[1]);
    for (size_t i = 0; i < COUNT_OF(s); i++)
        gander_sequence_destroy(s[i]);
    gander_sequence_destroy(others[0]);
    gander_sequence_destroy(others[1]);
    gander_sampler_destroy(plain_sampler);
    gander_sampler_destroy(sampler);
}

TEST(any_number_of_accepted_drafts_leaves_what_plain_steps_do)
{
    for (gander_quant quant = 0; quant < GANDER_QUANT_COUNT; quant++) {
        gander_model *model = open_fixture((gander_options){quant});
        gander_sequence *start = create(model);
        advance(start, 4 * PAGE_TOKENS - 3); /* drafts cross a page, and a segment of keys */
        for (size_t drafts = 1; drafts <= GANDER_MAX_DRAFTS; drafts += quant ? 7 : 1)
            for (size_t right = 0; right <= drafts; right++)
                check_rollback(start, drafts, right);
        gander_sequence_destroy(start);
        assert_int_equal(model->budget.used_bytes, 0);
        gander_model_close(model);
    }
}

TEST(drafts_that_cannot_be_verified_are_refused)
{
    gander_model *model = open_fixture((gander_options){0});
    gander_sequence *s = create(model);
    gander_sampler *sampler = sampler_for(model, greedy);
    gander_step_item items[] = {{s, text, 3, 3, .drafts = 2},
                                {s, text, 3, 2, .sampler = sampler, .drafts = 2},
                                {s, text, 3, 0, .sampler = sampler, .drafts = SIZE_MAX},
                                {s, text, 17, 17, .sampler = sampler, .drafts = 16}};
    for (size_t i = 0; i < COUNT_OF(items); i++)
        assert_int_equal(gander_step(model, &items[i], 1, NULL), GANDER_BAD_ARGUMENT);
    assert_int_equal(gander_sequence_length(s), 0);
    gander_sampler_destroy(sampler);
    gander_sequence_destroy(s);
    gander_model_close(model);
}

typedef struct {
    gander_model *model;
    gander_sequence *sequence;
    gander_reply reply;
} speaker;

static speaker open_speaker(gander_options options)
{
    gander_model *model = open_fixture(options);
    return (speaker){model, create(model)};
}

static void close_speaker(speaker *s)
{
    gander_tokens_free(&s->reply.tokens);
    gander_sequence_destroy(s->sequence);
    gander_model_close(s->model);
}

/* The first speaker does not speculate. */
static void assert_same_replies(speaker *all, size_t count, const gander_prompt *prompt,
                                const gander_request *request)
{
    for (speaker *s = all; s < all + count; s++) {
        assert_ok(gander_generate(&s->reply, s->sequence, prompt, request, NULL));
        const gander_tokens *got = &s->reply.tokens, *want = &all->reply.tokens;
        assert_int_equal(got->count, want->count);
        assert_memory_equal(got->ids, want->ids, got->count * sizeof *got->ids);
        assert_int_equal(s->reply.finish, all->reply.finish);
        assert_int_equal(s->reply.cached_tokens, all->reply.cached_tokens);
        assert_int_equal(s->sequence->tokens.count, all->sequence->tokens.count);
    }
    assert_int_equal(all->reply.drafted, 0);
}

TEST(prompts_of_every_edge_length_get_the_same_replies)
{
    static const size_t lengths[] = {1,  2,  3,  4,  5,  6,  7,   8,   9,   10,  15,  16, 17,
                                     31, 32, 33, 63, 64, 65, 255, 256, 257, 511, 512, 513};
    gander_token ids[513];
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        ids[i] = text[i % LENGTH];
    speaker all[] = {
        open_speaker((gander_options){.context = 520, .speculate = GANDER_SPECULATE_OFF}),
        open_speaker((gander_options){.context = 520}),
        open_speaker((gander_options){.context = 520, .speculate = 5})};
    size_t drafted = 0, accepted = 0;
    for (size_t i = 0; i < 2 * COUNT_OF(lengths); i++) {
        gander_request request = {greedy, .max_tokens = 1 + i % 23};
        request.sampling.temperature = (float)(i % 2);
        request.sampling.seed = i;
        assert_same_replies(all, COUNT_OF(all), &(gander_prompt){{ids, lengths[i / 2]}}, &request);
        drafted += all[2].reply.drafted;
        accepted += all[2].reply.accepted;
    }
    assert_in_range(accepted, 20, drafted - 20);
    for (size_t i = 0; i < COUNT_OF(all); i++)
        close_speaker(&all[i]);
}

static const gander_message story = {GANDER_USER, "Tell me a story."};

TEST(mtp_guesses_a_story_and_stops_where_plain_steps_do)
{
    static const char *const stops[] = {"never", " tiger", "hills.", "ver o"};
    speaker all[] = {open_speaker((gander_options){.speculate = GANDER_SPECULATE_OFF}),
                     open_speaker((gander_options){.speculate = 2})};
    gander_prompt prompt = {0};
    assert_ok(gander_chat_encode(&prompt, all->model, &story, 1, false, NULL));
    assert_same_replies(all, COUNT_OF(all), &prompt, &(gander_request){greedy});
    assert_in_range(all[1].reply.accepted, 30, all[1].reply.tokens.count);
    assert_int_equal(all[1].reply.accepted, all[1].reply.drafted);
    for (size_t i = 0; i < COUNT_OF(stops); i++)
        assert_same_replies(all, COUNT_OF(all), &prompt,
                            &(gander_request){greedy, .stop = stops + i, .stop_count = 1});
    gander_tokens_free(&prompt.tokens);
    for (size_t i = 0; i < COUNT_OF(all); i++)
        close_speaker(&all[i]);
}

static bool after_some_steps(void *left) { return !--*(int *)left; }

TEST(a_cancelled_reply_leaves_no_trace_in_the_next)
{
    speaker used = open_speaker((gander_options){.speculate = 4});
    gander_sequence *fresh = create(used.model);
    gander_prompt prompt = {0};
    assert_ok(gander_chat_encode(&prompt, used.model, &story, 1, false, NULL));
    assert_ok(gander_generate(
        &used.reply, used.sequence, &prompt,
        &(gander_request){greedy, .cancelled = after_some_steps, .user = &(int){6}}, NULL));
    assert_int_equal(used.reply.finish, GANDER_FINISH_CANCELLED);
    assert_true(used.reply.accepted);

    const gander_prompt other = {{text, 40}};
    const gander_request request = {greedy, .max_tokens = 12};
    assert_ok(gander_generate(&used.reply, used.sequence, &other, &request, NULL));
    assert_ok(gander_generate(&used.reply, fresh, &other, &request, NULL));
    assert_same_sequences(used.sequence, fresh);
    gander_tokens_free(&prompt.tokens);
    gander_sequence_destroy(fresh);
    close_speaker(&used);
}

/* Returns the share of the head that was refined. */
static double check_split_head(gander_quant quant, gander_sampling sampling)
{
    gander_model *model = open_fixture((gander_options){quant});
    gander_sequence *split = create(model), *full = create(model);
    gander_sampler *first = sampler_for(model, sampling), *second = sampler_for(model, sampling);
    for (size_t at = 0; at < LENGTH; at++)
        assert_int_equal(pick_after(split, first, text[at]),
                         gander_sampler_pick(second, advance(full, 1)));
    const double share = (double)model->shortlist.refined_panels * PANEL_COLUMNS /
                         (double)(model->shortlist.rows * VOCABULARY);
    gander_sampler_destroy(first);
    gander_sampler_destroy(second);
    gander_sequence_destroy(split);
    gander_sequence_destroy(full);
    gander_model_close(model);
    return share;
}

TEST(the_split_head_picks_what_the_full_one_does)
{
    assert_true(check_split_head(GANDER_Q8, greedy) < 0.3);
    assert_true(check_split_head(GANDER_Q4, (gander_sampling){0.2f, 0, 0.9f, 0, 1}) < 1);
    assert_true(check_split_head(GANDER_Q5, (gander_sampling){5, 0, 1, 0, 1}) == 1);
    check_split_head(GANDER_Q8, (gander_sampling){3, 5, 1, 0, 1, 2});
    check_split_head(GANDER_Q8, (gander_sampling){0, 0, 1, 0, 3, 8, 8});
    check_split_head(GANDER_Q8, (gander_sampling){0, 0, 1, 0, 0.1f});
}

int main(void)
{
    set_up_fixture();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_number_of_accepted_drafts_leaves_what_plain_steps_do),
        cmocka_unit_test(drafts_that_cannot_be_verified_are_refused),
        cmocka_unit_test(prompts_of_every_edge_length_get_the_same_replies),
        cmocka_unit_test(mtp_guesses_a_story_and_stops_where_plain_steps_do),
        cmocka_unit_test(a_cancelled_reply_leaves_no_trace_in_the_next),
        cmocka_unit_test(the_split_head_picks_what_the_full_one_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
