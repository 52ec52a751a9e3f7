/* The cache folder: marks of the prefix cache, a file each, for later runs. */
#pragma once

#include "base/file.h"
#include "engine/prefix.h"

typedef struct {
    char name[64];
    gander_tokens tokens; /* none, if it is another model's or was written with other options */
    mark_kind kind;
    gander_stamp stamp;
} gander_shelved;

typedef struct {
    gander_path folder; /* empty: there is none */
    gander_shelved *files;
    size_t count, capacity;
} gander_shelf;

gander_status gander_shelf_open(gander_model *model, gander_error *error);
void gander_shelf_close(gander_shelf *shelf);

/* Loads a file that stands for clearly more than `length` of the wanted tokens. True if the
 * sequence has changed, which after a failure is empty. */
bool gander_shelf_fetch(gander_sequence *sequence, const gander_tokens *wanted, size_t length);
