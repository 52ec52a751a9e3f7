/* What the planner and the CPU's kernels agree on. */
#pragma once

#include "gander/kernels.h"

/* A decode row's keys are cut at multiples of this on every path. */
#define SEGMENT_KEYS ((size_t)256)
#define MAX_STEP_KEYS ((size_t)512)
#define MAX_TILE_QUERIES ((size_t)1536)
#define BAND_ROWS ((size_t)12) /* whole register tiles on every instruction set */

/* The chunkwise form is the faster from about 6 rows, but verifying must keep decoding's bits. */
static inline gander_delta_form gander_plan_delta(const gander_delta_args *d, size_t rows)
{
    if (d->form)
        return d->form;
    return rows <= GANDER_EXACT_ROWS || d->trace ? GANDER_RECURRENT : GANDER_CHUNKWISE;
}
