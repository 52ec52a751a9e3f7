/* HEIC and AVIF. libheif applies the file's own rotation, and EXIF's is then to be ignored. */
#include <libheif/heif.h>

#include "media/codecs.h"

static bool succeeds(decoding *d, struct heif_error error)
{
    if (error.code)
        gander_decoding_fail(d, error.message);
    return !error.code;
}

/* The decoded size is the one to trust. */
static void add_rows(decoding *d, const struct heif_image *image)
{
    int stride;
    const uint8_t *plane = heif_image_get_plane_readonly(image, heif_channel_interleaved, &stride);
    const size_t width = (size_t)heif_image_get_width(image, heif_channel_interleaved);
    const size_t height = (size_t)heif_image_get_height(image, heif_channel_interleaved);
    if (gander_decoding_start(d, width, height, 4))
        gander_decoding_add(d, plane, height, (size_t)stride);
}

void gander_decode_heif(decoding *d)
{
    struct heif_context *context = heif_context_alloc();
    struct heif_image_handle *handle = NULL;
    struct heif_image *image = NULL;
    if (succeeds(d, heif_context_read_from_memory_without_copy(context, d->data, d->bytes, NULL)) &&
        succeeds(d, heif_context_get_primary_image_handle(context, &handle)) &&
        gander_decoding_admit_whole(d, (size_t)heif_image_handle_get_width(handle),
                                    (size_t)heif_image_handle_get_height(handle)) &&
        succeeds(d, heif_decode_image(handle, &image, heif_colorspace_RGB,
                                      heif_chroma_interleaved_RGBA, NULL)))
        add_rows(d, image);
    heif_image_release(image);
    heif_image_handle_release(handle);
    heif_context_free(context);
}
