/* A safetensors file: every tensor that is accepted lies inside it. */
#include "format/safetensors.h"

#include <string.h>

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    gander_region file;
    gander_checkpoint checkpoint = {0};
    gander_error error;
    if (!bytes || !gander_region_reserve(&file, bytes))
        return 0;
    memcpy(file.data, data, bytes);
    gander_checkpoint_add(&checkpoint, file, "file", &error);
    for (size_t i = 0; i < checkpoint.count; i++) {
        const gander_stored_tensor *tensor = &checkpoint.tensors[i];
        insist(gander_checkpoint_find(&checkpoint, tensor->name) == tensor);
        insist(tensor->data >= file.data && tensor->data + tensor->bytes <= file.data + bytes);
        float last;
        size_t items = tensor_items(tensor);
        if (items && tensor->type != TENSOR_OTHER)
            gander_tensor_read(&last, tensor, (gander_range){items - 1, 1});
    }
    gander_checkpoint_close(&checkpoint);
    return 0;
}
