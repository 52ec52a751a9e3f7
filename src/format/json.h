/* Reading a model's JSON files. Every number is read as a real, since some exceed int64. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/status.h"

#define MAX_JSON_BYTES ((size_t)256 << 20)

/* Parses an object. `name` is for messages. */
gander_status gander_json_parse(json_t **object, const void *text, size_t bytes, const char *name,
                                gander_error *error);
gander_status gander_json_load(json_t **object, const char *path, gander_error *error);

/* A member, or NULL when it is absent or null. `object` may be anything. */
json_t *gander_json_get(const json_t *object, const char *key);
/* Whether `value` is a whole number from 0 to `limit`. */
bool gander_json_size(size_t *size, const json_t *value, size_t limit);
bool gander_json_equals(const json_t *value, const char *text);

/* An option that Gander implements only at some values. */
typedef struct {
    const char *key;
    const char *allowed; /* a JSON array; absent and null are always allowed */
} gander_json_rule;

/* Refuses the first member that breaks its rule. */
gander_status gander_json_require(const json_t *object, const gander_json_rule *rules, size_t count,
                                  const char *name, gander_error *error);
