#include "selftest/harness.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ops/runtime.h"

#ifndef SELFTEST_CASES /* of each check; CI gives its slowest builds fewer */
#define SELFTEST_CASES 40
#endif
#define THREADS 3

static void share(const harness *h, size_t block, bool shared)
{
    if (h->gpu && h->usable_bytes[block])
        h->gpu->driver->share(
            h->gpu, (gander_region){h->blocks[block].data, h->usable_bytes[block]}, shared);
}

void *gander_test_memory(harness *h, size_t bytes)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = round_up(bytes, page);
    gander_region *block = &h->blocks[h->block_count];
    if (h->block_count == MAX_BLOCKS || !gander_region_reserve(block, usable + page))
        longjmp(*(jmp_buf *)h->escape, 1);
    mprotect(block->data + usable, page, PROT_NONE);
    h->usable_bytes[h->block_count] = usable;
    share(h, h->block_count++, true);
    return block->data + usable - bytes;
}

void *gander_test_nans(harness *h, size_t bytes)
{
    return memset(gander_test_memory(h, bytes), 0xff, bytes);
}

float *gander_test_floats(harness *h, size_t count, float range)
{
    float *x = gander_test_memory(h, count * sizeof *x);
    for (size_t i = 0; i < count; i++)
        x[i] = range * random_signed(&h->random);
    return x;
}

void *gander_test_copy(harness *h, const void *data, size_t bytes)
{
    return memcpy(gander_test_memory(h, bytes), data, bytes);
}

void gander_test_close(harness *h, double got, double want, double tolerance)
{
    double share = got == want ? 0 : fabs(got - want) / tolerance;
    h->worst = isnan(share) ? INFINITY : fmax(h->worst, share);
}

void gander_test_same(harness *h, const void *got, const void *want, size_t bytes)
{
    if (memcmp(got, want, bytes) != 0)
        h->worst = INFINITY;
}

static void run_case(harness *h, check_fn *check)
{
    jmp_buf escape;
    h->escape = &escape;
    if (setjmp(escape))
        h->worst = INFINITY;
    else
        check(h);
    h->escape = NULL;
    while (h->block_count) {
        share(h, --h->block_count, false);
        gander_region_release(&h->blocks[h->block_count]);
    }
}

/* One thread plays several, in an order that a caller's parallel-for might choose. */
static void run_shuffled(void *user, gander_task *task, void *job, size_t count)
{
    harness *h = user;
    const size_t turn = draw(h, 0, count - 1);
    for (size_t i = count; i--;)
        task(job, (gander_range){(turn + i) % count, 1}, draw(h, 0, THREADS - 1));
}

enum { ON_CPU = 1, ON_GPU = 2, ON_BOTH = 3 };

static const struct {
    const char *name;
    check_fn *run;
    unsigned where;
} checks[] = {
    {"packed weights", gander_check_weights, ON_CPU},
    {"q8 product", gander_check_q8, ON_CPU},
    {"q8 extremes", gander_check_q8_extremes, ON_CPU},
    {"codes", gander_check_codes, ON_CPU},
    {"coded product", gander_check_coded_product, ON_CPU},
    {"block product", gander_check_blocks, ON_CPU},
    {"scaled sum", gander_check_add_scaled, ON_CPU},
    {"compensation", gander_check_compensation, ON_CPU},
    {"bf16 product", gander_check_bf16, ON_CPU},
    {"norm, gelu, bias", gander_check_fusions, ON_CPU},
    {"embedding", gander_check_gpu_embedding, ON_GPU},
    {"streamed product", gander_check_gpu_stream, ON_GPU},
    {"large product", gander_check_gpu_product, ON_GPU},
    {"fp8 casts", gander_check_fp8, ON_BOTH},
    {"typed rows", gander_check_casts, ON_BOTH},
    {"conv", gander_check_conv, ON_BOTH},
    {"recurrent delta", gander_check_recurrent, ON_BOTH},
    {"chunkwise delta", gander_check_chunkwise, ON_BOTH},
    {"delta in parts", gander_check_head_parts, ON_CPU},
    {"delta rollback", gander_check_rollback, ON_BOTH},
    {"conv rollback", gander_check_conv_rollback, ON_BOTH},
    {"rope", gander_check_heads, ON_BOTH},
    {"attention", gander_check_attention, ON_BOTH},
    {"attention's bits", gander_check_exact_rows, ON_CPU},
    {"logits", gander_check_logits, ON_CPU},
    {"sampling", gander_check_gpu_sampling, ON_GPU},
};

static double run_cases(harness *h, check_fn *check, uint64_t seed)
{
    h->random = seed;
    h->worst = 0;
    for (int round = 0; round < SELFTEST_CASES; round++) {
        h->plain = h->gpu && round % 2;
        h->plain_type = round % 4 == 1 ? GANDER_FLOAT32 : GANDER_BFLOAT16;
        run_case(h, check);
    }
    return h->worst;
}

static double run_check(gander_isa isa, check_fn *check, uint64_t seed)
{
    harness h = {0};
    const gander_runtime_options options = {THREADS, gander_isa_name(isa), run_shuffled, &h};
    if (gander_runtime_create(&h.runtime, &options, NULL))
        return INFINITY;
    gander_kernels_init(&h.kernels, isa);
    run_cases(&h, check, seed);
    gander_runtime_destroy(h.runtime);
    return h.worst;
}

bool gander_selftest(uint64_t seed, void (*report)(void *user, const gander_check *check),
                     void *user)
{
    bool passed = true;
    for (gander_isa isa = 0; isa < GANDER_ISA_COUNT; isa++) {
        for (size_t i = 0; i < COUNT_OF(checks); i++) {
            gander_check result = {gander_isa_name(isa), checks[i].name,
                                   .skipped = !gander_cpu_has(isa)};
            if (!(checks[i].where & ON_CPU))
                continue;
            if (!result.skipped) {
                /* Each instruction set meets other cases, since they share the kernels' logic. */
                result.worst = run_check(isa, checks[i].run, seed * GANDER_ISA_COUNT + isa);
                result.passed = result.worst <= 1;
                passed &= result.passed;
            }
            report(user, &result);
        }
    }
    return passed;
}

static gander_status check_gpu(harness *h, const char *device, uint64_t seed,
                               void (*report)(void *user, const gander_check *check), void *user,
                               gander_error *error)
{
    bool passed = true;
    h->gpu->driver->start_products(h->gpu);
    TRY(gander_gpu_check(h->gpu, error));
    gander_kernels_init(&h->kernels, GANDER_ISA_SCALAR);
    h->kernels.multiplies_bf16 = true;
    for (size_t i = 0; i < COUNT_OF(checks); i++) {
        if (!(checks[i].where & ON_GPU))
            continue;
        const double worst = run_cases(h, checks[i].run, seed);
        report(user, &(gander_check){device, checks[i].name, .passed = worst <= 1, worst});
        passed &= worst <= 1;
        if (*h->error.message)
            return gander_fail(error, GANDER_DEVICE, "%s", h->error.message);
    }
    return passed ? GANDER_OK
                  : gander_fail(error, GANDER_DEVICE,
                                "a kernel is wrong on the %s; report the seed, and use the CPU",
                                h->gpu->name);
}

gander_status gander_selftest_gpu(const char *device, uint64_t seed,
                                  void (*report)(void *user, const gander_check *check), void *user,
                                  gander_error *error)
{
    harness h = {0};
    REQUIRE(names_gpu(device), "device must name a GPU");
    TRY(gander_runtime_create(&h.runtime, &(gander_runtime_options){.device = device}, error));
    h.gpu = h.runtime->gpu;
    const gander_status status = check_gpu(&h, device, seed, report, user, error);
    gander_runtime_destroy(h.runtime);
    return status;
}
