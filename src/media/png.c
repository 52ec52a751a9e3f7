#include <png.h>
#include <string.h>

#include "media/codecs.h"

static void on_error(png_structp png, png_const_charp message)
{
    gander_decoding_fail(png_get_error_ptr(png), message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp message)
{
    (void)png;
    (void)message;
}

static void on_read(png_structp png, png_bytep out, size_t bytes)
{
    decoding *d = png_get_io_ptr(png);
    if (bytes > d->bytes)
        png_error(png, "it ends early");
    memcpy(out, d->data, bytes);
    d->data += bytes;
    d->bytes -= bytes;
}

/* No gamma is applied, since the models were trained on the stored values. */
static void read_image(decoding *d, png_structp png, png_infop info)
{
    png_set_read_fn(png, d, on_read);
    png_read_info(png, info);
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (!gander_decoding_start(d, png_get_image_width(png, info), png_get_image_height(png, info),
                               png_get_channels(png, info)))
        return;
    for (int pass = 0; pass < passes; pass++)
        for (size_t y = 0; y < d->pixels.height; y++)
            png_read_row(png, d->pixels.rgb + y * d->pixels.width * d->channels, NULL);
    png_read_end(png, info);

    png_bytep exif;
    png_uint_32 bytes;
    if (png_get_eXIf_1(png, info, &bytes, &exif))
        gander_decoding_orient(d, exif, bytes);
}

void gander_decode_png(decoding *d)
{
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, d, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    if (!info)
        d->status = GANDER_NO_MEMORY;
    else if (!setjmp(png_jmpbuf(png)))
        read_image(d, png, info);
    png_destroy_read_struct(&png, &info, NULL);
}
