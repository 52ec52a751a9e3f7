/* An image or a video, through Qwen's preprocessing and its tower. */
#include <math.h>
#include <stdlib.h>

#include "engine/sight.h"
#include "media/video.h"

#define MAX_ASPECT 200
#define MAX_FRAMES ((size_t)768)
#define VIDEO_IMAGES ((size_t)4)         /* a video gets as many tokens as this many images */
#define LEAST_MOMENT_TOKENS ((size_t)64) /* a long video loses frames before they get smaller */

static size_t token_side(const gander_sight *s) { return MERGE_SIDE * s->tower.config.patch; }

/* Whole tokens that keep the shape, with the area of all `frames` within bounds. */
static gander_status choose_grid(gander_scene *scene, const gander_sight *s,
                                 const gander_pixels *image, size_t frames, const char *name,
                                 gander_error *error)
{
    const double side = (double)token_side(s), count = (double)frames;
    const double grown =
        scene->video ? fmax(1, side / (double)min_size(image->height, image->width)) : 1;
    const double height = floor((double)image->height * grown),
                 width = floor((double)image->width * grown);
    if (fmax(height, width) / fmin(height, width) > MAX_ASPECT)
        return gander_fail(error, GANDER_UNSUPPORTED,
                           "%s is over %d times as long as it is wide; crop it", name, MAX_ASPECT);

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
    return GANDER_OK;
}

static gander_status start_scene(gander_scene *scene, gander_sight *s, gander_error *error)
{
    const size_t most = VIDEO_IMAGES * s->most_tokens;
    if (!s->tower.backend) {
        TRY(gander_files_load(&s->weights, s->files,
                              (gander_part){"vision", gander_tower_load, &s->tower, .tower = true},
                              error));
        TRY(gander_tower_start(&s->tower, &s->files->processors, &s->weights,
                               MERGE_SIDE * MERGE_SIDE * most, most, error));
    }
    scene->rows = calloc(scene_tokens(scene) * s->tower.config.outputs, sizeof(float));
    scene->seconds = calloc(scene->moments, sizeof(double));
    return scene->rows && scene->seconds ? GANDER_OK : gander_out_of_memory(error);
}

/* One frame may stand for both. */
static gander_status encode_moment(gander_scene *scene, gander_sight *s, gander_pixels *frames,
                                   size_t count, size_t moment, gander_error *error)
{
    const gander_tower *t = &s->tower;
    for (size_t i = 0; i < count; i++)
        if (!gander_image_resize(&frames[i], scene->width * token_side(s),
                                 scene->height * token_side(s), (gander_filter)t->config.filter))
            return gander_out_of_memory(error);
    TRY(gander_tower_see(&s->tower, (gander_pixels[]){frames[0], frames[count - 1]}, QWEN_FRAMES,
                         error));
    const size_t cells = scene->height * scene->width, width = t->config.outputs;
    for (size_t cell = 0; cell < cells; cell++)
        memcpy(scene->rows + (moment * cells + cell) * width, row_at(t->embeddings, cell),
               width * sizeof(float));
    return GANDER_OK;
}

static gander_status encode_image(gander_scene *scene, gander_sight *s, gander_pixels *image,
                                  const char *name, const gander_content *content,
                                  gander_error *error)
{
    scene->moments = 1;
    TRY(gander_image_decode(image, content->data, content->bytes, name, error));
    TRY(choose_grid(scene, s, image, 1, name, error));
    TRY(start_scene(scene, s, error));
    return encode_moment(scene, s, image, 1, 0, error);
}

static gander_status encode_video(gander_scene *scene, gander_sight *s, gander_pixels *frames,
                                  gander_video *video, const char *path, gander_error *error)
{
    const size_t affordable =
        QWEN_FRAMES * max_size(2, VIDEO_IMAGES * s->most_tokens / LEAST_MOMENT_TOKENS);
    TRY(gander_video_open(video, path, min_size(affordable, MAX_FRAMES), error));
    scene->moments = div_up(video->frames, QWEN_FRAMES);
    for (size_t moment = 0; moment < scene->moments; moment++) {
        const size_t first = moment * QWEN_FRAMES,
                     count = min_size(QWEN_FRAMES, video->frames - first);
        for (size_t i = 0; i < count; i++) {
            free(frames[i].rgb);
            frames[i].rgb = NULL;
            TRY(gander_video_read(&frames[i], video, error));
        }
        if (!moment) {
            TRY(choose_grid(scene, s, frames, scene->moments * QWEN_FRAMES, path, error));
            TRY(start_scene(scene, s, error));
        }
        scene->seconds[moment] =
            (gander_video_seconds(video, first) + gander_video_seconds(video, first + count - 1)) /
            2;
        TRY(encode_moment(scene, s, frames, count, moment, error));
    }
    return GANDER_OK;
}

gander_status gander_scene_encode(gander_scene *scene, gander_sight *s, const gander_media *media,
                                  const gander_content *content, gander_error *error)
{
    gander_pixels frames[QWEN_FRAMES] = {0};
    gander_video video = {0};
    gander_status status = media->video
                               ? encode_video(scene, s, frames, &video, media->path, error)
                               : encode_image(scene, s, frames, media->path, content, error);
    gander_video_close(&video);
    for (size_t i = 0; i < QWEN_FRAMES; i++)
        free(frames[i].rgb);
    return status;
}
