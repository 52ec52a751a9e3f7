/* What the commands share. Results go to stdout, and everything else to stderr. */
#pragma once

#include <jansson.h>
#include <math.h>

#include "gander/gander.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define UNSET SIZE_MAX

enum { EXIT_USAGE = 2, EXIT_INTERRUPTED = 130 };

/* An option's bit says which commands take it. */
enum {
    RUN = 1 << 0,
    PULL = 1 << 1,
    INFO = 1 << 2,
    TOKENIZE = 1 << 3,
    BENCH = 1 << 4,
    EVAL = 1 << 5,
    SELFTEST = 1 << 6,
    EMBED = 1 << 7,
    CLASSIFY = 1 << 8,
    SEARCH = 1 << 9,
    PLAN = 1 << 10,
    SERVE = 1 << 11,
};

typedef struct {
    const char **items;
    size_t count;
} string_list;

typedef struct {
    gander_media *items;
    size_t count;
} media_list;

typedef struct {
    const char *model;
    char **words; /* what follows the model */
    size_t word_count;
    gander_options options;
    bool json, help;
    bool raw, think, no_think, prune, no_auth;
    bool speculates; /* it was asked for */

    const char *system, *session;
    gander_sampling sampling; /* NaN or UNSET leaves the model's value */
    size_t seed, max_tokens;
    string_list stop;
    media_list media;

    size_t prompt, generate, depth, batch, repeat;
    const char *text;
    size_t windows;

    string_list texts, labels, exclude;
    const char *output, *index, *search_model, *profile;
    size_t top;

    const char *target;
    gander_problem problem;
    string_list overrides;

    const char *host, *api_key, *name;
    size_t port, parallel, queue;
    string_list hosts, origins;
} arguments;

typedef struct {
    const char *name, *operands, *summary, *example;
    unsigned bit;
    size_t least_operands, most_operands;
    int (*run)(const arguments *args);
} command;

/* Returns an exit status, as the commands do. Free the arguments even when it fails. */
int parse_arguments(arguments *args, const command *cmd, int argc, char **argv);
void free_arguments(arguments *args);

int command_run(const arguments *args);
int command_pull(const arguments *args);
int command_info(const arguments *args);
int command_tokenize(const arguments *args);
int command_bench(const arguments *args);
int command_eval(const arguments *args);
int command_selftest(const arguments *args);
int command_embed(const arguments *args);
int command_classify(const arguments *args);
int command_search(const arguments *args);
int command_plan(const arguments *args);
int command_serve(const arguments *args);
int bench_encoder(const arguments *args, const gander_options *options);
/* Runs a command, and writes the profile that it asks for. */
int run_profiled(const command *cmd, arguments *args);

/* Walks the operands, showing progress and naming failures. `use` gets the other images. */
int for_each_image(const arguments *args, gander_encoder *encoder, gander_index *index,
                   bool (*use)(void *user, const gander_file_result *image), void *user);
/* Warns of those that are cut. The caller frees *embeddings. */
int embed_texts(float **embeddings, gander_encoder *encoder, const char *const *texts,
                size_t count);
void print_processor(const gander_machine *machine);
/* Sorts them. */
double median(double *values, size_t count);

static inline double per_second(size_t count, double seconds)
{
    return seconds > 0 ? (double)count / seconds : 0;
}

void print_help(const command *cmd);
#define UNSET_SAMPLING ((gander_sampling){NAN, UNSET, NAN, NAN, NAN, NAN, NAN, 0})
/* The advice, with the user's choices over it. */
gander_sampling override_sampling(gander_sampling advice, const gander_sampling *user);
/* The same, for the model's advice and the command's options. */
gander_sampling chosen_sampling(const arguments *args, const gander_model *model, bool think);

/* Print one line, and return the exit status for it. */
__attribute__((format(printf, 1, 2))) int fail(const char *format, ...);
__attribute__((format(printf, 1, 2))) int misuse(const char *format, ...);
int fail_with(const gander_error *error);

/* Prints it as one line, and releases it. */
int print_json(json_t *value);
json_t *tokens_json(const gander_tokens *tokens);
/* A path need not be UTF-8; then its other bytes become question marks. */
json_t *path_json(const char *path);
gander_progress_fn show_progress;
/* `done` of `total`, in some unit. */
void show_bar(const char *label, double done, double total, const char *unit);
/* Makes way for other output. */
void clear_bar(void);

typedef struct {
    char *data; /* terminated */
    size_t bytes;
} text;

/* Exits when out of memory. */
void *reallocate(void *data, size_t count, size_t item_bytes);
void text_append(text *t, const char *data, size_t bytes);
void text_put(text *t, const char *words);
__attribute__((format(printf, 2, 3))) void text_print(text *t, const char *format, ...);
/* The operands after the model, with spaces between them. */
void put_words(text *t, const arguments *args);
/* Reads all of a file, or with no path standard input, less any byte-order mark. */
int text_read(text *t, const char *path);
void text_unify_newlines(text *t);
