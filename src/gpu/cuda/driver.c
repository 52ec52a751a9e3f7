/* Memory, launches and graphs, through CUDA's driver API. */
#include <stdlib.h>

#include "gpu/cuda/internal.h"

static CUdeviceptr address_of(const void *p) { return (uintptr_t)p; }

static void close_gpu(gander_gpu *gpu)
{
    cuda_gpu *c = cuda_of(gpu);
    if (c->context) {
        gander_cuda_close_blas(c);
        for (size_t i = 0; i < MOST_MODULES; i++)
            if (c->modules[i])
                CUDA(c, cuModuleUnload, c->modules[i]);
        if (c->owns_stream)
            CUDA(c, cuStreamDestroy, c->stream);
        c->cuDevicePrimaryCtxRelease(c->device);
    }
    free(c);
}

/* ---- Memory ---- */

static size_t free_bytes(gander_gpu *gpu)
{
    size_t bytes = 0, total;
    CUDA(cuda_of(gpu), cuMemGetInfo, &bytes, &total);
    return bytes;
}

static void reserve(gander_gpu *gpu, gander_gpu_region *region)
{
    CUdeviceptr start = 0;
    CUDA(cuda_of(gpu), cuMemAddressReserve, &start, region->most_bytes, 0, 0, 0);
    memcpy(&region->data, &start, sizeof start);
}

/* The mapping keeps the memory, so its handle goes at once. */
static bool extend(gander_gpu *gpu, gander_gpu_region *region, size_t bytes)
{
    cuda_gpu *c = cuda_of(gpu);
    const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, c->device},
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    const CUmemAllocationProp kind = {CU_MEM_ALLOCATION_TYPE_PINNED, .location = access.location};
    const CUdeviceptr end = address_of(region->data + region->bytes);
    CUmemGenericAllocationHandle memory;
    const CUresult created = c->cuMemCreate(&memory, bytes, &kind, 0);
    if (created == CUDA_ERROR_OUT_OF_MEMORY || !gander_cuda_done(c, "cuMemCreate", created))
        return false;
    if (CUDA(c, cuMemMap, end, bytes, 0, memory, 0)) {
        if (CUDA(c, cuMemSetAccess, end, bytes, &access, 1))
            region->bytes += bytes;
        else
            CUDA(c, cuMemUnmap, end, bytes);
    }
    return CUDA(c, cuMemRelease, memory);
}

static void release(gander_gpu *gpu, const gander_gpu_region *region)
{
    if (region->bytes)
        CUDA(cuda_of(gpu), cuMemUnmap, address_of(region->data), region->bytes);
    CUDA(cuda_of(gpu), cuMemAddressFree, address_of(region->data), region->most_bytes);
}

static bool reaches(gander_gpu *gpu, const void *address)
{
    const cuda_gpu *c = cuda_of(gpu);
    CUdeviceptr seen = 0;
    c->cuCtxPushCurrent(c->context);
    c->cuPointerGetAttribute(&seen, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address_of(address));
    c->cuCtxPopCurrent(&(CUcontext){0});
    return seen == address_of(address);
}

static void share(gander_gpu *gpu, gander_region region, bool shared)
{
    if (shared)
        CUDA(cuda_of(gpu), cuMemHostRegister, region.data, region.bytes,
             CU_MEMHOSTREGISTER_DEVICEMAP);
    else
        CUDA(cuda_of(gpu), cuMemHostUnregister, region.data);
}

static void copy(gander_gpu *gpu, void *to, const void *from, size_t bytes)
{
    cuda_gpu *c = cuda_of(gpu);
    if (from)
        CUDA(c, cuMemcpyAsync, address_of(to), address_of(from), bytes, c->stream);
    else
        CUDA(c, cuMemsetD8Async, address_of(to), 0, bytes, c->stream);
}

/* ---- Kernels ---- */

static const cuda_kernel *find_kernel(cuda_gpu *c, const char *name)
{
    cuda_kernel *kernel = c->kernels, *end = kernel + c->kernel_count;
    while (kernel < end && strcmp(kernel->name, name) != 0)
        kernel++;
    if (!gander_cuda_done(c, name, kernel < end ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND))
        return NULL;
    if (!kernel->loaded) {
        int architecture = 0;
        kernel->loaded =
            CUDA(c, cuFuncLoad, kernel->function) &&
            CUDA(c, cuFuncGetAttribute, &architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION,
                 kernel->function) &&
            CUDA(c, cuFuncSetAttribute, kernel->function,
                 CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)c->gpu.target.local_bytes);
        kernel->awaits = architecture >= 90;
    }
    return kernel->loaded ? kernel : NULL;
}

static void add_node(cuda_gpu *c, const cuda_kernel *kernel, const gander_launch *l)
{
    const CUDA_KERNEL_NODE_PARAMS node = {
        kernel->function,          (unsigned)l->blocks,       1, 1, (unsigned)l->threads, 1, 1,
        (unsigned)l->shared_bytes, (void *[]){(void *)l->job}};
    const CUgraphEdgeData overlap = {CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                     .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    CUgraphNode before = c->last_node;
    if (CUDA(c, cuGraphAddKernelNode, &c->last_node, c->graph, NULL, 0, &node) && before)
        CUDA(c, cuGraphAddDependencies_v2, c->graph, &before, &c->last_node,
             kernel->awaits ? &overlap : NULL, 1);
}

static void enqueue(cuda_gpu *c, const cuda_kernel *kernel, const gander_launch *l)
{
    CUlaunchAttribute overlap = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
    const CUlaunchConfig config = {
        (unsigned)l->blocks,       1,         1,        (unsigned)l->threads, 1, 1,
        (unsigned)l->shared_bytes, c->stream, &overlap, kernel->awaits};
    CUDA(c, cuLaunchKernelEx, &config, kernel->function, (void *[]){(void *)l->job}, NULL);
}

static void launch(gander_gpu *gpu, const gander_launch *l)
{
    cuda_gpu *c = cuda_of(gpu);
    const cuda_kernel *kernel = find_kernel(c, l->kernel);
    if (kernel)
        (c->graph ? add_node : enqueue)(c, kernel, l);
}

static void wait_for_stream(gander_gpu *gpu)
{
    CUDA(cuda_of(gpu), cuStreamSynchronize, cuda_of(gpu)->stream);
}

/* ---- Graphs ---- */

/* Node by node, since capturing a stream fails when any other thread waits for the whole GPU. */
static void record(gander_gpu *gpu) { CUDA(cuda_of(gpu), cuGraphCreate, &cuda_of(gpu)->graph, 0); }

static gander_graph *stop_recording(gander_gpu *gpu)
{
    cuda_gpu *c = cuda_of(gpu);
    CUgraphExec ready = NULL;
    if (!gpu->status)
        CUDA(c, cuGraphInstantiateWithFlags, &ready, c->graph, 0);
    if (c->graph)
        CUDA(c, cuGraphDestroy, c->graph);
    c->graph = NULL;
    c->last_node = NULL;
    return (gander_graph *)ready;
}

static bool is_captured(gander_gpu *gpu)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUDA(cuda_of(gpu), cuStreamIsCapturing, cuda_of(gpu)->stream, &status);
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

static void replay(gander_gpu *gpu, gander_graph *graph)
{
    CUDA(cuda_of(gpu), cuGraphLaunch, (CUgraphExec)graph, cuda_of(gpu)->stream);
}

static void forget(gander_gpu *gpu, gander_graph *graph)
{
    CUDA(cuda_of(gpu), cuGraphExecDestroy, (CUgraphExec)graph);
}

const gander_driver gander_cuda_driver = {
    .close = close_gpu,
    .free_bytes = free_bytes,
    .reserve = reserve,
    .extend = extend,
    .release = release,
    .reaches = reaches,
    .share = share,
    .copy = copy,
    .launch = launch,
    .start_products = gander_cuda_start_products,
    .multiply = gander_cuda_multiply,
    .wait = wait_for_stream,
    .record = record,
    .stop_recording = stop_recording,
    .is_captured = is_captured,
    .replay = replay,
    .forget = forget,
};
