#include "text/utf8.h"

#include <stdint.h>
#include <utf8proc.h>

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
        bool whole;
        length = gander_utf8_next(&whole, text + at, bytes - at);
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
    for (size_t at = 0, run = 0; at < bytes;) {
        int32_t character;
        at += (size_t)utf8proc_iterate((const uint8_t *)text + at, -1, &character);
        utf8proc_category_t category = utf8proc_category(character);
        run = category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ? run + 1 : 0;
        most = run > most ? run : most;
    }
    return most;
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
