/* A GPU made of fibres, which takes the place of the library's driver. Its devices are the
 * planner's targets, such as "sm_90" and "gfx942". New memory holds NaN. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/bits.h"
#include "base/buffer.h"
#include "gpu/gpu.h"
#include "kernels/operands.h"
#include "plan/plan.h"
#include "scheduler.h"

#define MOST_JOB_BYTES 1024

typedef struct {
    gander_launch launch;
    const fibre_kernel *kernel;
    _Alignas(16) uint8_t job[MOST_JOB_BYTES];
} command;

struct gander_graph {
    command *commands;
    size_t count, capacity;
};

typedef struct {
    gander_gpu gpu;
    size_t free_bytes;
    gander_graph *recording;
} fibre_gpu;

static fibre_gpu *fibres_of(gander_gpu *gpu) { return (fibre_gpu *)gpu; }
static void close_gpu(gander_gpu *gpu) { free(gpu); }
static void nothing(gander_gpu *gpu) { (void)gpu; }

/* ---- Memory ---- */

static size_t free_bytes(gander_gpu *gpu) { return fibres_of(gpu)->free_bytes; }

static void reserve(gander_gpu *gpu, gander_gpu_region *region)
{
    region->data = mmap(NULL, region->most_bytes + gpu->granule, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fibre_require(region->data != MAP_FAILED, "out of addresses");
}

static bool extend(gander_gpu *gpu, gander_gpu_region *region, size_t bytes)
{
    fibre_require(!fibres_of(gpu)->recording && !gpu->muted, "a planned step takes memory");
    fibre_require(!mprotect(region->data + region->bytes, bytes, PROT_READ | PROT_WRITE),
                  "out of memory");
    memset(region->data + region->bytes, 0xff, bytes);
    region->bytes += bytes;
    fibres_of(gpu)->free_bytes -= bytes;
    return true;
}

static void release(gander_gpu *gpu, const gander_gpu_region *region)
{
    munmap(region->data, region->most_bytes + gpu->granule);
    fibres_of(gpu)->free_bytes += region->bytes;
}

static bool reaches(gander_gpu *gpu, const void *address)
{
    (void)gpu, (void)address;
    return true;
}

static void share(gander_gpu *gpu, gander_region region, bool shared)
{
    (void)gpu, (void)region, (void)shared;
}

static void copy(gander_gpu *gpu, void *to, const void *from, size_t bytes)
{
    fibre_require(!fibres_of(gpu)->recording, "a copy is recorded");
    if (from)
        memcpy(to, from, bytes);
    else
        memset(to, 0, bytes);
}

/* ---- Work ---- */

static float value_at(const void *data, gander_dtype type, size_t i)
{
    return type == GANDER_FLOAT32 ? ((const float *)data)[i]
                                  : float_from_bf16(((const uint16_t *)data)[i]);
}

static void multiply(gander_gpu *gpu, const gander_product *p)
{
    fibre_require(!fibres_of(gpu)->recording && !gpu->muted, "a graph holds a product");
    const gander_tensor *tensors[] = {&p->out, &p->in, &p->weights};
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        fibre_require(
            ((uintptr_t)tensors[i]->data | tensors[i]->row_stride * dtype_bytes(tensors[i]->type)) %
                    16 ==
                0,
            "a product's rows are not aligned");
    for (size_t at = 0; at < p->rows * p->outputs; at++) {
        const size_t row = at / p->outputs, n = at % p->outputs;
        const uint16_t *x = tensor_at(&p->in, row, 0), *w = tensor_at(&p->weights, n, 0);
        void *out = tensor_at(&p->out, row, 0);
        float sum = (p->bias ? value_at(p->bias, p->out.type, n) : 0) +
                    (p->adds ? value_at(out, p->out.type, n) : 0);
        for (size_t i = 0; i < p->depth; i++)
            sum += float_from_bf16(x[i]) * float_from_bf16(w[i]);
        if (p->gelu)
            sum *= (1 + tanhf(0.7978846f * (sum + 0.044715f * sum * sum * sum))) / 2;
        if (p->out.type == GANDER_FLOAT32)
            ((float *)out)[n] = sum;
        else
            ((uint16_t *)out)[n] = isnan(sum) ? 0x7fff : bf16_from_float(sum);
    }
}

static void submit(gander_gpu *gpu, const command *c)
{
    gander_graph *graph = fibres_of(gpu)->recording;
    if (!graph) {
        fibre_launch(c->kernel, c->launch.kernel, c->job, c->launch.blocks, c->launch.threads,
                     c->launch.shared_bytes);
        return;
    }
    fibre_require(gander_reserve(&graph->commands, &graph->capacity, graph->count + 1, sizeof *c),
                  "out of memory");
    graph->commands[graph->count++] = *c;
}

/* The kernels are built once for each layout of a matrix instruction's lanes. */
static const fibre_kernel *find_kernel(gander_chip chip, const gander_launch *l)
{
    static const gander_instruction usual[GANDER_CHIP_COUNT] = {
        [GANDER_CHIP_NVIDIA] = GANDER_MMA_16X8X16,
        [GANDER_CHIP_GFX942] = GANDER_MFMA_16X16X16,
        [GANDER_CHIP_GFX950] = GANDER_MFMA_16X16X32,
        [GANDER_CHIP_GFX1250] = GANDER_WMMA_16X16X32};
    static void *modules[GANDER_INSTRUCTION_COUNT];
    gander_instruction instruction = l->instruction ? l->instruction : usual[chip];
    instruction = instruction == GANDER_MFMA_32X32X16 ? GANDER_MFMA_32X32X8 : instruction;
    if (!modules[instruction]) {
        char path[sizeof MODULES + 32];
        snprintf(path, sizeof path, "%s/lib%s.so", MODULES, gander_instruction_name(instruction));
        modules[instruction] = dlopen(path, RTLD_NOW);
    }
    const fibre_kernel *kernel =
        modules[instruction] ? dlsym(modules[instruction], l->kernel) : NULL;
    if (!kernel)
        fibre_fail(dlerror());
    return kernel;
}

static void launch(gander_gpu *gpu, const gander_launch *l)
{
    command c = {*l, find_kernel(gpu->target.chip, l)};
    fibre_require(l->shared_bytes <= gpu->target.local_bytes,
                  "a launch asks for too much shared memory");
    fibre_require(c.kernel->job_bytes <= MOST_JOB_BYTES, "a job is too large");
    memcpy(c.job, l->job, c.kernel->job_bytes);
    submit(gpu, &c);
}

/* ---- Graphs ---- */

static void record(gander_gpu *gpu) { fibres_of(gpu)->recording = calloc(1, sizeof(gander_graph)); }

static bool is_captured(gander_gpu *gpu)
{
    (void)gpu;
    return false;
}

static gander_graph *stop_recording(gander_gpu *gpu)
{
    gander_graph *graph = fibres_of(gpu)->recording;
    fibres_of(gpu)->recording = NULL;
    return graph;
}

static void replay(gander_gpu *gpu, gander_graph *graph)
{
    for (size_t i = 0; i < graph->count; i++)
        submit(gpu, &graph->commands[i]);
}

static void forget(gander_gpu *gpu, gander_graph *graph)
{
    (void)gpu;
    free(graph->commands);
    free(graph);
}

/* FIBRE_MEGABYTES sets the size of its memory. */
gander_gpu *gander_gpu_connect(const char *device, void *const *stream)
{
    static const gander_driver driver = {
        .close = close_gpu,
        .free_bytes = free_bytes,
        .reserve = reserve,
        .extend = extend,
        .release = release,
        .reaches = reaches,
        .share = share,
        .copy = copy,
        .launch = launch,
        .start_products = nothing,
        .multiply = multiply,
        .wait = nothing,
        .record = record,
        .stop_recording = stop_recording,
        .is_captured = is_captured,
        .replay = replay,
        .forget = forget,
    };
    const char *megabytes = getenv("FIBRE_MEGABYTES");
    fibre_gpu *f = calloc(1, sizeof *f);
    (void)stream;
    if (!f)
        return NULL;
    f->gpu.driver = &driver;
    f->gpu.granule = (size_t)sysconf(_SC_PAGESIZE);
    f->gpu.status = gander_find_gpu(&f->gpu.target, device, &f->gpu.error);
    f->free_bytes = (megabytes ? strtoul(megabytes, NULL, 10) : 4000) * 1000000;
    snprintf(f->gpu.name, sizeof f->gpu.name, "%s", device);
    return &f->gpu;
}
