/* Runs a GPU kernel on one thread of the host, a block at a time, with a fibre for each of its
 * threads. A mistake in a kernel ends the program. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))

typedef struct {
    void (*run)(const void *job);
    size_t job_bytes;
    unsigned most_threads, wave;
} fibre_kernel;

/* Of the fibre that is running. */
typedef struct {
    unsigned thread, threads, block;
    void *shared;
    bool awaited;  /* by any thread of the block */
    bool met_last; /* it ended the latest meeting, and so is the first to go on */
} fibre_position;

EXPORTED extern fibre_position fibre_place;

typedef enum { FIBRE_TEAM, FIBRE_WAVE, FIBRE_BLOCK } fibre_scope;

typedef struct {
    uint32_t words[16];
} fibre_slot;

/* Waits for the scope's other threads, and returns what each of them brought. */
EXPORTED fibre_slot *fibre_meet(fibre_scope scope, const void *data, size_t bytes);

/* A copy spoils its target at once, and fills it as late as it may. No source gives zeroes. */
EXPORTED void fibre_copy(void *to, const void *from);
EXPORTED void fibre_commit(void);
EXPORTED void fibre_finish_copies(unsigned open_groups);

void fibre_launch(const fibre_kernel *kernel, const char *name, const void *job, size_t blocks,
                  size_t threads, size_t shared_bytes);
_Noreturn void fibre_fail(const char *what);

static inline void fibre_require(bool condition, const char *what)
{
    if (!condition)
        fibre_fail(what);
}
