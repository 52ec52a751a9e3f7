#include "selftest/harness.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <unistd.h>

#define CASES 40
#define THREADS 3

void *gander_test_memory(harness *h, size_t bytes)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = round_up(bytes, page);
    gander_region *block = &h->blocks[h->block_count];
    if (h->block_count == MAX_BLOCKS || !gander_region_reserve(block, usable + page))
        longjmp(*(jmp_buf *)h->escape, 1);
    h->block_count++;
    mprotect(block->data + usable, page, PROT_NONE);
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
    while (h->block_count)
        gander_region_release(&h->blocks[--h->block_count]);
}

/* One thread plays several, in an order that a caller's parallel-for might choose. */
static void run_shuffled(void *user, gander_task *task, void *job, size_t count)
{
    harness *h = user;
    const size_t turn = draw(h, 0, count - 1);
    for (size_t i = count; i--;)
        task(job, (gander_range){(turn + i) % count, 1}, draw(h, 0, THREADS - 1));
}

static double run_check(gander_isa isa, check_fn *check, uint64_t seed)
{
    harness h = {.random = seed};
    const gander_runtime_options options = {THREADS, gander_isa_name(isa), run_shuffled, &h};
    if (gander_runtime_create(&h.runtime, &options, NULL))
        return INFINITY;
    gander_kernels_init(&h.kernels, isa);
    for (int round = 0; round < CASES; round++)
        run_case(&h, check);
    gander_runtime_destroy(h.runtime);
    return h.worst;
}

bool gander_selftest(uint64_t seed, void (*report)(void *user, const gander_check *check),
                     void *user)
{
    static const struct {
        const char *name;
        check_fn *run;
    } checks[] = {
        {"packed weights", gander_check_weights},
        {"q8 product", gander_check_q8},
        {"q8 extremes", gander_check_q8_extremes},
        {"bf16 product", gander_check_bf16},
        {"norm, gelu, bias", gander_check_fusions},
        {"fp8 casts", gander_check_fp8},
        {"typed rows", gander_check_casts},
        {"conv", gander_check_conv},
        {"recurrent delta", gander_check_recurrent},
        {"chunkwise delta", gander_check_chunkwise},
        {"delta rollback", gander_check_rollback},
        {"conv rollback", gander_check_conv_rollback},
        {"rope", gander_check_heads},
        {"attention", gander_check_attention},
        {"attention's bits", gander_check_exact_rows},
        {"logits", gander_check_logits},
    };
    bool passed = true;
    for (gander_isa isa = 0; isa < GANDER_ISA_COUNT; isa++) {
        for (size_t i = 0; i < COUNT_OF(checks); i++) {
            gander_check result = {gander_isa_name(isa), checks[i].name,
                                   .skipped = !gander_cpu_has(isa)};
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
