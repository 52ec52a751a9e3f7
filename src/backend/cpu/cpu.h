/* The CPU back end: cuts each operation into units for the pool, and calls the kernels. */
#pragma once

#include "backend/backend.h"
#include "base/pool.h"

/* The kernels and threads that both running and preparing a model use. */
typedef struct {
    gander_kernels kernels;
    gander_pool *pool;
    gander_profile *profile; /* may be NULL */
} gander_cpu;

gander_status gander_cpu_start(gander_cpu *cpu, const gander_options *options, gander_error *error);
void gander_cpu_stop(gander_cpu *cpu);
gander_status gander_cpu_measure(gander_ceilings *ceilings, const gander_cpu *cpu,
                                 gander_quant quant, gander_error *error);

/* `cpu` must outlive the back end. */
gander_status gander_cpu_backend_create(gander_backend **backend, const gander_cpu *cpu,
                                        const gander_backend_shape *shape, gander_error *error);
