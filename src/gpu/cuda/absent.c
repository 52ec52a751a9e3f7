/* Takes the driver's place in a build without the CUDA toolkit. */
#include "gpu/cuda/name.h"

static void close_gpu(gander_gpu *gpu) { free(gpu); }

gander_gpu *gander_gpu_connect(const char *device, void *const *stream)
{
    static const gander_driver driver = {close_gpu};
    (void)stream;
    gander_gpu *gpu = calloc(1, sizeof *gpu);
    if (gpu) {
        gpu->driver = &driver;
        parse_device(gpu, &(size_t){0}, device);
        gander_gpu_fail(gpu, GANDER_DEVICE,
                        "this build has no GPU kernels; install the CUDA toolkit, put nvcc on the "
                        "PATH and build Gander again");
    }
    return gpu;
}
