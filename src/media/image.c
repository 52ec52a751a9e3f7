#include <libexif/exif-data.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/size.h"
#include "media/codecs.h"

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
    if (d->status)
        return;
    d->status = GANDER_BAD_IMAGE;
    snprintf(d->cause, sizeof d->cause, "is cut off or damaged (%.150s); copy it again", cause);
}

bool gander_decoding_start(decoding *d, size_t width, size_t height, size_t channels)
{
    if (!width || !height || width > GANDER_MAX_PIXELS / height) {
        d->status = GANDER_UNSUPPORTED;
        snprintf(d->cause, sizeof d->cause,
                 "is %zu x %zu, past the limit of %zu megapixels; shrink it", width, height,
                 GANDER_MAX_PIXELS / 1000000);
        return false;
    }
    d->pixels = (gander_pixels){malloc(width * height * channels), width, height};
    d->channels = channels;
    if (!d->pixels.rgb)
        d->status = GANDER_NO_MEMORY;
    return d->pixels.rgb;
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

static void flatten(gander_pixels *p)
{
    for (size_t i = 0; i < p->width * p->height; i++) {
        unsigned alpha = p->rgb[4 * i + 3];
        for (size_t c = 0; c < 3; c++)
            p->rgb[3 * i + c] =
                (uint8_t)((p->rgb[4 * i + c] * alpha + 255 * (255 - alpha) + 127) / 255);
    }
}

static bool turn_upright(gander_pixels *p, int orientation)
{
    const bool swaps = orientation >= 5;
    const bool mirrors = orientation == 2 || orientation == 3 || orientation >= 7;
    const bool flips = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    gander_pixels out = {malloc(3 * p->width * p->height), swaps ? p->height : p->width,
                         swaps ? p->width : p->height};
    if (!out.rgb)
        return false;
    for (size_t y = 0; y < out.height; y++) {
        for (size_t x = 0; x < out.width; x++) {
            size_t column = swaps ? y : x, row = swaps ? x : y;
            column = mirrors ? p->width - 1 - column : column;
            row = flips ? p->height - 1 - row : row;
            memcpy(out.rgb + 3 * (y * out.width + x), p->rgb + 3 * (row * p->width + column), 3);
        }
    }
    free(p->rgb);
    *p = out;
    return true;
}

gander_status gander_image_decode(gander_pixels *pixels, const uint8_t *data, size_t bytes,
                                  const char *name, gander_error *error)
{
    const struct image_type *type;
    TRY(identify(&type, data, bytes, name, error));
    decoding d = {data, bytes};
    type->decode(&d);
    if (!d.status && d.channels == 4)
        flatten(&d.pixels);
    if (!d.status && d.orientation >= 2 && d.orientation <= 8 &&
        !turn_upright(&d.pixels, d.orientation))
        d.status = GANDER_NO_MEMORY;
    if (!d.status) {
        *pixels = d.pixels;
        return GANDER_OK;
    }
    free(d.pixels.rgb);
    return gander_fail(error, d.status, "%s %s", name,
                       *d.cause ? d.cause : "needs more memory than is free; shrink it");
}
