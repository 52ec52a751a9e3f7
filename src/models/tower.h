/* One encoder for four towers: SigLIP's two, ViT, and Qwen3.5's vision tower. They share their
 * blocks, and differ in how rows enter and leave. */
#pragma once

#include "format/tower_config.h"
#include "media/image.h"
#include "models/loader.h"

typedef struct {
    gander_norm attention_norm, mlp_norm;
    gander_matrix qkv, out, up, down;
} gander_block;

typedef struct {
    gander_tower_config config;
    gander_matrix entry;    /* of patches, or the table of tokens */
    const float *positions; /* [positions][width] */
    const float *query;     /* [width]: ViT's class token, or SigLIP's probe */
    gander_block blocks[MAX_LAYERS];
    gander_norm final_norm;
    gander_block pool;  /* SigLIP's pooling head; or, as its MLP alone, Qwen's merger */
    gander_matrix head; /* ViT's classifier, or the text's projection */

    gander_backend *backend;
    gander_rows x, wide, mixed, turns, probe, out, logits;
    float *places; /* where the host makes Qwen's positions and turns */

    /* The results, on the host. */
    gander_rows embeddings; /* [outputs] for each image or text; in Qwen, for each token */
    gander_rows scores;     /* [classes] for each image */
} gander_tower;

gander_load_fn gander_tower_load;

/* Gives the tower a back end of its own, with room for this many rows and outputs. */
gander_status gander_tower_start(gander_tower *tower, const gander_processors *processors,
                                 const gander_weights *weights, size_t rows, size_t outputs,
                                 gander_error *error);
void gander_tower_stop(gander_tower *tower);

/* Qwen's tower takes a pair of frames, of any size in whole tokens, through some of its blocks. The
 * results come with the last. */
gander_status gander_tower_watch(gander_tower *tower, const gander_pixels *frames,
                                 gander_range blocks, gander_error *error);
/* `images` are of the tower's size. */
gander_status gander_tower_see(gander_tower *tower, const gander_pixels *images, size_t count,
                               gander_error *error);
/* `tokens` is [count][positions]. */
gander_status gander_tower_read(gander_tower *tower, const gander_token *tokens, size_t count,
                                gander_error *error);

static inline size_t tower_patch_values(const gander_tower_config *c)
{
    return 3 * c->patch * c->patch * (c->kind == TOWER_QWEN ? QWEN_FRAMES : 1);
}
