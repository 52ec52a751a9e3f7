#include "engine/sight.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "text/bpe.h"

#define DEFAULT_IMAGE_TOKENS ((size_t)1024)
#define CACHE_BYTES ((size_t)256 << 20)

gander_status gander_sight_open(gander_sight *s, gander_files *files, size_t width,
                                gander_error *error)
{
    s->files = files;
    s->most_tokens =
        files->options.image_tokens ? files->options.image_tokens : DEFAULT_IMAGE_TOKENS;
    if (s->most_tokens > GANDER_MAX_IMAGE_TOKENS)
        return gander_fail(error, GANDER_BAD_ARGUMENT, "an image may have at most %zu tokens",
                           GANDER_MAX_IMAGE_TOKENS);
    gander_tower_config *config = &s->tower.config;
    gander_error cause;
    if (!gander_json_get(files->config, "vision_config"))
        gander_error_set(&s->blindness, "this model has no vision tower; choose one that has");
    else if (gander_tower_config_read(config, TOWER_QWEN, files->config, files->name.text,
                                      &cause) ||
             gander_preprocessor_read(config, files_source(files), &cause))
        s->blindness = cause;
    else if (config->outputs != width)
        gander_error_set(&s->blindness,
                         "out_hidden_size is not the text's width; download the model again");
    return GANDER_OK;
}

static void free_scene(gander_scene *scene)
{
    free(scene->rows);
    free(scene->seconds);
}

void gander_sight_close(gander_sight *s)
{
    while (s->count)
        free_scene(&s->scenes[--s->count]);
    free(s->scenes);
    gander_tower_stop(&s->tower);
    gander_weights_release(&s->weights);
}

const gander_scene *gander_sight_find(const gander_sight *s, gander_token token)
{
    for (size_t i = 0; i < s->count && token < 0; i++)
        if (token >= s->scenes[i].first_token &&
            (size_t)(token - s->scenes[i].first_token) < scene_tokens(&s->scenes[i]))
            return &s->scenes[i];
    return NULL;
}

/* Drops the scenes that were used longest ago. */
static void trim_cache(gander_sight *s)
{
    while (s->count) {
        gander_scene *oldest = s->scenes;
        size_t bytes = 0;
        for (gander_scene *scene = s->scenes; scene < s->scenes + s->count; scene++) {
            bytes += scene_tokens(scene) * s->tower.config.outputs * sizeof(float);
            oldest = scene->last_turn < oldest->last_turn ? scene : oldest;
        }
        if (bytes <= CACHE_BYTES || oldest->last_turn + 1 >= s->turn)
            return;
        free_scene(oldest);
        *oldest = s->scenes[--s->count];
    }
}

static gander_status recall(gander_scene **found, gander_sight *s, const gander_media *media,
                            const gander_content *content, gander_error *error)
{
    gander_scene scene = {.video = media->video};
    TRY(gander_content_digest(&scene.digest, content, error));
    for (size_t i = 0; i < s->count; i++) {
        *found = &s->scenes[i];
        if ((*found)->video == scene.video &&
            !memcmp(&(*found)->digest, &scene.digest, sizeof scene.digest))
            return GANDER_OK;
    }
    trim_cache(s);
    if (!gander_reserve(&s->scenes, &s->capacity, s->count + 1, sizeof scene))
        return gander_out_of_memory(error);
    gander_status status = gander_scene_encode(&scene, s, media, content, error);
    if (!status &&
        __builtin_sub_overflow(s->lowest_token, scene_tokens(&scene), &scene.first_token))
        status = gander_fail(error, GANDER_NO_MEMORY,
                             "this model has seen 2^31 image tokens; open it again");
    if (status) {
        free_scene(&scene);
        return status;
    }
    s->lowest_token = scene.first_token;
    *(*found = &s->scenes[s->count++]) = scene;
    return GANDER_OK;
}

static gander_status append_text(gander_tokens *tokens, const gander_tokenizer *tokenizer,
                                 const char *text, gander_error *error)
{
    return gander_tokenize(tokens, tokenizer, text, strlen(text), GANDER_PARSE_CONTROL, error);
}

/* Each moment of a video is its time, and then an image of its own. */
static gander_status append_scene(gander_tokens *tokens, const gander_scene *scene,
                                  const gander_tokenizer *tokenizer, gander_error *error)
{
    gander_token token = scene->first_token;
    for (size_t moment = 0; moment < scene->moments; moment++) {
        if (scene->video) {
            char time[32], opening[96];
            int length = snprintf(time, sizeof time, "%.1f", fmin(scene->seconds[moment], 1e9));
            /* The point is put back, since the locale may have made it a comma. */
            snprintf(opening, sizeof opening, "<%.*s.%c seconds>", (int)strspn(time, "0123456789"),
                     time, time[length - 1]);
            TRY(append_text(tokens, tokenizer, opening, error));
        }
        TRY(append_text(tokens, tokenizer, "<|vision_start|>", error));
        for (size_t cell = 0; cell < scene->height * scene->width; cell++, token++)
            if (!gander_tokens_append(tokens, &token, 1))
                return gander_out_of_memory(error);
        TRY(append_text(tokens, tokenizer, "<|vision_end|>", error));
    }
    return GANDER_OK;
}

gander_status gander_sight_append(gander_tokens *tokens, gander_sight *s,
                                  const gander_tokenizer *tokenizer, const gander_media *media,
                                  gander_error *error)
{
    if (*s->blindness.message)
        return gander_fail(error, GANDER_UNSUPPORTED, "%s", s->blindness.message);
    gander_content content;
    gander_scene *scene = NULL;
    TRY(gander_content_open(&content, media, error));
    gander_status status = recall(&scene, s, media, &content, error);
    gander_region_release(&content.file);
    TRY(status);
    scene->last_turn = s->turn;
    return append_scene(tokens, scene, tokenizer, error);
}
