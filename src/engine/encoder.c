#include "engine/encoder.h"

#include <math.h>
#include <stdlib.h>

#include "engine/files.h"
#include "format/prepared.h"
#include "models/tower.h"
#include "text/bpe.h"
#include "text/captions.h"

#define BATCH_ROWS ((size_t)1536) /* more would add memory, and no speed */
#define GPU_BATCH_ROWS ((size_t)24576)
#define MAX_BATCH ((size_t)32)
#define ROUND_OPERATIONS ((uint64_t)200e9) /* for each thread, in about half a second */
#define MAX_ROUND ((size_t)64)
#define END_OF_CAPTION 1

typedef struct {
    gander_tower tower;
    gander_weights weights;
} side;

struct gander_encoder {
    gander_files own_files, *files;
    gander_encoder_info info;
    gander_path name;
    side images, texts;
    gander_tokenizer *tokenizer;
    float logit_scale, logit_bias;
};

static gander_part part_of(gander_encoder *e, side *s)
{
    return (gander_part){s == &e->images ? "image" : "text", gander_tower_load, &s->tower,
                         .tower = true};
}

static size_t batch_of(const gander_encoder *e, const side *s)
{
    const size_t rows = e->files->processors.gpu ? GPU_BATCH_ROWS : BATCH_ROWS;
    return min_size(max_size(1, rows / s->tower.config.positions), MAX_BATCH);
}

static gander_status measure(gander_model_info *info, gander_encoder *e, gander_error *error)
{
    const gander_tower_config *c = &e->images.tower.config;
    *info = (gander_model_info){c->kind == TOWER_VIT ? "vit" : "siglip", c->layers,
                                .width = c->width, .context = c->positions, .encoder = true};
    info->operations_per_token = 2 * c->layers * c->width * (4 * c->width + 2 * c->inner);
    TRY(gander_files_measure(info, e->files, part_of(e, &e->images), error));
    return e->info.reads_text ? gander_files_measure(info, e->files, part_of(e, &e->texts), error)
                              : GANDER_OK;
}

static gander_status describe(gander_model_info *info, gander_encoder *e, gander_error *error)
{
    const json_t *root = e->files->config, *type = json_object_get(root, "model_type");
    const char *name = e->files->name.text;
    gander_tower_config *c = &e->images.tower.config;
    if (type_is_coded(quant_type(e->files->options.quant)))
        return gander_fail(error, GANDER_UNSUPPORTED,
                           "%s is for language models; choose q8 or bf16",
                           gander_quant_name(e->files->options.quant));
    if (!gander_is_encoder(root))
        return gander_fail(
            error, GANDER_UNSUPPORTED,
            "%s is not an encoder that Gander runs; choose a SigLIP of fixed resolution, or a ViT",
            name);
    TRY(gander_tower_config_read(
        c, gander_json_equals(type, "vit") ? TOWER_VIT : TOWER_SIGLIP_IMAGE, root, name, error));
    e->info = (gander_encoder_info){e->name.text,
                                    0,
                                    c->outputs,
                                    c->classes,
                                    c->image_size,
                                    c->image_size,
                                    gander_json_equals(type, "siglip")};
    if (e->info.reads_text)
        TRY(gander_tower_config_read(&e->texts.tower.config, TOWER_SIGLIP_TEXT, root, name, error));
    if (e->info.reads_text && e->texts.tower.config.outputs != c->outputs)
        return gander_fail(error, GANDER_BAD_MODEL,
                           "%s has towers of two sizes; download the model again", name);
    TRY(measure(info, e, error));
    e->info.operations_per_image = c->positions * info->operations_per_token;
    e->info.image_tokens = c->positions;
    e->info.text_tokens = e->texts.tower.config.positions;
    return GANDER_OK;
}

static gander_status gather(gander_model_info *info, gander_encoder *e, bool prepares,
                            gander_error *error)
{
    gander_path tokenizer;
    TRY(describe(info, e, error));
    TRY(gander_files_admit(e->files, info, prepares, error));
    TRY(gander_preprocessor_read(&e->images.tower.config, files_source(e->files), error));
    if (e->info.reads_text)
        TRY(gander_source_want(&tokenizer, &e->files->source, "tokenizer.json", error));
    TRY(gander_files_fetch_weights(e->files, error));
    return measure(info, e, error);
}

gander_status gander_encoder_survey(gander_model_info *info, gander_files *files, bool pulls,
                                    gander_error *error)
{
    gander_encoder *e = calloc(1, sizeof *e);
    if (!e)
        return gander_out_of_memory(error);
    e->files = files;
    gander_status status = pulls ? gather(info, e, false, error) : describe(info, e, error);
    free(e);
    return status;
}

static gander_status read_scalar(float *value, const gander_encoder *e, const char *name,
                                 gander_error *error)
{
    const gander_stored_tensor *tensor = gander_checkpoint_find(&e->files->checkpoint, name);
    if (!tensor || tensor->type == TENSOR_OTHER || !tensor->bytes)
        return gander_fail(error, GANDER_BAD_MODEL,
                           "the checkpoint lacks %s; download the model again", name);
    gander_tensor_read(value, tensor, (gander_range){0, 1});
    return GANDER_OK;
}

static gander_status start(gander_encoder *e, const char *name, const gander_options *options,
                           gander_error *error)
{
    gander_model_info info;
    gander_files *files = e->files = &e->own_files;
    TRY(gander_files_open(files, name, options, false, error));
    TRY(gather(&info, e, true, error));
    if (files->source.remote || !realpath(files->source.folder.text, e->name.text))
        e->name = gander_path_of("%s", name);
    if (files->seeded)
        return GANDER_OK;
    e->info.identity = gander_files_identity(files);
    if (!e->info.reads_text)
        return GANDER_OK;
    TRY(read_scalar(&e->logit_scale, e, "logit_scale", error));
    return read_scalar(&e->logit_bias, e, "logit_bias", error);
}

gander_status gander_encoder_open(gander_encoder **encoder, const char *name,
                                  const gander_options *options, gander_error *error)
{
    gander_encoder *e = calloc(1, sizeof *e);
    gander_status status = e ? start(e, name, options, error) : gander_out_of_memory(error);
    if (status)
        gander_encoder_close(e);
    else
        *encoder = e;
    return status;
}

void gander_encoder_close(gander_encoder *e)
{
    if (!e)
        return;
    gander_tower_stop(&e->images.tower);
    gander_tower_stop(&e->texts.tower);
    gander_weights_release(&e->images.weights);
    gander_weights_release(&e->texts.weights);
    gander_tokenizer_close(e->tokenizer);
    gander_files_close(&e->own_files);
    free(e);
}

gander_encoder_info gander_encoder_get_info(const gander_encoder *e) { return e->info; }
gander_pool *gander_encoder_pool(const gander_encoder *e) { return e->files->processors.cpu.pool; }

size_t gander_encoder_round(const gander_encoder *e)
{
    const size_t threads = gander_pool_size(gander_encoder_pool(e));
    const size_t wanted = max_size(min_size(threads, MAX_DECODERS),
                                   threads * ROUND_OPERATIONS / e->info.operations_per_image);
    return round_up(min_size(wanted, MAX_ROUND), batch_of(e, &e->images));
}

const char *gander_encoder_class_name(const gander_encoder *e, size_t index)
{
    const json_t *names = json_object_get(e->files->config, "id2label");
    const char *name = json_string_value(json_object_get(names, gander_path_of("%zu", index).text));
    return name ? name : "unnamed";
}

static gander_status wake(gander_encoder *e, side *s, gander_error *error)
{
    if (s->tower.backend)
        return GANDER_OK;
    TRY(gander_files_load(&s->weights, e->files, part_of(e, s), error));
    return gander_tower_start(&s->tower, &e->files->processors, &s->weights,
                              batch_of(e, s) * s->tower.config.positions, batch_of(e, s), error);
}

static double dot(const float *a, const float *b, size_t size)
{
    double sum = 0;
    for (size_t i = 0; i < size; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static gander_status copy_embeddings(float *out, const gander_tower *t, size_t count,
                                     gander_error *error)
{
    const size_t size = t->config.outputs;
    for (const float *row = t->embeddings.data; count--; row += t->embeddings.stride) {
        double length = sqrt(dot(row, row, size));
        if (!isnormal(length))
            return gander_fail(error, GANDER_NOT_FINITE,
                               "the model's numbers overflowed; download it again");
        for (size_t i = 0; i < size; i++)
            *out++ = (float)(row[i] / length);
    }
    return GANDER_OK;
}

static void copy_chances(float *out, const gander_encoder *e, size_t count)
{
    const gander_kernels *kernels = &e->files->processors.cpu.kernels;
    const gander_rows logits = e->images.tower.scores;
    const size_t classes = e->info.classes;
    for (float *row = logits.data; count--; row += logits.stride) {
        float total = kernels->exponentiate(row, classes, kernels->largest(row, classes), 1);
        for (size_t i = 0; i < classes; i++)
            *out++ = row[i] / total;
    }
}

gander_status gander_embed_pixels(float *embeddings, float *chances, gander_encoder *e,
                                  const uint8_t *rgb, size_t count, gander_error *error)
{
    const size_t size = e->info.image_width;
    for (size_t first = 0, batch; first < count; first += batch) {
        gander_pixels images[MAX_BATCH];
        batch = min_size(batch_of(e, &e->images), count - first);
        for (size_t i = 0; i < batch; i++)
            images[i] =
                (gander_pixels){(uint8_t *)rgb + image_bytes(&e->info) * (first + i), size, size};
        TRY(wake(e, &e->images, error));
        TRY(gander_tower_see(&e->images.tower, images, batch, error));
        TRY(copy_embeddings(embeddings + first * e->info.dimensions, &e->images.tower, batch,
                            error));
        if (chances)
            copy_chances(chances + first * e->info.classes, e, batch);
    }
    return GANDER_OK;
}

static gander_status choose_size(gander_extent *size, const void *user, gander_error *error)
{
    (void)error;
    const gander_encoder_info *info = user;
    *size = (gander_extent){info->image_width, info->image_height};
    return GANDER_OK;
}

gander_status gander_encoder_decode(uint8_t *rgb, const gander_encoder *e,
                                    const gander_content *content, const char *name,
                                    gander_error *error)
{
    const gander_fit fit = {choose_size, &e->info, (gander_filter)e->images.tower.config.filter};
    gander_pixels image;
    TRY(gander_image_read(&image, content->data, content->bytes, name, fit, error));
    memcpy(rgb, image.rgb, image_bytes(&e->info));
    free(image.rgb);
    return GANDER_OK;
}

/* A caption ends with the end token, and is padded with that in version 1, and with 0 in 2. */
static gander_status append_caption(gander_tokens *tokens, size_t *cut, const gander_encoder *e,
                                    const char *text, gander_error *error)
{
    const gander_tower_config *c = &e->texts.tower.config;
    const vocabulary_header *header = gander_tokenizer_tables(e->tokenizer)->header;
    if (header->tokens > c->vocabulary || c->vocabulary <= END_OF_CAPTION)
        return gander_fail(
            error, GANDER_BAD_MODEL,
            "the tokenizer is larger than the model's vocabulary; download the model again");
    const size_t end = tokens->count + c->positions;
    TRY(gander_caption_encode(tokens, e->tokenizer, text, error));
    *cut += tokens->count >= end;
    tokens->count = min_size(tokens->count, end - 1);
    for (gander_token token = END_OF_CAPTION; tokens->count < end;
         token = header->kind == VOCABULARY_CAPTION_UNIGRAM ? END_OF_CAPTION : 0)
        if (!gander_tokens_append(tokens, &token, 1))
            return gander_out_of_memory(error);
    return GANDER_OK;
}

static gander_status embed_texts(float *embeddings, size_t *cut, gander_tokens *tokens,
                                 gander_encoder *e, const char *const *texts, size_t count,
                                 gander_error *error)
{
    if (!e->info.reads_text)
        return gander_fail(error, GANDER_UNSUPPORTED,
                           "this model has no text tower; choose a SigLIP model for text");
    if (!e->tokenizer) {
        gander_path path, prepared = gander_path_of("%s/captions", e->files->source.prepared.text);
        TRY(gander_source_need(&path, &e->files->source, "tokenizer.json", error));
        TRY(gander_tokenizer_load(&e->tokenizer, path.text, prepared.text, true, error));
    }
    for (size_t first = 0, batch; first < count; first += batch) {
        batch = min_size(batch_of(e, &e->texts), count - first);
        tokens->count = 0;
        for (size_t i = 0; i < batch; i++)
            TRY(append_caption(tokens, cut, e, texts[first + i], error));
        TRY(wake(e, &e->texts, error));
        TRY(gander_tower_read(&e->texts.tower, tokens->ids, batch, error));
        TRY(copy_embeddings(embeddings + first * e->info.dimensions, &e->texts.tower, batch,
                            error));
    }
    return GANDER_OK;
}

gander_status gander_embed_texts(float *embeddings, size_t *cut, gander_encoder *e,
                                 const char *const *texts, size_t count, gander_error *error)
{
    gander_tokens tokens = {0};
    size_t too_long = 0;
    gander_status status = embed_texts(embeddings, &too_long, &tokens, e, texts, count, error);
    gander_tokens_free(&tokens);
    if (cut)
        *cut = too_long;
    return status;
}

float gander_encoder_match(const gander_encoder *e, const float *image, const float *text)
{
    double logit =
        exp((double)e->logit_scale) * dot(image, text, e->info.dimensions) + e->logit_bias;
    return (float)(1 / (1 + exp(-logit)));
}
