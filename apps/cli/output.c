/* Errors, JSON and progress. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli.h"

#define QUIET_BYTES 20e6 /* smaller jobs end before a bar could be read */

static bool bar_is_open;

void clear_bar(void)
{
    if (bar_is_open)
        fputs("\r\033[K", stderr);
    bar_is_open = false;
}

static void complain(const char *format, va_list values)
{
    clear_bar();
    fputs("gander: ", stderr);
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

json_t *path_json(const char *path)
{
    json_t *value = json_string(path);
    if (value)
        return value;
    text plain = {0};
    for (; *path; path++)
        text_append(&plain, *path & 0x80 ? "?" : path, 1);
    value = json_string(plain.data);
    free(plain.data);
    return value;
}

/* A terminal gets a bar, and a log a line now and then. */
void show_bar(const char *label, double done, double total, const char *unit)
{
    static const char bar[] = "####################--------------------";
    static double last;
    const bool finished = done >= total, terminal = isatty(STDERR_FILENO);
    const double now = gander_now();
    if (!finished && now - last < (bar_is_open ? 0.1 : terminal ? 0 : 5))
        return;
    last = finished ? 0 : now;
    bar_is_open = terminal && !finished;
    fprintf(stderr, "%s%s [%.20s] %.0f/%.0f %s%s", terminal ? "\r\033[K" : "", label,
            bar + 20 - (finished ? 20 : (int)(20 * done / total)), done, total, unit,
            bar_is_open ? "" : "\n");
}

void show_progress(void *user, gander_stage stage, const char *item, uint64_t done_bytes,
                   uint64_t total_bytes)
{
    (void)user;
    char label[48];
    snprintf(label, sizeof label, "%s %s",
             stage == GANDER_DOWNLOADING ? "Downloading" : "Preparing", item);
    if ((double)total_bytes >= QUIET_BYTES)
        show_bar(label, (double)done_bytes / 1e6, (double)total_bytes / 1e6, "MB");
}
