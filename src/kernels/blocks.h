/* Weights as GGUF rounds them: unrotated codes, with a scale and perhaps an offset for each span.
 *
 * A panel is runs of 32 inputs. A run has a 16-bit word for each span and column, and then a step
 * for each bit: the low two or four bits of several steps to a byte, and last any odd bit of all
 * eight. The word is an fp16 scale. With offsets it is two int8, which multiply a pair of bf16
 * units at the start of each group of runs. */
#pragma once

#include "kernels/codes.h"
#include "kernels/fill.h"

#define RUN_SPANS ((size_t)2) /* at most */
#define SPAN_WORDS_BYTES (PANEL_COLUMNS * sizeof(uint16_t))

/* A run of a packed row. */
typedef struct {
    float scale;
    float sums[RUN_SPANS];           /* of each span's values, which meet the weights' offsets */
    uint32_t corrections[RUN_SPANS]; /* start each stretch's sums, and take codes to levels */
    uint8_t values[CODE_RUN];
} block_run;
_Static_assert(sizeof(block_run) == BLOCK_RUN_BYTES, "packed_row_bytes knows its size");

/* Values whose products are added before they are widened. 32 levels of five bits fit short sums
 * with any activations. IQ4's reach 127, so it takes 16, and the packer bounds the activations. */
static inline size_t coding_stretch(gander_coding c)
{
    return c.curved && VI_SHORT_SUMS ? SHORT_RUN : c.span;
}

/* What stands for a level of zero, in an expanded code. */
static inline int coding_zero(gander_coding c) { return c.curved ? 128 : 1 << (c.bits - 1); }

static inline size_t low_bits(gander_coding c) { return c.bits & ~1U; }

static inline size_t coding_words_bytes(gander_coding c)
{
    return CODE_RUN / c.span * SPAN_WORDS_BYTES;
}

void PER_ISA(gander_pack_block_row)(uint8_t *row, const gander_format *format, const float *x,
                                    gander_norm norm, gander_activation activation);
void PER_ISA(gander_multiply_blocks)(const gander_matmul_args *args);
