#include "text/utf8.h"

#include <stdlib.h>
#include <utf8proc.h>

/* The first byte of U+0300. Nothing below it is a mark, or changes or joins what precedes it. */
#define FIRST_MARK_LEAD 0xcc
#define PLAIN_RUN_BYTES 32 /* fewer are not worth another call to utf8proc */

static bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

static size_t skip_plain(const char *text, size_t at, size_t bytes)
{
    while (at < bytes && (uint8_t)text[at] < FIRST_MARK_LEAD)
        at++;
    return at;
}

/* Table 3-7 of the Unicode standard. utf8proc cannot tell a character that is cut short from a
 * wrong one, which streaming needs. */
size_t gander_utf8_next(bool *whole, const char *text, size_t bytes)
{
    const uint8_t *byte = (const uint8_t *)text, lead = byte[0];
    size_t length = lead < 0x80   ? 1
                    : lead < 0xc2 ? 0
                    : lead < 0xe0 ? 2
                    : lead < 0xf0 ? 3
                    : lead < 0xf5 ? 4
                                  : 0;
    unsigned low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    unsigned high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    size_t taken = 1;
    for (; taken < length && taken < bytes && byte[taken] >= low && byte[taken] <= high; taken++) {
        low = 0x80;
        high = 0xbf;
    }
    *whole = taken == length;
    return taken;
}

gander_status gander_utf8_require(const char *text, size_t bytes, gander_error *error)
{
    for (size_t at = 0, length; at < bytes; at += length) {
        bool whole = (uint8_t)text[at] < 0x80;
        length = whole ? 1 : gander_utf8_next(&whole, text + at, bytes - at);
        if (!whole)
            return gander_fail(error, GANDER_BAD_ARGUMENT,
                               "the text is not UTF-8 (at byte %zu); convert it, say with iconv",
                               at);
    }
    return GANDER_OK;
}

size_t gander_utf8_most_marks(const char *text, size_t bytes)
{
    size_t most = 0;
    for (size_t at = 0, end = 0, run = 0; (at = skip_plain(text, end, bytes)) < bytes;) {
        int32_t character;
        run = at == end ? run : 0;
        end = at + (size_t)utf8proc_iterate((const uint8_t *)text + at, -1, &character);
        utf8proc_category_t category = utf8proc_category(character);
        run = category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ? run + 1 : 0;
        most = run > most ? run : most;
    }
    return most;
}

void gander_utf8_compose(gander_buffer *out, const char *text, size_t bytes)
{
    size_t done = 0;
    for (size_t first; (first = skip_plain(text, done, bytes)) < bytes;) {
        size_t end = first;
        for (size_t at = first; at < bytes && at < end + PLAIN_RUN_BYTES; at++)
            end = (uint8_t)text[at] < FIRST_MARK_LEAD ? end : at + 1;
        while (end < bytes && is_continuation(text[end]))
            end++;
        while (first > done && is_continuation(text[--first]))
            continue; /* a mark may join the character before it */
        uint8_t *composed = NULL;
        const utf8proc_ssize_t length =
            utf8proc_map((const uint8_t *)text + first, (utf8proc_ssize_t)(end - first), &composed,
                         UTF8PROC_STABLE | UTF8PROC_COMPOSE);
        out->failed |= length < 0;
        gander_buffer_append(out, text + done, first - done);
        gander_buffer_append(out, composed, length < 0 ? 0 : (size_t)length);
        free(composed);
        done = end;
    }
    gander_buffer_append(out, text + done, bytes - done);
}

bool gander_is_space(int32_t character)
{
    const utf8proc_property_t *p = utf8proc_get_property(character);
    return p->category == UTF8PROC_CATEGORY_ZS || p->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           p->bidi_class == UTF8PROC_BIDI_CLASS_B || p->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

gander_text gander_utf8_trim(gander_text text)
{
    size_t first = 0, end = 0;
    for (size_t at = 0, length; at < text.bytes; at += length) {
        int32_t character;
        utf8proc_ssize_t read = utf8proc_iterate((const uint8_t *)text.data + at,
                                                 (utf8proc_ssize_t)(text.bytes - at), &character);
        length = read > 0 ? (size_t)read : 1;
        if (read > 0 && gander_is_space(character))
            continue;
        first = end ? first : at;
        end = at + length;
    }
    return (gander_text){text.data + first, end - first};
}
