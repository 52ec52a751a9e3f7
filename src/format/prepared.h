/* Files of derived data that later runs map: packed weights, and parsed tokenizers.
 *
 * One is used only if its stamp and checksum hold, and is otherwise built again. */
#pragma once

#include "base/file.h"
#include "base/pool.h"

uint64_t gander_hash(uint64_t seed, const void *data, size_t bytes);

typedef struct {
    const char *path;
    uint64_t stamp;    /* of everything that the contents depend on */
    gander_pool *pool; /* may be NULL */
    /* Gives the size of the contents. It runs only when the file must be built. */
    gander_status (*measure)(void *user, size_t *bytes, gander_error *error);
    /* Writes them over zeroes. */
    gander_status (*fill)(void *user, uint8_t *contents, gander_error *error);
    void *user;
} gander_recipe;

/* The contents start at file->data. One process builds while the others wait. */
gander_status gander_prepared_open(gander_region *file, const gander_recipe *recipe,
                                   gander_error *error);
