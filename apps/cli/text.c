/* Text from files and pipes. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

_Noreturn static void run_out_of_memory(void)
{
    exit(fail("out of memory; close other programs and try again"));
}

void *reallocate(void *data, size_t count, size_t item_bytes)
{
    size_t bytes;
    data =
        __builtin_mul_overflow(count ? count : 1, item_bytes, &bytes) ? NULL : realloc(data, bytes);
    if (!data)
        run_out_of_memory();
    return data;
}

void text_append(text *t, const char *data, size_t bytes)
{
    size_t capacity = 64;
    while (capacity <= t->bytes + bytes)
        capacity *= 2;
    t->data = reallocate(t->data, capacity, 1);
    memcpy(t->data + t->bytes, data, bytes);
    t->bytes += bytes;
    t->data[t->bytes] = '\0';
}

void text_put(text *t, const char *words) { text_append(t, words, strlen(words)); }

void text_print(text *t, const char *format, ...)
{
    char *printed;
    va_list values;
    va_start(values, format);
    const int bytes = vasprintf(&printed, format, values);
    va_end(values);
    if (bytes < 0)
        run_out_of_memory();
    text_append(t, printed, (size_t)bytes);
    free(printed);
}

void put_words(text *t, const arguments *args)
{
    for (size_t i = 0; i < args->word_count; i++)
        text_print(t, "%s%s", i ? " " : "", args->words[i]);
}

int text_read(text *t, const char *path)
{
    const char *name = path ? path : "standard input";
    FILE *file = path ? fopen(path, "rb") : stdin;
    if (!file)
        return fail("cannot read %s: %s", name, strerror(errno));
    char block[1 << 16];
    do {
        size_t bytes = fread(block, 1, sizeof block, file);
        size_t mark = !t->bytes && bytes >= 3 && !memcmp(block, "\xef\xbb\xbf", 3) ? 3 : 0;
        text_append(t, block + mark, bytes - mark);
    } while (!feof(file) && !ferror(file) && t->bytes <= GANDER_MAX_TEXT_BYTES);
    int cause = ferror(file) ? errno : 0;
    if (path)
        fclose(file);
    if (cause)
        return fail("cannot read %s: %s", name, strerror(cause));
    if (t->bytes > GANDER_MAX_TEXT_BYTES)
        return fail("%s is over %zu MiB; split it up", name, GANDER_MAX_TEXT_BYTES >> 20);
    return EXIT_SUCCESS;
}

void text_unify_newlines(text *t)
{
    size_t kept = 0;
    for (size_t at = 0; at <= t->bytes; at++)
        if (t->data[at] != '\r')
            t->data[kept++] = t->data[at];
        else if (t->data[at + 1] != '\n')
            t->data[kept++] = '\n';
    t->bytes = kept - 1;
}
