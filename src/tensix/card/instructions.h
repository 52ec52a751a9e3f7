/* The coprocessor's instructions that Gander uses, in Blackhole's encodings.
 *
 * Dst is 512 lines of 16 floats. A vector is the even or the odd columns of a group of four lines,
 * as 4 x 8 lanes. Its place is the group's first line, plus 2 for the odd ones, plus the cursor. */
#pragma once

#include "tensix/card/hardware.h"

typedef enum {
    MVMUL = 0x26,
    CLEARDVALID = 0x36,
    SETRWC = 0x37,
    INCRWC = 0x38,
    PACR = 0x41,
    UNPACR = 0x42,
    SETADC = 0x50,
    SETADCXY = 0x51,
    SETADCZW = 0x54,
    SETADCXX = 0x5E,
    SFPLOAD = 0x70,
    SFPLOADI = 0x71,
    SFPSTORE = 0x72,
    SFPIADD = 0x79,
    SFPSHFT = 0x7A,
    SFPMOV = 0x7C,
    SFPMAD = 0x84,
    SFPENCC = 0x8A,
    SFPTRANSP = 0x8C,
    SFPNOP = 0x8F,
    SFPCONFIG = 0x91,
    SFPSWAP = 0x92,
    SFPSHFT2 = 0x94,
    SFPARECIP = 0x99,
    STALLWAIT = 0xA2,
    SETC16 = 0xB2,
    RMWCIB0 = 0xB3, /* and one opcode more for each further byte */
} opcode;

INLINE void instruct(uint32_t code, uint32_t operands) { issue((code << 24) + operands); }

/* ---- Waiting ---- */

enum { BLOCK_ALL = 0x1FF };
enum {
    UNPACKER_0 = 1 << 1,
    UNPACKER_1 = 1 << 2,
    PACKER = 1 << 3,
    MATRIX_UNIT = 1 << 4,
    VECTOR_UNIT = 1 << 11,
    CONFIGURATION_UNIT = 1 << 12,
};

/* Units run side by side. No later instruction starts until these are idle. */
INLINE void wait_for(uint32_t units) { instruct(STALLWAIT, BLOCK_ALL << 15 | units); }

/* Holds this processor until the coprocessor has done all that it was given. */
INLINE void finish(void)
{
    poke(COPROCESSOR_DONE_CHECK, 0);
    await_load(peek(COPROCESSOR_DONE_CHECK));
}

/* ---- Configuration ---- */

/* Words of Config. */
enum {
    ALU_ACC_CTRL = 1,
    STATE_RESET_EN = 4,
    PCK0_ADDR_CTRL_XY_REG_0 = 12,
    PCK_DEST_RD_CTRL = 18,
    PCK_EDGE_OFFSET_SEC0 = 24,
    PACK_COUNTERS_SEC0 = 28,
    UNP0_ADDR_CTRL_XY_REG_1 = 56,
    UNP0_ADDR_CTRL_ZW_REG_1 = 57,
    THCON_SEC0_REG0_TileDescriptor = 64,
    THCON_SEC0_REG1_L1_Dest_addr = 69,
    THCON_SEC0_REG1_Disable_zero_compress = 70,
    THCON_SEC0_REG2 = 72,
    THCON_SEC0_REG3_Base_address = 76,
    THCON_SEC1 = 48, /* how far unpacker 1's words lie after unpacker 0's */
    DEST_TARGET_REG_CFG_PACK_SEC0 = 180,
    DEST_ACCESS_CFG = 220,
};

/* Words of ThreadConfig. */
enum {
    SRCA_SET = 5,
    ADDR_MOD_AB_SEC0 = 12,
    ADDR_MOD_DST_SEC0 = 28,
    ADDR_MOD_PACK_SEC0 = 37,
    THD_STATE_SIZE = 68,
};

enum { FORMAT_FP32 = 0, FORMAT_TF32 = 4 };
enum { THROTTLE_X4 = 2 << 4, HALOIZE_MODE = 1 << 8, UNPACK_IF_SEL = 1 << 11 }; /* in REG2 */
enum { SET_OVRD_WITH_ADDR = 4 };                                               /* in SRCA_SET */

INLINE void set_thread_config(uint32_t word, uint32_t value)
{
    instruct(SETC16, word << 16 | value);
}

/* Sets a word's low bytes, in order with the other instructions. */
INLINE void set_config(uint32_t word, uint32_t value, uint32_t bytes)
{
    UNROLL
    for (uint32_t i = 0; i < bytes; i++)
        instruct(RMWCIB0 + i, (0xFFu << 16 | word) + ((value >> 8 * i & 0xFF) << 8));
}

/* ---- Unpackers, the packer and the matrix unit ---- */

enum { ADC_UNPACKER_0 = 1, ADC_UNPACKER_1 = 2, ADC_PACKER = 4 };

INLINE void set_floats_to_move(uint32_t movers, uint32_t floats)
{
    instruct(SETADCXX, (movers << 21) + ((floats - 1) << 10));
}

/* Channel 0 addresses what a mover reads, and channel 1 what it writes. */
INLINE void set_line_counter(uint32_t movers, uint32_t channel, uint32_t line)
{
    instruct(SETADC, (movers << 21 | channel << 20 | 1 << 18) + line);
}

/* To SrcA or SrcB, which then passes to the matrix unit. */
INLINE void unpack_operand(uint32_t unpacker) { instruct(UNPACR, unpacker << 23 | 1 << 6); }
/* To Dst. Both of unpacker 0's Z counters then move a tile on. */
INLINE void unpack_tile(void) { instruct(UNPACR, 0x11 << 15); }
INLINE void rewind_tile_counters(uint32_t movers) { instruct(SETADCZW, movers << 21 | 0xF); }

INLINE void pack_group(bool last) { instruct(PACR, last); }

/* How counters move after an instruction. The matrix unit's modes all take SrcB eight lines on. */
enum { STAY, SAME_FACE, ONE_FACE_ON, TWO_FACES_ON, THREE_FACES_ON, NEXT_PHASE, NEXT_GROUP };

/* Eight lines of Dst gain eight of SrcB times a face of SrcA. `mode` then moves their counters. */
INLINE void multiply_face(uint32_t line, uint32_t mode) { instruct(MVMUL, (mode << 14) + line); }

INLINE void release_operands(void) { instruct(SETRWC, 3 << 22 | 0xF); }
INLINE void rewind_cursor(void) { instruct(SETRWC, 0xF); }
INLINE void advance_cursor(uint32_t lines) { instruct(INCRWC, lines << 14); }

/* ---- The vector unit ---- */

typedef uint32_t reg;
enum { L0, L1, L2, L3, L4, L5, L6, L7, ZERO = 9, ONE, FIRST_CONSTANT, LANE_CONFIG = 15 };
enum { ODD = 2, THEN_NEXT_GROUP = NEXT_GROUP << 13 }; /* added to a place */

enum { MOD0_FMT_FP32 = 3, SFPLOADI_MOD0_FLOATB = 0, SFPLOADI_MOD0_LOWER = 10 };
enum { SFPMAD_MOD1_NEGATE_VA = 1, SFPIADD_MOD1_ARG_2SCOMP_LREG_DST = 2, SFPIADD_MOD1_CC_NONE = 4 };
enum { SFPSHFT_MOD1_ARG_IMM = 1, SFPSWAP_MOD1_VEC_MIN_MAX = 1, SFPSHFT2_MOD1_SUBVEC_SHFLROR1 = 3 };

INLINE void load(reg to, uint32_t place)
{
    instruct(SFPLOAD, (to << 20 | MOD0_FMT_FP32 << 16) + place);
}

INLINE void store(uint32_t place, reg from)
{
    instruct(SFPSTORE, (from << 20 | MOD0_FMT_FP32 << 16) + place);
}

INLINE void splat_bits(reg to, uint32_t bits)
{
    instruct(SFPLOADI, (to << 20 | SFPLOADI_MOD0_FLOATB << 16) + (bits >> 16));
    if (!__builtin_constant_p(bits) || bits & 0xFFFF)
        instruct(SFPLOADI, (to << 20 | SFPLOADI_MOD0_LOWER << 16) + (bits & 0xFFFF));
}

/* `value` must be a constant: the processor has no floating point. */
INLINE void splat(reg to, float value)
{
    const union {
        float value;
        uint32_t bits;
    } both = {value};
    splat_bits(to, both.bits);
}

INLINE void lanewise(opcode code, reg to, reg c, uint32_t rest, uint32_t mode)
{
    instruct(code, rest << 12 | c << 8 | to << 4 | mode);
}

/* to = a b + c, and to = c - a b. */
INLINE void mad(reg to, reg a, reg b, reg c) { lanewise(SFPMAD, to, c, a << 4 | b, 0); }
INLINE void msub(reg to, reg a, reg b, reg c)
{
    lanewise(SFPMAD, to, c, a << 4 | b, SFPMAD_MOD1_NEGATE_VA);
}

INLINE void mul(reg to, reg a, reg b) { mad(to, a, b, ZERO); }
INLINE void add(reg to, reg a, reg b) { mad(to, ONE, a, b); }
INLINE void sub(reg to, reg a, reg b) { msub(to, ONE, b, a); }
INLINE void move(reg to, reg from) { lanewise(SFPMOV, to, from, 0, 0); }
INLINE void rough_reciprocal(reg to, reg from) { lanewise(SFPARECIP, to, from, 0, 0); }

/* In L0 to L3, and in L4 to L7: row i of register j changes places with row j of register i. */
INLINE void transpose(void) { instruct(SFPTRANSP, 0); }

/* The hardware does not see that these read the result of an SFPMAD just before them. */
INLINE void after_gap(opcode code, reg to, reg c, uint32_t rest, uint32_t mode)
{
    instruct(SFPNOP, 0);
    lanewise(code, to, c, rest, mode);
}

INLINE void sort(reg low, reg high) { after_gap(SFPSWAP, low, high, 0, SFPSWAP_MOD1_VEC_MIN_MAX); }
INLINE void set_constant(reg to) { after_gap(SFPCONFIG, to, 0, 0, 0); } /* from L0 */

INLINE void rotate_columns(reg to, reg from, uint32_t distance)
{
    after_gap(SFPSHFT2, to, from, 0, SFPSHFT2_MOD1_SUBVEC_SHFLROR1);
    UNROLL
    for (uint32_t i = 1; i < distance; i++)
        lanewise(SFPSHFT2, to, to, 0, SFPSHFT2_MOD1_SUBVEC_SHFLROR1);
}

/* On the lanes' bits: x <<= by, to += from, and to = from - to. */
INLINE void shift_bits(reg x, int by)
{
    after_gap(SFPSHFT, x, 0, (uint32_t)by & 0xFFF, SFPSHFT_MOD1_ARG_IMM);
}

INLINE void add_bits(reg to, reg from) { after_gap(SFPIADD, to, from, 0, SFPIADD_MOD1_CC_NONE); }

INLINE void subtract_bits_from(reg to, reg from)
{
    after_gap(SFPIADD, to, from, 0, SFPIADD_MOD1_CC_NONE | SFPIADD_MOD1_ARG_2SCOMP_LREG_DST);
}
