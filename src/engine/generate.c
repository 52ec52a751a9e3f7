/* One reply: read what is new in the prompt, then sample and stream until something ends it. */
#include <string.h>

#include "engine/model.h"
#include "text/bpe.h"
#include "text/stream.h"
#include "text/utf8.h"

typedef struct {
    gander_model *model;
    gander_sequence *sequence;
    const gander_request *request;
    gander_reply *reply;
    gander_reading reading;
    gander_sampler *sampler;
    gander_token token; /* the latest pick */

    gander_stream stream;
    gander_channel channel;
    gander_token think_end;
    bool after_thought; /* the blank line that follows it is not part of the answer */
} generation;

static bool cancelled(const generation *g)
{
    if (g->request->cancelled && g->request->cancelled(g->request->user))
        g->reply->finish = GANDER_FINISH_CANCELLED;
    return g->reply->finish == GANDER_FINISH_CANCELLED;
}

/* In equal steps, since a short last one would read all the weights for little work. */
static gander_status read_up_to(generation *g, const gander_tokens *prompt, size_t end,
                                gander_error *error)
{
    for (size_t at; (at = g->sequence->tokens.count) < end && !cancelled(g);) {
        size_t count = div_up(end - at, div_up(end - at, GANDER_STEP_ROWS));
        const bool picks = at + count == prompt->count;
        gander_step_item item = {g->sequence, prompt->ids + at, count, .logit_rows = picks,
                                 .sampler = picks ? g->sampler : NULL};
        TRY(gander_step(g->model, &item, 1, error));
        g->token = item.token;
    }
    return GANDER_OK;
}

static gander_status prefill(generation *g, const gander_prompt *prompt, gander_error *error)
{
    gander_sequence *s = g->sequence;
    const gander_tokens *wanted = &prompt->tokens;
    g->reading = gander_prefix_resume(s, prompt);
    g->reply->cached_tokens = s->tokens.count;
    if (g->request->one_off)
        s->settled = 0;
    mark_kind kind;
    for (size_t stop; s->settled && (stop = gander_prefix_next_stop(&kind, &g->reading, s));) {
        TRY(read_up_to(g, wanted, stop, error));
        if (s->tokens.count < stop)
            break;
        gander_prefix_mark(s, kind);
    }
    return read_up_to(g, wanted, wanted->count, error);
}

static void emit(void *user, const char *text, size_t bytes)
{
    const generation *g = user;
    if (g->request->on_text)
        g->request->on_text(g->request->user, g->channel, text, bytes);
}

static void enter_channel(generation *g, gander_channel channel)
{
    gander_stream_finish(&g->stream);
    g->channel = channel;
    g->stream = (gander_stream){
        g->request->stop, channel == GANDER_ANSWER ? g->request->stop_count : 0, emit, .user = g};
}

static bool stream_token(generation *g, gander_token token)
{
    if (g->channel == GANDER_REASONING && token == g->think_end) {
        enter_channel(g, GANDER_ANSWER);
        g->after_thought = true;
        return true;
    }
    size_t bytes;
    const char *text = gander_token_text(&bytes, g->model->voice.tokenizer, token);
    for (; g->after_thought && bytes && *text == '\n'; bytes--)
        text++;
    g->after_thought &= !bytes;
    return gander_stream_write(&g->stream, text, bytes);
}

/* Adds a token to the reply, which that may end. */
static gander_status take(generation *g, gander_token token, gander_error *error)
{
    gander_reply *reply = g->reply;
    if (!gander_tokens_append(&reply->tokens, &token, 1) || !stream_token(g, token))
        return gander_out_of_memory(error);
    if (g->stream.stopped)
        reply->finish = GANDER_FINISH_STOP_STRING;
    else if (reply->tokens.count == g->request->max_tokens)
        reply->finish = GANDER_FINISH_MAX_TOKENS;
    return GANDER_OK;
}

static bool may_end_stop_string(const generation *g, gander_token token)
{
    size_t bytes;
    const char *text = gander_token_text(&bytes, g->model->voice.tokenizer, token);
    for (size_t i = 0; i < g->request->stop_count; i++) {
        const char *stop = g->request->stop[i];
        if (bytes && memchr(text, stop[strlen(stop) - 1], bytes))
            return true;
    }
    return false;
}

/* No draft can be the reply's last token. So the sequence ends as it would without them, and the
 * next turn finds as much of its prompt there. */
static size_t draft(const generation *g, gander_token *tokens)
{
    const size_t limit = g->request->max_tokens;
    const size_t most = limit ? limit - g->reply->tokens.count - 1 : GANDER_MAX_DRAFTS;
    const size_t count = gander_draft(tokens, most, g->sequence, g->sampler);
    for (size_t i = 0; i < count; i++)
        if (may_end_stop_string(g, tokens[1 + i]))
            return i;
    return count;
}

static gander_status decode(generation *g, gander_error *error)
{
    gander_reply *reply = g->reply;
    while (!gander_end_tokens_have(&g->model->voice.ends, g->token)) {
        TRY(take(g, g->token, error));
        if (reply->finish == GANDER_FINISH_END &&
            g->sequence->tokens.count == g->model->info.context)
            reply->finish = GANDER_FINISH_CONTEXT;
        if (reply->finish != GANDER_FINISH_END || cancelled(g))
            break;

        gander_token tokens[1 + GANDER_MAX_DRAFTS] = {g->token};
        const size_t drafts = draft(g, tokens);
        gander_step_item item = {g->sequence,           tokens,          1 + drafts, 1 + drafts,
                                 .sampler = g->sampler, .drafts = drafts};
        TRY(gander_step(g->model, &item, 1, error));
        g->token = item.token;
        reply->decode_steps += 1 + item.accepted;
        reply->drafted += drafts;
        reply->accepted += item.accepted;
        for (size_t i = 1; i <= item.accepted && reply->finish == GANDER_FINISH_END; i++)
            TRY(take(g, tokens[i], error));
        if (reply->finish != GANDER_FINISH_END)
            break;
    }
    return GANDER_OK;
}

static gander_status validate(const gander_model *model, const gander_prompt *prompt,
                              const gander_request *request, gander_error *error)
{
    TRY(gander_tokenizer_require(model->voice.tokenizer, error));
    if (!prompt->tokens.count)
        return gander_fail(error, GANDER_BAD_ARGUMENT, "the prompt is empty; give some text");
    for (size_t i = 0; i < request->stop_count; i++)
        if (!*request->stop[i] ||
            gander_utf8_require(request->stop[i], strlen(request->stop[i]), NULL))
            return gander_fail(error, GANDER_BAD_ARGUMENT,
                               "a stop string is empty or not UTF-8; give some text");
    return gander_require_context(model, prompt->tokens.count, error);
}

gander_status gander_generate(gander_reply *reply, gander_sequence *sequence,
                              const gander_prompt *prompt, const gander_request *request,
                              gander_error *error)
{
    gander_model *model = sequence->model;
    gander_sampler *sampler;
    *reply = (gander_reply){.tokens = {reply->tokens.ids, 0, reply->tokens.capacity}};
    TRY(validate(model, prompt, request, error));
    TRY(gander_sampler_create(&sampler, model, &request->sampling, prompt->tokens.ids,
                              prompt->tokens.count, error));
    generation g = {model,
                    sequence,
                    request,
                    reply,
                    .sampler = sampler,
                    .think_end = gander_tokenizer_find(model->voice.tokenizer, "</think>")};
    enter_channel(&g, prompt->thinking ? GANDER_REASONING : GANDER_ANSWER);

    double start = gander_now();
    gander_status status = prefill(&g, prompt, error);
    reply->prefill_seconds = gander_now() - start;
    if (!status && reply->finish != GANDER_FINISH_CANCELLED)
        status = decode(&g, error);
    reply->decode_seconds = gander_now() - start - reply->prefill_seconds;
    /* A state is only known to be sound once it has given logits. */
    if (status == GANDER_NOT_FINITE || status == GANDER_DEVICE)
        gander_prefix_forget(model, g.reading.turn);
    gander_stream_finish(&g.stream);
    gander_sampler_destroy(sampler);
    return status;
}
