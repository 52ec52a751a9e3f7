/* Checkpoints in the safetensors format, in one file or several. */
#pragma once

#include "base/memory.h"
#include "format/json.h"
#include "format/tensor.h"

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
