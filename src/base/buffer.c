#include "base/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "base/size.h"

bool gander_reserve(void *array, size_t *capacity, size_t count, size_t item_bytes)
{
    if (count <= *capacity)
        return true;
    size_t grown = max_size(count, *capacity * 2), bytes;
    if (__builtin_mul_overflow(grown, item_bytes, &bytes))
        return false;
    void *items;
    memcpy(&items, array, sizeof items);
    if (!(items = realloc(items, bytes)))
        return false;
    memcpy(array, &items, sizeof items);
    *capacity = grown;
    return true;
}

void gander_buffer_append(gander_buffer *buffer, const void *data, size_t bytes)
{
    if (!gander_reserve(&buffer->data, &buffer->capacity, buffer->bytes + bytes + 1, 1)) {
        buffer->failed = true;
        return;
    }
    if (bytes)
        memcpy(buffer->data + buffer->bytes, data, bytes);
    buffer->bytes += bytes;
    buffer->data[buffer->bytes] = '\0';
}

void gander_buffer_put(gander_buffer *buffer, const char *text)
{
    gander_buffer_append(buffer, text, strlen(text));
}

void gander_buffer_drop_front(gander_buffer *buffer, size_t bytes)
{
    if (!bytes)
        return;
    buffer->bytes -= bytes;
    memmove(buffer->data, buffer->data + bytes, buffer->bytes + 1);
}
