/* Embedding files and folders. While the encoder works on one batch, other threads decode the next.
 */
#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "engine/encoder.h"
#include "engine/index.h"
#include "media/image.h"

#define BATCH_FILES ((size_t)256) /* with those that need no encoding */
#define MAX_DECODERS ((size_t)8)
#define NO_SLOT SIZE_MAX

typedef struct {
    char *path;
    bool named; /* by the caller, or like an image: it must be one */
    int cause;  /* why it could not be listed */
} listed_file;

typedef struct {
    gander_status status;
    gander_error error;
    gander_index_entry entry; /* with no path, there is nothing to store */
    size_t slot;              /* of its pixels in the batch */
} outcome;

typedef struct {
    size_t first, count, images;
    outcome outcomes[BATCH_FILES];
    uint8_t *rgb;
} batch;

typedef struct {
    gander_encoder *encoder;
    const gander_file_job *job;
    gander_encoder_info info;
    listed_file *files;
    size_t count, capacity, slots, image_bytes;
    float *embeddings, *chances;
    batch batches[2], *filling;
    size_t decoding; /* files that may yet take a slot */
    pthread_mutex_t mutex;
} gallery;

/* ---- Listing ---- */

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

static bool add_file(gallery *g, const char *path, bool named, int cause)
{
    return gander_reserve(&g->files, &g->capacity, g->count + 1, sizeof *g->files) &&
           (g->files[g->count++] = (listed_file){strdup(path), named, cause}).path;
}

static bool list_files(gallery *g, const char *root)
{
    FTS *walk = fts_open((char *[]){(char *)root, NULL}, FTS_LOGICAL, by_name);
    if (!walk)
        return add_file(g, root, true, errno);
    bool listed = true;
    for (FTSENT *entry; listed && (entry = fts_read(walk));) {
        const int kind = entry->fts_info;
        const bool unreadable = kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS;
        const bool named = !entry->fts_level || looks_like_image(entry->fts_name);
        if (entry->fts_level && is_excluded(g->job, entry, strlen(root)))
            fts_set(walk, entry, FTS_SKIP);
        else if (unreadable || kind == FTS_F ||
                 (named && (kind == FTS_SLNONE || kind == FTS_DEFAULT)))
            listed = add_file(g, entry->fts_path, named, unreadable ? entry->fts_errno : 0);
    }
    fts_close(walk);
    return listed;
}

/* ---- Decoding ---- */

/* Leaves *needed false when the index has the image. */
static gander_status inspect(bool *needed, gander_content *content, outcome *o, const gallery *g,
                             const listed_file *file)
{
    gander_index *index = g->job->index;
    gander_path absolute;
    if (file->cause || (index && !realpath(file->path, absolute.text)))
        return gander_fail(&o->error, GANDER_IO, "cannot read %s: %s", file->path,
                           strerror(file->cause ? file->cause : errno));
    o->entry.stamp = gander_file_stamp(file->path);
    if (index && gander_index_has_file(index, absolute.text, o->entry.stamp))
        return GANDER_OK;
    TRY(gander_content_open(content, &(gander_media){file->path}, &o->error));
    TRY(gander_image_sniff(content->data, content->bytes, file->path, &o->error));
    if (index) {
        TRY(gander_content_digest(&o->entry.digest, content, &o->error));
        if (!(o->entry.path = strdup(absolute.text)))
            return gander_out_of_memory(&o->error);
    }
    *needed = !index || !gander_index_has_content(index, &o->entry.digest);
    return GANDER_OK;
}

static void decode_file(outcome *o, gallery *g, const listed_file *file, uint8_t *rgb)
{
    batch *b = g->filling;
    gander_content content = {0};
    bool needed = false;
    *o = (outcome){.slot = NO_SLOT};
    o->status = inspect(&needed, &content, o, g, file);
    if (needed)
        o->status = rgb ? gander_encoder_decode(rgb, g->encoder, &content, file->path, &o->error)
                        : gander_out_of_memory(&o->error);
    if (o->status == GANDER_NOT_IMAGE && file->named)
        o->status = GANDER_BAD_IMAGE;
    gander_region_release(&content.file);

    pthread_mutex_lock(&g->mutex);
    if (needed && !o->status)
        memcpy(b->rgb + (o->slot = b->images++) * g->image_bytes, rgb, g->image_bytes);
    g->decoding--;
    pthread_mutex_unlock(&g->mutex);
}

static void *fill_batch(void *argument)
{
    gallery *g = argument;
    batch *b = g->filling;
    uint8_t *rgb = malloc(g->image_bytes);
    for (bool more = true; more;) {
        pthread_mutex_lock(&g->mutex);
        const size_t i = b->count;
        more = i < BATCH_FILES && b->first + i < g->count && b->images + g->decoding < g->slots;
        b->count += more;
        g->decoding += more;
        pthread_mutex_unlock(&g->mutex);
        if (more)
            decode_file(&b->outcomes[i], g, &g->files[b->first + i], rgb);
    }
    free(rgb);
    return NULL;
}

/* ---- Encoding ---- */

/* A file is reported only once the index has it. */
static gander_status finish_batch(bool *goes_on, gallery *g, batch *b, gander_error *error)
{
    TRY(gander_embed_pixels(g->embeddings, g->info.classes ? g->chances : NULL, g->encoder, b->rgb,
                            b->images, error));
    gander_index_entry entries[BATCH_FILES];
    size_t count = 0;
    for (outcome *o = b->outcomes; o < b->outcomes + b->count; o++) {
        o->entry.embedding =
            o->slot == NO_SLOT ? NULL : g->embeddings + o->slot * g->info.dimensions;
        if (o->entry.path && !o->status)
            entries[count++] = o->entry;
    }
    if (count)
        TRY(gander_index_commit(g->job->index, entries, count, error));
    for (size_t i = 0; i < b->count && *goes_on; i++) {
        const outcome *o = &b->outcomes[i];
        gander_file_result result = {
            g->files[b->first + i].path,         b->first + i,      g->count, o->status,
            o->status ? o->error.message : NULL, o->entry.embedding};
        if (result.embedding && g->info.classes)
            result.chances = g->chances + o->slot * g->info.classes;
        *goes_on = g->job->on_file(g->job->user, &result);
    }
    return GANDER_OK;
}

static void empty_batch(batch *b, size_t first)
{
    while (b->count)
        free((char *)b->outcomes[--b->count].entry.path);
    b->first = first;
    b->images = 0;
}

static gander_status run_batches(gallery *g, gander_error *error)
{
    const size_t wanted = min_size(div_up(gander_encoder_threads(g->encoder), 4), MAX_DECODERS);
    gander_status status = GANDER_OK;
    bool goes_on = true;
    for (size_t turn = 0; !status && goes_on && g->batches[turn % 2].first < g->count; turn++) {
        batch *ready = &g->batches[turn % 2];
        empty_batch(g->filling = &g->batches[1 - turn % 2], ready->first + ready->count);
        pthread_t decoders[MAX_DECODERS];
        size_t started = 0;
        while (started < wanted && !pthread_create(&decoders[started], NULL, fill_batch, g))
            started++;
        status = finish_batch(&goes_on, g, ready, error);
        fill_batch(g); /* helps with what is left */
        while (started)
            pthread_join(decoders[--started], NULL);
    }
    return status;
}

gander_status gander_embed_files(gander_encoder *encoder, const gander_file_job *job,
                                 gander_error *error)
{
    gallery *g = calloc(1, sizeof *g);
    if (!g)
        return gander_out_of_memory(error);
    g->encoder = encoder;
    g->job = job;
    g->info = gander_encoder_get_info(encoder);
    g->slots = gander_encoder_batch(encoder);
    g->image_bytes = 3 * g->info.image_width * g->info.image_height;
    pthread_mutex_init(&g->mutex, NULL);

    bool ready = (g->embeddings =
                      calloc(g->slots * (g->info.dimensions + g->info.classes), sizeof(float))) &&
                 (g->batches[0].rgb = calloc(g->slots, g->image_bytes)) &&
                 (g->batches[1].rgb = calloc(g->slots, g->image_bytes));
    g->chances = ready ? g->embeddings + g->slots * g->info.dimensions : NULL;
    for (size_t i = 0; i < job->path_count && ready; i++)
        ready = list_files(g, job->paths[i]);
    gander_status status = ready ? run_batches(g, error) : gander_out_of_memory(error);

    for (size_t i = 0; i < COUNT_OF(g->batches); i++) {
        empty_batch(&g->batches[i], 0);
        free(g->batches[i].rgb);
    }
    while (g->count)
        free(g->files[--g->count].path);
    pthread_mutex_destroy(&g->mutex);
    free(g->files);
    free(g->embeddings);
    free(g);
    return status;
}
