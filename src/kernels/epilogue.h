/* From a tile's results to a product's outputs. */
#pragma once

#include "kernels/fill.h"

static ALWAYS_INLINE void finish_panel(float *out, const float *results, const float *bias,
                                       gander_epilogue epilogue)
{
    const size_t half = PANEL_COLUMNS / 2;
    UNROLL
    for (size_t i = 0; i < PANEL_COLUMNS; i += VF_LANES) {
        vf result = bias ? vf_load(results + i) + vf_load(bias + i) : vf_load(results + i);
        if (epilogue != GANDER_SWIGLU)
            vf_store(out + i, epilogue == GANDER_ADD ? vf_load(out + i) + result : result);
        else if (i < half)
            vf_store(out + i, vf_silu(result) * vf_load(results + half + i));
    }
}

static inline size_t panel_outputs(const gander_matmul_args *args)
{
    return PANEL_COLUMNS / (args->epilogue == GANDER_SWIGLU ? 2 : 1);
}

static inline float *output_at(const gander_matmul_args *args, size_t row, size_t panel)
{
    return args->out + row * args->out_stride + panel * panel_outputs(args);
}

/* Outputs lie far apart, so they are fetched while their sums are made. */
static ALWAYS_INLINE void prefetch_outputs(const gander_matmul_args *args, gander_range rows,
                                           gander_range panels)
{
    for (size_t row = rows.first; row < range_end(rows); row++)
        for (size_t i = 0; i < panels.count * panel_outputs(args); i += CACHE_LINE / sizeof(float))
            __builtin_prefetch(output_at(args, row, panels.first) + i, 1);
}

static ALWAYS_INLINE void finish_tile(const gander_matmul_args *shared, gander_range rows,
                                      gander_range panels, const float *results, size_t stride)
{
    const gander_matmul_args args = *shared; /* which stores cannot be taken to change */
    const float *bias = args.matrix->bias;
    for (size_t r = 0; r < rows.count; r++)
        for (size_t p = 0; p < panels.count; p++)
            finish_panel(output_at(&args, rows.first + r, panels.first + p),
                         results + r * stride + p * PANEL_COLUMNS,
                         bias ? bias + (panels.first + p) * PANEL_COLUMNS : NULL, args.epilogue);
}
