/* A still is an animation of one frame. The first frame lies on a transparent canvas. */
#include <webp/decode.h>
#include <webp/demux.h>

#include "media/codecs.h"

static void read_frame(decoding *d, const WebPDemuxer *file, const WebPIterator *frame)
{
    const size_t width = WebPDemuxGetI(file, WEBP_FF_CANVAS_WIDTH);
    const size_t height = WebPDemuxGetI(file, WEBP_FF_CANVAS_HEIGHT);
    const bool opaque =
        !frame->has_alpha && (size_t)frame->width == width && (size_t)frame->height == height;
    if (!gander_decoding_start_canvas(d, width, height, opaque ? 3 : 4))
        return;
    const size_t stride = width * d->channels;
    const size_t corner = (size_t)frame->y_offset * stride + (size_t)frame->x_offset * d->channels;
    if ((opaque ? WebPDecodeRGBInto : WebPDecodeRGBAInto)(frame->fragment.bytes,
                                                          frame->fragment.size, d->canvas + corner,
                                                          height * stride - corner, (int)stride))
        gander_decoding_add(d, d->canvas, height, stride);
    else
        gander_decoding_fail(d, "its frame is incomplete");
}

void gander_decode_webp(decoding *d)
{
    WebPDemuxer *file = WebPDemux(&(WebPData){d->data, d->bytes});
    WebPChunkIterator exif;
    WebPIterator frame;
    if (file && WebPDemuxGetChunk(file, "EXIF", 1, &exif)) {
        gander_decoding_orient(d, exif.chunk.bytes, exif.chunk.size);
        WebPDemuxReleaseChunkIterator(&exif);
    }
    if (file && WebPDemuxGetFrame(file, 1, &frame)) {
        read_frame(d, file, &frame);
        WebPDemuxReleaseIterator(&frame);
    } else {
        gander_decoding_fail(d, "it has no whole frame");
    }
    WebPDemuxDelete(file);
}
