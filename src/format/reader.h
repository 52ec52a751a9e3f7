/* Typed reads from a config file. */
#pragma once

#include "base/size.h"
#include "format/json.h"

/* Far above any real model, and low enough that no product of sizes overflows. */
#define MAX_WIDTH ((size_t)1 << 18)
#define MAX_HEADS ((size_t)1024)
#define MAX_VOCABULARY ((size_t)1 << 22)
#define MAX_CONTEXT ((size_t)1 << 24)
#define REQUIRED 0

/* Keeps the first failure, so that a run of reads needs one check. */
typedef struct {
    const json_t *object;
    const char *name;
    gander_error *error;
    gander_status status;
} reader;

static inline void check(reader *r, bool holds, const char *key, const char *complaint)
{
    if (!holds && !r->status)
        r->status = gander_fail(r->error, GANDER_BAD_MODEL,
                                "%s: %s %s; fix the file or download the model again", r->name, key,
                                complaint);
}

static inline void require(reader *r, const json_t *object, const gander_json_rule *rules,
                           size_t count)
{
    if (!r->status)
        r->status = gander_json_require(object, rules, count, r->name, r->error);
}

static inline void limit(reader *r, bool holds, const char *what)
{
    if (!holds && !r->status)
        r->status = gander_fail(r->error, GANDER_UNSUPPORTED,
                                "%s: Gander needs %s; choose another model", r->name, what);
}

/* At least 1, even after a failure. */
static inline size_t read_size(reader *r, const char *key, size_t fallback, size_t most)
{
    const json_t *value = gander_json_get(r->object, key);
    size_t size = fallback;
    check(r, value || fallback, key, "is missing");
    check(r, !value || (gander_json_size(&size, value, most) && size), key,
          "is not a whole number in range");
    return max_size(size, 1);
}

static inline double read_real(reader *r, const json_t *object, const char *key, double fallback)
{
    const json_t *value = gander_json_get(object, key);
    double number = value ? json_real_value(value) : fallback;
    bool valid = (!value || json_is_real(value)) && number >= -1e30 && number <= 1e30;
    check(r, valid, key, "is not a number in range");
    return valid ? number : fallback;
}

static inline bool read_flag(reader *r, const json_t *object, const char *key, bool fallback)
{
    const json_t *value = gander_json_get(object, key);
    check(r, !value || json_is_boolean(value), key, "is neither true nor false");
    return value ? json_is_true(value) : fallback;
}
