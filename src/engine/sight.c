#include "engine/sight.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "text/bpe.h"

#define DEFAULT_IMAGE_TOKENS ((size_t)1024)
#define CACHE_BYTES ((size_t)256 << 20)
#define REMEMBERED_SCENES ((size_t)4096)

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
        gander_error_set(&s->blindness, "this model has no vision tower; %s",
                         source_is_gguf(&files->source)
                             ? "if it was published with an mmproj file, put that beside it"
                             : "choose one that has");
    else if (gander_tower_config_read(config, TOWER_QWEN, files->config, files->name.text,
                                      &cause) ||
             gander_preprocessor_read(config, files_source(files), &cause))
        s->blindness = cause;
    else if (config->outputs != width)
        gander_error_set(&s->blindness,
                         "out_hidden_size is not the text's width; download the model again");
    return GANDER_OK;
}

static void drop_scene(gander_sight *s, size_t index)
{
    gander_scene_empty(s->scenes[index]);
    free(s->scenes[index]);
    s->scenes[index] = s->scenes[--s->count];
}

void gander_sight_close(gander_sight *s)
{
    while (s->count)
        drop_scene(s, 0);
    free((void *)s->scenes);
    gander_tower_stop(&s->tower);
    gander_weights_release(&s->weights);
}

/* ---- With the lock ---- */

static gander_scene *scene_of(const gander_sight *s, gander_token token)
{
    for (size_t i = s->count; i--;)
        if (scene_has(&s->scenes[i]->id, token))
            return s->scenes[i];
    return NULL;
}

/* Of those that nobody holds. Returns s->count if there is none. */
static size_t oldest(const gander_sight *s, bool with_content)
{
    size_t found = s->count;
    for (size_t i = 0; i < s->count; i++)
        if (!s->scenes[i]->holders && (s->scenes[i]->seconds || !with_content) &&
            (found == s->count || s->scenes[i]->last_use < s->scenes[found]->last_use))
            found = i;
    return found;
}

static size_t cached_bytes(const gander_sight *s)
{
    const gander_tower_config *c = &s->tower.config;
    const size_t pixel_bytes = MERGE_SIDE * MERGE_SIDE * tower_patch_values(c);
    size_t tokens = 0;
    for (size_t i = 0; i < s->count; i++)
        tokens += s->scenes[i]->seconds ? scene_tokens(&s->scenes[i]->id) : 0;
    return tokens * max_size(c->outputs * sizeof(float), pixel_bytes);
}

static void trim_cache(gander_sight *s)
{
    for (size_t i; cached_bytes(s) > CACHE_BYTES && (i = oldest(s, true)) < s->count;)
        gander_scene_empty(s->scenes[i]);
    for (size_t i; s->count >= REMEMBERED_SCENES && (i = oldest(s, false)) < s->count;)
        drop_scene(s, i);
}

static bool is_same_file(const gander_scene_id *a, const gander_scene_id *b)
{
    return a->video == b->video && !memcmp(&a->digest, &b->digest, sizeof a->digest);
}

/* Finds the scene, or adds an empty one. */
static gander_status enter(gander_scene **found, gander_sight *s, gander_scene_id id,
                           gander_error *error)
{
    trim_cache(s);
    for (size_t i = 0; i < s->count; i++) {
        const gander_scene_id *known = &(*found = s->scenes[i])->id;
        if (is_same_file(known, &id) && known->moments == id.moments &&
            known->height == id.height && known->width == id.width)
            return GANDER_OK;
    }
    if (__builtin_sub_overflow(s->lowest_token, scene_tokens(&id), &id.first_token))
        return gander_fail(error, GANDER_NO_MEMORY,
                           "this model has seen 2^31 image tokens; open it again");
    if (!gander_reserve((void *)&s->scenes, &s->capacity, s->count + 1, sizeof(void *)) ||
        !(*found = malloc(sizeof **found)))
        return gander_out_of_memory(error);
    **found = (gander_scene){id, .last_use = s->uses};
    s->scenes[s->count++] = *found;
    s->lowest_token = id.first_token;
    return GANDER_OK;
}

/* ---- Taking the lock ---- */

gander_scene *gander_sight_find(gander_sight *s, gander_token token)
{
    if (token >= 0)
        return NULL;
    pthread_mutex_lock(&s->lock);
    gander_scene *scene = scene_of(s, token);
    scene = scene && scene->holders ? scene : NULL;
    pthread_mutex_unlock(&s->lock);
    return scene;
}

bool gander_sight_identify(gander_scene_id *id, gander_sight *s, gander_token token)
{
    pthread_mutex_lock(&s->lock);
    const gander_scene *scene = scene_of(s, token);
    if (scene)
        *id = scene->id;
    pthread_mutex_unlock(&s->lock);
    return scene;
}

gander_status gander_sight_admit(gander_scene_id *id, gander_sight *s, gander_error *error)
{
    gander_scene *scene;
    pthread_mutex_lock(&s->lock);
    const gander_status status = enter(&scene, s, *id, error);
    if (!status)
        *id = scene->id;
    pthread_mutex_unlock(&s->lock);
    return status;
}

void gander_sight_let_go(gander_sight *s, const gander_tokens *tokens)
{
    pthread_mutex_lock(&s->lock);
    gander_scene *scene = NULL;
    for (const gander_token *id = tokens->ids; tokens->count && id < tokens->ids + tokens->count;
         id++) {
        if (*id < 0 && !(scene && scene_has(&scene->id, *id)))
            scene = scene_of(s, *id);
        if (scene && *id == scene->id.first_token)
            scene->holders--;
    }
    pthread_mutex_unlock(&s->lock);
}

/* NULL if it must be decoded. */
static gander_scene *hold_known(gander_sight *s, const gander_scene_id *id)
{
    gander_scene *found = NULL;
    pthread_mutex_lock(&s->lock);
    for (size_t i = 0; i < s->count && !found; i++)
        if (s->scenes[i]->seconds && is_same_file(&s->scenes[i]->id, id))
            found = s->scenes[i];
    if (found) {
        found->holders++;
        found->last_use = ++s->uses;
    }
    pthread_mutex_unlock(&s->lock);
    return found;
}

/* Takes over what was decoded, unless it fails. */
static gander_status hold_new(gander_scene **scene, gander_sight *s, const gander_scene *decoded,
                              gander_error *error)
{
    pthread_mutex_lock(&s->lock);
    const gander_status status = enter(scene, s, decoded->id, error);
    if (!status)
        **scene =
            (gander_scene){(*scene)->id, decoded->seconds, decoded->frames, NULL, 1, ++s->uses};
    pthread_mutex_unlock(&s->lock);
    return status;
}

static gander_status hold(gander_scene **scene, gander_sight *s, const gander_media *media,
                          const gander_content *content, gander_error *error)
{
    gander_scene decoded = {.id.video = media->video};
    TRY(gander_content_digest(&decoded.id.digest, content, error));
    if ((*scene = hold_known(s, &decoded.id)))
        return GANDER_OK;
    gander_status status = GANDER_OK;
    pthread_mutex_lock(&s->decoding);
    if (!(*scene = hold_known(s, &decoded.id)) &&
        ((status = gander_scene_decode(&decoded, s, media, content, error)) ||
         (status = hold_new(scene, s, &decoded, error))))
        gander_scene_empty(&decoded);
    pthread_mutex_unlock(&s->decoding);
    return status;
}

/* ---- Tokens ---- */

static gander_status append_text(gander_tokens *tokens, const gander_tokenizer *tokenizer,
                                 const char *text, gander_error *error)
{
    return gander_tokenize(tokens, tokenizer, text, strlen(text), GANDER_PARSE_CONTROL, error);
}

/* Each moment of a video is its time, and then an image of its own. */
static gander_status append_scene(gander_tokens *tokens, const gander_scene *scene,
                                  const gander_tokenizer *tokenizer, gander_error *error)
{
    gander_token token = scene->id.first_token;
    for (size_t moment = 0; moment < scene->id.moments; moment++) {
        if (scene->id.video) {
            char time[32], opening[96];
            int length = snprintf(time, sizeof time, "%.1f", fmin(scene->seconds[moment], 1e9));
            /* The point is put back, since the locale may have made it a comma. */
            snprintf(opening, sizeof opening, "<%.*s.%c seconds>", (int)strspn(time, "0123456789"),
                     time, time[length - 1]);
            TRY(append_text(tokens, tokenizer, opening, error));
        }
        TRY(append_text(tokens, tokenizer, "<|vision_start|>", error));
        for (size_t cell = 0; cell < scene->id.height * scene->id.width; cell++, token++)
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
    gander_status status = hold(&scene, s, media, &content, error);
    gander_region_release(&content.file);
    TRY(status);
    const size_t before = tokens->count;
    if ((status = append_scene(tokens, scene, tokenizer, error))) {
        tokens->count = before;
        gander_sight_let_go(s, &(gander_tokens){&scene->id.first_token, 1});
    }
    return status;
}
