/* A request's JSON, and its members. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <openssl/evp.h>

#include "server.h"

#define MAX_DEPTH 128
#define MAX_VALUES 2000000 /* a parsed value takes thirty times the room of "0," */
#define ESCAPE_BYTES 6

/* ---- Clients send valid JSON that Jansson refuses. It is mended in place. ---- */

static long code_unit(const char *escape)
{
    char digits[5] = {0};
    if (escape[0] != '\\' || escape[1] != 'u')
        return -1;
    strncpy(digits, escape + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

/* A zero, or half a character that JavaScript has cut, becomes U+FFFD. Returns the string's end. */
static char *mend_string(char *at)
{
    while (*(at += strcspn(at, "\\\"")) == '\\') {
        const long unit = code_unit(at);
        if (unit >> 10 == 0xD800 >> 10 && code_unit(at + ESCAPE_BYTES) >> 10 == 0xDC00 >> 10)
            at += ESCAPE_BYTES;
        else if (!unit || unit >> 11 == 0xD800 >> 11)
            memset(at + 2, 'f', 3), at[5] = 'd';
        at += at[1] ? 2 : 1;
    }
    return *at ? at : at - 1;
}

/* A whole number beyond int64 trades its last two digits for an exponent. Returns its end. */
static char *mend_number(char *at)
{
    char *end, *after = at + strspn(at, "0123456789+-.eE");
    errno = 0;
    strtoll(at, &end, 10);
    if (errno == ERANGE && end == after)
        end[-2] = 'e', end[-1] = '2';
    return after - 1;
}

static void mend(exchange *x, char *at)
{
    for (long depth = 0, values = 0; *at && !failed(x); at++) {
        if (*at == '"')
            at = mend_string(at + 1);
        else if (*at == '-' || (*at >= '0' && *at <= '9'))
            at = mend_number(at);
        depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
        values += *at == ',' || *at == '[' || *at == '{';
        if (depth > MAX_DEPTH)
            refuse(x, NULL, "the JSON is nested more than %d deep", MAX_DEPTH);
        if (values > MAX_VALUES)
            refuse(x, NULL, "the JSON holds more than %d values", MAX_VALUES);
    }
}

void parse_body(exchange *x)
{
    text_put(&x->body, "");
    const size_t mark = strncmp(x->body.data, "\xef\xbb\xbf", 3) ? 0 : 3;
    mend(x, x->body.data + mark);
    json_error_t error;
    if (!failed(x) &&
        !(x->request = json_loadb(x->body.data + mark, x->body.bytes - mark, 0, &error)))
        refuse(x, NULL, "the body is not JSON: %s, at byte %d", error.text, error.position);
    if (!json_is_object(x->request))
        refuse(x, NULL, "the body must be a JSON object");
    free(x->body.data);
    x->body = (text){0};
}

/* ---- Members ---- */

json_t *get(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool is(const json_t *object, const char *key, const char *value)
{
    const char *found = json_string_value(get(object, key));
    return found && !strcmp(found, value);
}

static json_t *get_as(exchange *x, const json_t *object, const char *key, json_type type,
                      const char *description)
{
    json_t *value = get(object, key);
    const json_type found = !value                   ? type
                            : json_is_number(value)  ? JSON_REAL
                            : json_is_boolean(value) ? JSON_TRUE
                                                     : json_typeof(value);
    if (found != type)
        refuse(x, key, "%s must be %s", key, description);
    return found == type ? value : NULL;
}

const char *get_text(exchange *x, const json_t *object, const char *key, const char *otherwise)
{
    const json_t *value = get_as(x, object, key, JSON_STRING, "a string");
    return value ? json_string_value(value) : otherwise;
}

const char *need_text(exchange *x, const json_t *object, const char *key)
{
    if (!get(object, key))
        refuse(x, key, "%s is missing", key);
    return get_text(x, object, key, "");
}

bool get_flag(exchange *x, const json_t *object, const char *key, bool otherwise)
{
    const json_t *value = get_as(x, object, key, JSON_TRUE, "true or false");
    return value ? json_is_true(value) : otherwise;
}

float get_real(exchange *x, const json_t *object, const char *key)
{
    const json_t *value = get_as(x, object, key, JSON_REAL, "a number");
    return value ? (float)fmax(-1e30, fmin(json_number_value(value), 1e30)) : NAN;
}

size_t get_count(exchange *x, const json_t *object, const char *key, size_t least, size_t otherwise)
{
    const json_t *value = get_as(x, object, key, JSON_REAL, "a number");
    const double number = json_number_value(value);
    if (value && number >= (double)least && number == floor(number))
        return (size_t)fmin(number, 1e15);
    if (value)
        refuse(x, key, "%s must be a whole number, at least %zu", key, least);
    return otherwise;
}

json_t *get_list(exchange *x, const json_t *object, const char *key)
{
    return get_as(x, object, key, JSON_ARRAY, "a list");
}

json_t *get_object(exchange *x, const json_t *object, const char *key)
{
    return get_as(x, object, key, JSON_OBJECT, "an object");
}

/* ---- Images ---- */

gander_media image_from_base64(exchange *x, const char *digits)
{
    const size_t count = strlen(digits);
    unsigned char *data = keep(x, count / 4 + 64, 3);
    int bytes = 0, last = 0;
    EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
    if (decoder)
        EVP_DecodeInit(decoder);
    if (!decoder ||
        EVP_DecodeUpdate(decoder, data, &bytes, (const unsigned char *)digits, (int)count) < 0 ||
        EVP_DecodeFinal(decoder, data + bytes, &last) < 0)
        refuse(x, NULL, "an image is not valid base64");
    EVP_ENCODE_CTX_free(decoder);
    return (gander_media){"the image", data, (size_t)bytes + (size_t)last};
}

gander_media image_from_url(exchange *x, const char *url)
{
    const char *digits = strncasecmp(url, "data:", 5) ? NULL : strstr(url, ";base64,");
    if (!digits)
        refuse(x, NULL,
               "this server reads no file and fetches no URL; send the image as a base64 data URL");
    return image_from_base64(x, digits ? digits + strlen(";base64,") : "");
}

gander_media image_from_part(exchange *x, const json_t *piece)
{
    const json_t *image = get(piece, "image_url");
    return image_from_url(x, json_is_object(image) ? need_text(x, image, "url")
                                                   : need_text(x, piece, "image_url"));
}
