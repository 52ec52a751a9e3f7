#include "format/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

gander_status gander_json_parse(json_t **object, const void *text, size_t bytes, const char *name,
                                gander_error *error)
{
    if (bytes > MAX_JSON_BYTES)
        return gander_fail(error, GANDER_BAD_MODEL, "%s holds over %zu MiB of JSON; is it a model?",
                           name, MAX_JSON_BYTES >> 20);
    size_t mark = bom_bytes(text, bytes);
    json_error_t cause;
    *object = json_loadb(bytes ? (const char *)text + mark : "", bytes - mark,
                         JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &cause);
    if (json_is_object(*object))
        return GANDER_OK;
    gander_error_set(error, "%s is damaged (line %d: %s); download the model again", name,
                     *object ? 1 : cause.line, *object ? "not a JSON object" : cause.text);
    json_decref(*object);
    *object = NULL;
    return GANDER_BAD_MODEL;
}

gander_status gander_json_load(json_t **object, const char *path, gander_error *error)
{
    gander_region file;
    TRY(gander_file_map(&file, path, error));
    gander_status status = gander_json_parse(object, file.data, file.bytes, path, error);
    gander_region_release(&file);
    return status;
}

json_t *gander_json_get(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool gander_json_size(size_t *size, const json_t *value, size_t limit)
{
    double number = json_real_value(value);
    if (!json_is_real(value) || number < 0 || number > (double)limit || number != floor(number))
        return false;
    *size = (size_t)number;
    return true;
}

bool gander_json_equals(const json_t *value, const char *text)
{
    return json_is_string(value) && !strcmp(json_string_value(value), text);
}

static bool is_allowed(const json_t *value, const char *allowed)
{
    json_t *choices = json_loads(allowed, JSON_DECODE_INT_AS_REAL, NULL);
    bool found = false;
    for (size_t i = 0; i < json_array_size(choices); i++)
        found |= json_equal(json_array_get(choices, i), value);
    json_decref(choices);
    return found;
}

gander_status gander_json_require(const json_t *object, const gander_json_rule *rules, size_t count,
                                  const char *name, gander_error *error)
{
    for (const gander_json_rule *rule = rules; rule < rules + count; rule++) {
        const json_t *value = gander_json_get(object, rule->key);
        if (!value || is_allowed(value, rule->allowed))
            continue;
        char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(7));
        gander_error_set(error,
                         "%s sets %s to %.80s, which Gander does not implement; use a model that "
                         "leaves it at its default",
                         name, rule->key, text ? text : "a value");
        free(text);
        return GANDER_UNSUPPORTED;
    }
    return GANDER_OK;
}
