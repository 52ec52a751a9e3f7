/* How a decoder sees: its vision tower, loaded on first use, and a cache of what it has encoded. */
#pragma once

#include "engine/files.h"
#include "format/content.h"
#include "models/tower.h"
#include "text/tokenizer.h"

/* An encoded image or video. Its rows go by negative tokens that no other scene ever has, so that
 * comparing two prompts' tokens compares their pictures too. */
typedef struct {
    gander_digest digest;
    bool video;
    gander_token first_token;
    size_t moments, height, width; /* pairs of frames; and tokens down and across each */
    float *rows;                   /* [moments][height][width][the decoder's width] */
    double *seconds;               /* [moments] */
    uint64_t last_turn;
} gander_scene;

typedef struct {
    gander_files *files;
    gander_error blindness; /* why the model cannot see; empty if it can */
    gander_tower tower;
    gander_weights weights;
    size_t most_tokens;

    gander_scene *scenes;
    size_t count, capacity;
    gander_token lowest_token;
    uint64_t turn; /* scenes of the present turn stay in the cache */
} gander_sight;

/* A tower that Gander cannot run is no error until an image is given. */
gander_status gander_sight_open(gander_sight *sight, gander_files *files, size_t width,
                                gander_error *error);
void gander_sight_close(gander_sight *sight);

gander_status gander_sight_append(gander_tokens *tokens, gander_sight *sight,
                                  const gander_tokenizer *tokenizer, const gander_media *media,
                                  gander_error *error);
/* NULL for any token but a cached scene's. */
const gander_scene *gander_sight_find(const gander_sight *sight, gander_token token);

/* Fills all of a scene but its identity. Free `rows` and `seconds`, also when this fails. */
gander_status gander_scene_encode(gander_scene *scene, gander_sight *sight,
                                  const gander_media *media, const gander_content *content,
                                  gander_error *error);

static inline size_t scene_tokens(const gander_scene *s)
{
    return s->moments * s->height * s->width;
}
