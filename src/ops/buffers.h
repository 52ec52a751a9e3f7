/* Checks a call's buffers: each alone, and then against each other. */
#pragma once

#include "base/status.h"
#include "kernels/operands.h"

#define MAX_BUFFERS 24
#define MAX_AXES 4

enum { BUFFER_READ = 0, BUFFER_WRITTEN = 1, BUFFER_OPTIONAL = 2 };

typedef struct {
    size_t count, stride;
} axis;

/* `repeats` runs of `run_bytes`, `period_bytes` apart. */
typedef struct {
    const char *name;
    bool written;
    uintptr_t start, end;
    size_t period_bytes, run_bytes;
} buffer;

typedef struct {
    buffer items[MAX_BUFFERS];
    size_t count;
} buffer_list;

/* Axes that are not used are all zeroes, after the others. */
gander_status gander_add_buffer(buffer_list *list, const char *name, unsigned use, const void *data,
                                gander_dtype type, const axis axes[MAX_AXES], gander_error *error);

static inline gander_status add_tensor(buffer_list *list, const char *name, unsigned use,
                                       const gander_tensor *t, size_t rows, size_t heads,
                                       size_t size, gander_error *error)
{
    return gander_add_buffer(
        list, name, use, t->data, t->type,
        (axis[MAX_AXES]){{size, 1}, {heads, t->head_stride}, {rows, t->row_stride}}, error);
}

/* An optional input of floats or int32. */
static inline gander_status add_words(buffer_list *list, const char *name, const void *data,
                                      size_t count, gander_error *error)
{
    return gander_add_buffer(list, name, BUFFER_OPTIONAL, data, GANDER_FLOAT32,
                             (axis[MAX_AXES]){{1, 1}, {1, 1}, {count, 1}}, error);
}

gander_status gander_add_batch(buffer_list *list, const gander_ragged *batch, gander_error *error);
bool gander_buffers_overlap(const buffer *a, const buffer *b);
gander_status gander_check_overlaps(const buffer_list *list, gander_error *error);
