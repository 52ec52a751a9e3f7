/* Embedding a list of images: a round of them is decoded on the encoder's threads, then encoded. */
#include <stdatomic.h>
#include <stdlib.h>

#include "engine/encoder.h"

typedef struct {
    gander_status status;
    gander_error error;
} outcome;

typedef struct {
    gander_encoder *encoder;
    gander_encoder_info info;
    const gander_media *images;
    size_t count;
    atomic_size_t next;
    uint8_t *rgb;
    outcome *outcomes;
} image_round;

static gander_status decode_image(const image_round *r, size_t index, gander_error *error)
{
    const gander_media *image = &r->images[index];
    gander_content content;
    TRY(gander_content_open(&content, image, error));
    const gander_status status = gander_encoder_decode(r->rgb + index * image_bytes(&r->info),
                                                       r->encoder, &content, image->path, error);
    gander_region_release(&content.file);
    return status;
}

/* A unit is a decoder, which takes one image at a time, since their sizes differ. */
static void decode_images(void *job, gander_range units, size_t thread)
{
    (void)units, (void)thread;
    image_round *r = job;
    for (size_t i; (i = r->next++) < r->count;)
        r->outcomes[i].status = decode_image(r, i, &r->outcomes[i].error);
}

static gander_status run_round(float *embeddings, float *chances, image_round *r,
                               gander_error *error)
{
    r->next = 0;
    gander_pool_run(gander_encoder_pool(r->encoder), decode_images, r,
                    min_size(r->count, MAX_DECODERS));
    for (const outcome *o = r->outcomes; o < r->outcomes + r->count; o++)
        if (o->status)
            return gander_fail(error, o->status, "%s", o->error.message);
    return gander_embed_pixels(embeddings, chances, r->encoder, r->rgb, r->count, error);
}

gander_status gander_embed_images(float *embeddings, float *chances, gander_encoder *encoder,
                                  const gander_media *images, size_t count, gander_error *error)
{
    const size_t most = max_size(1, min_size(gander_encoder_round(encoder), count));
    image_round r = {encoder, gander_encoder_get_info(encoder)};
    r.rgb = malloc(most * image_bytes(&r.info));
    r.outcomes = calloc(most, sizeof *r.outcomes);
    gander_status status = r.rgb && r.outcomes ? GANDER_OK : gander_out_of_memory(error);
    for (size_t first = 0; first < count && !status; first += most) {
        r.images = images + first;
        r.count = min_size(most, count - first);
        status = run_round(embeddings + first * r.info.dimensions,
                           chances ? chances + first * r.info.classes : NULL, &r, error);
    }
    free(r.outcomes);
    free(r.rgb);
    return status;
}

gander_status gander_embed_image(float *embedding, float *chances, gander_encoder *encoder,
                                 const gander_media *image, gander_error *error)
{
    return gander_embed_images(embedding, chances, encoder, image, 1, error);
}
