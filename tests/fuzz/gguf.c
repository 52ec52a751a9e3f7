/* A GGUF file: whatever is accepted can be read, and every view lies inside the file. */
#include <string.h>

#include "format/gguf/original.h"
#include "format/tower_config.h"
#include "fuzz.h"
#include "text/vocabulary.h"

static void read_whole(const gander_stored_tensor *t, gander_region file)
{
    insist(t->data >= file.data && t->data + t->bytes <= file.data + file.bytes);
    /* From a copy, so that the sanitizer sees any read beyond the tensor's own bytes. */
    gander_stored_tensor copy = *t;
    const size_t items = tensor_items(t);
    uint8_t *data = malloc(t->bytes), *codes = malloc(items);
    float *values = malloc(items * sizeof(float));
    insist(data && codes && values);
    copy.data = memcpy(data, t->data, t->bytes);
    gander_tensor_read(values, &copy, (gander_range){0, items});
    if (gander_tensor_coding(t).bits)
        gander_tensor_read_codes(codes, values, values + items / 2, &copy, t->shape[0] - 1);
    free(values);
    free(codes);
    free(data);
}

static void restore(const gander_gguf *g, gander_region file, gander_error *error)
{
    json_t *documents;
    gander_gguf_layout layout;
    gander_checkpoint views = {0};
    if (!gander_gguf_describe(&documents, &layout, g, 1, "file", error) &&
        !gander_checkpoint_keep(&views, (gander_region){0}, "file", error)) {
        const json_t *config = json_object_get(documents, "config.json");
        gander_gguf_describe_mtp(documents, &layout, g);
        if (gander_gguf_describe_tower(documents, &layout, g))
            gander_tower_config_read(&(gander_tower_config){0}, TOWER_QWEN, config, "file", error);
        gander_config_read(&(gander_config){0}, config, "file", error);
        gander_gguf_restore(&views, g, &layout, false, "file", error);
    }
    for (size_t i = 0; i < views.count; i++)
        read_whole(&views.tensors[i], file);
    gander_checkpoint_close(&views);
    json_decref(documents);
}

static void build_vocabulary(const gander_gguf *g, gander_error *error)
{
    json_t *root;
    gander_region block;
    size_t bytes;
    if (gander_gguf_tokenizer(&root, g, "file", error))
        return;
    gander_vocabulary_build(&block, &bytes, root, false, "file", error);
    gander_region_release(&block);
    json_decref(root);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    gander_region file;
    gander_gguf g;
    gander_error error;
    if (!bytes || !gander_region_reserve(&file, bytes))
        return 0;
    memcpy(file.data, data, bytes);
    if (!gander_gguf_open(&g, file, bytes, "file", &error)) {
        restore(&g, file, &error);
        build_vocabulary(&g, &error);
    }
    gander_gguf_close(&g);
    return 0;
}
