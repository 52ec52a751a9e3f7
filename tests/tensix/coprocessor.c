/* Runs the coprocessor's instructions at once, but takes each unit to be busy until a wait for it.
 * The simulator, and not this, is the judge of encodings. */
#include "base/bits.h"
#include "core.h"
#include "tensix/card/instructions.h"

#define FIELD(first, bits) (word >> (first) & ((1u << (bits)) - 1))
#define EACH_LANE(i) for (uint32_t i = 0; (i) < 32; (i)++)

static void need_idle(processor *p, uint32_t units, const char *what)
{
    if (p->core->coprocessor.busy & units)
        fault(p, "%s with no wait before it", what);
}

static uint32_t dst_unpacker(const coprocessor *c) { return c->unpacks_to_dst ? UNPACKER_0 : 0; }

static float *dst_lines(processor *p, uint32_t line, uint32_t lines)
{
    if (line >= DST_LINES || lines > DST_LINES - line)
        fault(p, "a use of line %u, outside Dst", line);
    return (float *)p->core->coprocessor.dst + line * LINE;
}

/* ---- The vector unit ---- */

static uint32_t flushed(float x)
{
    return float_to_bits(fabsf(x) < 0x1p-126f ? copysignf(0, x) : x);
}

static uint32_t lane_of(const coprocessor *c, uint32_t r, uint32_t lane)
{
    return r == ZERO ? 0 : r == ONE ? float_to_bits(1) : c->lanes[r][lane];
}

static float value_of(const coprocessor *c, uint32_t r, uint32_t lane)
{
    return float_from_bits(lane_of(c, r, lane));
}

static void move_counters(coprocessor *c, uint32_t mode)
{
    const uint32_t sources = c->thread_config[ADDR_MOD_AB_SEC0 + mode];
    const uint32_t dst = c->thread_config[ADDR_MOD_DST_SEC0 + mode];
    c->src_line[0] = (c->src_line[0] + sources) % TILE_LINES;
    c->src_line[1] = (c->src_line[1] + (sources >> 8)) % TILE_LINES;
    c->cursor += dst & 0x3FF;
    c->phase = (c->phase + (dst >> 13)) % 4;
}

static void load_or_store(processor *p, uint32_t word)
{
    coprocessor *c = &p->core->coprocessor;
    need_idle(p, dst_unpacker(c) | PACKER | MATRIX_UNIT, "a vector's use of Dst");
    const uint32_t place = FIELD(0, 10) + c->cursor, r = FIELD(20, 4);
    float *group = dst_lines(p, place & ~3u, GROUP_LINES) + (place & ODD) / ODD;
    EACH_LANE(i)
    {
        if (word >> 24 == SFPLOAD)
            c->lanes[r][i] = float_to_bits(group[2 * i]);
        else
            group[2 * i] = value_of(c, r, i);
    }
    move_counters(c, FIELD(13, 3));
    c->busy |= VECTOR_UNIT;
}

static void transpose_lanes(coprocessor *c)
{
    uint32_t old[8][32];
    memcpy(old, c->lanes, sizeof old);
    for (uint32_t r = 0; r < 8; r++)
        EACH_LANE(i)
    c->lanes[r][i] = old[(r & 4) + i / 8][r % 4 * 8 + i % 8];
}

static uint32_t compute_lane(coprocessor *c, uint32_t word, uint32_t i)
{
    const uint32_t mode = FIELD(0, 4), d = c->lanes[FIELD(4, 4)][i], x = lane_of(c, FIELD(8, 4), i);
    const int shift = (int32_t)(word << 8) >> 20;
    switch (word >> 24) {
    case SFPMAD:
        return flushed(fmaf((mode ? -1.f : 1.f) * value_of(c, FIELD(16, 4), i),
                            value_of(c, FIELD(12, 4), i), float_from_bits(x)));
    case SFPARECIP:
        return fabsf(float_from_bits(x)) < 0x1p126f ? flushed(1 / float_from_bits(x)) & 0xFFFF0000
                                                    : 0;
    case SFPIADD:
        return mode & SFPIADD_MOD1_ARG_2SCOMP_LREG_DST ? x - d : x + d;
    case SFPSHFT:
        return shift < 0 ? d >> -shift : d << shift;
    case SFPSHFT2:
        return lane_of(c, FIELD(8, 4), i / 8 * 8 + (i + 7) % 8);
    case SFPCONFIG:
        return c->lanes[L0][i % 8];
    case SFPSWAP:
        if (float_from_bits(d) <= float_from_bits(x))
            return d;
        c->lanes[FIELD(8, 4)][i] = d;
        return x;
    default:
        return x;
    }
}

static void compute_lanes(processor *p, uint32_t word)
{
    coprocessor *c = &p->core->coprocessor;
    const uint32_t code = word >> 24, to = FIELD(4, 4);
    if (code != SFPMAD && code != SFPMOV && code != SFPARECIP &&
        c->just_summed & (1u << to | 1u << FIELD(8, 4)))
        fault(p, "a read that the hardware would not hold back for an SFPMAD");
    uint32_t result[32];
    EACH_LANE(i)
    result[i] = compute_lane(c, word, i);
    memcpy(c->lanes[to], result, sizeof result);
}

/* ---- The movers and the matrix unit ---- */

static void run_unpacker(processor *p, uint32_t word)
{
    coprocessor *c = &p->core->coprocessor;
    const uint32_t which = FIELD(23, 1), *config = c->config + which * THCON_SEC1;
    const uint32_t floats = c->movers[which].floats, tile = c->movers[which].tile;
    const uint32_t line = which ? 0 : c->movers[0].line - 4 + tile * TILE_LINES;
    const bool to_dst = config[THCON_SEC0_REG2] & UNPACK_IF_SEL;
    need_idle(p, PACKER | (to_dst ? MATRIX_UNIT | VECTOR_UNIT : 0), "an unpack");
    if (!which && to_dst == (bool)(c->thread_config[SRCA_SET] & SET_OVRD_WITH_ADDR))
        fault(p, "an unpack whose lines would wrap");
    if (!to_dst && (line || c->src_full[which]))
        fault(p, "an unpack over an operand");

    const uint32_t address = (config[THCON_SEC0_REG3_Base_address] + 1) * 16 + tile * TILE_BYTES;
    const float *from = (const float *)use_l1(p, address, floats * 4, false);
    float *to = to_dst ? dst_lines(p, line, floats / LINE) : (float *)c->src[which];
    for (uint32_t i = 0; i < floats; i++) {
        const bool turns = config[THCON_SEC0_REG2] & HALOIZE_MODE;
        to[turns ? i / 256 * 256 + i % LINE * LINE + i / LINE % LINE : i] = from[i];
    }
    c->movers[which].tile += FIELD(15, 2);
    c->src_full[which] |= FIELD(6, 1);
    c->unpacks_to_dst = to_dst;
    c->busy |= which ? UNPACKER_1 : UNPACKER_0;
}

static void run_packer(processor *p, uint32_t word)
{
    coprocessor *c = &p->core->coprocessor;
    const uint32_t bytes = GROUP_LINES * LINE_BYTES;
    need_idle(p, UNPACKER_0 | UNPACKER_1 | MATRIX_UNIT | VECTOR_UNIT, "a pack");
    if (c->movers[2].line % GROUP_LINES)
        fault(p, "a pack from within a group");
    if (!c->packing)
        c->pack_to = (c->config[THCON_SEC0_REG1_L1_Dest_addr] + 1) * 16;
    memcpy(use_l1(p, c->pack_to, bytes, true), dst_lines(p, c->movers[2].line, GROUP_LINES), bytes);
    c->pack_to += bytes;
    c->movers[2].line += c->thread_config[ADDR_MOD_PACK_SEC0];
    c->packing = !FIELD(0, 1);
    c->busy |= PACKER;
}

/* The top `high` bits of the mantissa, or else the next bits up to `all`. */
static float fidelity_bits(float x, uint32_t high, uint32_t all, bool low)
{
    const float top = float_from_bits(float_to_bits(x) & ~0u << (23 - high));
    return low ? float_from_bits(float_to_bits(x) & ~0u << (23 - all)) - top : top;
}

static void run_matrix_unit(processor *p, uint32_t word)
{
    coprocessor *c = &p->core->coprocessor;
    need_idle(p, dst_unpacker(c) | PACKER | VECTOR_UNIT, "a product");
    if (!c->src_full[0] || !c->src_full[1])
        fault(p, "a product with no operands, which would hang");
    float *sums = dst_lines(p, FIELD(0, 10) + c->cursor, 8), right[LINE];
    for (uint32_t k = 0; k < LINE; k++) {
        for (uint32_t j = 0; j < LINE; j++)
            right[j] = fidelity_bits(c->src[0][c->src_line[0] + k][j], 4, 9, c->phase & 1);
        for (uint32_t i = 0; i < 8; i++) {
            const float left = fidelity_bits(c->src[1][c->src_line[1] + i][k], 6, 10, c->phase & 2);
            for (uint32_t j = 0; j < LINE; j++)
                sums[i * LINE + j] += left * right[j];
        }
    }
    move_counters(c, FIELD(14, 3));
    c->busy = (c->busy & ~(uint32_t)(UNPACKER_0 | UNPACKER_1)) | MATRIX_UNIT;
}

static void set_config_byte(processor *p, uint32_t word)
{
    const uint32_t index = FIELD(0, 8), shift = 8 * ((word >> 24) - RMWCIB0);
    const uint32_t user = index == THCON_SEC0_REG1_L1_Dest_addr                 ? PACKER
                          : index < THCON_SEC0_REG0_TileDescriptor + THCON_SEC1 ? UNPACKER_0
                                                                                : UNPACKER_1;
    need_idle(p, user, "a change of configuration");
    uint32_t *config = &p->core->coprocessor.config[index];
    *config = (*config & ~(FIELD(16, 8) << shift)) | FIELD(8, 8) << shift;
}

static void set_movers(coprocessor *c, uint32_t word)
{
    for (uint32_t i = 0; i < 3; i++) {
        if (!FIELD(21 + i, 1))
            continue;
        if (word >> 24 == SETADCXX)
            c->movers[i].floats = FIELD(10, 10) + 1;
        else if (word >> 24 == SETADCZW)
            c->movers[i].tile = 0;
        else
            c->movers[i].line = word >> 24 == SETADC ? FIELD(0, 16) : 0;
    }
}

void execute(processor *p, uint32_t word)
{
    coprocessor *c = &p->core->coprocessor;
    switch (word >> 24) {
    case SFPLOAD:
    case SFPSTORE:
        load_or_store(p, word);
        break;
    case SFPLOADI:
        EACH_LANE(i)
        {
            uint32_t *lane = &c->lanes[FIELD(20, 4)][i];
            *lane = FIELD(16, 4) ? (*lane & 0xFFFF0000) | FIELD(0, 16) : FIELD(0, 16) << 16;
        }
        break;
    case SFPTRANSP:
        transpose_lanes(c);
        break;
    case SFPMAD:
    case SFPMOV:
    case SFPARECIP:
    case SFPIADD:
    case SFPSHFT:
    case SFPSHFT2:
    case SFPSWAP:
    case SFPCONFIG:
        compute_lanes(p, word);
        break;
    case UNPACR:
        run_unpacker(p, word);
        break;
    case PACR:
        run_packer(p, word);
        break;
    case MVMUL:
        run_matrix_unit(p, word);
        break;
    case RMWCIB0:
    case RMWCIB0 + 1:
    case RMWCIB0 + 2:
        set_config_byte(p, word);
        break;
    case SETC16:
        c->thread_config[FIELD(16, 8)] = FIELD(0, 16);
        break;
    case SETADC:
    case SETADCXX:
    case SETADCXY:
    case SETADCZW:
        set_movers(c, word);
        break;
    case SETRWC:
        c->cursor = c->src_line[0] = c->src_line[1] = c->phase = 0;
        c->src_full[0] &= !FIELD(22, 1), c->src_full[1] &= !FIELD(23, 1);
        break;
    case INCRWC:
        c->cursor += FIELD(14, 4);
        break;
    case CLEARDVALID:
        c->src_full[0] = c->src_full[1] = false;
        break;
    case STALLWAIT:
        c->busy &= ~FIELD(0, 13);
        break;
    case SFPNOP:
    case SFPENCC:
        break;
    default:
        fault(p, "the unknown instruction %#x", word);
    }
    c->just_summed = word >> 24 == SFPMAD ? 1u << FIELD(4, 4) : 0;
}
