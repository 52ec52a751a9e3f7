#include "engine/files.h"

#include <stdlib.h>

#include "engine/footprint.h"
#include "format/prepared.h"

#define IDENTITY_BYTES ((size_t)4096) /* of each tensor */

gander_status gander_files_open(gander_files *f, const char *name, const gander_options *options,
                                bool update, gander_error *error)
{
    f->options = options ? *options : (gander_options){0};
    if (f->options.quant >= GANDER_QUANT_COUNT)
        return gander_fail(error, GANDER_BAD_ARGUMENT, "there is no such precision");
    REQUIRE(f->options.speculate >= GANDER_SPECULATE_OFF &&
                f->options.speculate <= GANDER_MAX_DRAFTS,
            "speculation is off, automatic, or 1 to %d drafts", GANDER_MAX_DRAFTS);
    if (type_is_coded(quant_type(f->options.quant)) && names_gpu(f->options.device))
        return gander_fail(error, GANDER_UNSUPPORTED, "%s runs only on a CPU; choose q8 or bf16",
                           gander_quant_name(f->options.quant));
    TRY(gander_source_open(&f->source, name, update, &f->options, error));
    f->name = f->source.remote ? gander_path_of("%s", name) : f->source.config;
    TRY(gander_source_read_config(&f->config, &f->config_hash, &f->source, error));
    f->stamp = f->config_hash;
    return GANDER_OK;
}

void gander_files_close(gander_files *f)
{
    gander_processors_stop(&f->processors);
    gander_checkpoint_close(&f->checkpoint);
    json_decref(f->shards);
    json_decref(f->config);
    gander_source_close(&f->source);
}

/* A tower's many rows wait on arithmetic, which fewer than 8 bits would not quicken. A GPU
 * multiplies them in bf16, so there even q8 would only add error and unpacking. */
static gander_quant quant_for(const gander_files *f, bool tower)
{
    if (!tower)
        return f->options.quant;
    return f->processors.gpu || f->options.quant == GANDER_BF16 ? GANDER_BF16 : GANDER_Q8;
}

gander_status gander_files_admit(gander_files *f, const gander_model_info *info, bool prepares,
                                 gander_error *error)
{
    if (prepares)
        TRY(gander_processors_start(&f->processors, &f->options, error));
    gander_status listed = gander_source_list_shards(&f->shards, &f->source, error);
    f->seeded = listed == GANDER_NOT_FOUND && f->options.seed_weights;
    TRY(f->seeded ? GANDER_OK : listed);
    const gander_quant quant = quant_for(f, info->encoder);
    TRY(gander_require_memory(&f->spare_bytes, info, quant, f->processors.gpu, error));

    uint64_t download_bytes;
    TRY(gander_source_measure(&download_bytes, &f->source, f->shards, error));
    if (!download_bytes)
        return GANDER_OK;
    return gander_require_disk(&f->source, download_bytes, prepares ? info : NULL, quant, error);
}

gander_status gander_files_fetch_weights(gander_files *f, gander_error *error)
{
    return gander_source_open_shards(&f->checkpoint, &f->stamp, &f->source, f->shards, error);
}

static gander_loader loader_of(const gander_files *f, gander_quant quant, gander_error *error)
{
    return (gander_loader){.type = quant_type(quant),
                           .checkpoint = files_tensors(f),
                           .whole_tables = names_gpu(f->options.device),
                           .error = error};
}

gander_status gander_files_measure_at(gander_model_info *info, const gander_files *f,
                                      gander_part part, gander_quant quant, gander_error *error)
{
    if (type_is_coded(quant_type(quant)) && (part.tower || names_gpu(f->options.device)))
        return GANDER_OK;
    gander_loader loader = loader_of(f, quant, error);
    part.load(part.model, &loader);
    info->parameters += quant ? 0 : loader.parameters;
    info->weight_bytes[quant] += loader.arena.used;
    info->least_memory_bytes[quant] = info->weight_bytes[quant] + WORKING_BYTES + info->state_bytes;
    return loader.status;
}

gander_status gander_files_measure(gander_model_info *info, const gander_files *f, gander_part part,
                                   gander_error *error)
{
    for (gander_quant quant = 0; quant < GANDER_QUANT_COUNT; quant++)
        TRY(gander_files_measure_at(info, f, part, quant, error));
    return GANDER_OK;
}

typedef struct {
    gander_files *files;
    gander_part part;
    gander_quant quant;
    gander_model_info sizes;
    gander_path label;
    size_t reported_bytes;
} preparation;

static void report(void *user, size_t done_bytes)
{
    preparation *p = user;
    const gander_options *options = &p->files->options;
    if (options->progress && done_bytes > p->reported_bytes)
        options->progress(options->user, GANDER_PREPARING, p->label.text,
                          p->reported_bytes = done_bytes, p->sizes.weight_bytes[p->quant]);
}

static gander_status walk(preparation *p, uint8_t *block, bool fill, gander_weights *listed,
                          gander_error *error)
{
    gander_loader loader = loader_of(p->files, p->quant, error);
    loader.arena.base = block;
    loader.filler = fill ? &p->files->processors.cpu : NULL;
    loader.listed = listed;
    loader.progress = report;
    loader.user = p;
    loader.calibrated =
        fill && p->part.calibrate && loader.checkpoint && type_is_coded(loader.type);
    p->part.load(p->part.model, &loader);
    TRY(loader.status);
    return loader.calibrated ? p->part.calibrate(p->part.user, &loader) : GANDER_OK;
}

static gander_status measure_weights(void *user, size_t *bytes, gander_error *error)
{
    const preparation *p = user;
    *bytes = p->sizes.weight_bytes[p->quant];
    return gander_require_disk(&p->files->source, 0, &p->sizes, p->quant, error);
}

static gander_status fill_weights(void *user, uint8_t *contents, gander_error *error)
{
    const preparation *p = user;
    TRY(walk(user, contents, true, NULL, error));
    report(user, p->sizes.weight_bytes[p->quant]);
    return GANDER_OK;
}

void gander_weights_release(gander_weights *weights)
{
    gander_region_release(&weights->block);
    free(weights->matrices);
    *weights = (gander_weights){0};
}

gander_status gander_files_load(gander_weights *weights, gander_files *f, gander_part part,
                                gander_error *error)
{
    const gander_quant quant = quant_for(f, part.tower);
    preparation p = {f, part, quant,
                     .label =
                         gander_path_of("%s-%s%s", part.name, gander_quant_name(quant),
                                        f->processors.gpu && quant != GANDER_BF16 ? "-gpu" : "")};
    TRY(gander_files_measure(&p.sizes, f, part, error));
    gander_weights_release(weights);
    if (!f->seeded) {
        const uint64_t layout[] = {LOADER_VERSION, quant, p.sizes.weight_bytes[quant]};
        gander_path path = gander_path_of("%s/%s", f->source.prepared.text, p.label.text);
        gander_recipe recipe = {path.text,
                                gander_hash(f->stamp, layout, sizeof layout),
                                f->processors.cpu.pool,
                                measure_weights,
                                fill_weights,
                                &p};
        TRY(gander_prepared_open(&weights->block, &recipe, error));
    } else if (!gander_region_reserve(&weights->block, p.sizes.weight_bytes[quant])) {
        return gander_out_of_memory(error);
    }
    for (size_t i = 0; i < f->checkpoint.shard_count; i++)
        gander_region_evict(f->checkpoint.shards[i].file.data, f->checkpoint.shards[i].file.bytes);
    return walk(&p, weights->block.data, f->seeded, weights, error);
}

/* Indexes store this, so it must never change. A sum does not depend on how the tensors are
 * sharded. */
uint64_t gander_files_identity(const gander_files *f)
{
    const gander_checkpoint *checkpoint = &f->checkpoint;
    uint64_t identity = 0;
    for (const gander_stored_tensor *t = checkpoint->tensors;
         t < checkpoint->tensors + checkpoint->count; t++) {
        size_t bytes = min_size(t->bytes, IDENTITY_BYTES);
        identity += gander_hash(t->bytes, t->data, bytes);
        gander_region_evict(t->data, bytes);
    }
    return identity;
}
