#include "text/json_text.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

json_t *gander_json_read(const char *text, size_t bytes)
{
    const size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL;
    json_t *value = json_loadb(text, bytes, flags, NULL);
    /* A whole number may be beyond int64. */
    return value ? value : json_loadb(text, bytes, flags | JSON_DECODE_INT_AS_REAL, NULL);
}

void gander_json_escape(gander_buffer *out, const char *text, size_t bytes)
{
    static const char special[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    size_t done = 0;
    for (size_t at = 0; at < bytes; at++) {
        if ((uint8_t)text[at] >= ' ' && text[at] != '"' && text[at] != '\\')
            continue;
        const char *known = memchr(special, text[at], sizeof special - 1);
        char escape[8];
        if (known)
            snprintf(escape, sizeof escape, "\\%c", letters[known - special]);
        else
            snprintf(escape, sizeof escape, "\\u%04x", (uint8_t)text[at]);
        gander_buffer_append(out, text + done, at - done);
        gander_buffer_put(out, escape);
        done = at + 1;
    }
    if (done < bytes)
        gander_buffer_append(out, text + done, bytes - done);
}

static void put_string(gander_buffer *out, const char *text, size_t bytes)
{
    gander_buffer_put(out, "\"");
    gander_json_escape(out, text, bytes);
    gander_buffer_put(out, "\"");
}

/* Through Jansson, which ignores the locale. */
gander_scalar_text gander_json_scalar(const json_t *value)
{
    gander_scalar_text s;
    size_t bytes = 0;
    for (size_t digits = 15, same = false; digits <= 17 && !same; digits++) {
        bytes =
            json_dumpb(value, s.text, sizeof s.text, JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
        json_t *again = gander_json_read(s.text, bytes);
        same = json_equal(again, value) != 0;
        json_decref(again);
    }
    s.text[bytes] = '\0';
    char *exponent = json_is_real(value) ? strchr(s.text, 'e') : NULL;
    if (exponent)
        snprintf(exponent + 1, 8, "%+03d", (int)strtol(exponent + 1, NULL, 10) % 1000);
    return s;
}

void gander_json_put(gander_buffer *out, json_t *value)
{
    const char *key, *gap = "";
    json_t *member;
    if (json_is_object(value)) {
        gander_buffer_put(out, "{");
        json_object_foreach (value, key, member) {
            gander_buffer_put(out, gap);
            put_string(out, key, strlen(key));
            gander_buffer_put(out, ": ");
            gander_json_put(out, member);
            gap = ", ";
        }
        gander_buffer_put(out, "}");
    } else if (json_is_array(value)) {
        gander_buffer_put(out, "[");
        for (size_t i = 0; i < json_array_size(value); i++) {
            gander_buffer_put(out, i ? ", " : "");
            gander_json_put(out, json_array_get(value, i));
        }
        gander_buffer_put(out, "]");
    } else if (json_is_string(value)) {
        put_string(out, json_string_value(value), json_string_length(value));
    } else {
        gander_buffer_put(out, gander_json_scalar(value).text);
    }
}
