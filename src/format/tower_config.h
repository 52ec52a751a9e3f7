/* An encoder tower's part of config.json, and its preprocessor's file. */
#pragma once

#include "format/config.h"
#include "format/source.h"

typedef enum { TOWER_SIGLIP_IMAGE, TOWER_SIGLIP_TEXT, TOWER_VIT, TOWER_QWEN } gander_tower_kind;

#define MERGE_SIDE ((size_t)2) /* Qwen joins a square of patches into one token */
#define QWEN_FRAMES ((size_t)2)

typedef struct {
    size_t least, most;
} gander_areas;

typedef struct {
    gander_tower_kind kind;
    size_t layers, width, inner, heads, outputs, classes;
    size_t patch, image_size, positions, vocabulary;
    float epsilon;
    gander_activation activation;

    float mean[3], deviation[3];           /* in units of a pixel's byte */
    int filter;                            /* Pillow's number */
    gander_areas image_areas, video_areas; /* Qwen's, in pixels */
} gander_tower_config;

bool gander_is_encoder(const json_t *root);

/* `root` is the whole file. */
gander_status gander_tower_config_read(gander_tower_config *config, gander_tower_kind kind,
                                       const json_t *root, const char *name, gander_error *error);
/* With no source, gives the family's published values. */
gander_status gander_preprocessor_read(gander_tower_config *config, gander_source *source,
                                       gander_error *error);
