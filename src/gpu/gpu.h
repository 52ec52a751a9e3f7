/* A GPU and one stream of work on it.
 *
 * Nothing here returns a status. The first failure is kept, work after it is dropped, and
 * gander_gpu_check hands it over. */
#pragma once

#include <string.h>

#include "base/memory.h"
#include "base/status.h"

/* Addresses that are backed by the GPU's memory as they are needed, so that they never move. */
typedef struct {
    uint8_t *data;
    size_t bytes, most_bytes;
} gander_gpu_region;

typedef struct {
    const char *kernel;
    const void *job;
    size_t blocks, threads, shared_bytes;
    gander_instruction instruction; /* if the kernel is built for several */
} gander_launch;

/* out (+)= in weights' + bias, from bf16 rows. */
typedef struct {
    gander_tensor out, in, weights;
    const void *bias; /* of out's type; may be NULL */
    size_t rows, outputs, depth;
    bool adds, gelu; /* the tanh form, on the result */
} gander_product;

typedef struct gander_gpu gander_gpu;
typedef struct gander_graph gander_graph;

/* What a vendor's libraries supply. */
typedef struct {
    void (*close)(gander_gpu *gpu);
    size_t (*free_bytes)(gander_gpu *gpu);
    void (*reserve)(gander_gpu *gpu, gander_gpu_region *region);              /* its most_bytes */
    bool (*extend)(gander_gpu *gpu, gander_gpu_region *region, size_t bytes); /* false: no room */
    void (*release)(gander_gpu *gpu, const gander_gpu_region *region);
    /* Whether kernels may touch this address. */
    bool (*reaches)(gander_gpu *gpu, const void *address);
    /* Lets kernels touch a region of the host, or stops that. */
    void (*share)(gander_gpu *gpu, gander_region region, bool shared);

    /* Either side may be the host, whose memory may be reused at once. With no `from`, clears. */
    void (*copy)(gander_gpu *gpu, void *to, const void *from, size_t bytes);
    void (*launch)(gander_gpu *gpu, const gander_launch *launch);
    void (*start_products)(gander_gpu *gpu); /* before the first of them */
    void (*multiply)(gander_gpu *gpu, const gander_product *product);
    void (*wait)(gander_gpu *gpu);
    bool (*is_captured)(gander_gpu *gpu); /* by the stream's owner, into a graph of theirs */

    /* Between these two, launches are kept and not run. There may be no other work. */
    void (*record)(gander_gpu *gpu);
    gander_graph *(*stop_recording)(gander_gpu *gpu);

    void (*replay)(gander_gpu *gpu, gander_graph *graph);
    void (*forget)(gander_gpu *gpu, gander_graph *graph);
} gander_driver;

struct gander_gpu {
    const gander_driver *driver;
    char name[64];
    gander_target target;
    size_t granule; /* regions grow by multiples of this */

    gander_status status;
    gander_error error;
    bool muted; /* launches are dropped, since a graph has done them */
    gander_gpu_region workspace, indices;
    gander_region staged, sent; /* the host's copies of the next indices, and of the last */
    size_t staged_bytes, sent_bytes;
};

static inline bool names_gpu(const char *device) { return device && strcmp(device, "cpu") != 0; }

#define gander_gpu_fail(gpu, code, ...) \
    ((gpu)->status = (gpu)->status ? (gpu)->status : gander_fail(&(gpu)->error, code, __VA_ARGS__))

/* With no `stream`, it makes its own. */
gander_status gander_gpu_open(gander_gpu **gpu, const char *device, void *const *stream,
                              gander_error *error);
/* The driver's part of that. The GPU is NULL only when out of memory, and may hold a failure. */
gander_gpu *gander_gpu_connect(const char *device, void *const *stream);
void gander_gpu_close(gander_gpu *gpu);

/* Returns the failure, if there was one, and forgets it. */
gander_status gander_gpu_check(gander_gpu *gpu, gander_error *error);
/* Likewise, after all the work so far has ended. */
gander_status gander_gpu_wait(gander_gpu *gpu, gander_error *error);

void gander_gpu_reserve(gander_gpu *gpu, gander_gpu_region *region, size_t most_bytes);
void gander_gpu_grow(gander_gpu *gpu, gander_gpu_region *region, size_t bytes);
/* Reserves and fills. */
void gander_gpu_allocate(gander_gpu *gpu, gander_gpu_region *region, size_t bytes);
void gander_gpu_release(gander_gpu *gpu, gander_gpu_region *region);
/* Room for one operation. */
uint8_t *gander_gpu_workspace(gander_gpu *gpu, size_t bytes);

void gander_gpu_copy(gander_gpu *gpu, void *to, const void *from, size_t bytes);
void gander_gpu_launch(gander_gpu *gpu, gander_launch launch);
void gander_gpu_multiply(gander_gpu *gpu, const gander_product *product);

/* Small arrays travel to the GPU together, and last there until the next ones are sent. */
typedef struct {
    void *host; /* to fill before sending; NULL after a failure */
    void *gpu;
} gander_staged;

gander_staged gander_gpu_stage(gander_gpu *gpu, size_t bytes);
/* Stages a copy, and returns where it will be. NULL stays NULL. */
void *gander_gpu_stage_copy(gander_gpu *gpu, const void *data, size_t bytes);
void gander_gpu_send(gander_gpu *gpu);
