/* The animation decoder reads stills too, and gives an animation's first frame. */
#include <string.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include "media/codecs.h"

void gander_decode_webp(decoding *d)
{
    int width, height, time;
    if (!WebPGetInfo(d->data, d->bytes, &width, &height)) {
        gander_decoding_fail(d, "a bad header");
        return;
    }
    if (!gander_decoding_start(d, (size_t)width, (size_t)height, 4))
        return;
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(&(WebPData){d->data, d->bytes}, NULL);
    WebPAnimInfo canvas;
    uint8_t *rgba;
    WebPChunkIterator exif;
    if (decoder && WebPAnimDecoderGetInfo(decoder, &canvas) &&
        canvas.canvas_width == d->pixels.width && canvas.canvas_height == d->pixels.height &&
        WebPAnimDecoderGetNext(decoder, &rgba, &time)) {
        memcpy(d->pixels.rgb, rgba, 4 * d->pixels.width * d->pixels.height);
        if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder), "EXIF", 1, &exif)) {
            gander_decoding_orient(d, exif.chunk.bytes, exif.chunk.size);
            WebPDemuxReleaseChunkIterator(&exif);
        }
    } else {
        gander_decoding_fail(d, "its frame is incomplete");
    }
    WebPAnimDecoderDelete(decoder);
}
