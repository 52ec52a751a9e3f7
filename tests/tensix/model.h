/* Tensix cores on host threads. They run the card's own sources with random delays, and fail on
 * the mistakes of order that a simulator forgives. */
#pragma once

#include "gander/tensix.h"

#define MODEL_CORES 4 /* at (1 + i, 2) */
#define MODEL_BANKS 3 /* at (0, i) */

#pragma GCC visibility push(default)
/* After a fault, each call of the transport describes it. */
gander_tensix_transport model_create(uint64_t seed);
void model_destroy(void *user);
#pragma GCC visibility pop
