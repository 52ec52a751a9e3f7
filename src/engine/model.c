/* Opening a model: its config, the checks on this machine, its files, then its weights. */
#include "engine/model.h"

#include <stdlib.h>

#include "engine/footprint.h"
#include "format/prepared.h"

/* What is needed only while a model opens. */
typedef struct {
    gander_model *model;
    gander_options options;
    gander_source source;
    json_t *shards;
    gander_checkpoint checkpoint;
    uint64_t stamp, spare_bytes;
} opening;

static gander_status begin(opening *o, const char *name, const gander_options *options, bool update,
                           gander_error *error)
{
    *o = (opening){.options = options ? *options : (gander_options){0}};
    if (o->options.quant >= GANDER_QUANT_COUNT)
        return gander_fail(error, GANDER_BAD_ARGUMENT, "there is no such precision");
    if (!(o->model = calloc(1, sizeof *o->model)))
        return gander_out_of_memory(error);
    TRY(gander_source_open(&o->source, name, update, &o->options, error));

    gander_region file;
    json_t *root = NULL;
    const char *path = o->source.config.text;
    TRY(gander_file_map(&file, path, error));
    uint64_t layout[] = {LOADER_VERSION, o->options.quant};
    o->stamp = gander_hash(gander_hash(0, layout, sizeof layout), file.data, file.bytes);
    gander_status status = gander_json_parse(&root, file.data, file.bytes, path, error);
    if (!status)
        status = gander_config_read(&o->model->decoder.config, root, o->source.remote ? name : path,
                                    error);
    json_decref(root);
    gander_region_release(&file);
    return status ? status : gander_footprint(&o->model->info, &o->model->decoder, NULL, error);
}

static gander_status end(opening *o, gander_status status)
{
    gander_checkpoint_close(&o->checkpoint);
    json_decref(o->shards);
    gander_source_close(&o->source);
    gander_model_close(o->model);
    return status;
}

/* Everything that can refuse a model comes before its large download. */
static gander_status gather(opening *o, bool prepares, gander_error *error)
{
    gander_model *m = o->model;
    gander_status listed = gander_source_list_shards(&o->shards, &o->source, error);
    bool seeded = listed == GANDER_NOT_FOUND && o->options.seed_weights;
    TRY(seeded ? GANDER_OK : listed);
    TRY(gander_require_memory(&o->spare_bytes, &m->info, o->options.quant, error));

    uint64_t download_bytes;
    TRY(gander_source_measure(&download_bytes, &o->source, o->shards, error));
    if (download_bytes)
        TRY(gander_require_disk(&o->source, download_bytes, prepares ? &m->info : NULL,
                                o->options.quant, error));
    TRY(gander_voice_open(&m->voice, seeded ? NULL : &o->source, &m->decoder.config, &o->options,
                          error));
    if (!seeded) {
        TRY(gander_source_open_shards(&o->checkpoint, &o->stamp, &o->source, o->shards, error));
        TRY(gander_footprint(&m->info, &m->decoder, &o->checkpoint, error));
    }
    m->info.seeded = seeded;
    return GANDER_OK;
}

static void report_preparing(void *user, size_t done_bytes)
{
    const opening *o = user;
    gander_quant quant = o->options.quant;
    if (o->options.progress)
        o->options.progress(o->options.user, GANDER_PREPARING, gander_quant_name(quant), done_bytes,
                            o->model->info.weight_bytes[quant]);
}

static gander_status load_weights(opening *o, uint8_t *block, bool fill, gander_error *error)
{
    gander_loader loader = {
        .arena = {block, 0},
        .type = quant_type(o->options.quant),
        .checkpoint = o->model->info.seeded ? NULL : &o->checkpoint,
        .filler = fill ? &o->model->cpu : NULL,
        .progress = report_preparing,
        .user = o,
        .error = error,
    };
    gander_decoder_load(&o->model->decoder, &loader);
    return loader.status;
}

static gander_status measure_weights(void *user, size_t *bytes, gander_error *error)
{
    const opening *o = user;
    *bytes = o->model->info.weight_bytes[o->options.quant];
    return gander_require_disk(&o->source, 0, &o->model->info, o->options.quant, error);
}

static gander_status fill_weights(void *user, uint8_t *contents, gander_error *error)
{
    return load_weights(user, contents, true, error);
}

static gander_status map_weights(opening *o, gander_error *error)
{
    gander_model *m = o->model;
    if (m->info.seeded) {
        if (!gander_region_reserve(&m->weights, m->info.weight_bytes[o->options.quant]))
            return gander_out_of_memory(error);
    } else {
        gander_path path = gander_path_of("%s/weights-%s", o->source.prepared.text,
                                          gander_quant_name(o->options.quant));
        gander_recipe recipe = {path.text, o->stamp, m->cpu.pool, measure_weights, fill_weights, o};
        TRY(gander_prepared_open(&m->weights, &recipe, error));
    }
    return load_weights(o, m->weights.data, m->info.seeded, error);
}

static gander_status start_backend(opening *o, gander_error *error)
{
    gander_model *m = o->model;
    gander_budget *budget = &m->budget;
    budget->limit_bytes = o->options.budget_bytes ? o->options.budget_bytes : o->spare_bytes / 2;
    budget->page_bytes = attention_page_bytes(&m->decoder.config.attention);
    budget->state_bytes = m->info.state_bytes;
    gander_backend_shape shape =
        gander_decoder_shape(&m->decoder, budget->limit_bytes / max_size(budget->page_bytes, 1));
    TRY(gander_cpu_backend_create(&budget->backend, &m->cpu, &shape, error));
    return gander_decoder_attach(&m->decoder, budget->backend) ? GANDER_OK
                                                               : gander_out_of_memory(error);
}

static gander_status open_model(opening *o, gander_error *error)
{
    gander_model *m = o->model;
    if (o->options.context > m->info.context)
        return gander_fail(error, GANDER_BAD_ARGUMENT,
                           "a context of %zu tokens is beyond this model; ask for at most %zu",
                           o->options.context, m->info.context);
    TRY(gander_cpu_start(&m->cpu, &o->options, error));
    TRY(gather(o, true, error));
    m->info.context = o->options.context ? o->options.context : m->info.context;
    TRY(map_weights(o, error));
    gander_checkpoint_close(&o->checkpoint);
    return start_backend(o, error);
}

gander_status gander_model_open(gander_model **model, const char *name,
                                const gander_options *options, gander_error *error)
{
    opening o;
    gander_status status = begin(&o, name, options, false, error);
    if (!status)
        status = open_model(&o, error);
    if (!status) {
        *model = o.model;
        o.model = NULL;
    }
    return end(&o, status);
}

gander_status gander_model_describe(gander_model_info *info, const char *name,
                                    const gander_options *options, gander_error *error)
{
    opening o;
    gander_status status = begin(&o, name, options, false, error);
    if (!status)
        *info = o.model->info;
    return end(&o, status);
}

gander_status gander_model_pull(char **folder, const char *name, const gander_options *options,
                                gander_error *error)
{
    opening o;
    gander_status status = begin(&o, name, options, true, error);
    if (!status)
        status = gather(&o, false, error);
    if (!status && o.source.remote)
        status = gander_hub_adopt(&o.source.hub, error);
    if (!status && !(*folder = strdup(o.source.folder.text)))
        status = gander_out_of_memory(error);
    return end(&o, status);
}

void gander_model_close(gander_model *m)
{
    if (!m)
        return;
    if (m->budget.backend)
        m->budget.backend->destroy(m->budget.backend);
    gander_budget_release(&m->budget);
    gander_voice_close(&m->voice);
    gander_region_release(&m->weights);
    gander_cpu_stop(&m->cpu);
    free(m);
}

gander_model_info gander_model_get_info(const gander_model *m) { return m->info; }
const gander_tokenizer *gander_model_tokenizer(const gander_model *m) { return m->voice.tokenizer; }
bool gander_model_thinks_by_default(const gander_model *m) { return m->voice.chat.thinks; }

gander_sampling gander_model_sampling(const gander_model *m, bool think)
{
    return m->voice.sampling[think];
}

gander_status gander_chat_encode(gander_prompt *prompt, const gander_model *m,
                                 const gander_message *messages, size_t count, bool think,
                                 gander_error *error)
{
    return gander_chat_render(prompt, &m->voice.chat, m->voice.tokenizer, messages, count, think,
                              error);
}
