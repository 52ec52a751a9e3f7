#include "format/source.h"

#include <stdlib.h>
#include <string.h>

#include "format/prepared.h"

#define INDEX_FILE "model.safetensors.index.json"
#define SINGLE_FILE "model.safetensors"
#define SAMPLE_BYTES ((size_t)256)

gander_status gander_source_read_config(json_t **config, uint64_t *hash,
                                        const gander_source *source, gander_error *error)
{
    if (source_is_gguf(source)) {
        *config = json_incref(json_object_get(source->gguf.documents, "config.json"));
        char *text = json_dumps(*config, 0);
        if (!text)
            return gander_out_of_memory(error);
        *hash = gander_hash(0, text, strlen(text));
        free(text);
        return GANDER_OK;
    }
    gander_region file;
    TRY(gander_file_map(&file, source->config.text, error));
    *hash = gander_hash(0, file.data, file.bytes);
    gander_status status =
        gander_json_parse(config, file.data, file.bytes, source->config.text, error);
    gander_region_release(&file);
    return status;
}

gander_status gander_source_need(gander_path *path, gander_source *source, const char *file,
                                 gander_error *error)
{
    *path = gander_path_of("%s/%s", source->folder.text, file);
    if (source->remote)
        return gander_hub_fetch(&source->hub, file, error);
    if (source->config_only || !gander_file_exists(path->text))
        return gander_fail(error, GANDER_NOT_FOUND,
                           "%s is missing; download the whole model, or give its hub name",
                           path->text);
    return GANDER_OK;
}

gander_status gander_source_want(gander_path *path, gander_source *source, const char *file,
                                 gander_error *error)
{
    gander_status status =
        source_is_gguf(source) ? GANDER_NOT_FOUND : gander_source_need(path, source, file, error);
    if (status)
        path->text[0] = '\0';
    /* With no network, the cache is all there is. Weights are fetched last and an outage lasts, so
     * a download that was interrupted still fails. */
    return status == GANDER_NOT_FOUND || *source->hub.outage.message ? GANDER_OK : status;
}

gander_status gander_source_want_json(json_t **root, gander_path *path, gander_source *source,
                                      const char *file, gander_error *error)
{
    *root = json_incref(json_object_get(source->gguf.documents, file));
    *path = source->config;
    if (*root)
        return GANDER_OK;
    TRY(gander_source_want(path, source, file, error));
    return *path->text ? gander_json_load(root, path->text, error) : GANDER_OK;
}

static gander_status read_index(json_t *shards, const json_t *index, const char *path,
                                gander_error *error)
{
    const char *tensor;
    json_t *file;
    json_object_foreach (json_object_get(index, "weight_map"), tensor, file) {
        const char *name = json_string_value(file);
        if (!name || strchr(".", *name) || name[strspn(name, PORTABLE_NAME_CHARS)])
            return gander_fail(error, GANDER_BAD_MODEL,
                               "%s gives %.200s no plain file name; download the model again", path,
                               tensor);
        if (json_object_set_new(shards, name, json_true()))
            return gander_out_of_memory(error);
    }
    if (!json_object_size(shards))
        return gander_fail(error, GANDER_BAD_MODEL, "%s lists no weights; download the model again",
                           path);
    return GANDER_OK;
}

gander_status gander_source_list_shards(json_t **shards, gander_source *source, gander_error *error)
{
    if ((*shards = json_incref(source->gguf.shards)))
        return GANDER_OK;
    if (!(*shards = json_object()))
        return gander_out_of_memory(error);
    /* As in transformers, a single file wins over an index. */
    gander_path index_path = {""};
    bool single = !source->config_only &&
                  gander_file_exists(gander_path_of("%s/" SINGLE_FILE, source->folder.text).text);
    if (!single)
        TRY(gander_source_want(&index_path, source, INDEX_FILE, error));
    if (!single && !*index_path.text && !source->remote)
        return gander_fail(error, GANDER_NOT_FOUND,
                           "%s has no " SINGLE_FILE " or " INDEX_FILE
                           " beside it; download the weights in the safetensors format",
                           source->config.text);
    if (!*index_path.text)
        return json_object_set_new(*shards, SINGLE_FILE, json_true()) ? gander_out_of_memory(error)
                                                                      : GANDER_OK;
    json_t *index;
    TRY(gander_json_load(&index, index_path.text, error));
    gander_status status = read_index(*shards, index, index_path.text, error);
    json_decref(index);
    return status;
}

gander_status gander_source_measure(uint64_t *bytes, gander_source *source, json_t *shards,
                                    gander_error *error)
{
    *bytes = 0;
    for (void *at = json_object_iter(shards); at && source->remote;
         at = json_object_iter_next(shards, at))
        TRY(gander_hub_measure(bytes, &source->hub, json_object_iter_key(at), error));
    return GANDER_OK;
}

gander_status gander_source_open_shards(gander_checkpoint *checkpoint, uint64_t *stamp,
                                        gander_source *source, json_t *shards, gander_error *error)
{
    gander_gguf_close(&source->gguf.first);
    gander_checkpoint_close(&source->gguf.outline);
    for (void *at = json_object_iter(shards); at; at = json_object_iter_next(shards, at)) {
        const char *name = json_object_iter_key(at);
        gander_path path;
        gander_region file;
        TRY(gander_source_need(&path, source, name, error));
        gander_stamp version = gander_file_stamp(path.text);
        *stamp = gander_hash(*stamp, &version, sizeof version);
        TRY(gander_file_map(&file, path.text, error));
        /* Some tools give every file the same time, so a little of the contents counts too. */
        for (size_t part = 0; part < 8 && file.bytes; part++) {
            gander_range run = share_of(file.bytes, 8, part);
            size_t bytes = min_size(SAMPLE_BYTES, run.count);
            *stamp = gander_hash(*stamp, file.data + run.first + run.count - bytes, bytes);
        }
        TRY(source_is_gguf(source)
                ? gander_gguf_model_add(checkpoint, &source->gguf, name, file, path.text, error)
                : gander_checkpoint_add(checkpoint, file, path.text, error));
    }
    return GANDER_OK;
}
