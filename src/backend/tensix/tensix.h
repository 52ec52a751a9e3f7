/* The CPU back end, with its delta layers and their states on a Tensix card. */
#pragma once

#include "backend/cpu/cpu.h"
#include "gander/tensix.h"

/* `cpu` and `card` must outlive the back end. */
gander_status gander_tensix_backend_create(gander_backend **backend, const gander_cpu *cpu,
                                           gander_tensix *card, const gander_backend_shape *shape,
                                           gander_error *error);
