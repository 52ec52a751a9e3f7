/* Finding an NVIDIA GPU, and saying why there is none. */
#include <dlfcn.h>
#include <stdlib.h>

#include "gpu/cuda/internal.h"
#include "gpu/cuda/name.h"

bool gander_cuda_done(cuda_gpu *c, const char *call, CUresult result)
{
    const char *text = "an unknown error";
    if (!result)
        return true;
    c->cuGetErrorString(result, &text);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        gander_gpu_fail(&c->gpu, GANDER_NO_MEMORY,
                        "the GPU's memory is full; stop other programs on it, or use the CPU");
    gander_gpu_fail(&c->gpu, GANDER_DEVICE, "the GPU failed in %s: %s", call, text);
    return false;
}

#define REFUSE(...) (gander_gpu_fail(&c->gpu, GANDER_DEVICE, __VA_ARGS__), false)

/* The library stays loaded, since it keeps threads of its own. */
static bool load_driver(cuda_gpu *c)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return REFUSE("there is no NVIDIA driver (%s); install one, or use the CPU", dlerror());
    cuda_gpu *calls = c;
    bool loaded = true;
    int version = 0;
    DRIVER_CALLS(LOAD_CALL)
    if (!loaded || c->cuDriverGetVersion(&version) || version / 1000 < CUDA_VERSION / 1000)
        return REFUSE("the NVIDIA driver is too old; install one for CUDA %d", CUDA_VERSION / 1000);
    const CUresult started = c->cuInit(0);
    if (started == CUDA_ERROR_NO_DEVICE)
        return REFUSE("the NVIDIA driver finds no GPU; check CUDA_VISIBLE_DEVICES, or use the CPU");
    return gander_cuda_done(c, "cuInit", started);
}

static int attribute(const cuda_gpu *c, CUdevice_attribute which)
{
    int value = 0;
    c->cuDeviceGetAttribute(&value, which, c->device);
    return value;
}

static bool choose_device(cuda_gpu *c, size_t index)
{
    int count = 0;
    c->cuDeviceGetCount(&count);
    if (index >= (size_t)count)
        return REFUSE("there is no cuda:%zu; the last GPU here is cuda:%d", index, count - 1);
    c->cuDeviceGet(&c->device, (int)index);
    c->cuDeviceGetName(c->gpu.name, sizeof c->gpu.name, c->device);
    const int major = attribute(c, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    if (major < 8)
        return REFUSE(
            "the %s has compute capability %d.%d, and Gander needs 8.0 or later; use the CPU",
            c->gpu.name, major, attribute(c, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));

    c->gpu.target = (gander_target){
        GANDER_CHIP_NVIDIA, (size_t)attribute(c, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), 32,
        (size_t)attribute(c, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN), true};
    return gander_cuda_done(c, "cuDevicePrimaryCtxRetain",
                            c->cuDevicePrimaryCtxRetain(&c->context, c->device));
}

static void list_kernels(cuda_gpu *c, CUmodule module)
{
    CUfunction functions[MOST_KERNELS];
    unsigned count = 0;
    if (!CUDA(c, cuModuleGetFunctionCount, &count, module) ||
        !CUDA(c, cuModuleEnumerateFunctions, functions, count, module))
        return;
    for (unsigned i = 0; i < count; i++) {
        cuda_kernel *kernel = &c->kernels[c->kernel_count];
        kernel->function = functions[i];
        c->kernel_count += CUDA(c, cuFuncGetName, &kernel->name, functions[i]);
    }
}

static void start(cuda_gpu *c, void *const *stream)
{
    const CUmemAllocationProp kind = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, c->device}};
    CUDA(c, cuMemGetAllocationGranularity, &c->gpu.granule, &kind,
         CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    if (stream)
        c->stream = *stream;
    else
        c->owns_stream = CUDA(c, cuStreamCreate, &c->stream, CU_STREAM_NON_BLOCKING);
    for (size_t i = 0; gander_cuda_images[i]; i++)
        if (CUDA(c, cuModuleLoadData, &c->modules[i], gander_cuda_images[i]))
            list_kernels(c, c->modules[i]);
}

gander_gpu *gander_gpu_connect(const char *device, void *const *stream)
{
    cuda_gpu *c = calloc(1, sizeof *c);
    size_t index;
    if (!c)
        return NULL;
    c->gpu.driver = &gander_cuda_driver;
    if (parse_device(&c->gpu, &index, device) && load_driver(c) && choose_device(c, index))
        start(c, stream);
    return &c->gpu;
}
