/* The names of NVIDIA's devices. */
#pragma once

#include <stdlib.h>

#include "gpu/gpu.h"

/* "cuda" or "cuda:N". Any other is a failure. */
static inline bool parse_device(gander_gpu *gpu, size_t *index, const char *device)
{
    const char *number = strncmp(device, "cuda:", strlen("cuda:")) ? "" : device + strlen("cuda:");
    *index = strtoul(number, NULL, 10);
    if (*number ? number[strspn(number, "0123456789")] : strcmp(device, "cuda") != 0)
        gander_gpu_fail(gpu, GANDER_BAD_ARGUMENT,
                        "there is no device '%s'; choose cpu, cuda or cuda:N", device);
    return !gpu->status;
}
