/* From the worker's mail to a reply's parts, and so to a whole response or a stream. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

#include "server.h"

#define PING_SECONDS 5.0

/* ---- Scores ---- */

/* A token may be part of a character. */
static json_t *spelling_json(const char *spelling, size_t bytes)
{
    json_t *token = memchr(spelling, 0, bytes) ? NULL : json_stringn(spelling, bytes);
    if (token)
        return token;
    text escaped = {0};
    text_put(&escaped, "bytes:");
    for (size_t i = 0; i < bytes; i++)
        text_print(&escaped, "\\x%02x", (uint8_t)spelling[i]);
    token = json_string(escaped.data);
    free(escaped.data);
    return token;
}

static json_t *score_json(const exchange *x, gander_score score)
{
    size_t bytes;
    const char *spelling =
        gander_token_text(&bytes, gander_model_tokenizer(x->server->model), score.token);
    json_t *values = json_array();
    for (size_t i = 0; i < bytes; i++)
        json_array_append_new(values, json_integer((uint8_t)spelling[i]));
    return json_pack("{so sf so}", "token", spelling_json(spelling, bytes), "logprob",
                     (double)score.value, "bytes", values);
}

static void add_scores(exchange *x, const char *contents, size_t bytes)
{
    gander_score scores[1 + GANDER_MAX_LOGPROBS];
    memcpy(scores, contents, bytes);
    json_t *entry = score_json(x, *scores), *likeliest = json_array();
    for (size_t i = 1; i < bytes / sizeof *scores; i++)
        json_array_append_new(likeliest, score_json(x, scores[i]));
    json_object_set_new(entry, "top_logprobs", likeliest);
    json_array_append_new(x->scores, entry);
}

json_t *fresh_scores(exchange *x)
{
    json_t *fresh = json_array();
    while (x->sent_scores < json_array_size(x->scores))
        json_array_append(fresh, json_array_get(x->scores, x->sent_scores++));
    return fresh;
}

/* ---- Parts ---- */

static const dialect *hooks(const exchange *x)
{
    static const dialect none;
    return x->task.streams ? x->route->dialect : &none;
}

static void close_part(exchange *x)
{
    if (x->part_count && hooks(x)->close)
        hooks(x)->close(x, &x->parts[x->part_count - 1]);
}

static void open_part(exchange *x, gander_channel channel, const char *name, size_t bytes)
{
    close_part(x);
    text copy = {0};
    text_append(&copy, name, bytes);
    part *p = keep_another(x, (void *)&x->parts, &x->part_count, sizeof *p);
    *p = (part){channel, .name = keep_text(x, &copy), new_id(x, "")};
    text_put(&p->text, "");
    if (hooks(x)->open)
        hooks(x)->open(x, p);
}

static void read_letter(exchange *x, letter l, const char *contents)
{
    if (l.scores) {
        add_scores(x, contents, l.bytes);
    } else if (l.channel == GANDER_CALL_NAME) {
        open_part(x, GANDER_CALL_ARGUMENTS, contents, l.bytes);
    } else {
        if (!x->part_count || x->parts[x->part_count - 1].channel != l.channel)
            open_part(x, l.channel, "", 0);
        part *p = &x->parts[x->part_count - 1];
        text_append(&p->text, contents, l.bytes);
        if (hooks(x)->grow)
            hooks(x)->grow(x, p, json_stringn(contents, l.bytes));
    }
}

json_t *joined_parts(const exchange *x, gander_channel channel)
{
    text all = {0};
    for (const part *p = x->parts; x->part_count && p < x->parts + x->part_count; p++)
        if (p->channel == channel)
            text_append(&all, p->text.data, p->text.bytes);
    json_t *joined = json_stringn(all.data ? all.data : "", all.bytes);
    free(all.data);
    return joined;
}

/* With the token that ended it. */
size_t reply_tokens(const exchange *x)
{
    return x->task.reply.tokens.count + (x->task.reply.finish == GANDER_FINISH_END);
}

bool was_cut(const exchange *x)
{
    const gander_finish finish = x->task.reply.finish;
    return finish == GANDER_FINISH_MAX_TOKENS || finish == GANDER_FINISH_CONTEXT;
}

/* ---- Waiting ---- */

static bool client_has_gone(const exchange *x)
{
    const int socket =
        MHD_get_connection_info(x->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    return poll(&(struct pollfd){socket, POLLIN, 0}, 1, 0) > 0 &&
           recv(socket, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) <= 0;
}

/* Waits a moment for the worker. Sets `ended`, and perhaps the failure. */
static void collect(exchange *x)
{
    text mail = {0};
    const bool done = task_collect(&x->task, &mail);
    letter l;
    for (size_t at = 0; at < mail.bytes; at += sizeof l + l.bytes) {
        memcpy(&l, mail.data + at, sizeof l);
        read_letter(x, l, mail.data + at + sizeof l);
    }
    free(mail.data);
    x->ended = done;
    if (x->ended)
        refuse_for(x, x->task.status, &x->task.error);
    if (x->ended ? x->task.reply.finish == GANDER_FINISH_CANCELLED : client_has_gone(x)) {
        refuse_as(x, MHD_HTTP_SERVICE_UNAVAILABLE, "cancelled",
                  "the request was cancelled; send it again");
        x->ended = true;
    }
}

static void fill_stream(exchange *x)
{
    const dialect *d = x->route->dialect;
    const double start = gander_now();
    x->out.bytes = x->sent_bytes = 0;
    while (!x->out.bytes && !x->ended) {
        collect(x);
        if (!x->out.bytes && !x->ended && gander_now() - start > PING_SECONDS)
            d->ping(x);
    }
    if (failed(x)) {
        d->abort(x);
    } else if (x->ended) {
        close_part(x);
        d->end(x);
    }
}

ssize_t relay_stream(void *user, uint64_t position, char *buffer, size_t capacity)
{
    (void)position;
    exchange *x = user;
    if (x->sent_bytes == x->out.bytes && x->ended)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (x->sent_bytes == x->out.bytes)
        fill_stream(x);
    const size_t left = x->out.bytes - x->sent_bytes, bytes = left < capacity ? left : capacity;
    memcpy(buffer, x->out.data + x->sent_bytes, bytes);
    x->sent_bytes += bytes;
    return (ssize_t)bytes;
}

/* ---- Starting ---- */

static void start(exchange *x)
{
    server *s = x->server;
    task *t = &x->task;
    if (t->prompt.tokens.count >= s->context) {
        refuse_for(x, GANDER_CONTEXT_FULL, NULL);
        return;
    }
    const size_t room = s->context - t->prompt.tokens.count, asked = x->settings.max_tokens;
    x->settings.max_tokens = asked && asked < room ? asked : room;
    task_listen(t, &x->settings, x->wants_scores);
    refuse_for(x,
               gander_job_create(&t->job, &t->reply, s->model, &t->prompt, &x->settings, &t->error),
               &t->error);
    if (!failed(x) && !task_submit(t, &s->worker))
        refuse_as_busy(x);
}

void answer_by_generating(exchange *x)
{
    const dialect *d = x->route->dialect;
    x->id = new_id(x, d->id_prefix);
    x->created = time(NULL);
    x->scores = json_array();
    d->read(x);
    if (!failed(x))
        start(x);
    if (failed(x))
        return;
    if (x->task.streams) {
        x->content_type = "text/event-stream; charset=utf-8";
        d->begin(x);
        return;
    }
    while (!x->ended)
        collect(x);
    if (!failed(x))
        send_json(x, d->whole(x));
}
