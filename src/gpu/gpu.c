#include "gpu/gpu.h"

#define MOST_WORKSPACE_BYTES ((size_t)256 << 30)
#define MOST_INDEX_BYTES ((size_t)1 << 30)

gander_status gander_gpu_open(gander_gpu **result, const char *device, void *const *stream,
                              gander_error *error)
{
    gander_gpu *gpu = gander_gpu_connect(device, stream);
    if (!gpu)
        return gander_out_of_memory(error);
    gander_gpu_reserve(gpu, &gpu->workspace, MOST_WORKSPACE_BYTES);
    gander_gpu_reserve(gpu, &gpu->indices, MOST_INDEX_BYTES);
    gander_status status = gander_gpu_check(gpu, error);
    if (!status && !(gander_region_reserve(&gpu->staged, MOST_INDEX_BYTES) &&
                     gander_region_reserve(&gpu->sent, MOST_INDEX_BYTES)))
        status = gander_out_of_memory(error);
    if (status)
        gander_gpu_close(gpu);
    else
        *result = gpu;
    return status;
}

void gander_gpu_close(gander_gpu *gpu)
{
    if (!gpu)
        return;
    gander_gpu_release(gpu, &gpu->workspace);
    gander_gpu_release(gpu, &gpu->indices);
    gander_region_release(&gpu->staged);
    gander_region_release(&gpu->sent);
    gpu->driver->close(gpu);
}

gander_status gander_gpu_check(gander_gpu *gpu, gander_error *error)
{
    const gander_status status = gpu->status;
    if (status && error)
        *error = gpu->error;
    gpu->status = GANDER_OK;
    return status;
}

gander_status gander_gpu_wait(gander_gpu *gpu, gander_error *error)
{
    gpu->driver->wait(gpu);
    return gander_gpu_check(gpu, error);
}

/* ---- Memory ---- */

void gander_gpu_reserve(gander_gpu *gpu, gander_gpu_region *region, size_t most_bytes)
{
    *region = (gander_gpu_region){0};
    if (gpu->status)
        return;
    region->most_bytes = round_up(max_size(most_bytes, 1), gpu->granule);
    gpu->driver->reserve(gpu, region);
}

void gander_gpu_grow(gander_gpu *gpu, gander_gpu_region *region, size_t bytes)
{
    if (gpu->status || bytes <= region->bytes)
        return;
    const size_t free_bytes = gpu->driver->free_bytes(gpu);
    const size_t needed = round_up(bytes, gpu->granule) - region->bytes;
    /* Mapping is slow, so a region that is growing takes some more than it needs. */
    const size_t spare = min_size(region->bytes / 4, free_bytes / 8) / gpu->granule * gpu->granule;
    if (needed > free_bytes || bytes > region->most_bytes ||
        !gpu->driver->extend(gpu, region,
                             min_size(max_size(needed, spare), region->most_bytes - region->bytes)))
        gander_gpu_fail(gpu, GANDER_NO_MEMORY,
                        "the GPU cannot give %.0f MB more, with %.0f MB free; stop other programs "
                        "on it, or use the CPU",
                        (double)needed / 1e6, (double)free_bytes / 1e6);
}

void gander_gpu_allocate(gander_gpu *gpu, gander_gpu_region *region, size_t bytes)
{
    gander_gpu_reserve(gpu, region, bytes);
    gander_gpu_grow(gpu, region, bytes);
}

void gander_gpu_release(gander_gpu *gpu, gander_gpu_region *region)
{
    if (region->data) {
        gpu->driver->wait(gpu);
        gpu->driver->release(gpu, region);
    }
    *region = (gander_gpu_region){0};
}

uint8_t *gander_gpu_workspace(gander_gpu *gpu, size_t bytes)
{
    gander_gpu_grow(gpu, &gpu->workspace, bytes);
    return gpu->workspace.data;
}

/* ---- Work ---- */

void gander_gpu_copy(gander_gpu *gpu, void *to, const void *from, size_t bytes)
{
    if (!gpu->status && bytes)
        gpu->driver->copy(gpu, to, from, bytes);
}

void gander_gpu_launch(gander_gpu *gpu, gander_launch launch)
{
    if (launch.blocks > INT32_MAX / (launch.threads / 32))
        gander_gpu_fail(gpu, GANDER_BAD_ARGUMENT, "the batch is too large for one call on a GPU");
    if (!gpu->status && !gpu->muted && launch.blocks)
        gpu->driver->launch(gpu, &launch);
}

void gander_gpu_multiply(gander_gpu *gpu, const gander_product *product)
{
    if (!gpu->status)
        gpu->driver->multiply(gpu, product);
}

/* ---- Indices ---- */

gander_staged gander_gpu_stage(gander_gpu *gpu, size_t bytes)
{
    const size_t at = gpu->staged_bytes;
    if (bytes > MOST_INDEX_BYTES - at) {
        gander_gpu_fail(gpu, GANDER_BAD_ARGUMENT, "a call on a GPU takes at most 1 GiB of indices");
        return (gander_staged){0};
    }
    gpu->staged_bytes += round_up(bytes, 16);
    memset(gpu->staged.data + at + bytes, 0, gpu->staged_bytes - at - bytes);
    return (gander_staged){gpu->staged.data + at, gpu->indices.data + at};
}

void *gander_gpu_stage_copy(gander_gpu *gpu, const void *data, size_t bytes)
{
    const gander_staged room = data ? gander_gpu_stage(gpu, bytes) : (gander_staged){0};
    if (room.host)
        memcpy(room.host, data, bytes);
    return room.gpu;
}

/* A model's layers repeat their indices, and a copy between two kernels keeps them from
 * overlapping. */
void gander_gpu_send(gander_gpu *gpu)
{
    const gander_region staged = gpu->staged;
    const size_t bytes = gpu->staged_bytes;
    gpu->staged_bytes = 0;
    if (bytes && gpu->driver->is_captured(gpu))
        gander_gpu_fail(gpu, GANDER_BAD_ARGUMENT,
                        "a call with arrays of indices cannot be captured in a graph");
    if (bytes <= gpu->sent_bytes && memcmp(staged.data, gpu->sent.data, bytes) == 0)
        return;
    gander_gpu_grow(gpu, &gpu->indices, bytes);
    gander_gpu_copy(gpu, gpu->indices.data, staged.data, bytes);
    gpu->sent_bytes = gpu->status ? 0 : bytes;
    gpu->staged = gpu->sent;
    gpu->sent = staged;
}
