#include "text/stream.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "text/utf8.h"

static void decode(gander_stream *s, bool last)
{
    size_t at = 0;
    while (at < s->raw.bytes) {
        bool whole;
        size_t length = gander_utf8_next(&whole, s->raw.data + at, s->raw.bytes - at);
        if (!whole && !last && at + length == s->raw.bytes)
            break;
        gander_buffer_append(&s->held, whole ? s->raw.data + at : "\xef\xbf\xbd",
                             whole ? length : 3);
        at += length;
    }
    gander_buffer_drop_front(&s->raw, at);
}

/* Where the stop string that is completed first begins, wherever the tokens happen to split; else
 * where one may be beginning. */
static size_t safe_bytes(gander_stream *s, bool last)
{
    size_t safe = s->held.bytes, stop_start = 0, stop_end = SIZE_MAX;
    for (size_t at = 0; at < s->held.bytes; at++) {
        for (size_t i = 0; i < s->stop_count; i++) {
            size_t length = strlen(s->stop[i]), seen = min_size(length, s->held.bytes - at);
            if (!length || memcmp(s->held.data + at, s->stop[i], seen) != 0)
                continue;
            if (seen == length && at + length < stop_end) {
                stop_start = at;
                stop_end = at + length;
                s->stop_index = i;
            }
            if (!last)
                safe = min_size(safe, at);
        }
    }
    s->stopped = stop_end != SIZE_MAX;
    return s->stopped ? stop_start : safe;
}

static void advance(gander_stream *s, bool last)
{
    if (s->stopped)
        return;
    decode(s, last);
    size_t safe = safe_bytes(s, last);
    if (safe)
        s->emit(s->user, s->held.data, safe);
    gander_buffer_drop_front(&s->held, safe);
}

bool gander_stream_write(gander_stream *s, const char *bytes, size_t count)
{
    gander_buffer_append(&s->raw, bytes, count);
    advance(s, false);
    return !s->raw.failed && !s->held.failed;
}

void gander_stream_finish(gander_stream *s)
{
    advance(s, true);
    free(s->raw.data);
    free(s->held.data);
    s->raw = s->held = (gander_buffer){0};
}
