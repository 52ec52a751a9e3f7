/* The matrix instruction, for fibres. The first lane to go on multiplies for its whole wave. */
#include "gpu/kernels/tile.h"

static void scatter(float matrix[TILE][DEPTH], unsigned lane, unsigned word, uint32_t pair)
{
    float *at = &matrix[own_row(lane, own_of(2 * word))][column_at(lane, 2 * word)];
    at[0] = float_from_bits(pair << 16);
    at[1] = float_from_bits(pair & 0xffff0000);
}

static void multiply_lanes(fibre_slot *lanes)
{
    float left[TILE][DEPTH], right[TILE][DEPTH];
    for (unsigned lane = 0; lane < WAVE; lane++) {
        for (unsigned w = 0; w < OPERAND_WORDS; w++) {
            scatter(left, lane, w, lanes[lane].words[w]);
            scatter(right, lane, w, lanes[lane].words[OPERAND_WORDS + right_word(w)]);
        }
    }
    for (unsigned lane = 0; lane < WAVE; lane++) {
        for (unsigned i = 0; i < SUMS; i++) {
            const float *a = left[own_row(lane, own_of(i))], *b = right[column_at(lane, i)];
            float sums[4] = {0};
            for (unsigned d = 0; d < DEPTH; d += 4)
                for (unsigned j = 0; j < 4; j++)
                    sums[j] += a[d + j] * b[d + j];
            lanes[lane].words[i] = float_to_bits(sums[0] + sums[1] + sums[2] + sums[3]);
        }
    }
}

void tile_multiply(float *sums, const uint32_t *left, const uint32_t *right)
{
    uint32_t both[2 * OPERAND_WORDS];
    memcpy(both, left, sizeof(operand));
    memcpy(both + OPERAND_WORDS, right, sizeof(operand));
    fibre_slot *lanes = fibre_meet(FIBRE_WAVE, both, sizeof both);
    if (fibre_place.met_last)
        multiply_lanes(lanes);
    for (unsigned i = 0; i < SUMS; i++)
        sums[i] += float_from_bits(lanes[lane_index()].words[i]);
}
