/* The files of a job: its paths in order, and a folder's files by name. */
#pragma once

#include "base/file.h"
#include "gander/gander.h"

typedef struct {
    char *path;
    char *absolute; /* with links resolved, if the job has an index */
    gander_stamp stamp;
    bool named;   /* by the caller, or like an image: it must be one */
    bool indexed; /* with this path and stamp */
    int cause;    /* why it cannot be read */
} gander_listed_file;

/* Start with all zeroes. */
typedef struct {
    gander_listed_file *files;
    size_t count, capacity;
} gander_listing;

/* False when out of memory; free it even then. */
bool gander_listing_fill(gander_listing *listing, const gander_file_job *job);
void gander_listing_free(gander_listing *listing);
