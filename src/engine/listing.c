#include "engine/listing.h"

#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer.h"

static bool is_excluded(const gander_file_job *job, const FTSENT *entry, size_t root_length)
{
    const char *within = entry->fts_path + root_length + strspn(entry->fts_path + root_length, "/");
    const char *const spellings[] = {entry->fts_name, within, entry->fts_path};
    for (size_t i = 0; i < job->exclude_count * COUNT_OF(spellings); i++)
        if (!fnmatch(job->exclude[i / COUNT_OF(spellings)], spellings[i % COUNT_OF(spellings)],
                     FNM_CASEFOLD))
            return true;
    return false;
}

/* macOS leaves files named ._PHOTO.jpg, which hold no image. */
static bool looks_like_image(const char *name)
{
    static const char *const patterns[] = {"*.jpg",  "*.jpeg",    "*.png",
                                           "*.webp", "*.hei[cf]", "*.avif"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (!fnmatch(patterns[i], name, FNM_CASEFOLD))
            return strncmp(name, "._", 2) != 0;
    return false;
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static bool add_file(gander_listing *l, const char *path, gander_listed_file file)
{
    if (!gander_reserve(&l->files, &l->capacity, l->count + 1, sizeof *l->files))
        return false;
    file.path = strdup(path);
    l->files[l->count++] = file;
    return file.path;
}

/* realpath looks at every step of a path, so a folder's own is found once. Sets errno. */
static char *resolve(gander_path *folder, const FTSENT *entry)
{
    char target, *absolute;
    if (!entry->fts_level || readlink(entry->fts_path, &target, 1) >= 0)
        return realpath(entry->fts_path, NULL);
    const int length = (int)(entry->fts_pathlen - entry->fts_namelen);
    if (!*folder->text &&
        !realpath(gander_path_of("%.*s", length, entry->fts_path).text, folder->text)) {
        *folder->text = '\0';
        return NULL;
    }
    const char *gap = folder->text[1] ? "/" : "";
    return asprintf(&absolute, "%s%s%s", folder->text, gap, entry->fts_name) < 0 ? NULL : absolute;
}

static bool list_root(gander_listing *l, const gander_file_job *job, const char *root)
{
    FTS *walk = fts_open((char *[]){(char *)root, NULL}, FTS_LOGICAL, by_name);
    if (!walk)
        return add_file(l, root, (gander_listed_file){.named = true, .cause = errno});
    gander_path folder = {0}; /* of the latest file; empty once the walk has left it */
    bool listed = true;
    for (FTSENT *entry; listed && (entry = fts_read(walk));) {
        const int kind = entry->fts_info;
        const bool named = !entry->fts_level || looks_like_image(entry->fts_name);
        if (kind != FTS_F)
            *folder.text = '\0';
        if (entry->fts_level && is_excluded(job, entry, strlen(root))) {
            fts_set(walk, entry, FTS_SKIP);
        } else if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS) {
            listed = add_file(l, entry->fts_path, (gander_listed_file){.cause = entry->fts_errno});
        } else if (kind == FTS_F || (named && (kind == FTS_SLNONE || kind == FTS_DEFAULT))) {
            const gander_stamp stamp = gander_stamp_of(entry->fts_statp);
            listed = add_file(l, entry->fts_path, (gander_listed_file){.stamp = stamp, named});
            if (listed && job->index &&
                !(l->files[l->count - 1].absolute = resolve(&folder, entry)))
                l->files[l->count - 1].cause = errno;
        }
    }
    fts_close(walk);
    return listed;
}

bool gander_listing_fill(gander_listing *l, const gander_file_job *job)
{
    bool listed = true;
    for (size_t i = 0; i < job->path_count && listed; i++)
        listed = list_root(l, job, job->paths[i]);
    return listed;
}

void gander_listing_free(gander_listing *l)
{
    for (size_t i = 0; i < l->count; i++) {
        free(l->files[i].path);
        free(l->files[i].absolute);
    }
    free(l->files);
}
