#include "format/prepared.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "format/checksum.h"

#define CHECKED_BLOCK ((size_t)2 << 20)

/* It follows the contents, so that they start on a page. */
typedef struct {
    uint64_t stamp, checksum;
} trailer;

uint64_t gander_hash(uint64_t seed, const void *data, size_t bytes)
{
    return XXH3_64bits_withSeed(data, bytes, seed);
}

typedef struct {
    const uint8_t *data;
    size_t bytes;
    _Atomic uint64_t sum;
} checksum_job;

static void hash_blocks(void *argument, gander_range blocks, size_t thread)
{
    (void)thread;
    checksum_job *job = argument;
    for (size_t block = blocks.first; block < blocks.first + blocks.count; block++) {
        size_t at = block * CHECKED_BLOCK;
        job->sum +=
            gander_checksum(block, job->data + at, min_size(CHECKED_BLOCK, job->bytes - at));
    }
}

/* Reading every page also maps it, which the first step would otherwise pay for. */
static trailer trailer_of(const gander_region *file, const gander_recipe *recipe)
{
    checksum_job job = {file->data, file->bytes - sizeof(trailer), 0};
    gander_pool_run(recipe->pool, hash_blocks, &job, div_up(job.bytes, CHECKED_BLOCK));
    return (trailer){recipe->stamp, job.sum};
}

static bool open_sound(gander_region *file, const gander_recipe *recipe)
{
    if (gander_file_map(file, recipe->path, NULL))
        return false;
    trailer stored;
    if (file->bytes > sizeof stored) {
        memcpy(&stored, file->data + file->bytes - sizeof stored, sizeof stored);
        if (stored.stamp == recipe->stamp && stored.checksum == trailer_of(file, recipe).checksum)
            return true;
    }
    gander_region_release(file);
    return false;
}

static gander_status unwritable(const char *path, int cause, gander_error *error)
{
    bool full = cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
    return gander_fail(error, GANDER_IO, "cannot write the cache file %s: %s; %s", path,
                       strerror(cause),
                       full ? "make room, or set GANDER_CACHE to a folder on another disk"
                            : "set GANDER_CACHE to a writable folder");
}

static gander_status write_draft(gander_region *file, int fd, size_t bytes,
                                 const gander_recipe *recipe, gander_error *error)
{
    /* With its blocks reserved, a full disk is an error here, and not a signal later. */
    int cause = gander_file_allocate(fd, bytes + sizeof(trailer));
    if (cause || !gander_region_map(file, fd, bytes + sizeof(trailer), true))
        return unwritable(recipe->path, cause ? cause : errno, error);
    TRY(recipe->fill(recipe->user, file->data, error));
    trailer end = trailer_of(file, recipe);
    memcpy(file->data + bytes, &end, sizeof end);
    return GANDER_OK;
}

/* The checksum catches what a crash leaves unwritten, so nothing waits for the disk. */
static gander_status build(gander_region *file, const gander_recipe *recipe, gander_error *error)
{
    size_t bytes;
    gander_path draft = gander_path_of("%s.incomplete", recipe->path);
    unlink(recipe->path);
    unlink(draft.text);
    TRY(recipe->measure(recipe->user, &bytes, error));
    int fd = open(draft.text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return unwritable(recipe->path, errno, error);
    gander_status status = write_draft(file, fd, bytes, recipe, error);
    close(fd);
    if (!status && rename(draft.text, recipe->path))
        status = unwritable(recipe->path, errno, error);
    if (status) {
        gander_region_release(file);
        unlink(draft.text);
    }
    return status;
}

gander_status gander_prepared_open(gander_region *file, const gander_recipe *recipe,
                                   gander_error *error)
{
    if (open_sound(file, recipe))
        return GANDER_OK;
    int lock = gander_file_lock(gander_path_of("%s.lock", recipe->path).text);
    if (lock < 0)
        return unwritable(recipe->path, errno, error);
    gander_status status = open_sound(file, recipe) ? GANDER_OK : build(file, recipe, error);
    close(lock);
    return status;
}
