#include <libexif/exif-data.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/size.h"
#include "media/codecs.h"

#define LARGE_PIXELS ((size_t)50000000)
#define MAGIC(at, text) at, text, sizeof(text) - 1

static const struct image_type {
    size_t at;
    const char *magic;
    size_t length;
    const char *name;
    codec_fn *decode;
} types[] = {
    {MAGIC(0, "\xff\xd8\xff"), "JPEG", gander_decode_jpeg},
    {MAGIC(0, "\x89PNG"), "PNG", gander_decode_png},
    {MAGIC(8, "WEBP"), "WebP", gander_decode_webp},
    {MAGIC(4, "ftyphei"), "HEIC", gander_decode_heif},
    {MAGIC(4, "ftypmif1"), "HEIF", gander_decode_heif},
    {MAGIC(4, "ftypavif"), "AVIF", gander_decode_heif},
    {MAGIC(0, "II*\0"), "TIFF or camera RAW"},
    {MAGIC(0, "MM\0*"), "TIFF or camera RAW"},
    {MAGIC(0, "IIRO"), "camera RAW"},
    {MAGIC(0, "IIU\0"), "camera RAW"},
    {MAGIC(0, "FUJIFILMCCD-RAW"), "camera RAW"},
    {MAGIC(4, "ftypcrx "), "camera RAW"},
    {MAGIC(0, "GIF8"), "GIF"},
    {MAGIC(6, "\0\0\0\0\x36\0\0\0\x28\0\0\0"), "BMP"},
    {MAGIC(0, "8BPS"), "Photoshop"},
    {MAGIC(4, "JXL "), "JPEG XL"},
    {MAGIC(0, "\xff\x0a"), "JPEG XL"},
};

static gander_status identify(const struct image_type **type, const uint8_t *data, size_t bytes,
                              const char *name, gander_error *error)
{
    for (const struct image_type *t = *type = types; t < types + COUNT_OF(types); *type = ++t) {
        if (bytes < t->at + t->length || memcmp(data + t->at, t->magic, t->length) != 0)
            continue;
        return t->decode
                   ? GANDER_OK
                   : gander_fail(error, GANDER_UNSUPPORTED,
                                 "%s is %s, which is not supported; convert it to JPEG or PNG",
                                 name, t->name);
    }
    return gander_fail(error, GANDER_NOT_IMAGE,
                       "%s is %s; give a JPEG, PNG, WebP, HEIC or AVIF file", name,
                       bytes ? "not an image" : "empty");
}

gander_status gander_image_sniff(const uint8_t *data, size_t bytes, const char *name,
                                 gander_error *error)
{
    const struct image_type *type;
    return identify(&type, data, bytes, name, error);
}

void gander_decoding_fail(decoding *d, const char *cause)
{
    if (!d->status)
        d->status = gander_fail(d->error, GANDER_BAD_IMAGE,
                                "%s is cut off or damaged (%.150s); copy it again", d->name, cause);
}

void gander_decoding_orient(decoding *d, const uint8_t *exif, size_t bytes)
{
    static const char header[] = "Exif\0";
    gander_buffer block = {0};
    if (bytes < sizeof header || memcmp(exif, header, sizeof header) != 0)
        gander_buffer_append(&block, header, sizeof header);
    gander_buffer_append(&block, exif, bytes);
    ExifData *data =
        block.failed ? NULL : exif_data_new_from_data((uint8_t *)block.data, (unsigned)block.bytes);
    ExifEntry *entry =
        data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : NULL;
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2)
        d->orientation = exif_get_short(entry->data, exif_data_get_byte_order(data));
    if (data)
        exif_data_unref(data);
    free(block.data);
}

static gander_orientation from_exif(int code)
{
    return (gander_orientation){.mirrored = code == 2 || code == 3 || code == 7 || code == 8,
                                .flipped = code == 3 || code == 4 || code == 6 || code == 7,
                                .swapped = code >= 5 && code <= 8};
}

static bool is_within_limit(decoding *d, size_t width, size_t height)
{
    if (!width || !height || width > GANDER_MAX_PIXELS / height)
        d->status = gander_fail(d->error, GANDER_UNSUPPORTED,
                                "%s is %zu x %zu, past the limit of %zu megapixels; shrink it",
                                d->name, width, height, GANDER_MAX_PIXELS / 1000000);
    return !d->status;
}

static bool has_memory(decoding *d, bool allocated)
{
    if (!allocated)
        d->status = gander_fail(d->error, GANDER_NO_MEMORY,
                                "%s needs more memory than is free; shrink it", d->name);
    return allocated;
}

/* A small file can unpack to a gigabyte, and many threads may be decoding. */
static pthread_mutex_t large_image = PTHREAD_MUTEX_INITIALIZER;

bool gander_decoding_admit_whole(decoding *d, size_t width, size_t height)
{
    if (is_within_limit(d, width, height) && (d->alone = width * height > LARGE_PIXELS))
        pthread_mutex_lock(&large_image);
    return !d->status;
}

bool gander_decoding_start(decoding *d, size_t width, size_t height, size_t channels)
{
    const gander_orientation orientation = from_exif(d->orientation);
    const gander_extent stored = {width, height};
    gander_extent size = turned(stored, orientation);
    if (!is_within_limit(d, width, height) ||
        (d->fit.choose && (d->status = d->fit.choose(&size, d->fit.user, d->error))))
        return false;
    d->width = width;
    d->channels = channels;
    d->row = malloc(width * channels);
    return has_memory(
        d, d->row && gander_resizer_start(&d->resizer, stored, orientation, size, d->fit.filter));
}

bool gander_decoding_start_canvas(decoding *d, size_t width, size_t height, size_t channels)
{
    return gander_decoding_admit_whole(d, width, height) &&
           gander_decoding_start(d, width, height, channels) &&
           has_memory(d, (d->canvas = calloc(height, width * channels)));
}

/* `rgb` may be `rgba`. */
static const uint8_t *flatten(uint8_t *rgb, const uint8_t *rgba, size_t width)
{
    for (size_t x = 0; x < width; x++) {
        const unsigned alpha = rgba[4 * x + 3];
        for (size_t c = 0; c < 3; c++)
            rgb[3 * x + c] = (uint8_t)((rgba[4 * x + c] * alpha + 255 * (255 - alpha) + 127) / 255);
    }
    return rgb;
}

void gander_decoding_add(decoding *d, const uint8_t *rows, size_t count, size_t stride)
{
    for (const uint8_t *row = rows; count--; row += stride)
        gander_resizer_add(&d->resizer, d->channels == 4 ? flatten(d->row, row, d->width) : row);
}

gander_status gander_image_read(gander_pixels *pixels, const uint8_t *data, size_t bytes,
                                const char *name, gander_fit fit, gander_error *error)
{
    const struct image_type *type;
    TRY(identify(&type, data, bytes, name, error));
    decoding d = {data, bytes, name, fit, error};
    type->decode(&d);
    free(d.canvas);
    free(d.row);
    if (d.alone)
        pthread_mutex_unlock(&large_image);
    const gander_pixels result = gander_resizer_stop(&d.resizer);
    if (d.status)
        free(result.rgb);
    else
        *pixels = result;
    return d.status;
}
