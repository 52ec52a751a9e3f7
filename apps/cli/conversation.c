#include "conversation.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

volatile sig_atomic_t interrupted;

static void on_interrupt(int number)
{
    (void)number;
    interrupted = 1;
}

static char *copy_of(const char *words)
{
    text copy = {0};
    text_put(&copy, words);
    return copy.data;
}

/* Reasoning is always kept: the chat format decides whether the model reads it again. */
static void add_message(conversation *c, gander_role role, const char *content,
                        const char *reasoning)
{
    c->messages = reallocate(c->messages, c->count + 1, sizeof *c->messages);
    c->messages[c->count++] =
        (gander_message){role, copy_of(content), *reasoning ? copy_of(reasoning) : NULL};
    if (role != GANDER_USER)
        return;
    c->messages[c->count - 1].media = c->attached;
    c->messages[c->count - 1].media_count = c->attached_count;
    c->attached = NULL;
    c->attached_count = 0;
}

static void free_media(const gander_media *media, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free((char *)media[i].path);
        free((void *)media[i].data);
    }
    free((gander_media *)media);
}

int conversation_attach(conversation *c, gander_media media)
{
    text bytes = {0};
    if (media.video
            ? access(media.path, R_OK) && fail("cannot read %s: %s", media.path, strerror(errno))
            : text_read(&bytes, media.path)) {
        free(bytes.data);
        return EXIT_FAILURE;
    }
    c->attached = reallocate(c->attached, c->attached_count + 1, sizeof *c->attached);
    c->attached[c->attached_count++] =
        (gander_media){copy_of(media.path), bytes.data, bytes.bytes, media.video};
    return EXIT_SUCCESS;
}

static void keep_messages(conversation *c, size_t count)
{
    while (c->count > count) {
        const gander_message *last = &c->messages[--c->count];
        if (c->count < c->saved_count) {
            c->saved_count = c->count;
            continue;
        }
        free((char *)last->content);
        free((char *)last->reasoning);
        free_media(last->media, last->media_count);
    }
    free_media(c->attached, c->attached_count);
    c->attached = NULL;
    c->attached_count = 0;
}

static bool has_system(const conversation *c)
{
    return c->count && c->messages->role == GANDER_SYSTEM;
}

/* A file that is absent or empty starts a new one. */
static int load_session(conversation *c)
{
    const arguments *args = c->args;
    struct stat file;
    if (!args->session ||
        (stat(args->session, &file) ? errno == ENOENT : S_ISREG(file.st_mode) && !file.st_size))
        return EXIT_SUCCESS;
    gander_error error;
    if (gander_session_load(&c->saved, c->sequence, args->session, &error))
        return fail_with(&error);
    c->count = c->saved_count = c->saved->count;
    c->messages = reallocate(NULL, c->count + 1, sizeof *c->messages);
    memcpy(c->messages, c->saved->messages, c->count * sizeof *c->messages);
    if (args->system && c->count &&
        (!has_system(c) || strcmp(c->messages->content, args->system) != 0))
        return fail("%s has another system message; leave out --system, or name another file",
                    args->session);
    return EXIT_SUCCESS;
}

int conversation_open(conversation *c, const arguments *args, bool goes_on)
{
    *c = (conversation){.args = args, .goes_on = goes_on};
    for (size_t i = 0; i < args->media.count; i++)
        if (conversation_attach(c, args->media.items[i]))
            return EXIT_FAILURE;
    gander_error error;
    if (gander_model_open(&c->model, args->model, &args->options, &error) ||
        gander_sequence_create(&c->sequence, c->model, &error))
        return fail_with(&error);
    if (load_session(c))
        return EXIT_FAILURE;
    if (args->system && !c->count)
        add_message(c, GANDER_SYSTEM, args->system, "");

    /* Waiting for a line must end on Ctrl-C, but a write to a slow pipe must not. */
    sigaction(SIGINT,
              &(struct sigaction){.sa_handler = on_interrupt, .sa_flags = goes_on ? 0 : SA_RESTART},
              NULL);
    return EXIT_SUCCESS;
}

void conversation_clear(conversation *c) { keep_messages(c, has_system(c)); }

void conversation_close(conversation *c)
{
    keep_messages(c, 0);
    free(c->messages);
    gander_session_destroy(c->saved);
    gander_sequence_destroy(c->sequence);
    gander_model_close(c->model);
}

typedef struct {
    bool streams;
    text answer, reasoning;
    gander_prompt prompt;
    gander_reply reply;
    double encode_seconds; /* mostly for decoding images */
} turn;

/* Reasoning goes to stderr, so that stdout holds the answer alone. */
static void on_text(void *user, gander_channel channel, const char *piece, size_t bytes)
{
    turn *t = user;
    if (t->streams && channel == GANDER_REASONING) {
        bool dim = isatty(STDERR_FILENO);
        fprintf(stderr, "%s%.*s%s", dim ? "\033[2m" : "", (int)bytes, piece, dim ? "\033[0m" : "");
    } else if (t->streams) {
        fwrite(piece, 1, bytes, stdout);
        fflush(stdout);
    }
    text_append(channel == GANDER_ANSWER ? &t->answer : &t->reasoning, piece, bytes);
}

static bool is_cancelled(void *user)
{
    (void)user;
    return interrupted;
}

static gander_status take_turn(turn *t, const conversation *c, gander_error *error)
{
    const arguments *args = c->args;
    const char *last = c->messages[c->count - 1].content;
    bool think = args->think || (!args->no_think && gander_model_thinks_by_default(c->model));
    const double start = gander_now();
    gander_status status =
        args->raw ? gander_tokenize(&t->prompt.tokens, gander_model_tokenizer(c->model), last,
                                    strlen(last), GANDER_PARSE_CONTROL, error)
                  : gander_chat_encode(&t->prompt, c->model, c->messages, c->count, think, error);
    t->encode_seconds = gander_now() - start;
    gander_request request = {
        .sampling = chosen_sampling(args, c->model, t->prompt.thinking),
        .max_tokens = args->max_tokens,
        .stop = args->stop.items,
        .stop_count = args->stop.count,
        .on_text = on_text,
        .cancelled = is_cancelled,
        .user = t,
        .one_off = !c->goes_on && !args->session,
    };
    request.sampling.seed += (c->count - 1) / 2;
    return status ? status : gander_generate(&t->reply, c->sequence, &t->prompt, &request, error);
}

static int report(const turn *t)
{
    static const struct {
        const char *name, *note;
    } finishes[] = {
        [GANDER_FINISH_END] = {"end", ""},
        [GANDER_FINISH_STOP_STRING] = {"stop", ""},
        [GANDER_FINISH_MAX_TOKENS] = {"max_tokens", "; cut at --max-tokens"},
        [GANDER_FINISH_CONTEXT] = {"context", "; cut because the context is full"},
        [GANDER_FINISH_CANCELLED] = {"interrupted", "; interrupted"},
    };
    const gander_reply *r = &t->reply;
    bool began = r->tokens.count || r->finish != GANDER_FINISH_CANCELLED;
    size_t read = began ? t->prompt.tokens.count - r->cached_tokens : 0;
    double prefill = per_second(read, r->prefill_seconds),
           decode = per_second(r->decode_steps, r->decode_seconds);
    if (!t->streams)
        return print_json(json_pack(
            "{ss% ss% so sI sI ss sf sf sf sI sI}", "text", t->answer.data, t->answer.bytes,
            "reasoning", t->reasoning.data, t->reasoning.bytes, "tokens", tokens_json(&r->tokens),
            "prompt_tokens", (json_int_t)t->prompt.tokens.count, "cached_tokens",
            (json_int_t)r->cached_tokens, "finish", finishes[r->finish].name,
            "prefill_tokens_per_s", prefill, "decode_tokens_per_s", decode, "encode_seconds",
            t->encode_seconds + r->encode_seconds, "drafted_tokens", (json_int_t)r->drafted,
            "accepted_tokens", (json_int_t)r->accepted));
    putchar('\n');
    fflush(stdout);
    fprintf(stderr, "[read %zu tokens at %.0f/s; wrote %zu at %.1f/s%s]\n", read, prefill,
            r->tokens.count, decode, finishes[r->finish].note);
    return EXIT_SUCCESS;
}

int conversation_say(conversation *c, const char *message)
{
    turn t = {.streams = !c->args->json};
    text_append(&t.answer, "", 0);
    text_append(&t.reasoning, "", 0);
    add_message(c, GANDER_USER, message, "");
    gander_error error;
    int status = take_turn(&t, c, &error) ? fail_with(&error) : report(&t);
    if (status || !t.reply.tokens.count)
        keep_messages(c, c->count - 1);
    else
        add_message(c, GANDER_ASSISTANT, t.answer.data, t.reasoning.data);
    fflush(stdout);
    if (!status && c->args->session && t.reply.tokens.count)
        c->unsaved =
            gander_session_save(c->args->session, c->sequence, c->messages, c->count, &error) &&
            fail_with(&error);
    free(t.answer.data);
    free(t.reasoning.data);
    gander_tokens_free(&t.prompt.tokens);
    gander_tokens_free(&t.reply.tokens);
    return status;
}
