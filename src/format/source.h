/* Where a model's files are: a folder, a lone config, a GGUF file, or a hub repository. */
#pragma once

#include "format/gguf/model.h"
#include "format/safetensors.h"

typedef struct {
    gander_path folder;
    gander_path config;   /* config.json, or the first GGUF file */
    gander_path prepared; /* the folder for what is derived from this model */
    bool remote;
    bool config_only; /* a config under another name, which nothing beside it belongs to */
    gander_hub hub;
    gander_gguf_model gguf;
} gander_source;

static inline bool source_is_gguf(const gander_source *source) { return source->gguf.documents; }

/* Fetches the config. Close the source even when this fails. */
gander_status gander_source_open(gander_source *source, const char *name, bool update,
                                 const gander_options *options, gander_error *error);
void gander_source_close(gander_source *source);

/* The config, which the caller releases, and a hash of its text. */
gander_status gander_source_read_config(json_t **config, uint64_t *hash,
                                        const gander_source *source, gander_error *error);

/* A file's path, after fetching it if need be. */
gander_status gander_source_need(gander_path *path, gander_source *source, const char *file,
                                 gander_error *error);
/* The same, but the path is empty when the model has no such file. */
gander_status gander_source_want(gander_path *path, gander_source *source, const char *file,
                                 gander_error *error);

/* The same for a JSON file; *root is NULL when there is none. A GGUF has no small files
 * but these, which are made from its keys. */
gander_status gander_source_want_json(json_t **root, gander_path *path, gander_source *source,
                                      const char *file, gander_error *error);

/* The names of the weights' files, as the keys of an object. GANDER_NOT_FOUND if there are none. */
gander_status gander_source_list_shards(json_t **shards, gander_source *source,
                                        gander_error *error);
/* What fetching them would write. */
gander_status gander_source_measure(uint64_t *bytes, gander_source *source, json_t *shards,
                                    gander_error *error);
/* Fetches and maps them. `stamp` changes when they do. Read a GGUF's tokenizer first. */
gander_status gander_source_open_shards(gander_checkpoint *checkpoint, uint64_t *stamp,
                                        gander_source *source, json_t *shards, gander_error *error);
