/* A GGUF model: its parts and its companions, in a folder or on the hub. */
#pragma once

#include "format/gguf/original.h"
#include "format/hub.h"

/* Start with all zeroes. */
typedef struct {
    json_t *documents; /* the original's small files, by name; NULL: the model is not a GGUF */
    json_t *shards;    /* its files' names, each with whether only its MTP layer counts */
    gander_gguf_layout layout;
    gander_checkpoint outline; /* its tensors' shapes and types; their data may not be read */
    gander_gguf first;         /* which holds the tokenizer */
} gander_gguf_model;

/* Reads the headers of `file`, and of what belongs to it among `files`. Those that are not in
 * `folder` come from the hub, if there is one. Close the model even when this fails. */
gander_status gander_gguf_model_open(gander_gguf_model *model, const char *file, json_t *files,
                                     const char *folder, gander_hub *hub, gander_error *error);
void gander_gguf_model_close(gander_gguf_model *model);

/* Takes over one of its shards, mapped from `path`, also when it fails. */
gander_status gander_gguf_model_add(gander_checkpoint *checkpoint, const gander_gguf_model *model,
                                    const char *shard, gander_region file, const char *path,
                                    gander_error *error);
