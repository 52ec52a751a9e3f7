/* A wave's matrix product: sums[row][column] += left[row][depth] right[column][depth], on bf16.
 *
 * A lane holds parts of OWN_ROWS rows, in a tile of sums and in an operand alike. So a row's
 * statistics stay in its lanes, and sums become the next left operand with no shuffle. */
#pragma once

#include "gpu/kernels/lanes.h"

#define SUMS (TILE * TILE / WAVE)
#define OPERAND_WORDS (TILE * DEPTH / WAVE / 2)
#define DEPTH_TILES (DEPTH / TILE) /* tiles of sums that make one operand */

typedef struct {
    float x[SUMS];
} tile;

typedef struct ALIGNED(OPERAND_WORDS < 4 ? 8 : 16) {
    uint32_t words[OPERAND_WORDS];
} operand;

/* Where a lane's element i lies. Elements 2j and 2j + 1 are neighbours in a row. */
#ifdef LAYOUT_MMA
#define OWN_ROWS 2U
#define ROW_LANES 1U, 4U
static inline unsigned own_of(unsigned i) { return i / 2 % 2; }
static inline unsigned own_row(unsigned lane, unsigned own) { return lane / 4 + 8 * own; }
static inline unsigned column_at(unsigned lane, unsigned i)
{
    return i / 4 * 8 + lane % 4 * 2 + i % 2;
}
/* Each half of a right operand feeds one instruction, so its middle words change places. */
static inline unsigned right_word(unsigned word) { return word % 2 * 2 + word / 2; }
#else
#define OWN_ROWS 1U
#define ROW_LANES TILE, WAVE
static inline unsigned own_of(unsigned i) { return 0 * i; }
static inline unsigned own_row(unsigned lane, unsigned own) { return lane % TILE + own; }
static inline unsigned column_at(unsigned lane, unsigned i)
{
    return (i / RUN * (WAVE / TILE) + lane / TILE) * RUN + i % RUN;
}
static inline unsigned right_word(unsigned word) { return word; }
#endif

static inline unsigned row_of(unsigned i) { return own_row(lane_index(), own_of(i)); }
static inline unsigned column_of(unsigned i) { return column_at(lane_index(), i); }
static inline float row_sum(float x) { return lanes_sum(x, ROW_LANES); }
static inline float row_max(float x) { return lanes_max(x, ROW_LANES); }

static inline void multiply(tile *sums, operand left, operand right)
{
    tile_multiply(sums->x, left.words, right.words);
}

static inline void clear_tiles(tile *tiles, const unsigned count)
{
    EACH (t, count)
        EACH (i, SUMS)
            tiles[t].x[i] = 0;
}

/* From DEPTH_TILES tiles that lie side by side. */
static inline operand left_from(const tile *tiles)
{
    operand left;
    EACH (w, OPERAND_WORDS) {
        const float *pair = &tiles[2 * w / SUMS].x[2 * w % SUMS];
        left.words[w] = bf16_pair(pair[0], pair[1]);
    }
    return left;
}

static inline operand right_from(operand left)
{
    operand right;
    EACH (w, OPERAND_WORDS)
        right.words[right_word(w)] = left.words[w];
    return right;
}

static inline void store_tile(uint16_t *to, unsigned pitch, const tile *sums)
{
    EACH (w, SUMS / 2)
        *(uint32_t *)(to + row_of(2 * w) * pitch + column_of(2 * w)) =
            bf16_pair(sums->x[2 * w], sums->x[2 * w + 1]);
}

typedef enum { LEFT, RIGHT, RIGHT_TRANSPOSED /* it lies as [depth][column] */ } operand_kind;

/* From shared memory, in rows of whole 16 bytes. */
static inline operand load_operand(const uint16_t *from, unsigned pitch, const operand_kind kind)
{
    operand o;
#ifdef __CUDACC__
    const unsigned second = lane_index() & 8, later = (lane_index() & 16) / 2;
    const unsigned row = lane_index() % 8 + (kind == RIGHT ? later : second);
    load_matrices(o.words, from + row * pitch + (kind == RIGHT ? second : later),
                  kind == RIGHT_TRANSPOSED);
#else
    EACH (w, OPERAND_WORDS) {
        const unsigned row = row_of(2 * w), depth = column_of(2 * w);
        o.words[kind == LEFT ? w : right_word(w)] =
            kind == RIGHT_TRANSPOSED
                ? from[depth * pitch + row] | (uint32_t)from[(depth + 1) * pitch + row] << 16
                : *(const uint32_t *)(from + row * pitch + depth);
    }
#endif
    return o;
}
