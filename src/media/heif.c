/* HEIC and AVIF. libheif applies the file's own rotation, and EXIF's is then to be ignored. */
#include <libheif/heif.h>
#include <stdlib.h>
#include <string.h>

#include "media/codecs.h"

static bool succeeds(decoding *d, struct heif_error error)
{
    if (error.code)
        gander_decoding_fail(d, error.message);
    return !error.code;
}

/* The decoded size is the one to trust. */
static void copy_pixels(decoding *d, const struct heif_image *image)
{
    int stride;
    const uint8_t *plane = heif_image_get_plane_readonly(image, heif_channel_interleaved, &stride);
    free(d->pixels.rgb);
    d->pixels.rgb = NULL;
    if (!gander_decoding_start(d, (size_t)heif_image_get_width(image, heif_channel_interleaved),
                               (size_t)heif_image_get_height(image, heif_channel_interleaved), 4))
        return;
    for (size_t y = 0; y < d->pixels.height; y++)
        memcpy(d->pixels.rgb + 4 * y * d->pixels.width, plane + y * (size_t)stride,
               4 * d->pixels.width);
}

void gander_decode_heif(decoding *d)
{
    struct heif_context *context = heif_context_alloc();
    struct heif_image_handle *handle = NULL;
    struct heif_image *image = NULL;
    if (succeeds(d, heif_context_read_from_memory_without_copy(context, d->data, d->bytes, NULL)) &&
        succeeds(d, heif_context_get_primary_image_handle(context, &handle)) &&
        gander_decoding_start(d, (size_t)heif_image_handle_get_width(handle),
                              (size_t)heif_image_handle_get_height(handle), 4) &&
        succeeds(d, heif_decode_image(handle, &image, heif_colorspace_RGB,
                                      heif_chroma_interleaved_RGBA, NULL)))
        copy_pixels(d, image);
    heif_image_release(image);
    heif_image_handle_release(handle);
    heif_context_free(context);
}
