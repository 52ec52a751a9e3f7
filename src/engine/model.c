/* Opening a model: its config, the checks on this machine, its files, then its weights. */
#include "engine/model.h"

#include <stdlib.h>

static gander_part decoder_part(gander_model *m)
{
    return (gander_part){"weights", gander_decoder_load, &m->decoder,
                         .calibrate = gander_model_calibrate, .user = m};
}

static gander_part mtp_part(gander_model *m)
{
    m->mtp.decoder = &m->decoder;
    return (gander_part){"mtp", gander_mtp_load, &m->mtp};
}

/* Until the tensors are known, the config is taken at its word. */
static bool uses_mtp(const gander_model *m)
{
    const gander_files *f = &m->files;
    if (f->options.speculate == GANDER_SPECULATE_OFF || names_gpu(f->options.device) ||
        f->options.tensix || !m->decoder.config.attention.gated)
        return false;
    return files_tensors(f) ? gander_mtp_is_stored(files_tensors(f))
                            : m->decoder.config.declares_mtp;
}

/* A step looks up a few rows of the embedding, and of a split head's rest. */
static void measure_streamed(gander_model *m, gander_quant quant)
{
    const gander_decoder *d = &m->decoder;
    const size_t rest = d->head.rest.outputs ? matrix_bytes(&d->head.rest) : 0;
    m->info.streamed_bytes[quant] =
        m->info.weight_bytes[quant] - rest - (d->tied ? 0 : matrix_bytes(&d->head.matrix) + rest);
    for (size_t i = 0; i < d->config.layers; i++)
        m->info.streamed_bytes[quant] -= gander_layer_idle_bytes(&d->layers[i], &d->config);
}

static gander_status measure(gander_model *m, gander_error *error)
{
    const gander_decoder *d = &m->decoder;
    const gander_config *c = &d->config;
    gander_model_info *info = &m->info;
    *info = (gander_model_info){
        .architecture = c->architecture,
        .layers = c->layers,
        .delta_layers = c->delta.layers,
        .width = c->width,
        .vocabulary = c->vocabulary,
        .context = m->files.options.context ? m->files.options.context : c->context,
        .state_bytes = delta_state_bytes(&c->delta),
        .kv_read_bytes_per_token = attention_page_bytes(&c->attention) / PAGE_TOKENS,
        .seeded = m->files.seeded,
        .mtp = uses_mtp(m),
    };
    info->kv_bytes_per_token = info->kv_read_bytes_per_token +
                               (info->mtp ? attention_layer_bytes(&c->attention) / PAGE_TOKENS : 0);
    if (info->context > c->context)
        return gander_fail(error, GANDER_BAD_ARGUMENT,
                           "a context of %zu tokens is beyond this model; ask for at most %zu",
                           info->context, c->context);
    for (gander_quant quant = 0; quant < GANDER_QUANT_COUNT; quant++) {
        TRY(gander_files_measure_at(info, &m->files, decoder_part(m), quant, error));
        if (info->weight_bytes[quant])
            measure_streamed(m, quant);
    }
    const uint64_t parameters = info->parameters;
    if (info->mtp)
        TRY(gander_files_measure(info, &m->files, mtp_part(m), error));
    info->parameters = parameters;
    for (const gander_layer *w = d->layers; w < d->layers + c->layers; w++)
        info->operations_per_token += 2 * gander_layer_active_weights(w, c);
    info->operations_per_pair =
        4 * c->attention.layers * c->attention.heads * c->attention.head_size;
    return GANDER_OK;
}

static gander_status describe(gander_model *m, gander_error *error)
{
    TRY(gander_config_read(&m->decoder.config, m->files.config, m->files.name.text, error));
    if (m->decoder.config.experts.count && names_gpu(m->files.options.device))
        return gander_fail(error, GANDER_UNSUPPORTED,
                           "a mixture of experts runs only on a CPU; leave out --device");
    m->decoder.config.attention.fp8 = m->files.options.kv_fp8;
    return measure(m, error);
}

/* Everything that can refuse a model comes before its large download. */
static gander_status gather(gander_model *m, bool prepares, gander_error *error)
{
    gander_files *files = &m->files;
    TRY(describe(m, error));
    TRY(gander_files_admit(files, &m->info, prepares, error));
    TRY(gander_voice_open(&m->voice, files_source(files), &m->decoder.config, &files->options,
                          error));
    TRY(gander_sight_open(&m->sight, files, m->info.width, error));
    TRY(gander_files_fetch_weights(files, error));
    return measure(m, error);
}

static gander_status attach(gander_model *m, gander_error *error)
{
    gander_decoder *d = &m->decoder;
    gander_backend_shape shape = gander_decoder_shape(d, 0);
    if (m->info.mtp)
        gander_mtp_widen(&shape);
    gander_budget *budget = &m->budget;
    const size_t chosen = m->files.options.budget_bytes;
    budget->limit_bytes =
        chosen ? chosen : m->files.spare_bytes / (m->files.processors.gpu ? 1 : 2);
    m->info.budget_bytes = budget->limit_bytes;
    budget->page_bytes = attention_page_bytes(&shape.attention);
    budget->state_bytes = m->info.state_bytes;
    budget->reclaim = gander_prefix_evict;
    budget->owner = m;
    m->prefixes.target_bytes = chosen ? chosen : m->files.spare_bytes / 8;
    shape.pages = budget->limit_bytes / max_size(budget->page_bytes, 1);
    shape.weights = &m->weights;
    shape.rounds = m->files.options.quant != GANDER_BF16;
    TRY(gander_backend_create(&budget->backend, &m->files.processors, &shape, error));
    TRY(gander_decoder_attach(d, budget->backend, error));
    TRY(gander_shortlist_open(&m->shortlist, d, &m->files.processors.cpu.kernels, error));
    if (!m->info.mtp)
        return GANDER_OK;
    if (!(m->likely_panels = malloc(matrix_panels(&d->head.matrix) * sizeof *m->likely_panels)))
        return gander_out_of_memory(error);
    return gander_mtp_attach(&m->mtp, d, error);
}

static gander_status start(gander_model *m, gander_error *error)
{
    if (gander_is_encoder(m->files.config))
        return gander_fail(error, GANDER_UNSUPPORTED,
                           "%s is an encoder, which writes no text; use embed or classify",
                           m->files.name.text);
    TRY(gather(m, true, error));
    TRY(gander_files_load(&m->weights, &m->files, decoder_part(m), error));

    if (m->info.mtp)
        TRY(gander_files_load(&m->mtp_weights, &m->files, mtp_part(m), error));
    m->info.can_think = m->voice.chat.family == CHAT_QWEN35;
    m->info.has_efforts = m->voice.chat.traits.effort;
    m->info.can_keep_thoughts =
        m->voice.chat.traits.keeps_thoughts || m->voice.chat.traits.may_choose;
    TRY(attach(m, error));
    return gander_shelf_open(m, error);
}

/* Close the model even when this fails. */
static gander_status begin(gander_model **m, const char *name, const gander_options *options,
                           bool update, gander_error *error)
{
    if (!(*m = calloc(1, sizeof **m)))
        return gander_out_of_memory(error);
    (*m)->sight = SIGHT_START;
    return gander_files_open(&(*m)->files, name, options, update, error);
}

gander_status gander_model_open(gander_model **model, const char *name,
                                const gander_options *options, gander_error *error)
{
    gander_model *m;
    gander_status status = begin(&m, name, options, false, error);
    if (!status)
        status = start(m, error);
    if (status)
        gander_model_close(m);
    else
        *model = m;
    return status;
}

static gander_status survey(gander_model *m, bool pulls, gander_error *error)
{
    if (gander_is_encoder(m->files.config))
        return gander_encoder_survey(&m->info, &m->files, pulls, error);
    return pulls ? gather(m, false, error) : describe(m, error);
}

gander_status gander_model_describe(gander_model_info *info, const char *name,
                                    const gander_options *options, gander_error *error)
{
    gander_model *m;
    gander_status status = begin(&m, name, options, false, error);
    if (!status && !(status = survey(m, false, error)))
        *info = m->info;
    gander_model_close(m);
    return status;
}

gander_status gander_model_pull(char **folder, const char *name, const gander_options *options,
                                gander_error *error)
{
    gander_model *m;
    gander_status status = begin(&m, name, options, true, error);
    if (!status)
        status = survey(m, true, error);
    const gander_source *source = status ? NULL : &m->files.source;
    if (!status && source->remote)
        status = gander_hub_adopt(&source->hub, error);
    if (!status &&
        !(*folder = strdup(source_is_gguf(source) ? source->config.text : source->folder.text)))
        status = gander_out_of_memory(error);
    gander_model_close(m);
    return status;
}

void gander_model_close(gander_model *m)
{
    if (!m)
        return;
    gander_prefix_forget(m, 0);
    gander_shelf_close(&m->shelf);
    gander_tokens_free(&m->encoded.tokens);
    if (m->budget.backend)
        m->budget.backend->destroy(m->budget.backend);
    gander_budget_release(&m->budget);
    gander_sight_close(&m->sight);
    gander_voice_close(&m->voice);
    gander_shortlist_close(&m->shortlist);
    free(m->likely_panels);
    gander_weights_release(&m->mtp_weights);
    gander_weights_release(&m->weights);
    gander_files_close(&m->files);
    free(m);
}

gander_model_info gander_model_get_info(const gander_model *m) { return m->info; }
size_t gander_model_used_bytes(const gander_model *m) { return m->budget.used_bytes; }
const gander_tokenizer *gander_model_tokenizer(const gander_model *m) { return m->voice.tokenizer; }
bool gander_model_thinks_by_default(const gander_model *m) { return m->voice.chat.thinks; }

gander_sampling gander_model_sampling(const gander_model *m, bool think)
{
    return m->voice.sampling[think];
}
