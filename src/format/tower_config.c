#include "format/tower_config.h"

#include <math.h>

#include "format/reader.h"

#define MAX_PATCH ((size_t)64)
#define MAX_POSITIONS ((size_t)1 << 16)
#define MAX_AREA ((size_t)1 << 40)

bool gander_is_encoder(const json_t *root)
{
    const json_t *type = json_object_get(root, "model_type");
    return gander_json_equals(type, "siglip") || gander_json_equals(type, "siglip_vision_model") ||
           gander_json_equals(type, "vit");
}

static void read_ends(reader *r, gander_tower_config *c, const json_t *root)
{
    if (c->kind == TOWER_SIGLIP_TEXT) {
        c->vocabulary = read_size(r, "vocab_size", 32000, MAX_VOCABULARY);
        c->positions = read_size(r, "max_position_embeddings", 64, MAX_POSITIONS);
        c->outputs = read_size(r, "projection_size", c->width, MAX_WIDTH);
        return;
    }
    c->patch = read_size(r, "patch_size", 16, MAX_PATCH);
    if (c->kind == TOWER_QWEN) {
        c->outputs = read_size(r, "out_hidden_size", REQUIRED, MAX_WIDTH);
        c->positions = read_size(r, "num_position_embeddings", 2304, MAX_POSITIONS);
        check(r, fmod(sqrt((double)c->positions), 1) == 0, "num_position_embeddings",
              "is not a square");
        return;
    }
    c->image_size = read_size(r, "image_size", 224, MAX_WIDTH);
    c->outputs = c->width;
    c->positions = c->image_size / c->patch * (c->image_size / c->patch) + (c->kind == TOWER_VIT);
    limit(r, c->image_size >= c->patch && c->positions <= MAX_POSITIONS, "1 to 65,536 patches");
    const char *class =
        json_string_value(json_array_get(json_object_get(root, "architectures"), 0));
    if (c->kind == TOWER_VIT && class && !strcmp(class, "ViTForImageClassification"))
        c->classes = max_size(json_object_size(json_object_get(root, "id2label")), 2);
}

gander_status gander_tower_config_read(gander_tower_config *c, gander_tower_kind kind,
                                       const json_t *root, const char *name, gander_error *error)
{
    static const gander_json_rule rules[] = {
        {"hidden_act", "[\"gelu\", \"gelu_pytorch_tanh\", \"gelu_new\"]"},
        {"num_channels", "[3]"},
        {"in_channels", "[3]"},
        {"qkv_bias", "[true]"},
        {"vision_use_head", "[true]"},
        {"temporal_patch_size", "[2]"},
        {"spatial_merge_size", "[2]"},
        {"deepstack_visual_indexes", "[[]]"},
        {"problem_type", "[\"single_label_classification\"]"},
    };
    const json_t *own =
        gander_json_get(root, kind == TOWER_SIGLIP_TEXT ? "text_config" : "vision_config");
    reader r = {own ? own : root, name, error, GANDER_OK};
    require(&r, r.object, rules, COUNT_OF(rules));
    const bool qwen = kind == TOWER_QWEN;
    *c = (gander_tower_config){.kind = kind};
    c->layers =
        read_size(&r, qwen ? "depth" : "num_hidden_layers", qwen ? REQUIRED : 12, MAX_LAYERS);
    c->width = read_size(&r, "hidden_size", qwen ? REQUIRED : 768, MAX_WIDTH);
    c->inner = read_size(&r, "intermediate_size", qwen ? REQUIRED : 3072, MAX_WIDTH);
    c->heads =
        read_size(&r, qwen ? "num_heads" : "num_attention_heads", qwen ? REQUIRED : 12, MAX_HEADS);
    limit(&r, c->width % (4 * c->heads) == 0 && c->width / c->heads <= MAX_HEAD_SIZE,
          "an encoder's heads to be a multiple of 4, up to 256");
    c->epsilon = (float)read_real(&r, r.object, "layer_norm_eps", kind == TOWER_VIT ? 1e-12 : 1e-6);
    const json_t *activation = gander_json_get(r.object, "hidden_act");
    bool erf = activation ? gander_json_equals(activation, "gelu") : kind == TOWER_VIT;
    c->activation = erf ? GANDER_GELU_ERF : GANDER_GELU_TANH;
    read_ends(&r, c, root);
    return r.status;
}

static void read_areas(reader *r, gander_areas *areas)
{
    reader size = *r;
    size.object = json_object_get(r->object, "size");
    areas->least = read_size(&size, "shortest_edge", areas->least, MAX_AREA);
    areas->most = read_size(&size, "longest_edge", areas->most, MAX_AREA);
    r->status = size.status;
    areas->least = read_size(r, "min_pixels", areas->least, MAX_AREA);
    areas->most = read_size(r, "max_pixels", areas->most, MAX_AREA);
}

static void read_pixel_rules(reader *r, gander_tower_config *c)
{
    static const gander_json_rule rules[] = {
        {"do_resize", "[true]"}, {"do_center_crop", "[false]"}, {"resample", "[2, 3]"}};
    require(r, r->object, rules, COUNT_OF(rules));
    c->filter = (int)read_size(r, "resample", c->kind == TOWER_VIT ? 2 : 3, 3);
    const double unit = read_flag(r, r->object, "do_rescale", true)
                            ? read_real(r, r->object, "rescale_factor", 1 / 255.0)
                            : 1;
    const bool normalises = read_flag(r, r->object, "do_normalize", true);
    for (size_t i = 0; i < 3; i++) {
        const json_t *mean = gander_json_get(r->object, "image_mean"),
                     *deviation = gander_json_get(r->object, "image_std");
        mean = json_is_array(mean) ? json_array_get(mean, i) : mean;
        deviation = json_is_array(deviation) ? json_array_get(deviation, i) : deviation;
        c->mean[i] = (float)((!normalises ? 0 : mean ? json_real_value(mean) : 0.5) / unit);
        c->deviation[i] = (float)((!normalises ? 1
                                   : deviation ? json_real_value(deviation)
                                               : 0.5) /
                                  unit);
        check(r, isnormal(c->deviation[i]) && isfinite(c->mean[i]), "image_std",
              "is not a usable number");
    }
    if (c->kind == TOWER_QWEN) {
        read_areas(r, &c->image_areas);
        return;
    }
    const json_t *size = gander_json_get(r->object, "size");
    const char *const sides[] = {"width", "height"};
    for (size_t i = 0; i < COUNT_OF(sides) && size; i++)
        limit(r,
              json_real_value(json_is_object(size) ? json_object_get(size, sides[i]) : size) ==
                  (double)c->image_size,
              "the preprocessor's size to be the config's image_size");
}

static void read_video_rules(reader *r, gander_tower_config *c) { read_areas(r, &c->video_areas); }

/* transformers 5 saves each preprocessor inside processor_config.json. */
static gander_status read_file(gander_tower_config *c, gander_source *source, const char *file,
                               const char *key, void (*read)(reader *, gander_tower_config *),
                               gander_error *error)
{
    gander_path path = {""};
    json_t *root = NULL;
    if (source)
        TRY(gander_source_want_json(&root, &path, source, file, error));
    if (source && !root)
        TRY(gander_source_want_json(&root, &path, source, "processor_config.json", error));
    const json_t *nested = json_object_get(root, key);
    reader r = {nested ? nested : root, path.text, error, GANDER_OK};
    read(&r, c);
    json_decref(root);
    return r.status;
}

gander_status gander_preprocessor_read(gander_tower_config *c, gander_source *source,
                                       gander_error *error)
{
    c->image_areas = (gander_areas){65536, 16777216};
    c->video_areas = (gander_areas){4096, 25165824};
    if (c->kind == TOWER_QWEN)
        TRY(read_file(c, source, "video_preprocessor_config.json", "video_processor",
                      read_video_rules, error));
    return read_file(c, source, "preprocessor_config.json", "image_processor", read_pixel_rules,
                     error);
}
