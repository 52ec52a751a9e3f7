#include "engine/speech.h"

#include <math.h>
#include <string.h>

#include "engine/model.h"
#include "text/bpe.h"
#include "text/utf8.h"

#define BARRED (-INFINITY)
#define MAX_BIAS 100
#define THOUGHT_CLOSING "\n</think>\n\n"

/* ---- Text ---- */

static void emit(void *user, gander_channel channel, const char *text, size_t bytes)
{
    const gander_speech *s = user;
    s->reply->calls += channel == GANDER_CALL_NAME;
    if (s->request->on_text)
        s->request->on_text(s->request->user, channel, text, bytes);
}

static void sort_text(void *user, const char *text, size_t bytes)
{
    gander_speech *s = user;
    if (json_array_size(s->tools))
        gander_calls_write(&s->calls, s->channel, text, bytes);
    else
        emit(s, s->channel, text, bytes);
}

static void enter_channel(gander_speech *s, gander_channel channel)
{
    gander_stream_finish(&s->stream);
    s->channel = channel;
    s->stream = (gander_stream){
        s->request->stop, channel == GANDER_ANSWER ? s->request->stop_count : 0, sort_text, s};
}

static void fail(gander_speech *s, gander_status status, const char *why)
{
    s->ended = true;
    s->status = status;
    s->failure = why;
}

void gander_speech_end(gander_speech *s, gander_finish finish)
{
    if (s->ended)
        return;
    s->ended = true;
    s->reply->finish = finish;
    s->reply->stop_index = s->stream.stop_index;
    gander_stream_finish(&s->stream);
    if (!gander_calls_finish(&s->calls, finish == GANDER_FINISH_END))
        fail(s, GANDER_NO_MEMORY, "out of memory");
}

/* ---- What may come next ---- */

static bool is_end(const gander_speech *s, gander_token token)
{
    return gander_end_tokens_have(&s->model->voice.ends, token);
}

static gander_token forced(const gander_speech *s)
{
    return s->closed < s->closing.count ? s->closing.ids[s->closed] : NO_TOKEN;
}

static bool is_formed(const gander_speech *s) { return s->form && s->channel == GANDER_ANSWER; }

static bool may_end(const gander_speech *s)
{
    return s->reply->tokens.count >= s->request->min_tokens && !s->owes_answer &&
           (!s->form || (is_formed(s) && gander_form_may_end(s->form)));
}

/* Inside a string, a form would take any control token for its text. */
static bool is_stray_control(const gander_speech *s, gander_token token)
{
    const gander_tokenizer *tokenizer = s->model->voice.tokenizer;
    const gander_vocabulary *tables = gander_tokenizer_tables(tokenizer);
    for (size_t i = 0; i < tables->header->added; i++)
        if (tables->added[i].id == token && tables->added[i].control)
            return token != gander_tokenizer_find(tokenizer, CALL_OPENER) &&
                   token != gander_tokenizer_find(tokenizer, CALL_CLOSER);
    return false;
}

static bool allows(void *user, gander_token token)
{
    const gander_speech *s = user;
    if (forced(s) != NO_TOKEN)
        return token == forced(s);
    if (is_end(s, token))
        return may_end(s);
    size_t bytes;
    const char *text = gander_token_text(&bytes, s->model->voice.tokenizer, token);
    return !is_formed(s) ||
           (!is_stray_control(s, token) && gander_form_allows(s->form, text, bytes));
}

static void mask(void *user, float *logits)
{
    const gander_speech *s = user;
    const gander_voice *voice = &s->model->voice;
    const gander_vocabulary *tables = gander_tokenizer_tables(voice->tokenizer);
    const size_t count = s->model->info.vocabulary;
    float ends[COUNT_OF(voice->ends.ids)];
    for (size_t i = 0; i < voice->ends.count; i++)
        ends[i] = (size_t)voice->ends.ids[i] < count ? logits[voice->ends.ids[i]] : 0;

    if (forced(s) == NO_TOKEN && is_formed(s))
        gander_form_mask(logits, count, s->form, voice->tokenizer);
    for (size_t i = 0, only = (size_t)forced(s); only < count && i < count; i++)
        logits[i] = i == only ? logits[i] : BARRED;
    for (size_t i = 0; i < tables->header->added; i++)
        if ((size_t)tables->added[i].id < count && !allows(user, tables->added[i].id))
            logits[tables->added[i].id] = BARRED;
    for (size_t i = 0; i < voice->ends.count; i++)
        if ((size_t)voice->ends.ids[i] < count)
            logits[voice->ends.ids[i]] = allows(user, voice->ends.ids[i]) ? ends[i] : BARRED;
}

/* A pick that needs no check may be made on a device. */
static void update_guide(gander_speech *s)
{
    s->guide.allows = s->form || forced(s) != NO_TOKEN || !may_end(s) ? allows : NULL;
}

/* ---- Scores ---- */

static void look(void *user, float *logits)
{
    gander_speech *s = user;
    for (size_t i = 0; i < s->request->bias_count; i++)
        logits[s->request->biases[i].token] += s->request->biases[i].value;
    if (!s->request->on_token)
        return;
    const gander_row row = {logits, s->model->files.processors.cpu.pool};
    s->logits = logits;
    s->log_total = gander_urn_score(s->scores + 1, s->request->top_logprobs, s->urn, &row);
}

/* ---- Picks ---- */

/* A form starts after the blank line, so that is forced too. */
static void leave_thought(gander_speech *s)
{
    enter_channel(s, GANDER_ANSWER);
    s->after_thought = true;
    if (s->form && !s->owes_answer)
        for (s->closed = 1; s->closing.ids[s->closed - 1] != s->think_end;)
            s->closed++;
}

static void say(gander_speech *s, gander_token token, bool was_forced)
{
    size_t bytes;
    const char *text = gander_token_text(&bytes, s->model->voice.tokenizer, token);
    if (is_formed(s) && !was_forced && !gander_form_advance(s->form, text, bytes)) {
        fail(s, GANDER_UNSUPPORTED, "the model has no token that the schema allows next");
        return;
    }
    for (; s->after_thought && bytes && *text == '\n'; bytes--)
        text++;
    s->after_thought &= !bytes;
    s->owes_answer &= s->channel == GANDER_REASONING || !bytes;
    if (s->request->on_token) {
        s->scores[0] = (gander_score){token, s->logits[token] - s->log_total};
        s->request->on_token(s->request->user, s->after_thought ? GANDER_REASONING : s->channel,
                             s->scores, 1 + s->request->top_logprobs);
    }
    if (s->channel == GANDER_REASONING && token == s->think_end)
        leave_thought(s);
    else if (!gander_stream_write(&s->stream, text, bytes))
        fail(s, GANDER_NO_MEMORY, "out of memory");
}

static void check_limits(gander_speech *s)
{
    const gander_request *request = s->request;
    const gander_reply *reply = s->reply;
    if (s->stream.stopped)
        gander_speech_end(s, GANDER_FINISH_STOP_STRING);
    else if (request->one_call && s->calls.count)
        gander_speech_end(s, GANDER_FINISH_END);
    else if (reply->tokens.count == request->max_tokens)
        gander_speech_end(s, GANDER_FINISH_MAX_TOKENS);
    else if (reply->tokens.count > s->room)
        gander_speech_end(s, GANDER_FINISH_CONTEXT);
    if (s->channel == GANDER_REASONING && reply->tokens.count == request->thinking_tokens) {
        s->closed = 0;
        s->owes_answer = true;
    }
}

static bool take(void *user, gander_token token)
{
    gander_speech *s = user;
    const bool was_forced = forced(s) != NO_TOKEN;
    if (is_end(s, token)) {
        gander_speech_end(s, GANDER_FINISH_END);
    } else if (!gander_tokens_append(&s->reply->tokens, &token, 1)) {
        fail(s, GANDER_NO_MEMORY, "out of memory");
    } else {
        s->closed += was_forced;
        s->reply->reasoning_tokens += s->channel == GANDER_REASONING;
        say(s, token, was_forced);
        check_limits(s);
        update_guide(s);
    }
    return !s->ended;
}

/* ---- Opening ---- */

static gander_status check_request(const gander_model *model, const gander_request *r,
                                   gander_error *error)
{
    TRY(gander_sampling_check(&r->sampling, error));
    for (size_t i = 0; i < r->stop_count; i++)
        REQUIRE(*r->stop[i] && !gander_utf8_require(r->stop[i], strlen(r->stop[i]), NULL),
                "a stop string is empty or not UTF-8; give some text");
    for (const gander_score *bias = r->biases; r->bias_count && bias < r->biases + r->bias_count;
         bias++)
        REQUIRE((size_t)bias->token < model->info.vocabulary && fabsf(bias->value) <= MAX_BIAS,
                "a bias needs a token below %zu, and a value from -%d to %d",
                model->info.vocabulary, MAX_BIAS, MAX_BIAS);
    REQUIRE_WITHIN("top_logprobs", r->top_logprobs, 0,
                   min_size(GANDER_MAX_LOGPROBS, model->info.vocabulary));
    REQUIRE(r->tool_count || r->tool_choice != GANDER_MUST_CALL,
            "a call is required, but there is no tool");
    return GANDER_OK;
}

static gander_status compile_form(gander_speech *s, gander_error *error)
{
    const gander_request *r = s->request;
    bool needed = r->schema || (r->tool_count && r->tool_choice != GANDER_MAY_CALL);
    for (size_t i = 0; i < r->tool_count; i++)
        needed |= r->tools[i].strict;
    if (!needed)
        return GANDER_OK;
    json_t *schema = r->schema ? gander_json_read(r->schema, strlen(r->schema)) : NULL;
    REQUIRE(schema || !r->schema, "the schema is not JSON");
    const gander_form_spec spec = {schema, s->tools, r->tool_choice == GANDER_MUST_CALL,
                                   r->one_call};
    const gander_status status = gander_form_create(&s->form, &spec, error);
    json_decref(schema);
    return status;
}

gander_status gander_speech_open(gander_speech *s, gander_reply *reply, const gander_model *model,
                                 const gander_prompt *prompt, const gander_request *request,
                                 gander_error *error)
{
    const gander_tokenizer *tokenizer = model->voice.tokenizer;
    *s = (gander_speech){
        model,
        request,
        reply,
        model->info.context - prompt->tokens.count,
        {request->on_token || request->bias_count ? look : NULL, NULL, mask, take, s},
        .think_end = gander_tokenizer_find(tokenizer, "</think>")};
    TRY(check_request(model, request, error));
    if (request->on_token &&
        !(s->urn = gander_urn_create(&model->files.processors.cpu.kernels, model->info.vocabulary)))
        return gander_out_of_memory(error);
    if (request->tool_count && request->tool_choice != GANDER_NO_CALL)
        TRY(gander_tools_read(&s->tools, request->tools, request->tool_count, error));
    TRY(compile_form(s, error));
    if (prompt->thinking && s->think_end != NO_TOKEN)
        TRY(gander_tokenize(&s->closing, tokenizer, THOUGHT_CLOSING, strlen(THOUGHT_CLOSING),
                            GANDER_PARSE_CONTROL, error));
    s->closed = s->closing.count;
    s->calls = (gander_calls){s->tools, request->one_call, !s->form, emit, s};
    enter_channel(s, prompt->thinking ? GANDER_REASONING : GANDER_ANSWER);
    update_guide(s);
    return GANDER_OK;
}

void gander_speech_close(gander_speech *s)
{
    gander_stream_finish(&s->stream);
    gander_calls_finish(&s->calls, false);
    gander_form_destroy(s->form);
    gander_urn_destroy(s->urn);
    gander_tokens_free(&s->closing);
    json_decref(s->tools);
}
