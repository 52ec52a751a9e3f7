/* One request on its way: it reads what is new in its prompt, and then writes. */
#pragma once

#include "engine/model.h"
#include "engine/speech.h"

struct gander_job {
    gander_model *model;
    const gander_prompt *prompt;
    gander_request request;
    gander_reply *reply;
    gander_speech speech;
    gander_status status;
    gander_error error;

    gander_sequence *sequence; /* NULL until it starts, and after it has made way */
    bool borrowed;             /* the sequence is the caller's */
    gander_sampler *sampler;
    gander_tokens text; /* the prompt, and then the reply */
    gander_reading reading;
    size_t stop; /* of this stretch of reading */
    bool marks_stop;
    mark_kind stop_kind;
    uint64_t marks_seen; /* how many had been made when it last looked */

    size_t starved_at; /* its place in line when memory ran out; it waits to move up. 0: never */
    double started, first_picked;
    gander_token rows[1 + GANDER_MAX_DRAFTS]; /* of its next step, while it writes */
};

static inline size_t job_length(const gander_job *job) { return job->sequence->tokens.count; }

/* Only its last pick is unread. */
static inline bool job_writes(const gander_job *job)
{
    return job->sequence && job->reply->tokens.count && job_length(job) + 1 == job->text.count;
}

/* Starts it, or takes it as far as the marks that others have made since. */
gander_status gander_job_catch_up(gander_job *job);
/* Its stretch will end no later than where another prompt parts from it. */
void gander_job_part_at(gander_job *job, size_t length);
/* After a step that it was in. */
void gander_job_note(gander_job *job, const gander_step_item *item);
void gander_job_fail(gander_job *job, gander_status status);
/* Hands its sequence to the cache. It will read again whatever is gone when it goes on. */
void gander_job_make_way(gander_job *job);
