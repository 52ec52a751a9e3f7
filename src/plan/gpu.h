/* What the planner and the GPU's attention kernels agree on. */
#pragma once

#include "base/size.h"

#define GPU_STEP_KEYS 32U     /* of one step of the softmax */
#define GPU_MOST_THREADS 256U /* so that each may have every register */
#define GPU_ROW_PADDING 8U    /* bf16 after a row in shared memory, to spread rows over its banks */
#define GPU_STACKED_SIZE                                                     \
    128U /* up to here, a wave has the registers for two tiles of 16 queries \
          */

/* The head sizes that kernels are built for. */
static inline size_t gpu_head_class(size_t size)
{
    return size <= 64 ? 64 : size <= 80 ? 80 : size <= 128 ? 128 : 256;
}

/* Queries, then the K and V tiles, then the probabilities unless they stay in registers. */
static inline size_t gpu_attention_bytes(const gander_plan *plan, size_t head_size)
{
    const bool shallow =
        plan->instruction == GANDER_MMA_16X8X16 || plan->instruction == GANDER_MFMA_16X16X16;
    const size_t pitch = round_up(gpu_head_class(head_size), shallow ? 16 : 32) + GPU_ROW_PADDING;
    const size_t tiles = (plan->key_buffers + plan->value_buffers) * plan->tile_keys;
    const size_t scores = plan->scores == GANDER_SCORES_LOCAL ? GPU_STEP_KEYS + GPU_ROW_PADDING : 0;
    return sizeof(uint16_t) * ((plan->tile_queries + tiles) * pitch + plan->tile_queries * scores);
}
