/* Errors, JSON and progress. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli.h"

#define QUIET_BYTES 20e6 /* smaller jobs end before a bar could be read */

static bool bar_is_open;

static void complain(const char *format, va_list values)
{
    fputs(bar_is_open ? "\ngander: " : "gander: ", stderr);
    bar_is_open = false;
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
}

int fail(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    complain(format, values);
    va_end(values);
    return EXIT_FAILURE;
}

int misuse(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    complain(format, values);
    va_end(values);
    return EXIT_USAGE;
}

int fail_with(const gander_error *error) { return fail("%s", error->message); }

int print_json(json_t *value)
{
    if (!value)
        return fail("the result cannot be written as JSON; leave out --json");
    json_dumpf(value, stdout, JSON_REAL_PRECISION(7));
    putchar('\n');
    json_decref(value);
    return EXIT_SUCCESS;
}

json_t *tokens_json(const gander_tokens *tokens)
{
    json_t *array = json_array();
    for (size_t i = 0; i < tokens->count && array; i++) {
        if (json_array_append_new(array, json_integer(tokens->ids[i]))) {
            json_decref(array);
            array = NULL;
        }
    }
    return array;
}

/* A terminal gets a bar, and a log a line now and then. */
void show_progress(void *user, gander_stage stage, const char *item, uint64_t done_bytes,
                   uint64_t total_bytes)
{
    static const char bar[] = "####################--------------------";
    static double last;
    (void)user;
    const bool finished = done_bytes >= total_bytes;
    const double now = gander_now();
    if ((double)total_bytes < QUIET_BYTES || (!finished && now - last < (bar_is_open ? 0.1 : 5)))
        return;
    last = finished ? 0 : now;
    const bool terminal = isatty(STDERR_FILENO);
    bar_is_open = terminal && !finished;
    fprintf(stderr, "%s%s %.32s [%.20s] %.0f/%.0f MB%s", terminal ? "\r\033[K" : "",
            stage == GANDER_DOWNLOADING ? "Downloading" : "Preparing", item,
            bar + 20 - (finished ? 20 : 20 * done_bytes / total_bytes), (double)done_bytes / 1e6,
            (double)total_bytes / 1e6, bar_is_open ? "" : "\n");
}
