/* Chooses kernels and threads for this machine, and measures its ceilings. */
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "base/memory.h"
#include "ops/runtime.h"

gander_status gander_cpu_start(gander_cpu *cpu, const gander_options *options, gander_error *error)
{
    gander_isa isa;
    size_t threads;
    TRY(gander_isa_choose(&isa, options->isa, error));
    TRY(gander_choose_threads(&threads, options->threads, error));
    gander_kernels_init(&cpu->kernels, isa);
    cpu->profile = options->profile;
    return gander_pool_create(&cpu->pool, threads, NULL, error);
}

void gander_cpu_stop(gander_cpu *cpu) { gander_pool_destroy(cpu->pool); }

#define PROBE_UNITS 512
#define PROBE_UNIT_BYTES ((size_t)1 << 20)
#define PROBE_ROUNDS 15

typedef struct {
    const gander_kernels *kernels;
    gander_type type;
    gander_region memory;
    bool several_streams;
    atomic_size_t work;
} probe;

static void fill(void *argument, gander_range units, size_t thread)
{
    (void)thread;
    const probe *p = argument;
    memset(p->memory.data + units.first * PROBE_UNIT_BYTES, 0x3c, units.count * PROBE_UNIT_BYTES);
}

static void read_memory(void *argument, gander_range units, size_t thread)
{
    (void)thread;
    probe *p = argument;
    p->kernels->stream(p->memory.data + units.first * PROBE_UNIT_BYTES,
                       units.count * PROBE_UNIT_BYTES, p->several_streams);
    p->work += units.count * PROBE_UNIT_BYTES;
}

static void multiply(void *argument, gander_range units, size_t thread)
{
    (void)thread;
    probe *p = argument;
    p->work += (size_t)p->kernels->spin_products(p->type, 128 * units.count);
}

static int compare(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double median_rate(gander_pool *pool, gander_task *task, probe *p)
{
    double rates[PROBE_ROUNDS];
    for (size_t round = 0; round < PROBE_ROUNDS; round++) {
        double start = gander_now();
        p->work = 0;
        gander_pool_run(pool, task, p, PROBE_UNITS);
        rates[round] = (double)p->work / (gander_now() - start);
    }
    qsort(rates, PROBE_ROUNDS, sizeof *rates, compare);
    return rates[PROBE_ROUNDS / 2];
}

gander_status gander_cpu_measure(gander_ceilings *ceilings, const gander_cpu *cpu,
                                 gander_quant quant, gander_error *error)
{
    probe p = {.kernels = &cpu->kernels, .type = quant_type(quant)};
    if (!gander_region_reserve(&p.memory, PROBE_UNITS * PROBE_UNIT_BYTES))
        return gander_out_of_memory(error);
    gander_pool_run(cpu->pool, fill, &p, PROBE_UNITS);
    double one_stream = median_rate(cpu->pool, read_memory, &p);
    p.several_streams = true;
    ceilings->read_bytes_per_s = fmax(one_stream, median_rate(cpu->pool, read_memory, &p));
    ceilings->operations_per_s = median_rate(cpu->pool, multiply, &p);
    p.type = GANDER_TYPE_BF16;
    ceilings->float_operations_per_s = median_rate(cpu->pool, multiply, &p);
    gander_region_release(&p.memory);
    return GANDER_OK;
}
