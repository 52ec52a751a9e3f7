/* An image or a video, through Qwen's preprocessing and then its tower. */
#include <math.h>
#include <stdlib.h>

#include "engine/sight.h"
#include "media/video.h"

#define MAX_ASPECT 200
#define MAX_FRAMES ((size_t)768)
#define VIDEO_IMAGES ((size_t)4)         /* a video gets as many tokens as this many images */
#define LEAST_MOMENT_TOKENS ((size_t)64) /* a long video loses frames before they get smaller */

static size_t token_side(const gander_sight *s) { return MERGE_SIDE * s->tower.config.patch; }

typedef struct {
    gander_scene_id *id;
    const gander_sight *sight;
    const char *name;
} framing;

/* Whole tokens that keep the shape, with the area of all the frames within bounds. */
static gander_status choose_grid(gander_extent *image, const void *user, gander_error *error)
{
    const framing *f = user;
    const gander_sight *s = f->sight;
    gander_scene_id *scene = f->id;
    const size_t frames = scene->video ? scene->moments * QWEN_FRAMES : 1;
    const double side = (double)token_side(s), count = (double)frames;
    const double grown =
        scene->video ? fmax(1, side / (double)min_size(image->height, image->width)) : 1;
    const double height = floor((double)image->height * grown),
                 width = floor((double)image->width * grown);
    if (fmax(height, width) / fmin(height, width) > MAX_ASPECT)
        return gander_fail(error, GANDER_UNSUPPORTED,
                           "%s is over %d times as long as it is wide; crop it", f->name,
                           MAX_ASPECT);

    const gander_areas areas =
        scene->video ? s->tower.config.video_areas : s->tower.config.image_areas;
    const size_t cap = s->most_tokens * (scene->video ? VIDEO_IMAGES * QWEN_FRAMES : 1);
    const double most = fmin((double)areas.most, (double)cap * side * side),
                 least = fmin((double)areas.least, most);
    double down = rint(height / side), across = rint(width / side);
    if (count * down * across * side * side > most) {
        double shrink = sqrt(count * height * width / most);
        down = fmax(1, floor(height / shrink / side));
        across = fmax(1, floor(width / shrink / side));
    } else if (count * down * across * side * side < least) {
        double grow = sqrt(least / (count * height * width));
        down = ceil(height * grow / side);
        across = ceil(width * grow / side);
    }
    /* Rounding can pass the cap, when it is small or the image is a sliver. */
    scene->height = (size_t)down;
    scene->width = (size_t)across;
    while (scene->height * scene->width > max_size(1, cap / frames))
        --*(scene->height > scene->width ? &scene->height : &scene->width);
    *image = (gander_extent){scene->width * token_side(s), scene->height * token_side(s)};
    return GANDER_OK;
}

/* ---- Decoding ---- */

static gander_status make_frames(gander_scene *scene, size_t moments, gander_error *error)
{
    scene->id.moments = moments;
    scene->frames = calloc(moments * QWEN_FRAMES, sizeof *scene->frames);
    scene->seconds = calloc(moments, sizeof *scene->seconds);
    return scene->frames && scene->seconds ? GANDER_OK : gander_out_of_memory(error);
}

static gander_status decode_image(gander_scene *scene, const gander_sight *s, const char *name,
                                  const gander_content *content, gander_error *error)
{
    TRY(make_frames(scene, 1, error));
    const gander_fit fit = {choose_grid, &(framing){&scene->id, s, name},
                            (gander_filter)s->tower.config.filter};
    return gander_image_read(scene->frames, content->data, content->bytes, name, fit, error);
}

static gander_status decode_video(gander_scene *scene, const gander_sight *s, gander_video *video,
                                  const char *path, gander_error *error)
{
    const size_t affordable =
        QWEN_FRAMES * max_size(2, VIDEO_IMAGES * s->most_tokens / LEAST_MOMENT_TOKENS);
    TRY(gander_video_open(video, path, min_size(affordable, MAX_FRAMES), error));
    TRY(make_frames(scene, div_up(video->frames, QWEN_FRAMES), error));
    gander_extent size;
    for (size_t i = 0; i < video->frames; i++) {
        gander_pixels *frame = &scene->frames[i];
        TRY(gander_video_read(frame, video, error));
        if (!i) {
            size = (gander_extent){frame->width, frame->height};
            TRY(choose_grid(&size, &(framing){&scene->id, s, path}, error));
        }
        if (!gander_image_resize(frame, size.width, size.height,
                                 (gander_filter)s->tower.config.filter))
            return gander_out_of_memory(error);
        scene->seconds[i / QWEN_FRAMES] =
            (gander_video_seconds(video, i - i % QWEN_FRAMES) + gander_video_seconds(video, i)) / 2;
    }
    return GANDER_OK;
}

gander_status gander_scene_decode(gander_scene *scene, const gander_sight *s,
                                  const gander_media *media, const gander_content *content,
                                  gander_error *error)
{
    gander_video video = {0};
    gander_status status = media->video ? decode_video(scene, s, &video, media->path, error)
                                        : decode_image(scene, s, media->path, content, error);
    gander_video_close(&video);
    return status;
}

static void free_frames(gander_scene *scene)
{
    for (size_t i = 0; scene->frames && i < scene->id.moments * QWEN_FRAMES; i++)
        free(scene->frames[i].rgb);
    free(scene->frames);
    scene->frames = NULL;
}

void gander_scene_empty(gander_scene *scene)
{
    free_frames(scene);
    free(scene->rows);
    free(scene->seconds);
    scene->rows = NULL;
    scene->seconds = NULL;
}

/* ---- Encoding ---- */

static gander_status start_tower(gander_sight *s, gander_error *error)
{
    const size_t most = VIDEO_IMAGES * s->most_tokens;
    TRY(gander_files_load(&s->weights, s->files,
                          (gander_part){"vision", gander_tower_load, &s->tower, .tower = true},
                          error));
    return gander_tower_start(&s->tower, &s->files->processors, &s->weights,
                              MERGE_SIDE * MERGE_SIDE * most, most, error);
}

/* The blocks of all moments are counted in one run. One frame may stand for both. */
static gander_status encode_blocks(gander_scene *scene, gander_sight *s, size_t done, size_t count,
                                   gander_error *error)
{
    const gander_tower *t = &s->tower;
    const size_t moment = done / t->config.layers, width = t->config.outputs;
    const size_t cells = scene->id.height * scene->id.width;
    const gander_pixels *pair = scene->frames + moment * QWEN_FRAMES;
    const gander_range blocks = {done % t->config.layers, count};
    TRY(gander_tower_watch(&s->tower, (gander_pixels[]){pair[0], pair[pair[1].rgb != NULL]}, blocks,
                           error));
    for (size_t cell = 0; cell < cells && range_end(blocks) == t->config.layers; cell++)
        memcpy(scene->rows + (moment * cells + cell) * width, row_at(t->embeddings, cell),
               width * sizeof(float));
    return GANDER_OK;
}

gander_status gander_scene_encode(gander_scene *scene, gander_sight *s, bool briefly,
                                  gander_error *error)
{
    if (!s->tower.backend)
        TRY(start_tower(s, error));
    const size_t layers = s->tower.config.layers, total = scene->id.moments * layers;
    size_t done = scene->rows && s->watched == scene->id.first_token ? s->watched_blocks : 0;
    if (!scene->rows &&
        !(scene->rows = calloc(scene_tokens(&scene->id) * s->tower.config.outputs, sizeof(float))))
        return gander_out_of_memory(error);
    s->watched = 0;
    do {
        const size_t count = briefly ? 1 : layers - done % layers;
        TRY(encode_blocks(scene, s, done, count, error));
        done += count;
    } while (done < total && !briefly);
    s->watched = scene->id.first_token;
    s->watched_blocks = done;
    if (done == total)
        free_frames(scene);
    return GANDER_OK;
}
