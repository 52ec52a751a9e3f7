/* All that a role does to its core. On the host, a model of the core supplies these. Constants have
 * their names in Tenstorrent's tt-isa-documentation. */
#pragma once

#include "tensix/protocol.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 8")

#define RISCV_DEBUG_REG_DEST_CG_CTRL 0xFFB12240u
#define NOC0_REGS_START_ADDR 0xFFB20000u
#define INSTRN_BUF_BASE 0xFFE40000u
#define COPROCESSOR_DONE_CHECK 0xFFE80004u
#define TENSIX_CFG_BASE 0xFFEF0000u

#if __STDC_HOSTED__

uint32_t peek(uint32_t address);

void poke(uint32_t address, uint32_t value);
void fence(void);
void await_load(uint32_t value);
INLINE void issue(uint32_t instruction) { poke(INSTRN_BUF_BASE, instruction); }

#else

/* NOLINTBEGIN(performance-no-int-to-ptr) */
INLINE uint32_t peek(uint32_t address) { return *(volatile uint32_t *)address; }

INLINE void poke(uint32_t address, uint32_t value) { *(volatile uint32_t *)address = value; }
/* NOLINTEND(performance-no-int-to-ptr) */

/* Drains this processor's stores, and empties its cache of L1, which is not coherent. */
INLINE void fence(void) { __asm__ volatile("fence" ::: "memory"); }

/* Later instructions run beside a load until one uses its value. */
INLINE void await_load(uint32_t value) { __asm__ volatile("andi %0, %0, 0" : "+r"(value)); }

/* A constant goes in the program as .ttinsn, which is itself rotated by two bits. */
INLINE void issue(uint32_t instruction)
{
    if (__builtin_constant_p(instruction))
        __asm__ volatile(".word %0" ::"i"(instruction << 2 | instruction >> 30));
    else
        poke(INSTRN_BUF_BASE, instruction);
}

#endif
