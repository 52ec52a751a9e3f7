/* Large products, through cuBLASLt. Its matrices are column-major, so it computes the transpose,
 * weights times the input's. */
#include <cublasLt.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpu/cuda/internal.h"

#define WORKSPACE_BYTES ((size_t)32 << 20) /* as NVIDIA advises for Hopper */

/* clang-format off */
#define BLAS_CALLS(X) \
    X(cublasLtCreate) X(cublasLtDestroy) X(cublasLtGetStatusString) X(cublasLtMatmul) \
    X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmulDescInit_internal) \
    X(cublasLtMatmulDescSetAttribute) X(cublasLtMatrixLayoutInit_internal) \
    X(cublasLtMatmulPreferenceInit_internal) X(cublasLtMatmulPreferenceSetAttribute)
/* clang-format on */

struct blas {
    BLAS_CALLS(DECLARE_CALL)
    cublasLtHandle_t handle;
    gander_gpu_region workspace;
};

static bool done(cuda_gpu *c, cublasStatus_t status)
{
    if (status)
        gander_gpu_fail(&c->gpu, GANDER_DEVICE, "cuBLASLt failed: %s",
                        c->blas->cublasLtGetStatusString(status));
    return !status;
}

/* From the system's paths, or else from the toolkit that built the kernels. */
static bool load(cuda_gpu *c)
{
    char name[32], path[sizeof CUDA_LIBRARIES + sizeof name];
    snprintf(name, sizeof name, "libcublasLt.so.%d", CUBLAS_VER_MAJOR);
    snprintf(path, sizeof path, "%s/%s", CUDA_LIBRARIES, name);
    void *library = dlopen(name, RTLD_NOW);
    library = library ? library : dlopen(path, RTLD_NOW);
    blas *calls = c->blas = calloc(1, sizeof *calls);
    bool loaded = library && calls;
    BLAS_CALLS(LOAD_CALL)
    if (!loaded) {
        gander_gpu_fail(&c->gpu, GANDER_DEVICE,
                        "%s is missing; install cuBLAS, or add its folder to LD_LIBRARY_PATH",
                        name);
        return false;
    }
    gander_gpu_allocate(&c->gpu, &calls->workspace, WORKSPACE_BYTES);
    c->cuCtxPushCurrent(c->context);
    done(c, calls->cublasLtCreate(&calls->handle));
    c->cuCtxPopCurrent(&(CUcontext){0});
    return !c->gpu.status;
}

void gander_cuda_start_products(gander_gpu *gpu)
{
    cuda_gpu *c = cuda_of(gpu);
    if (!c->blas && !load(c))
        gander_cuda_close_blas(c);
}

void gander_cuda_close_blas(cuda_gpu *c)
{
    if (!c->blas)
        return;
    gander_gpu_release(&c->gpu, &c->blas->workspace);
    if (c->blas->handle)
        c->blas->cublasLtDestroy(c->blas->handle);
    free(c->blas);
    c->blas = NULL;
}

static cublasLtMatrixLayoutOpaque_t layout_of(const blas *b, const gander_tensor *t, size_t rows,
                                              size_t columns)
{
    cublasLtMatrixLayoutOpaque_t layout;
    b->cublasLtMatrixLayoutInit_internal(&layout, sizeof layout,
                                         t->type == GANDER_FLOAT32 ? CUDA_R_32F : CUDA_R_16BF,
                                         columns, rows, (int64_t)t->row_stride);
    return layout;
}

static void describe(cublasLtMatmulDesc_t desc, const blas *b, const gander_product *p)
{
    const cublasOperation_t transposed = CUBLAS_OP_T;
    const cublasLtEpilogue_t epilogue =
        p->gelu   ? p->bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU
        : p->bias ? CUBLASLT_EPILOGUE_BIAS
                  : CUBLASLT_EPILOGUE_DEFAULT;
    b->cublasLtMatmulDescInit_internal(desc, sizeof *desc, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    b->cublasLtMatmulDescSetAttribute(desc, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
                                      sizeof transposed);
    b->cublasLtMatmulDescSetAttribute(desc, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue,
                                      sizeof epilogue);
    b->cublasLtMatmulDescSetAttribute(desc, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &p->bias,
                                      sizeof p->bias);
}

static void prefer(cublasLtMatmulPreference_t preference, const blas *b)
{
    static const cublasLtMatmulPreferenceAttributes_t alignments[] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    const uint64_t room = WORKSPACE_BYTES;
    /* A split sum is added in fp32, and in a fixed order. */
    const uint32_t alignment = 16, reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    b->cublasLtMatmulPreferenceInit_internal(preference, sizeof *preference);
    b->cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                            &room, sizeof room);
    b->cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                            &reductions, sizeof reductions);
    for (size_t i = 0; i < COUNT_OF(alignments); i++)
        b->cublasLtMatmulPreferenceSetAttribute(preference, alignments[i], &alignment,
                                                sizeof alignment);
}

void gander_cuda_multiply(gander_gpu *gpu, const gander_product *p)
{
    cuda_gpu *c = cuda_of(gpu);
    const blas *b = c->blas;
    cublasLtMatrixLayoutOpaque_t weights = layout_of(b, &p->weights, p->outputs, p->depth),
                                 in = layout_of(b, &p->in, p->rows, p->depth),
                                 out = layout_of(b, &p->out, p->rows, p->outputs);
    cublasLtMatmulDescOpaque_t desc;
    cublasLtMatmulPreferenceOpaque_t preference;
    describe(&desc, b, p);
    prefer(&preference, b);

    cublasLtMatmulHeuristicResult_t best;
    const float one = 1, kept = p->adds ? 1 : 0;
    int found = 0;
    c->cuCtxPushCurrent(c->context);
    if (done(c, b->cublasLtMatmulAlgoGetHeuristic(b->handle, &desc, &weights, &in, &out, &out,
                                                  &preference, 1, &best, &found)))
        done(c, b->cublasLtMatmul(b->handle, &desc, &one, p->weights.data, &weights, p->in.data,
                                  &in, &kept, p->out.data, &out, p->out.data, &out,
                                  found ? &best.algo : NULL, b->workspace.data, WORKSPACE_BYTES,
                                  c->stream));
    c->cuCtxPopCurrent(&(CUcontext){0});
}
