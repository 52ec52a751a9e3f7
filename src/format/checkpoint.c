#include "format/checkpoint.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"

gander_status gander_checkpoint_keep(gander_checkpoint *c, gander_region file, const char *name,
                                     gander_error *error)
{
    if (!gander_reserve(&c->shards, &c->shard_capacity, c->shard_count + 1, sizeof *c->shards)) {
        gander_region_release(&file);
        return gander_out_of_memory(error);
    }
    c->shards[c->shard_count++] = (gander_shard){.file = file};

    static const char pointer[] = "version https://git-lfs";
    if (file.bytes >= sizeof pointer && !memcmp(file.data, pointer, sizeof pointer - 1))
        return gander_fail(error, GANDER_BAD_MODEL,
                           "%s is a Git LFS pointer, not the weights; run 'git lfs pull'", name);
    return GANDER_OK;
}

gander_status gander_checkpoint_put(gander_checkpoint *c, gander_stored_tensor tensor,
                                    const char *file, gander_error *error)
{
    if (gander_checkpoint_find(c, tensor.name))
        return damaged(error, file, "repeats the tensor ", tensor.name);
    if (!gander_reserve(&c->tensors, &c->capacity, c->count + 1, sizeof tensor) ||
        (!c->positions && !(c->positions = json_object())) ||
        json_object_set_new(c->positions, tensor.name, json_integer((json_int_t)c->count)))
        return gander_out_of_memory(error);
    tensor.name = json_object_iter_key(json_object_iter_at(c->positions, tensor.name));
    c->tensors[c->count++] = tensor;
    return GANDER_OK;
}

void gander_checkpoint_close(gander_checkpoint *c)
{
    for (size_t i = 0; i < c->shard_count; i++) {
        gander_region_release(&c->shards[i].file);
        json_decref(c->shards[i].header);
    }
    json_decref(c->positions);
    free(c->shards);
    free(c->tensors);
    *c = (gander_checkpoint){0};
}

const gander_stored_tensor *gander_checkpoint_find(const gander_checkpoint *c, const char *name)
{
    const json_t *position = json_object_get(c->positions, name);
    return position ? &c->tensors[json_integer_value(position)] : NULL;
}
