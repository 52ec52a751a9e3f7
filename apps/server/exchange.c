/* An exchange's memory, its failure, and its output. */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <openssl/rand.h>

#include "server.h"

#define REAL_DIGITS 9 /* give back any float */

static void *adopt(exchange *x, void *memory)
{
    if (!(x->kept_count & (x->kept_count - 1)))
        x->kept = (void **)reallocate((void *)x->kept, 2 * x->kept_count + 1, sizeof *x->kept);
    return x->kept[x->kept_count++] = memory;
}

void *keep(exchange *x, size_t count, size_t item_bytes)
{
    return memset(adopt(x, reallocate(NULL, count, item_bytes)), 0, count * item_bytes);
}

const char *keep_text(exchange *x, text *t)
{
    const char *kept = t->data ? adopt(x, t->data) : "";
    *t = (text){0};
    return kept;
}

static int put_json(const char *piece, size_t bytes, void *out)
{
    text_append(out, piece, bytes);
    return 0;
}

const char *keep_json(exchange *x, json_t *value)
{
    if (!value)
        return NULL;
    text dump = {0};
    json_dump_callback(value, put_json, &dump, JSON_COMPACT | JSON_ENCODE_ANY);
    json_decref(value);
    return keep_text(x, &dump);
}

void *keep_another(exchange *x, void *array, size_t *count, size_t item_bytes)
{
    char *items;
    memcpy((void *)&items, array, sizeof items);
    if (!(*count & (*count - 1))) {
        char *larger = keep(x, 2 * *count + 1, item_bytes);
        items = *count ? memcpy(larger, items, *count * item_bytes) : larger;
        memcpy(array, (void *)&items, sizeof items);
    }
    return items + (*count)++ * item_bytes;
}

const char *new_id(exchange *x, const char *prefix)
{
    unsigned char bytes[12] = {0};
    RAND_bytes(bytes, sizeof bytes);
    text id = {0};
    text_put(&id, prefix);
    for (size_t i = 0; i < sizeof bytes; i++)
        text_print(&id, "%02x", bytes[i]);
    return keep_text(x, &id);
}

const char *header(const exchange *x, const char *name)
{
    return MHD_lookup_connection_value(x->connection, MHD_HEADER_KIND, name);
}

void exchange_destroy(exchange *x)
{
    if (x->task.worker)
        task_withdraw(&x->task);
    else if (x->task.job)
        gander_job_finish(x->task.job, NULL);
    if (x->server->model)
        gander_prompt_release(&x->task.prompt, x->server->model);
    gander_tokens_free(&x->task.reply.tokens);
    for (size_t i = 0; i < x->part_count; i++)
        free(x->parts[i].text.data);
    while (x->kept_count)
        free(x->kept[--x->kept_count]);
    free((void *)x->kept);
    free(x->body.data);
    free(x->out.data);
    free(x->content.data);
    free(x->reasoning.data);
    json_decref(x->request);
    json_decref(x->tool_notes);
    json_decref(x->scores);
    free(x);
}

/* ---- Failures ---- */

static void note_failure(exchange *x, failure f, const char *format, va_list values)
{
    if (failed(x))
        return;
    x->failure = f;
    vsnprintf(x->failure.error.message, sizeof f.error.message, format, values);
}

void refuse_as(exchange *x, unsigned status, const char *code, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    note_failure(x, (failure){status, code}, format, values);
    va_end(values);
}

void refuse(exchange *x, const char *param, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    note_failure(x, (failure){MHD_HTTP_BAD_REQUEST, "invalid_request", param}, format, values);
    va_end(values);
}

/* Agents know a full context by the code or by these words, and then compact. */
static void refuse_as_too_long(exchange *x)
{
    const size_t context = x->server->context, count = x->task.prompt.tokens.count;
    const size_t tokens = count > context ? count : context + 1;
    refuse_as(x, MHD_HTTP_BAD_REQUEST, "context_length_exceeded",
              x->speaks_anthropic
                  ? "prompt is too long: %zu tokens > %zu maximum"
                  : "The request needs %zu tokens, but this model's maximum context "
                    "length is %zu tokens. Shorten the messages.",
              tokens, context);
}

void refuse_for(exchange *x, gander_status status, const gander_error *error)
{
    switch (status) {
    case GANDER_OK:
        return;
    case GANDER_CONTEXT_FULL:
        refuse_as_too_long(x);
        return;
    case GANDER_BAD_ARGUMENT:
    case GANDER_UNSUPPORTED:
    case GANDER_NOT_IMAGE:
    case GANDER_BAD_IMAGE:
        refuse(x, NULL, "%s", error->message);
        return;
    default:
        fail_with(error);
        refuse_as(x, MHD_HTTP_INTERNAL_SERVER_ERROR, "server_error", "%s", error->message);
    }
}

void refuse_as_busy(exchange *x)
{
    refuse_as(x, MHD_HTTP_TOO_MANY_REQUESTS, "rate_limit_exceeded",
              "the queue is full; try again shortly");
}

static const char *failure_type(const exchange *x)
{
    switch (x->failure.status) {
    case MHD_HTTP_UNAUTHORIZED:
        return "authentication_error";
    case MHD_HTTP_FORBIDDEN:
        return "permission_error";
    case MHD_HTTP_NOT_FOUND:
        return "not_found_error";
    case MHD_HTTP_CONTENT_TOO_LARGE:
        return "request_too_large";
    case MHD_HTTP_TOO_MANY_REQUESTS:
        return "rate_limit_error";
    default:
        return x->failure.status < MHD_HTTP_INTERNAL_SERVER_ERROR ? "invalid_request_error"
               : x->speaks_anthropic                              ? "api_error"
                                                                  : "server_error";
    }
}

json_t *failure_json(const exchange *x)
{
    json_t *message = path_json(x->failure.error.message); /* it may be cut inside a character */
    if (x->speaks_anthropic)
        return json_pack("{ss s{ss so}}", "type", "error", "error", "type", failure_type(x),
                         "message", message);
    return json_pack("{s{so ss ss? ss}}", "error", "message", message, "type", failure_type(x),
                     "param", x->failure.param, "code", x->failure.code);
}

/* ---- Output ---- */

void send_json(exchange *x, json_t *value)
{
    json_dump_callback(value, put_json, &x->out, JSON_COMPACT | JSON_REAL_PRECISION(REAL_DIGITS));
    json_decref(value);
}

void send_event(exchange *x, const char *name, json_t *value)
{
    if (name)
        text_print(&x->out, "event: %s\n", name);
    text_put(&x->out, "data: ");
    send_json(x, value);
    text_put(&x->out, "\n\n");
}
