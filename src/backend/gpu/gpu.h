/* The GPU back end: keeps a copy of the weights, and turns each operation into launches. */
#pragma once

#include "backend/backend.h"
#include "gpu/gpu.h"

gander_status gander_gpu_backend_create(gander_backend **backend, gander_gpu *gpu,
                                        const gander_backend_shape *shape, gander_error *error);
gander_status gander_gpu_measure(gander_ceilings *ceilings, gander_gpu *gpu, gander_error *error);
