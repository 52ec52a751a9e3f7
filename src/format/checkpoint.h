/* A model's tensors by name, and the mapped files that hold them. */
#pragma once

#include "base/memory.h"
#include "format/json.h"
#include "format/tensor.h"

#define MAX_EXTENT ((size_t)1 << 48) /* of a tensor's axis, or an offset in a file */

typedef struct {
    gander_region file;
    json_t *header; /* what its tensors' type names point into; may be NULL */
} gander_shard;

/* Start with all zeroes. */
typedef struct {
    gander_stored_tensor *tensors;
    size_t count, capacity;
    gander_shard *shards;
    size_t shard_count, shard_capacity;
    json_t *positions; /* name to index in `tensors` */
} gander_checkpoint;

/* Takes over a mapped file, also when it fails. `name` is for messages, as `file` is below. */
gander_status gander_checkpoint_keep(gander_checkpoint *checkpoint, gander_region file,
                                     const char *name, gander_error *error);
/* Copies the tensor's name. */
gander_status gander_checkpoint_put(gander_checkpoint *checkpoint, gander_stored_tensor tensor,
                                    const char *file, gander_error *error);
void gander_checkpoint_close(gander_checkpoint *checkpoint);

/* NULL when there is none. */
const gander_stored_tensor *gander_checkpoint_find(const gander_checkpoint *checkpoint,
                                                   const char *name);

static inline gander_status damaged(gander_error *error, const char *file, const char *fault,
                                    const char *tensor)
{
    return gander_fail(error, GANDER_BAD_MODEL, "%s %s%.200s; download the model again", file,
                       fault, tensor);
}
