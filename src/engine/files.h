/* What decoders and encoders both open with: their files, threads and prepared weights. */
#pragma once

#include "format/source.h"
#include "models/loader.h"

typedef struct {
    gander_options options;
    gander_source source;
    gander_path name; /* the hub name, or the config's path */
    json_t *config, *shards;
    gander_checkpoint checkpoint;
    uint64_t config_hash, stamp;
    uint64_t spare_bytes; /* beside the weights, where the model runs */
    bool seeded;
    gander_processors processors;
} gander_files;

/* Reads the config. The struct must not move, and must be closed even when this fails. */
gander_status gander_files_open(gander_files *files, const char *name,
                                const gander_options *options, bool update, gander_error *error);
void gander_files_close(gander_files *files);

/* Checks memory and disk, before anything large is fetched. If it `prepares`, starts the threads.
 */
gander_status gander_files_admit(gander_files *files, const gander_model_info *info, bool prepares,
                                 gander_error *error);
/* Where the small files are: nowhere, for seeded weights. */
static inline gander_source *files_source(gander_files *files)
{
    return files->seeded ? NULL : &files->source;
}
/* Before they are fetched, only a GGUF's are known, and only for measuring. May be NULL. */
static inline const gander_checkpoint *files_tensors(const gander_files *files)
{
    const gander_checkpoint *outline = &files->source.gguf.outline;
    return files->checkpoint.shard_count ? &files->checkpoint : outline->count ? outline : NULL;
}
gander_status gander_files_fetch_weights(gander_files *files, gander_error *error);

/* Of the weights, wherever they lie. */
uint64_t gander_files_identity(const gander_files *files);

/* A set of weights with a prepared file of its own. */
typedef struct {
    const char *name;
    gander_load_fn *load;
    void *model;
    bool tower;
    /* Fills a coded block's layers, given the loader that filled the rest. May be NULL. */
    gander_status (*calibrate)(void *user, const gander_loader *loader);
    void *user;
} gander_part;

/* Adds the part's parameters and bytes to `info`, and checks it against the weights once they are
 * fetched. Unbinds the part. */
gander_status gander_files_measure(gander_model_info *info, const gander_files *files,
                                   gander_part part, gander_error *error);
/* The same, at one precision. It leaves the part's matrices with that precision's shapes. */
gander_status gander_files_measure_at(gander_model_info *info, const gander_files *files,
                                      gander_part part, gander_quant quant, gander_error *error);
/* Maps and binds the part, preparing it first if need be. */
gander_status gander_files_load(gander_weights *weights, gander_files *files, gander_part part,
                                gander_error *error);

void gander_weights_release(gander_weights *weights);

/* gander_model_describe and gander_model_pull, for an encoder's files. */
gander_status gander_encoder_survey(gander_model_info *info, gander_files *files, bool pulls,
                                    gander_error *error);
