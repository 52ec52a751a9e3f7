/* What the parts of the CUDA driver share. NVIDIA's libraries are loaded when they are first
 * needed, so that a program runs without them. */
#pragma once

#include <cuda.h>

#include "gpu/gpu.h"

/* clang-format off */
#define DRIVER_CALLS(X) \
    X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString) X(cuDeviceGetCount) X(cuDeviceGet) \
    X(cuDeviceGetName) X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) \
    X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuStreamCreate) \
    X(cuStreamDestroy) X(cuStreamSynchronize) X(cuModuleLoadData) X(cuModuleUnload) \
    X(cuModuleGetFunctionCount) X(cuModuleEnumerateFunctions) X(cuFuncGetName) X(cuFuncLoad) \
    X(cuFuncGetAttribute) X(cuFuncSetAttribute) X(cuLaunchKernelEx) X(cuMemGetInfo) \
    X(cuMemGetAllocationGranularity) X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemCreate) \
    X(cuMemRelease) X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess) X(cuMemHostRegister) \
    X(cuMemHostUnregister) X(cuPointerGetAttribute) X(cuMemcpyAsync) X(cuMemsetD8Async) \
    X(cuStreamIsCapturing) X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuGraphDestroy) \
    X(cuGraphExecDestroy) X(cuGraphCreate) X(cuGraphAddKernelNode) X(cuGraphAddDependencies_v2)
/* clang-format on */

/* NVIDIA's headers rename a function to its current version, so names are expanded first. */
#define NAME_OF(function) #function
#define DECLARE_CALL(function) __typeof__(function) *(function);
#define LOAD_CALL(function) \
    loaded = loaded && (*(void **)&calls->function = dlsym(library, NAME_OF(function)));

#define MOST_MODULES 32
#define MOST_KERNELS 128

typedef struct blas blas;

typedef struct {
    const char *name;
    CUfunction function;
    bool loaded;
    bool
        awaits; /* it was built with await_inputs, so it may start before the one ahead has ended */
} cuda_kernel;

typedef struct {
    gander_gpu gpu;
    DRIVER_CALLS(DECLARE_CALL)
    CUdevice device;
    CUcontext context;
    CUstream stream;
    bool owns_stream;
    CUmodule modules[MOST_MODULES];
    cuda_kernel kernels[MOST_KERNELS];
    size_t kernel_count;
    CUgraph graph; /* that is being recorded */
    CUgraphNode last_node;
    blas *blas;
} cuda_gpu;

static inline cuda_gpu *cuda_of(gander_gpu *gpu) { return (cuda_gpu *)gpu; }

/* Keeps a failure, and returns whether there was none. */
bool gander_cuda_done(cuda_gpu *c, const char *call, CUresult result);

/* Calls the driver in the GPU's context, and leaves the thread's own as it was. */
#define CUDA(c, call, ...) \
    ((c)->cuCtxPushCurrent((c)->context), gander_cuda_leave(c, #call, (c)->call(__VA_ARGS__)))

static inline bool gander_cuda_leave(cuda_gpu *c, const char *call, CUresult result)
{
    c->cuCtxPopCurrent(&(CUcontext){0});
    return gander_cuda_done(c, call, result);
}

extern const gander_driver gander_cuda_driver;
/* The kernels' fat binaries, and then NULL. */
extern const void *const gander_cuda_images[];

void gander_cuda_start_products(gander_gpu *gpu);
void gander_cuda_multiply(gander_gpu *gpu, const gander_product *product);
void gander_cuda_close_blas(cuda_gpu *c);
