/* A reply as it is picked: which tokens may come next, where their text goes, and when it ends. */
#pragma once

#include "engine/draw.h"
#include "engine/sampler.h"
#include "text/calls.h"
#include "text/form.h"
#include "text/stream.h"

typedef struct {
    const gander_model *model;
    const gander_request *request;
    gander_reply *reply;
    size_t room; /* for tokens in the context */
    gander_guide guide;
    bool ended;
    gander_status status; /* why, if it failed */
    const char *failure;

    gander_channel channel;
    gander_token think_end;
    gander_tokens closing; /* of a think block that has used its budget */
    size_t closed;         /* how many of them are said; the rest are forced */
    bool after_thought;    /* the blank line that follows it is not part of the answer */
    bool owes_answer;      /* its thought was cut short */

    gander_stream stream;
    json_t *tools;
    gander_calls calls;
    gander_form *form;

    gander_urn *urn;     /* if picks are scored */
    const float *logits; /* of the pick that is being made */
    float log_total;
    gander_score scores[1 + GANDER_MAX_LOGPROBS];
} gander_speech;

/* It must not move, and must be closed even when this fails. */
gander_status gander_speech_open(gander_speech *speech, gander_reply *reply,
                                 const gander_model *model, const gander_prompt *prompt,
                                 const gander_request *request, gander_error *error);
/* Ends it, if it has not ended, and emits the text that was held back. */
void gander_speech_end(gander_speech *speech, gander_finish finish);
void gander_speech_close(gander_speech *speech);
