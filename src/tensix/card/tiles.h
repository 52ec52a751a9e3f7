/* Moves lines between L1 and Dst, and multiplies tiles. Each of these waits for the instructions
 * before it, and holds back those after it, so kernels need no waits of their own. */
#pragma once

#include "tensix/card/instructions.h"

void coprocessor_start(void);

void unpack(uint32_t line, uint32_t from, uint32_t lines);
/* Whole groups, from the start of one. */
void pack(uint32_t to, uint32_t line, uint32_t lines);

INLINE void clear_tile(uint32_t line) { unpack(line, constant_at(ZERO_TILE), TILE_LINES); }

typedef enum { AS_IS, TRANSPOSED } right_form;

/* The tile at `line` gains the product of two in L1, in all four fidelity phases. The left one is
 * cut to 10 bits of mantissa, and the right one to 9. */
void add_product(uint32_t line, uint32_t left, uint32_t right, right_form form);
