#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

#include "media/codecs.h"

#define MAX_SCANS 500 /* each scan of a progressive file passes over the whole image */

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    decoding *d;
    jmp_buf escape;
} reader;

static _Noreturn void give_up(j_common_ptr jpeg)
{
    reader *r = (reader *)jpeg;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    gander_decoding_fail(r->d, message);
    longjmp(r->escape, 1);
}

/* libjpeg would only warn, and paint the missing part grey. */
static void on_message(j_common_ptr jpeg, int level)
{
    if (level < 0 &&
        (jpeg->err->msg_code == JWRN_JPEG_EOF || jpeg->err->msg_code == JWRN_HIT_MARKER))
        give_up(jpeg);
}

static void on_progress(j_common_ptr jpeg)
{
    reader *r = (reader *)jpeg;
    if (r->jpeg.input_scan_number <= MAX_SCANS)
        return;
    gander_decoding_fail(r->d, "too many scans");
    longjmp(r->escape, 1);
}

/* As Pillow does, this takes the inks to be stored inverted, which is Adobe's way. */
static void convert_inks(uint8_t *rgb, const uint8_t *inks, size_t width)
{
    for (size_t x = 0; x < width; x++)
        for (size_t c = 0; c < 3; c++)
            rgb[3 * x + c] = (uint8_t)((inks[4 * x + c] * inks[4 * x + 3] + 127) / 255);
}

static void read_image(reader *r)
{
    struct jpeg_decompress_struct *jpeg = &r->jpeg;
    decoding *d = r->d;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &r->progress;
    jpeg_mem_src(jpeg, d->data, d->bytes);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(jpeg, TRUE);
    for (jpeg_saved_marker_ptr m = jpeg->marker_list; m && !d->orientation; m = m->next)
        gander_decoding_orient(d, m->data, m->data_length);

    const bool inks = jpeg->num_components == 4;
    jpeg->out_color_space = inks ? JCS_CMYK : JCS_RGB;
    const JDIMENSION width = jpeg->image_width, height = jpeg->image_height;
    if ((jpeg_has_multiple_scans(jpeg) && !gander_decoding_admit_whole(d, width, height)) ||
        !gander_decoding_start(d, width, height, 3))
        return;
    jpeg_start_decompress(jpeg);
    JSAMPARRAY row =
        inks ? jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, 4 * width, 1) : &d->row;
    while (jpeg->output_scanline < height) {
        jpeg_read_scanlines(jpeg, row, 1);
        if (inks)
            convert_inks(d->row, *row, width);
        gander_decoding_add(d, d->row, 1, 0);
    }
}

void gander_decode_jpeg(decoding *d)
{
    reader r = {.progress = {.progress_monitor = on_progress}, .d = d};
    r.jpeg.err = jpeg_std_error(&r.errors);
    r.errors.error_exit = give_up;
    r.errors.emit_message = on_message;
    if (!setjmp(r.escape))
        read_image(&r);
    jpeg_destroy_decompress(&r.jpeg);
}
