/* Routes, bodies and responses, on libmicrohttpd with a thread for each connection. */
#include <stdlib.h>
#include <string.h>

#include "server.h"

#define MAX_CONNECTIONS 8192U
#define IDLE_SECONDS 120U
#define HEADER_BYTES ((size_t)128 << 10)
#define STREAM_BLOCK ((size_t)16 << 10)
#define STACK_BYTES ((size_t)8 << 20)
#define ALL_BODIES_BYTES ((size_t)1 << 30)

#define PAGE_POLICY                                                                              \
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; " \
    "connect-src 'self'; frame-ancestors 'none'"

static const route routes[] = {
    {"POST", "/v1/chat/completions", answer_by_generating, NEEDS_DECODER, &chat_dialect},
    {"POST", "/v1/completions", answer_by_generating, NEEDS_DECODER, &completions_dialect},
    {"POST", "/v1/responses", answer_by_generating, NEEDS_DECODER, &responses_dialect},
    {"POST", "/v1/messages", answer_by_generating, NEEDS_DECODER, &anthropic_dialect},
    {"POST", "/v1/messages/count_tokens", answer_token_count, NEEDS_DECODER},
    {"POST", "/v1/embeddings", answer_embeddings, NEEDS_ENCODER},
    {"GET", "/v1/models", answer_models, NEEDS_KEY},
    {"GET", "/v1/models/*", answer_model, NEEDS_KEY},
    {"GET", "/metrics", answer_metrics, NEEDS_KEY},
    {"GET", "/health", answer_health, NEEDS_NOTHING},
    {"GET", "/", answer_page, NEEDS_NOTHING},
};

/* A base URL may have been given with or without its /v1. */
static const char *without_version(const char *path)
{
    while (!strncmp(path, "/v1/", strlen("/v1/")))
        path += strlen("/v1");
    return path;
}

static const route *find_route(const char *path)
{
    for (const route *r = routes; r < routes + COUNT_OF(routes); r++) {
        const char *own = without_version(r->path);
        const size_t fixed = strcspn(own, "*");
        if (!strncmp(without_version(path), own, fixed + !own[fixed]))
            return r;
    }
    return NULL;
}

/* ---- Before the body ---- */

static void refuse_as_too_large(exchange *x)
{
    refuse_as(x, MHD_HTTP_CONTENT_TOO_LARGE, "request_too_large",
              "the body is over %zu MiB; send less", MAX_BODY_BYTES >> 20);
}

static bool is_preflight(const char *method) { return !strcmp(method, MHD_HTTP_METHOD_OPTIONS); }

static void screen(exchange *x, const char *method)
{
    const server *s = x->server;
    const route *r = x->route;
    guard(x, (!r || r->needs != NEEDS_NOTHING) && !is_preflight(method));
    if (s->draining)
        refuse_as(x, MHD_HTTP_SERVICE_UNAVAILABLE, "shutting_down", "the server is shutting down");
    if (!r) {
        refuse_as(x, MHD_HTTP_NOT_FOUND, "not_found", "there is no such path");
        return;
    }
    if (strcmp(strcmp(method, "HEAD") ? method : "GET", r->method) != 0 && !is_preflight(method))
        refuse_as(x, MHD_HTTP_METHOD_NOT_ALLOWED, "wrong_method", "%s takes %s", r->path,
                  r->method);
    if (r->needs == NEEDS_DECODER && !s->model)
        refuse(x, "model", "%s is an encoder, which writes no text; use /v1/embeddings", s->name);
    if (r->needs == NEEDS_ENCODER && !s->encoder)
        refuse(x, "model", "%s is a language model; serve an encoder for embeddings", s->name);
}

static exchange *open_exchange(server *s, struct MHD_Connection *connection, const char *path,
                               const char *method)
{
    exchange *x = reallocate(NULL, 1, sizeof *x);
    *x = (exchange){s, connection, find_route(path), .content_type = "application/json",
                    .task.arrived = gander_now()};
    s->exchanges++;
    x->speaks_anthropic =
        !strncmp(without_version(path), "/messages", strlen("/messages")) ||
        (header(x, "anthropic-version") && !(x->route && x->route->needs >= NEEDS_DECODER));
    screen(x, method);
    return x;
}

/* A refused body is read and dropped, or a client that is still sending would miss the answer. But
 * one that has asked first, or that would take long, is answered at once. */
static bool refuses_at_once(exchange *x)
{
    const char *length = header(x, MHD_HTTP_HEADER_CONTENT_LENGTH);
    const size_t bytes = length ? strtoull(length, NULL, 10) : 0;
    if (bytes > MAX_BODY_BYTES)
        refuse_as_too_large(x);
    return failed(x) && (header(x, MHD_HTTP_HEADER_EXPECT) || bytes > 4 * MAX_BODY_BYTES);
}

static void receive(exchange *x, const char *data, size_t bytes)
{
    if (x->body.bytes + bytes > MAX_BODY_BYTES)
        refuse_as_too_large(x);
    if (failed(x))
        return;
    x->received_bytes += bytes;
    if (atomic_fetch_add(&x->server->body_bytes, bytes) + bytes > ALL_BODIES_BYTES)
        refuse_as_busy(x);
    text_append(&x->body, data, bytes);
}

/* ---- After it ---- */

static void add_headers(struct MHD_Response *response, const exchange *x)
{
    const unsigned status = x->failure.status;
    const char *wanted = header(x, "Access-Control-Request-Headers");
    const bool shares = is_allowed_origin(x);
    const char *const headers[][2] = {
        {MHD_HTTP_HEADER_CONTENT_TYPE, x->content_type},
        {MHD_HTTP_HEADER_CACHE_CONTROL, "no-store"},
        {"X-Content-Type-Options", "nosniff"},
        {"X-Accel-Buffering", x->task.streams ? "no" : NULL},
        {"Content-Security-Policy",
         x->route && x->route->answer == answer_page ? PAGE_POLICY : NULL},
        {MHD_HTTP_HEADER_RETRY_AFTER, status == MHD_HTTP_TOO_MANY_REQUESTS ? "1" : NULL},
        {MHD_HTTP_HEADER_WWW_AUTHENTICATE, status == MHD_HTTP_UNAUTHORIZED ? "Bearer" : NULL},
        {MHD_HTTP_HEADER_ALLOW,
         x->route && status == MHD_HTTP_METHOD_NOT_ALLOWED ? x->route->method : NULL},
        {"Access-Control-Allow-Origin", shares ? header(x, MHD_HTTP_HEADER_ORIGIN) : NULL},
        {"Access-Control-Allow-Headers", shares ? wanted : NULL},
    };
    for (size_t i = 0; i < COUNT_OF(headers); i++)
        if (headers[i][1])
            MHD_add_response_header(response, headers[i][0], headers[i][1]);
}

static enum MHD_Result respond(exchange *x)
{
    if (failed(x))
        send_json(x, failure_json(x));
    struct MHD_Response *response =
        x->task.streams && !failed(x)
            ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK, relay_stream, x,
                                                NULL)
            : MHD_create_response_from_buffer(x->out.bytes, x->out.data, MHD_RESPMEM_PERSISTENT);
    if (!response)
        return MHD_NO;
    add_headers(response, x);
    const enum MHD_Result result =
        MHD_queue_response(x->connection, failed(x) ? x->failure.status : MHD_HTTP_OK, response);
    MHD_destroy_response(response);
    return result;
}

/* The time that an answer takes is not the client's idleness. Setting a limit anew restarts it. */
static void answer(exchange *x)
{
    if (x->route->needs >= NEEDS_DECODER)
        parse_body(x);
    MHD_set_connection_option(x->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    if (!failed(x))
        x->route->answer(x);
    MHD_set_connection_option(x->connection, MHD_CONNECTION_OPTION_TIMEOUT, IDLE_SECONDS);
}

static enum MHD_Result on_request(void *s, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *data,
                                  size_t *bytes, void **state)
{
    (void)version;
    exchange *x = *state;
    if (!x) {
        *state = x = open_exchange(s, connection, path, method);
        return refuses_at_once(x) ? respond(x) : MHD_YES;
    }
    if (*bytes) {
        receive(x, data, *bytes);
        *bytes = 0;
        return MHD_YES;
    }
    if (!failed(x) && !is_preflight(method))
        answer(x);
    return respond(x);
}

/* Nothing that a client wrote goes into the log. */
static void log_exchange(const exchange *x)
{
    const gander_reply *r = &x->task.reply;
    const double seconds = gander_now() - x->task.arrived;
    if (!x->route || x->route->needs < NEEDS_DECODER)
        return;
    if (failed(x))
        fprintf(stderr, "%s %u %s\n", x->route->path, x->failure.status, x->failure.code);
    else if (!x->ended)
        fprintf(stderr, "%s %s in %.2f s\n", x->route->path, x->task.worker ? "cancelled" : "200",
                seconds);
    else
        fprintf(stderr, "%s 200 in %.2f s: %zu prompt tokens, %zu cached; wrote %zu\n",
                x->route->path, seconds, x->task.prompt.tokens.count, r->cached_tokens,
                r->tokens.count);
}

static void on_completed(void *user, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode why)
{
    (void)connection, (void)why;
    server *s = user;
    exchange *x = *state;
    if (!x)
        return;
    log_exchange(x);
    s->body_bytes -= x->received_bytes;
    exchange_destroy(x);
    *state = NULL;
    s->exchanges--;
}

struct MHD_Daemon *http_start(server *s, int socket)
{
    return MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
        on_request, s, MHD_OPTION_LISTEN_SOCKET, socket, MHD_OPTION_NOTIFY_COMPLETED, on_completed,
        s, MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS, MHD_OPTION_CONNECTION_TIMEOUT,
        IDLE_SECONDS, MHD_OPTION_CONNECTION_MEMORY_LIMIT, HEADER_BYTES,
        MHD_OPTION_THREAD_STACK_SIZE, STACK_BYTES, MHD_OPTION_END);
}
