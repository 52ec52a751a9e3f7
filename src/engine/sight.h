/* How a decoder sees: its vision tower, loaded on first use, and a cache of what it has seen.
 *
 * Any thread may decode a scene and hold it. Only the model's encodes one, which must be held. */
#pragma once

#include <pthread.h>

#include "engine/files.h"
#include "format/content.h"
#include "models/tower.h"
#include "text/tokenizer.h"

/* Its rows go by negative tokens that no other scene ever has, so that comparing two prompts'
 * tokens compares their pictures too. Saved states hold this as it is. */
typedef struct {
    gander_digest digest;
    uint64_t moments, height, width; /* pairs of frames; and tokens down and across each */
    gander_token first_token;
    uint32_t video;
} gander_scene_id;

/* An image or a video. An empty one is remembered for the sequences that have read it. */
typedef struct {
    gander_scene_id id;
    double *seconds;       /* [moments]; NULL: it is empty */
    gander_pixels *frames; /* [moments][2], until all is encoded */
    float *rows;           /* [moments][height][width][the decoder's width] */
    size_t holders;
    uint64_t last_use;
} gander_scene;

typedef struct {
    gander_files *files;
    gander_error blindness; /* why the model cannot see; empty if it can */
    gander_tower tower;
    gander_weights weights;
    size_t most_tokens;
    gander_token watched; /* the first of the scene that is in the tower */
    size_t watched_blocks;

    pthread_mutex_t decoding; /* one at a time, since a file may unpack to much */
    pthread_mutex_t lock;     /* for what follows */
    gander_scene **scenes;
    size_t count, capacity;
    gander_token lowest_token;
    uint64_t uses;
} gander_sight;

#define SIGHT_START \
    (gander_sight) { .decoding = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER }

/* A tower that Gander cannot run is no error until an image is given. */
gander_status gander_sight_open(gander_sight *sight, gander_files *files, size_t width,
                                gander_error *error);
void gander_sight_close(gander_sight *sight);

/* Holds the scene, until the tokens are let go. */
gander_status gander_sight_append(gander_tokens *tokens, gander_sight *sight,
                                  const gander_tokenizer *tokenizer, const gander_media *media,
                                  gander_error *error);
void gander_sight_let_go(gander_sight *sight, const gander_tokens *tokens);
/* NULL for any token but a held scene's. */
gander_scene *gander_sight_find(gander_sight *sight, gander_token token);

/* Of the scene with this token, if it is still remembered. */
bool gander_sight_identify(gander_scene_id *id, gander_sight *sight, gander_token token);
/* Gives a scene of an earlier run its first token in this one. */
gander_status gander_sight_admit(gander_scene_id *id, gander_sight *sight, gander_error *error);

/* Gives a scene its size, frames and times. Empty it when this fails. */
gander_status gander_scene_decode(gander_scene *scene, const gander_sight *sight,
                                  const gander_media *media, const gander_content *content,
                                  gander_error *error);
/* Turns its frames into rows; `briefly`, by only one block of the tower more. */
gander_status gander_scene_encode(gander_scene *scene, gander_sight *sight, bool briefly,
                                  gander_error *error);
void gander_scene_empty(gander_scene *scene);

static inline size_t scene_tokens(const gander_scene_id *id)
{
    return id->moments * id->height * id->width;
}

static inline bool scene_has(const gander_scene_id *id, gander_token token)
{
    return token >= id->first_token &&
           (size_t)((int64_t)token - id->first_token) < scene_tokens(id);
}
