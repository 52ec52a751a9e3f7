/* The processors that a model is prepared and run on. */
#pragma once

#include "backend/cpu/cpu.h"
#include "gpu/gpu.h"

typedef struct {
    gander_cpu cpu;
    gander_gpu *gpu;       /* if there is one, models run on it */
    gander_tensix *tensix; /* the caller's; if there is one, delta layers run on it */
} gander_processors;

/* Stop them even when this fails. */
gander_status gander_processors_start(gander_processors *processors, const gander_options *options,
                                      gander_error *error);
void gander_processors_stop(gander_processors *processors);

/* The processors and the shape's weights must outlive the back end. */
gander_status gander_backend_create(gander_backend **backend, const gander_processors *processors,
                                    const gander_backend_shape *shape, gander_error *error);
