/* Chooses among the back ends. */
#include "backend/machine.h"

#include "backend/gpu/gpu.h"
#include "backend/tensix/tensix.h"
#include "base/resources.h"

gander_status gander_processors_start(gander_processors *p, const gander_options *options,
                                      gander_error *error)
{
    *p = (gander_processors){.tensix = options->tensix};
    if (names_gpu(options->device)) {
        REQUIRE(!p->tensix, "a Tensix card works beside the CPU, and not beside a GPU");
        REQUIRE(!options->profile, "a profile is only for the CPU; on a GPU, use Nsight Systems");
        TRY(gander_gpu_open(&p->gpu, options->device, NULL, error));
        p->gpu->driver->start_products(p->gpu);
        TRY(gander_gpu_check(p->gpu, error));
    }
    return gander_cpu_start(&p->cpu, options, error);
}

void gander_processors_stop(gander_processors *p)
{
    gander_cpu_stop(&p->cpu);
    gander_gpu_close(p->gpu);
}

gander_status gander_backend_create(gander_backend **backend, const gander_processors *p,
                                    const gander_backend_shape *shape, gander_error *error)
{
    if (p->tensix && shape->vocabulary)
        return gander_tensix_backend_create(backend, &p->cpu, p->tensix, shape, error);
    return p->gpu ? gander_gpu_backend_create(backend, p->gpu, shape, error)
                  : gander_cpu_backend_create(backend, &p->cpu, shape, error);
}

gander_status gander_machine_describe(gander_machine *machine, const gander_options *options,
                                      gander_error *error)
{
    gander_processors p;
    const gander_status status =
        gander_processors_start(&p, options ? options : &(gander_options){0}, error);
    if (!status) {
        *machine = (gander_machine){.isa = gander_isa_name(p.cpu.kernels.isa),
                                    .threads = gander_pool_size(p.cpu.pool),
                                    .available_bytes = p.gpu ? p.gpu->driver->free_bytes(p.gpu)
                                                             : gander_available_memory("")};
        gander_cpu_name(machine->cpu);
        if (p.gpu)
            memcpy(machine->gpu, p.gpu->name, sizeof machine->gpu);
    }
    gander_processors_stop(&p);
    return status;
}

gander_status gander_machine_measure(gander_ceilings *ceilings, const gander_options *options,
                                     gander_error *error)
{
    const gander_options chosen = options ? *options : (gander_options){0};
    gander_processors p;
    gander_status status = gander_processors_start(&p, &chosen, error);
    if (!status)
        status = p.gpu ? gander_gpu_measure(ceilings, p.gpu, error)
                       : gander_cpu_measure(ceilings, &p.cpu, chosen.quant, error);
    gander_processors_stop(&p);
    return status;
}
