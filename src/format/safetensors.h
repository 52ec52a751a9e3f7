/* Checkpoints in the safetensors format, in one file or several. */
#pragma once

#include "base/memory.h"
#include "format/json.h"

#define MAX_TENSOR_RANK ((size_t)8)

typedef enum { TENSOR_BF16, TENSOR_F16, TENSOR_F32, TENSOR_F8, TENSOR_OTHER } gander_tensor_type;

typedef struct {
    const char *name, *type_name;
    gander_tensor_type type;
    size_t rank, shape[MAX_TENSOR_RANK];
    const uint8_t *data; /* of any alignment */
    size_t bytes;
} gander_stored_tensor;

static inline size_t items_of(const size_t *shape, size_t rank)
{
    size_t items = 1;
    for (size_t axis = 0; axis < rank; axis++)
        items *= shape[axis];
    return items;
}

static inline size_t tensor_items(const gander_stored_tensor *t)
{
    return items_of(t->shape, t->rank);
}

typedef struct {
    gander_region file;
    json_t *header;
} gander_shard;

/* Start with all zeroes. */
typedef struct {
    gander_stored_tensor *tensors;
    size_t count, capacity;
    gander_shard *shards;
    size_t shard_count, shard_capacity;
    json_t *positions; /* name to index in `tensors` */
} gander_checkpoint;

/* Takes over a mapped file, also when it fails. `name` is for messages. */
gander_status gander_checkpoint_add(gander_checkpoint *checkpoint, gander_region file,
                                    const char *name, gander_error *error);
void gander_checkpoint_close(gander_checkpoint *checkpoint);

/* NULL when there is none. */
const gander_stored_tensor *gander_checkpoint_find(const gander_checkpoint *checkpoint,
                                                   const char *name);

/* Not for TENSOR_OTHER. */
size_t gander_tensor_item_bytes(const gander_stored_tensor *tensor);
void gander_tensor_read(float *out, const gander_stored_tensor *tensor, gander_range items);
