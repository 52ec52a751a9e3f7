/* Tokens' bytes in, whole characters out, up to the first stop string. */
#pragma once

#include "base/buffer.h"

/* Set the first four members, and zero the rest. */
typedef struct {
    const char *const *stop;
    size_t stop_count;
    void (*emit)(void *user, const char *text, size_t bytes);
    void *user;

    gander_buffer raw;  /* may yet become a character */
    gander_buffer held; /* may yet become a stop string */
    bool stopped;
    size_t stop_index;
} gander_stream;

/* Stray bytes become U+FFFD. False when out of memory. */
bool gander_stream_write(gander_stream *stream, const char *bytes, size_t count);
/* Emits what is held back, and frees it. More may be written afterwards. */
void gander_stream_finish(gander_stream *stream);
