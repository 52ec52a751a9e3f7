#include "engine/job.h"

#include <stdlib.h>

#include "text/bpe.h"

gander_status gander_job_create(gander_job **created, gander_reply *reply, gander_model *model,
                                const gander_prompt *prompt, const gander_request *request,
                                gander_error *error)
{
    *reply = (gander_reply){.tokens = {reply->tokens.ids, 0, reply->tokens.capacity}};
    TRY(gander_tokenizer_require(model->voice.tokenizer, error));
    REQUIRE(prompt->tokens.count, "the prompt is empty; give some text");
    TRY(gander_require_context(model, prompt->tokens.count, error));
    gander_job *job = calloc(1, sizeof *job);
    if (!job)
        return gander_out_of_memory(error);
    *job = (gander_job){model, prompt, *request, reply};
    gander_status status =
        gander_speech_open(&job->speech, reply, model, prompt, &job->request, error);
    if (!status && !gander_tokens_append(&job->text, prompt->tokens.ids, prompt->tokens.count))
        status = gander_out_of_memory(error);
    if (status)
        gander_job_finish(job, NULL);
    else
        *created = job;
    return status;
}

/* ---- Reading ---- */

static void choose_stop(gander_job *job)
{
    const gander_sequence *s = job->sequence;
    job->stop = s->settled ? gander_prefix_next_stop(&job->stop_kind, &job->reading, s) : 0;
    job->marks_stop = job->stop;
    job->stop = job->stop ? job->stop : job->text.count;
    job->marks_seen = job->model->prefixes.made;
}

/* What it gains beyond `own_length` counts as cached. */
static void resume(gander_job *job, size_t own_length)
{
    const gander_reading earlier = job->reading;
    gander_prompt wanted = *job->prompt;
    wanted.tokens = job->text;
    job->reading = gander_prefix_resume(job->sequence, &wanted);
    job->reading.prompt = job->prompt;
    job->reading.turn = earlier.turn ? earlier.turn : job->reading.turn;
    if (!job->reply->tokens.count)
        job->reply->cached_tokens = min_size(
            job->reply->cached_tokens + less_or_zero(job_length(job), own_length), job_length(job));
    if (job->request.one_off)
        job->sequence->settled = 0;
    choose_stop(job);
}

gander_status gander_job_catch_up(gander_job *job)
{
    const gander_tokens *prompt = &job->prompt->tokens;
    if (!job->sampler) {
        TRY(gander_sampler_create(&job->sampler, job->model, &job->request.sampling, prompt->ids,
                                  prompt->count, &job->error));
        gander_sampler_follow(job->sampler, &job->speech.guide);
        job->started = gander_now();
    }
    if (!job->sequence)
        TRY(gander_sequence_create(&job->sequence, job->model, &job->error));
    if (!job->stop)
        resume(job, job->reading.turn ? SIZE_MAX : 0);
    else if (job->marks_seen != job->model->prefixes.made &&
             gander_prefix_holds_more(job->sequence, &job->text))
        resume(job, job_length(job));
    return GANDER_OK;
}

void gander_job_part_at(gander_job *job, size_t length)
{
    const size_t length_now = job_length(job);
    if (length >= length_now + FORK_GAIN &&
        (job->reading.parting <= length_now || length < job->reading.parting)) {
        job->reading.parting = length;
        choose_stop(job);
    }
}

/* Without a state, a mark is only some shared pages, and lets other jobs start from the prompt. */
static void reach_stop(gander_job *job)
{
    if (job->marks_stop)
        gander_prefix_mark(job->sequence, job->stop_kind);
    else if (!is_recurrent(job->model) && !job->borrowed && job->sequence->settled)
        gander_prefix_mark(job->sequence, MARK_LATEST);
    choose_stop(job);
}

/* ---- Steps ---- */

void gander_job_fail(gander_job *job, gander_status status)
{
    job->status = status;
    gander_speech_end(&job->speech, GANDER_FINISH_END);
    /* A state is only known to be sound once it has given logits. */
    if (status == GANDER_NOT_FINITE || status == GANDER_DEVICE)
        gander_prefix_forget(job->model, job->reading.turn);
}

void gander_job_note(gander_job *job, const gander_step_item *item)
{
    gander_reply *reply = job->reply;
    const size_t known = job->text.count - job->prompt->tokens.count;
    if (item->tokens != job->rows && job_length(job) == job->stop)
        reach_stop(job);
    if (!item->sampler)
        return;
    if (known)
        reply->decode_steps += 1 + item->accepted;
    else
        job->first_picked = gander_now();
    reply->drafted += item->drafts;
    reply->accepted += item->accepted;
    if (job->speech.status)
        gander_job_fail(job,
                        gander_fail(&job->error, job->speech.status, "%s", job->speech.failure));
    else if (reply->tokens.count > known &&
             !gander_tokens_append(&job->text, reply->tokens.ids + known,
                                   reply->tokens.count - known))
        gander_job_fail(job, gander_out_of_memory(&job->error));
}

bool gander_job_is_done(const gander_job *job) { return job->speech.ended; }

/* ---- Leaving ---- */

/* Where the next query drops reasoning, a prompt repeats a reply only after a call. */
static bool may_be_repeated(const gander_job *job)
{
    return job->reply->calls || !job->prompt->lasting;
}

void gander_job_make_way(gander_job *job)
{
    gander_sequence *s = job->sequence;
    if (!s || job->borrowed)
        return;
    const bool unfinished = !gander_job_is_done(job) || job->first_picked == 0;
    const bool keeps = !job->status && s->settled && s->tokens.count >= FORK_GAIN;
    s->settled = min_size(s->settled, s->tokens.count);
    if (keeps && !is_recurrent(job->model))
        gander_prefix_adopt(s, MARK_LATEST);
    else if (keeps && (unfinished || may_be_repeated(job)))
        gander_prefix_adopt(s, MARK_REPLY);
    else
        gander_sequence_destroy(s);
    job->sequence = NULL;
    job->stop = 0;
}

gander_status gander_job_finish(gander_job *job, gander_error *error)
{
    gander_reply *reply = job->reply;
    const gander_status status = job->status;
    gander_speech_end(&job->speech, GANDER_FINISH_CANCELLED);
    if (job->sampler) {
        const double now = gander_now(), picked = job->first_picked > 0 ? job->first_picked : now;
        reply->prefill_seconds = picked - job->started - reply->encode_seconds;
        reply->decode_seconds = now - picked;
    }
    if (status && error)
        *error = job->error;
    gander_job_make_way(job);
    gander_speech_close(&job->speech);
    gander_sampler_destroy(job->sampler);
    gander_tokens_free(&job->text);
    free(job);
    return status;
}

gander_status gander_generate(gander_reply *reply, gander_sequence *sequence,
                              const gander_prompt *prompt, const gander_request *request,
                              gander_error *error)
{
    gander_job *job;
    TRY(gander_job_create(&job, reply, sequence->model, prompt, request, error));
    job->sequence = sequence;
    job->borrowed = true;
    while (!gander_job_is_done(job))
        gander_jobs_advance(&job, 1);
    return gander_job_finish(job, error);
}
