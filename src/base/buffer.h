/* Growing arrays. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Makes room for `count` items in the array whose pointer is at `array`. */
bool gander_reserve(void *array, size_t *capacity, size_t count, size_t item_bytes);

/* Bytes with a terminator after them. Start with all zeroes, and free `data`. */
typedef struct {
    char *data;
    size_t bytes, capacity;
    bool failed; /* an append ran out of memory; check once, after the last */
} gander_buffer;

void gander_buffer_append(gander_buffer *buffer, const void *data, size_t bytes);
void gander_buffer_put(gander_buffer *buffer, const char *text);
void gander_buffer_drop_front(gander_buffer *buffer, size_t bytes);
