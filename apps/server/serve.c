/* gander serve: from the socket and the model to the last request. */
#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "server.h"

#define SPARE_PAGES 2 /* for a last page that is shared, and copied */

/* SIGTERM lets the requests under way finish. A second, or Ctrl-C, cancels them. */
static atomic_int signals;

static void on_signal(int number) { signals += number == SIGTERM ? 1 : 2; }

static bool is_loopback(const struct addrinfo *a)
{
    if (a->ai_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)a->ai_addr)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)a->ai_addr)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static int bind_to(int *listener, server *s, const struct addrinfo *address)
{
    const arguments *args = s->args;
    s->on_loopback = is_loopback(address);
    if (!s->on_loopback && !s->api_key && !args->no_auth)
        return misuse("other machines can reach %s; give --api-key, or --no-auth to let anyone in",
                      args->host);
    if ((*listener = socket(address->ai_family, SOCK_STREAM, 0)) < 0 ||
        setsockopt(*listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        bind(*listener, address->ai_addr, address->ai_addrlen))
        return fail("cannot listen on %s port %zu: %s; choose another with --host or --port",
                    args->host, args->port, strerror(errno));
    return EXIT_SUCCESS;
}

/* Before the model is loaded, which may take long. Of a name's addresses, IPv4 is preferred. */
static int claim_port(int *listener, server *s)
{
    char port[8];
    snprintf(port, sizeof port, "%zu", s->args->port);
    struct addrinfo *found;
    const int problem =
        getaddrinfo(s->args->host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (problem)
        return misuse("cannot listen on '%s': %s", s->args->host, gai_strerror(problem));
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    const int status = bind_to(listener, s, chosen->ai_family == AF_INET ? chosen : found);
    freeaddrinfo(found);
    return status;
}

/* What one request can reach when it has the whole budget. */
static size_t usable_context(const gander_model_info *info)
{
    const uint64_t taken =
        info->state_bytes + SPARE_PAGES * GANDER_PAGE_TOKENS * info->kv_bytes_per_token;
    if (taken >= info->budget_bytes)
        return 0;
    const uint64_t tokens = info->kv_bytes_per_token
                                ? (info->budget_bytes - taken) / info->kv_bytes_per_token
                                : UINT64_MAX;
    return tokens < info->context ? tokens : info->context;
}

static int open_model(server *s)
{
    const arguments *args = s->args;
    gander_error error;
    gander_status status = gander_model_open(&s->model, args->model, &args->options, &error);
    if (status == GANDER_UNSUPPORTED &&
        !gander_model_describe(&s->info, args->model, &args->options, &error) && s->info.encoder)
        status = gander_encoder_open(&s->encoder, args->model, &args->options, &error);
    if (status)
        return fail_with(&error);
    if (s->encoder) {
        s->encoder_info = gander_encoder_get_info(s->encoder);
        s->context = s->encoder_info.text_tokens;
        return EXIT_SUCCESS;
    }
    s->info = gander_model_get_info(s->model);
    s->thinks = args->think || (!args->no_think && gander_model_thinks_by_default(s->model));
    if (!gander_model_tokenizer(s->model))
        return fail("the model has no tokenizer.json; download the whole model");
    if (!(s->context = usable_context(&s->info)))
        return fail("there is too little memory for a request; raise --cache-memory");
    return EXIT_SUCCESS;
}

static void announce(const server *s, int listener)
{
    struct sockaddr_storage address;
    socklen_t bytes = sizeof address;
    char port[NI_MAXSERV] = "";
    if (!getsockname(listener, (struct sockaddr *)&address, &bytes))
        getnameinfo((struct sockaddr *)&address, bytes, NULL, 0, port, sizeof port, NI_NUMERICSERV);
    text url = {0};
    text_print(&url, strchr(s->args->host, ':') ? "http://[%s]:%s" : "http://%s:%s", s->args->host,
               port);
    if (s->args->json)
        print_json(json_pack("{ss ss sI}", "url", url.data, "model", s->name, "context",
                             (json_int_t)s->context));
    fflush(stdout);
    fprintf(stderr, "Serving %s at %s, with a context of %zu tokens\n", s->name, url.data,
            s->context);
    free(url.data);
}

/* Each connection takes a descriptor, and the usual limit is 1,024. */
static void raise_file_limit(void)
{
    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files))
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

static void work(server *s)
{
    while (!signals)
        worker_turn(&s->worker);
    s->draining = true;
    if (s->exchanges && signals == 1)
        fprintf(stderr, "Finishing %zu requests; another signal cancels them\n",
                (size_t)s->exchanges);
    while (s->exchanges && signals == 1)
        worker_turn(&s->worker);
    worker_close(&s->worker);
    if (s->exchanges) /* a moment to tell their clients */
        worker_turn(&s->worker);
}

static int serve(server *s, int *listener)
{
    worker_start(&s->worker, s->model, s->args);
    raise_file_limit();
    signal(SIGPIPE, SIG_IGN);
    const struct sigaction stop = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGTERM, &stop, NULL);
    sigaction(SIGINT, &stop, NULL);
    struct MHD_Daemon *daemon = listen(*listener, SOMAXCONN) ? NULL : http_start(s, *listener);
    if (!daemon)
        return fail("cannot listen on %s port %zu: %s", s->args->host, s->args->port,
                    strerror(errno));
    announce(s, *listener);
    *listener = -1;
    work(s);
    MHD_stop_daemon(daemon);
    worker_save(&s->worker, true);
    return EXIT_SUCCESS;
}

int command_serve(const arguments *args)
{
    const char *key = args->api_key ? args->api_key : getenv("GANDER_API_KEY");
    if (args->think && args->no_think)
        return misuse("give --think or --no-think, not both");
    if (args->api_key && !*args->api_key)
        return misuse("--api-key is empty; give a key, or leave it out");
    json_t *name = path_json(args->name ? args->name : args->model);
    server s = {args, json_string_value(name), key && *key ? key : NULL, .started = time(NULL),
                .encoder_lock = PTHREAD_MUTEX_INITIALIZER};
    int listener = -1, status = claim_port(&listener, &s);
    if (!status)
        status = open_model(&s);
    if (!status)
        status = serve(&s, &listener);
    if (listener >= 0)
        close(listener);
    gander_model_close(s.model);
    gander_encoder_close(s.encoder);
    json_decref(name);
    return status;
}
