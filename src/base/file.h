/* Paths and files. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/status.h"

#define PORTABLE_NAME_CHARS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"

typedef struct {
    char text[PATH_MAX];
} gander_path;

/* A path that is too long comes back empty, and so names no file. */
__attribute__((format(printf, 1, 2))) gander_path gander_path_of(const char *format, ...);

/* What follows `prefix`; NULL if the text does not start with it. */
static inline const char *after_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

static inline bool has_extension(const char *name, const char *extension)
{
    const char *dot = strrchr(name, '.');
    return dot && !strcasecmp(dot, extension);
}

/* A variable's value, or NULL when it is unset or empty. */
const char *gander_env(const char *name);
/* $XDG_CACHE_HOME or ~/.cache. */
gander_path gander_user_cache(void);

/* The length of the byte-order mark that some editors put before UTF-8. */
static inline size_t bom_bytes(const void *text, size_t bytes)
{
    return bytes >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
}

/* All zeroes for a file that is not there. */
typedef struct {
    uint64_t bytes, modified_ns;
} gander_stamp;
gander_stamp gander_file_stamp(const char *path);
struct stat;
gander_stamp gander_stamp_of(const struct stat *file);

/* Gives an empty file this size, with its blocks reserved. Returns 0, or an errno. */
int gander_file_allocate(int fd, size_t bytes);
bool gander_file_exists(const char *path);
gander_status gander_file_map(gander_region *region, const char *path, gander_error *error);
/* The first line of a small file; false when there is none. */
bool gander_file_read_line(char *line, size_t capacity, const char *path);

typedef struct {
    uint64_t id, free_bytes;
} gander_disk;
/* The disk that holds `path`, or would. */
gander_disk gander_disk_of(const char *path);

/* These return false or -1, and set errno. */
bool gander_make_parents(const char *path);
/* Waits for an exclusive lock, which lasts until the descriptor is closed. */
int gander_file_lock(const char *path);
/* Readers see the old contents or the new, never a part. */
bool gander_file_replace(const char *path, const char *text);

/* The same, for a file that only its owner may read, and that must outlast a power cut. */
typedef struct {
    FILE *stream;
    gander_path path, draft;
} gander_new_file;
bool gander_new_file_open(gander_new_file *file, const char *path);
/* Unless it is `complete` and safely on disk, the old file stays. */
bool gander_new_file_close(gander_new_file *file, bool complete);
