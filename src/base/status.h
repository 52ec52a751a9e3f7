/* Failing with a message. */
#pragma once

#include "gander/status.h"

__attribute__((format(printf, 2, 3))) void gander_error_set(gander_error *error, const char *format,
                                                            ...);

/* A macro, so that compilers and analysers see which status comes back. */
#define gander_fail(error, status, ...) \
    (gander_error_set(error, __VA_ARGS__), (gander_status)(status))

#define gander_out_of_memory(error) \
    gander_fail(error, GANDER_NO_MEMORY, "out of memory; close other programs and try again")

/* Returns a failure to the caller. Only for functions with nothing to release. */
#define TRY(call)                      \
    do {                               \
        gander_status tried_ = (call); \
        if (tried_)                    \
            return tried_;             \
    } while (0)

/* Refuses an argument, likewise. The message goes to the `error` that is in scope. */
#define REQUIRE(condition, ...)                                          \
    do {                                                                 \
        if (!(condition))                                                \
            return gander_fail(error, GANDER_BAD_ARGUMENT, __VA_ARGS__); \
    } while (0)

#define REQUIRE_WITHIN(name, value, least, most)                                    \
    REQUIRE((value) - (size_t)(least) <= (size_t)(most) - (size_t)(least),          \
            "%s is %zu, but must be from %zu to %zu", name, value, (size_t)(least), \
            (size_t)(most))
