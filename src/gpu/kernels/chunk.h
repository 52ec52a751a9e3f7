/* What the two kernels of the chunkwise delta rule share. */
#pragma once

#include "gpu/kernels/gates.h"
#include "gpu/kernels/stage.h"
#include "gpu/kernels/tile.h"

#define SIDE (CHUNK / TILE)

/* A lane's part of an operand of a record's triangle, from TILE rows and DEPTH columns. */
static inline operand *triangle_at(uint16_t *triangle, unsigned row, unsigned depth)
{
    return (operand *)triangle + (row * (CHUNK / DEPTH) + depth) * WAVE + lane_index();
}

#define EACH_LOWER(row, depth) \
    EACH (row, SIDE)           \
        EACH (depth, (row) / DEPTH_TILES + 1)
