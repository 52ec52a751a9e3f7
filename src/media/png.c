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

/* Some programs write the EXIF chunk after the pixels, where libpng would find it too late. */
static void find_orientation(decoding *d)
{
    enum { SIGNATURE = 8, HEADING = 8, CHECKSUM = 4 };
    for (size_t at = SIGNATURE, bytes; at + HEADING <= d->bytes; at += HEADING + bytes + CHECKSUM) {
        bytes = png_get_uint_32(d->data + at);
        if (!memcmp(d->data + at + 4, "eXIf", 4) && bytes <= d->bytes - at - HEADING) {
            gander_decoding_orient(d, d->data + at + HEADING, bytes);
            return;
        }
    }
}

/* No gamma is applied, since the models were trained on the stored values. */
static void read_image(decoding *d, png_structp png, png_infop info)
{
    find_orientation(d);
    png_set_read_fn(png, d, on_read);
    png_read_info(png, info);
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    const size_t height = png_get_image_height(png, info);
    if (!(passes > 1 ? gander_decoding_start_canvas : gander_decoding_start)(
            d, png_get_image_width(png, info), height, png_get_channels(png, info)))
        return;
    for (int pass = 1; pass <= passes; pass++) {
        for (size_t y = 0; y < height; y++) {
            uint8_t *row = d->canvas ? d->canvas + y * d->width * d->channels : d->row;
            png_read_row(png, row, NULL);
            if (pass == passes)
                gander_decoding_add(d, row, 1, 0);
        }
    }
    png_read_end(png, info);
}

void gander_decode_png(decoding *d)
{
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, d, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    if (!info)
        d->status = gander_out_of_memory(d->error);
    else if (!setjmp(png_jmpbuf(png)))
        read_image(d, png, info);
    png_destroy_read_struct(&png, &info, NULL);
}
