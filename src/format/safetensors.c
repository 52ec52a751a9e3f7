#include "format/safetensors.h"

#include <string.h>

#include "format/blocks.h"

/* Leaves `data` to the caller, and gives its offset. */
static bool parse_entry(gander_stored_tensor *tensor, size_t *begin, const json_t *entry)
{
    const json_t *shape = json_object_get(entry, "shape");
    const json_t *offsets = json_object_get(entry, "data_offsets");
    size_t end;
    tensor->type_name = json_string_value(json_object_get(entry, "dtype"));
    tensor->rank = json_array_size(shape);
    if (!tensor->type_name || !json_is_array(shape) || tensor->rank > MAX_TENSOR_RANK ||
        !gander_json_size(begin, json_array_get(offsets, 0), MAX_EXTENT) ||
        !gander_json_size(&end, json_array_get(offsets, 1), MAX_EXTENT) || end < *begin)
        return false;
    tensor->bytes = end - *begin;
    tensor->type = TENSOR_OTHER;
    for (gander_tensor_type type = 0; type <= TENSOR_F8; type++)
        if (!strcmp(tensor->type_name, gander_block_types[type].name))
            tensor->type = type;

    size_t bytes = tensor->type == TENSOR_OTHER ? 1 : stored_bytes(tensor->type, 1);
    for (size_t axis = 0; axis < tensor->rank; axis++)
        if (!gander_json_size(&tensor->shape[axis], json_array_get(shape, axis), MAX_EXTENT) ||
            __builtin_mul_overflow(bytes, tensor->shape[axis], &bytes))
            return false;
    return tensor->type == TENSOR_OTHER || bytes == tensor->bytes;
}

static gander_status add_tensors(gander_checkpoint *c, json_t *header, gander_region data,
                                 const char *file, gander_error *error)
{
    const char *name;
    json_t *entry;
    size_t claimed = 0;
    json_object_foreach (header, name, entry) {
        if (!strcmp(name, "__metadata__"))
            continue;
        gander_stored_tensor tensor = {.name = name};
        size_t begin;
        if (!parse_entry(&tensor, &begin, entry))
            return damaged(error, file, "has an inconsistent entry for ", name);
        if (begin + tensor.bytes > data.bytes)
            return damaged(error, file, "is cut off before the end of ", name);
        tensor.data = data.data + begin;
        claimed += tensor.bytes;
        TRY(gander_checkpoint_put(c, tensor, file, error));
    }
    if (claimed != data.bytes)
        return damaged(error, file, "is not the size that its header states", "");
    return GANDER_OK;
}

gander_status gander_checkpoint_add(gander_checkpoint *c, gander_region file, const char *name,
                                    gander_error *error)
{
    TRY(gander_checkpoint_keep(c, file, name, error));
    uint64_t header_bytes = 0;
    if (file.bytes >= sizeof header_bytes)
        memcpy(&header_bytes, file.data, sizeof header_bytes);
    if (!header_bytes || header_bytes > file.bytes - sizeof header_bytes)
        return damaged(error, name, "is cut off, or is not a safetensors file", "");
    uint8_t *header = file.data + sizeof header_bytes;
    gander_shard *shard = &c->shards[c->shard_count - 1];
    TRY(gander_json_parse(&shard->header, header, header_bytes, name, error));
    gander_region data = {header + header_bytes, file.bytes - sizeof header_bytes - header_bytes};
    return add_tensors(c, shard->header, data, name, error);
}
