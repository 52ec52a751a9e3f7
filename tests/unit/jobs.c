/* Jobs that run together: each gives what it gives alone, whatever becomes of the others. */
#include <string.h>

#include "engine/job.h"
#include "fixture.h"
#include "text/bpe.h"

enum { JOBS = 4, REPLY = 24, PLAIN_TOKENS = 800 };

typedef struct {
    gander_prompt prompt;
    gander_reply reply;
    gander_job *job;
    float scores[REPLY];
    size_t scored;
} client;

static void keep_score(void *user, gander_channel channel, const gander_score *scores, size_t count)
{
    (void)channel, (void)count;
    client *c = user;
    c->scores[c->scored++] = scores->value;
}

/* The same index gives the same prompt and seed. */
static void start(client *c, gander_model *model, size_t index)
{
    static const size_t lengths[JOBS] = {5, 700, 77, 333};
    *c = (client){0};
    for (uint64_t random = index; c->prompt.tokens.count < lengths[index];) {
        const gander_token token = (gander_token)random_between(&random, 0, PLAIN_TOKENS - 1);
        assert_true(gander_tokens_append(&c->prompt.tokens, &token, 1));
    }
    const gander_request request = {{1, 0, 1, 0, 1, .seed = index},
                                    REPLY,
                                    .user = c,
                                    .min_tokens = REPLY,
                                    .on_token = keep_score};
    assert_ok(gander_job_create(&c->job, &c->reply, model, &c->prompt, &request, NULL));
}

static void forget(client *c)
{
    gander_tokens_free(&c->prompt.tokens);
    gander_tokens_free(&c->reply.tokens);
}

/* One more joins at each step. Returns the most that wrote in one. */
static size_t run(client *clients, size_t count)
{
    size_t together = 0;
    for (size_t step = 1, left = count; left; step++) {
        gander_job *jobs[JOBS];
        size_t running = 0, writers = 0;
        for (size_t i = 0; i < min_size(step, count); i++)
            if (clients[i].job)
                writers += job_writes(jobs[running++] = clients[i].job);
        gander_jobs_advance(jobs, running);
        together = max_size(together, writers);
        for (client *c = clients; c < clients + count; c++) {
            if (c->job && gander_job_is_done(c->job)) {
                assert_ok(gander_job_finish(c->job, NULL));
                c->job = NULL;
                left--;
            }
        }
    }
    return together;
}

static void run_alone(client *c, gander_model *model, size_t index)
{
    gander_prefix_forget(model, 0);
    start(c, model, index);
    run(c, 1);
    assert_int_equal(c->scored, REPLY);
}

static void assert_as_if_alone(client *c, gander_model *model, size_t index)
{
    client alone;
    run_alone(&alone, model, index);
    assert_memory_equal(c->scores, alone.scores, sizeof alone.scores);
    assert_memory_equal(c->reply.tokens.ids, alone.reply.tokens.ids, REPLY * sizeof(gander_token));
    forget(&alone);
    forget(c);
}

static void close_fixture(gander_model *model)
{
    gander_prefix_forget(model, 0);
    assert_int_equal(model->budget.used_bytes, 0);
    gander_model_close(model);
}

TEST(four_advance_together_with_the_bits_that_they_have_alone)
{
    const gander_options choices[] = {{.speculate = GANDER_SPECULATE_OFF},
                                      {GANDER_Q4, .speculate = 2}};
    for (size_t k = 0; k < COUNT_OF(choices); k++) {
        gander_model *model = open_fixture(choices[k]);
        client clients[JOBS];
        for (size_t i = 0; i < JOBS; i++)
            start(&clients[i], model, i);
        assert_int_equal(run(clients, JOBS), JOBS);
        for (size_t i = 0; i < JOBS; i++)
            assert_as_if_alone(&clients[i], model, i);
        close_fixture(model);
    }
}

TEST(a_job_that_is_cancelled_or_overflows_leaves_no_trace)
{
    gander_model *model = open_fixture((gander_options){.speculate = GANDER_SPECULATE_OFF});
    client cancelled, spoilt, sound, later;
    start(&cancelled, model, 1);
    start(&spoilt, model, 2);
    start(&sound, model, 0);
    while (!job_writes(spoilt.job))
        gander_jobs_advance((gander_job *[]){cancelled.job, spoilt.job, sound.job}, 3);
    assert_ok(gander_job_finish(cancelled.job, NULL));
    assert_int_equal(cancelled.reply.finish, GANDER_FINISH_CANCELLED);

    memset(((gander_region *)spoilt.job->sequence->state)->data, 0xFF, model->info.state_bytes);
    gander_jobs_advance((gander_job *[]){spoilt.job, sound.job}, 2);
    gander_error error;
    assert_int_equal(gander_job_finish(spoilt.job, &error), GANDER_NOT_FINITE);
    assert_non_null(strstr(error.message, "overflowed"));
    run(&sound, 1);
    start(&later, model, 2);
    run(&later, 1);
    assert_int_equal(later.reply.cached_tokens, 0);
    assert_as_if_alone(&sound, model, 0);
    assert_as_if_alone(&later, model, 2);
    forget(&cancelled);
    forget(&spoilt);
    close_fixture(model);
}

TEST(short_of_memory_they_take_turns)
{
    gander_model_info info;
    assert_ok(gander_model_describe(&info, FIXTURE, NULL, NULL));
    for (size_t tokens = 704; tokens < 1400; tokens += 170) {
        const size_t budget = tokens * info.kv_bytes_per_token + info.state_bytes;
        gander_model *model = open_fixture((gander_options){.budget_bytes = budget});
        client clients[JOBS];
        if (tokens < 700 + REPLY) {
            start(clients, model, 1);
            while (!gander_job_is_done(clients->job))
                gander_jobs_advance(&clients->job, 1);
            assert_int_equal(gander_job_finish(clients->job, NULL), GANDER_NO_MEMORY);
            forget(clients);
        } else {
            for (size_t i = 0; i < JOBS; i++)
                start(&clients[i], model, i);
            assert_in_range(run(clients, JOBS), 1, JOBS - 1);
            for (size_t i = 0; i < JOBS; i++) {
                assert_int_equal(clients[i].reply.tokens.count, REPLY);
                assert_int_equal(clients[i].reply.cached_tokens, 0);
                forget(&clients[i]);
            }
        }
        close_fixture(model);
    }
}

int main(void)
{
    set_up_fixture();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(four_advance_together_with_the_bits_that_they_have_alone),
        cmocka_unit_test(a_job_that_is_cancelled_or_overflows_leaves_no_trace),
        cmocka_unit_test(short_of_memory_they_take_turns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
