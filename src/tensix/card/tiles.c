#include "tensix/card/tiles.h"

#define EVERY_UNIT (UNPACKER_0 | UNPACKER_1 | PACKER | MATRIX_UNIT | VECTOR_UNIT)
#define UNPACKER_FIRST_LINE 4 /* unpacker 0 calls line 0 this */

static void configure(uint32_t word, uint32_t value) { poke(TENSIX_CFG_BASE + 4 * word, value); }

static void configure_formats(void)
{
    configure(STATE_RESET_EN, 1);
    configure(DEST_ACCESS_CFG, 0); /* the reset does not reach these two */
    configure(DEST_TARGET_REG_CFG_PACK_SEC0, 0);
    configure(ALU_ACC_CTRL, 3u << 29 | FORMAT_TF32 << 21 | FORMAT_TF32 << 17);

    const uint32_t uncompressed_tile = TILE * TILE << 16 | 1 << 4 | FORMAT_FP32;
    for (uint32_t second = 0; second <= THCON_SEC1; second += THCON_SEC1) {
        configure(THCON_SEC0_REG0_TileDescriptor + second, uncompressed_tile);
        configure(THCON_SEC0_REG0_TileDescriptor + second + 1,
                  DST_LINES / TILE_LINES << 16 | 1); /* ZDim, YDim */
        configure(THCON_SEC0_REG2 + second, THROTTLE_X4 | FORMAT_TF32);
    }
    configure(UNP0_ADDR_CTRL_XY_REG_1, LINE_BYTES << 16);
    configure(UNP0_ADDR_CTRL_ZW_REG_1, TILE_BYTES);

    configure(PCK0_ADDR_CTRL_XY_REG_0, LINE_BYTES << 16);
    configure(PCK_DEST_RD_CTRL, 1); /* Read_32b_data */
    configure(PCK_EDGE_OFFSET_SEC0, 0xFFFF);
    configure(PACK_COUNTERS_SEC0, LINE << 8);
    configure(THCON_SEC0_REG1_Disable_zero_compress, 1);
    await_load(peek(TENSIX_CFG_BASE + 4 * THCON_SEC0_REG1_Disable_zero_compress));
}

static void configure_counters(void)
{
    for (uint32_t word = 0; word < THD_STATE_SIZE; word++)
        set_thread_config(word, 0);
    for (uint32_t mode = SAME_FACE; mode <= NEXT_PHASE; mode++) {
        const uint32_t faces = mode == NEXT_PHASE ? 1 : mode - SAME_FACE;
        set_thread_config(ADDR_MOD_AB_SEC0 + mode, 8 << 8 | faces * LINE);
    }
    set_thread_config(ADDR_MOD_DST_SEC0 + NEXT_PHASE, 1 << 13);     /* FidelityIncr */
    set_thread_config(ADDR_MOD_DST_SEC0 + NEXT_GROUP, GROUP_LINES); /* DestIncr */
    set_thread_config(ADDR_MOD_PACK_SEC0, GROUP_LINES);             /* YsrcIncr */

    const uint32_t movers = ADC_UNPACKER_0 | ADC_UNPACKER_1 | ADC_PACKER;
    instruct(SETADCXY, movers << 21 | 0xF);
    rewind_tile_counters(movers);
    set_floats_to_move(ADC_UNPACKER_1, TILE * TILE);
    set_floats_to_move(ADC_PACKER, LINE);
    wait_for(CONFIGURATION_UNIT);
    rewind_cursor();
}

/* Whatever ran before may have left anything in the coprocessor. */
void coprocessor_start(void)
{
    poke(RISCV_DEBUG_REG_DEST_CG_CTRL, 0);
    configure_formats();
    configure_counters();
    instruct(CLEARDVALID, 1);
    lanewise(SFPENCC, 0, 0, 3, 10); /* every lane is on */
    lanewise(SFPCONFIG, LANE_CONFIG, 0, 0, 1);
    for (uint32_t line = 0; line < DST_LINES; line += TILE_LINES)
        clear_tile(line);
}

/* In units of 16 bytes, and of a header before the data that is not there. */
INLINE void set_address(uint32_t word, uint32_t address) { set_config(word, address / 16 - 1, 3); }

void unpack(uint32_t line, uint32_t from, uint32_t lines)
{
    wait_for(EVERY_UNIT);
    set_thread_config(SRCA_SET, 0);
    set_config(THCON_SEC0_REG2, UNPACK_IF_SEL | THROTTLE_X4 | FORMAT_FP32, 2);
    set_address(THCON_SEC0_REG3_Base_address, from);
    set_line_counter(ADC_UNPACKER_0, 1, UNPACKER_FIRST_LINE + line);
    for (uint32_t done = 0; done < lines; done += TILE_LINES) {
        set_floats_to_move(ADC_UNPACKER_0, least(TILE_LINES, lines - done) * LINE);
        unpack_tile();
    }
    wait_for(UNPACKER_0);
    rewind_tile_counters(ADC_UNPACKER_0);
}

void pack(uint32_t to, uint32_t line, uint32_t lines)
{
    wait_for(EVERY_UNIT);
    set_address(THCON_SEC0_REG1_L1_Dest_addr, to);
    set_line_counter(ADC_PACKER, 0, line);
    for (; lines > TILE; lines -= TILE) {
        UNROLL
        for (uint32_t i = 0; i < TILE; i += GROUP_LINES)
            pack_group(false);
    }
    for (; lines > GROUP_LINES; lines -= GROUP_LINES)
        pack_group(false);
    pack_group(true);
    wait_for(PACKER);
}

/* A tile's faces lie down its strips. Each strip of the result takes the left tile's 64 lines, in
 * order, against two faces of the right one. */
INLINE void multiply_faces(uint32_t line, uint32_t down, uint32_t across)
{
    for (uint32_t phase = 0; phase < 4; phase++) {
        UNROLL
        for (uint32_t face = 0; face < 4; face++) {
            const uint32_t next = face == 3 ? NEXT_PHASE : face == 1 ? across : down;
            UNROLL
            for (uint32_t row = 0; row < TILE; row += 8)
                multiply_face(line + face / 2 * TILE + row, row + 8 < TILE ? SAME_FACE : next);
        }
    }
}

void add_product(uint32_t line, uint32_t left, uint32_t right, right_form form)
{
    wait_for(EVERY_UNIT);
    set_thread_config(SRCA_SET, SET_OVRD_WITH_ADDR);
    set_config(THCON_SEC0_REG2, (form ? HALOIZE_MODE : 0) | THROTTLE_X4 | FORMAT_TF32, 2);
    set_address(THCON_SEC0_REG3_Base_address, right);
    set_address(THCON_SEC0_REG3_Base_address + THCON_SEC1, left);
    set_line_counter(ADC_UNPACKER_0, 1, UNPACKER_FIRST_LINE);
    set_floats_to_move(ADC_UNPACKER_0, TILE * TILE);
    unpack_operand(0);
    unpack_operand(1);
    if (form) /* the unpacker transposes each face where it lies */
        multiply_faces(line, TWO_FACES_ON, THREE_FACES_ON);
    else
        multiply_faces(line, ONE_FACE_ON, ONE_FACE_ON);
    release_operands();
    wait_for(MATRIX_UNIT);
}
