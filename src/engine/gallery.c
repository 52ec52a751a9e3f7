/* Embedding files and folders. While the encoder works on one batch, threads decode the next. */
#include <pthread.h>
#include <stdlib.h>

#include "engine/encoder.h"
#include "engine/index.h"
#include "media/image.h"

#define BATCH_FILES ((size_t)256) /* with those that need no encoding */
#define NO_SLOT SIZE_MAX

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
    gander_listing listing;
    size_t slots;
    float *embeddings, *chances;
    batch batches[2], *filling;
    size_t decoding; /* files that may yet take a slot */
    pthread_mutex_t mutex;
} gallery;

/* ---- Decoding ---- */

/* Leaves *needed false when the index has the image. */
static gander_status inspect(bool *needed, gander_content *content, outcome *o, const gallery *g,
                             const gander_listed_file *file)
{
    gander_index *index = g->job->index;
    if (file->cause)
        return gander_fail(&o->error, GANDER_IO, "cannot read %s: %s", file->path,
                           strerror(file->cause));
    if (file->indexed)
        return GANDER_OK;
    TRY(gander_content_open(content, &(gander_media){file->path}, &o->error));
    TRY(gander_image_sniff(content->data, content->bytes, file->path, &o->error));
    if (index) {
        o->entry = (gander_index_entry){file->absolute, file->stamp};
        TRY(gander_content_digest(&o->entry.digest, content, &o->error));
    }
    *needed = !index || !gander_index_has_content(index, &o->entry.digest);
    return GANDER_OK;
}

static void decode_file(outcome *o, gallery *g, const gander_listed_file *file, uint8_t *rgb)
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
        memcpy(b->rgb + (o->slot = b->images++) * image_bytes(&g->info), rgb,
               image_bytes(&g->info));
    g->decoding--;
    pthread_mutex_unlock(&g->mutex);
}

static void *fill_batch(void *argument)
{
    gallery *g = argument;
    batch *b = g->filling;
    uint8_t *rgb = malloc(image_bytes(&g->info));
    for (bool more = true; more;) {
        pthread_mutex_lock(&g->mutex);
        const size_t i = b->count;
        more = i < BATCH_FILES && b->first + i < g->listing.count &&
               b->images + g->decoding < g->slots;
        b->count += more;
        g->decoding += more;
        pthread_mutex_unlock(&g->mutex);
        if (more)
            decode_file(&b->outcomes[i], g, &g->listing.files[b->first + i], rgb);
    }
    free(rgb);
    return NULL;
}

static void help_to_fill(void *job, gander_range units, size_t thread)
{
    (void)units, (void)thread;
    fill_batch(job);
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
        gander_file_result result = {.path = g->listing.files[b->first + i].path,
                                     .position = b->first + i,
                                     .total = g->listing.count,
                                     .status = o->status,
                                     .message = o->status ? o->error.message : NULL,
                                     .embedding = o->entry.embedding};
        if (result.embedding && g->info.classes)
            result.chances = g->chances + o->slot * g->info.classes;
        *goes_on = g->job->on_file(g->job->user, &result);
    }
    return GANDER_OK;
}

/* A few threads decode beside the encoder, which hides a slow disk. Its own then finish the batch.
 */
static gander_status run_batches(gallery *g, gander_error *error)
{
    gander_pool *pool = gander_encoder_pool(g->encoder);
    const size_t most = min_size(gander_pool_size(pool), MAX_DECODERS);
    gander_status status = GANDER_OK;
    bool goes_on = true;
    for (batch *ready = g->batches; !status && goes_on && ready->first < g->listing.count;
         ready = g->filling) {
        batch *next = g->filling = &g->batches[ready == g->batches];
        next->first = ready->first + ready->count;
        next->count = next->images = 0;
        pthread_t decoders[MAX_DECODERS];
        size_t started = 0;
        while (ready->images && started < div_up(most, 4) &&
               !pthread_create(&decoders[started], NULL, fill_batch, g))
            started++;
        status = finish_batch(&goes_on, g, ready, error);
        if (!status && goes_on)
            gander_pool_run(pool, help_to_fill, g, max_size(1, most - started));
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
    g->slots = gander_encoder_round(encoder);
    pthread_mutex_init(&g->mutex, NULL);

    g->embeddings = calloc(g->slots, (g->info.dimensions + g->info.classes) * sizeof(float));
    g->chances = g->embeddings ? g->embeddings + g->slots * g->info.dimensions : NULL;
    for (size_t i = 0; i < COUNT_OF(g->batches); i++)
        g->batches[i].rgb = calloc(g->slots, image_bytes(&g->info));
    const bool ready = g->embeddings && g->batches[0].rgb && g->batches[1].rgb &&
                       gander_listing_fill(&g->listing, job);
    if (ready && job->index)
        gander_index_recognise(job->index, &g->listing);
    const gander_status status = ready ? run_batches(g, error) : gander_out_of_memory(error);

    for (size_t i = 0; i < COUNT_OF(g->batches); i++)
        free(g->batches[i].rgb);
    gander_listing_free(&g->listing);
    pthread_mutex_destroy(&g->mutex);
    free(g->embeddings);
    free(g);
    return status;
}
