#include "format/blocks.h"

#include "base/bits.h"

/* Inlined with constant sizes, its loops become vector code. */
#define UNPACKER static inline __attribute__((always_inline)) void

/* Every type packs `count` fields the same way: a group of `width` bytes holds `width` fields in
 * its lowest bits, the next `width` above them, and so on. Puts them at bit `shift` of `out`, above
 * what is there. */
UNPACKER spread(uint8_t *restrict out, const uint8_t *restrict packed, size_t count, size_t width,
                unsigned bits, unsigned shift)
{
    for (const uint8_t *end = out + count; out < end; packed += width)
#pragma GCC unroll 8
        for (unsigned at = 0; at < 8; at += bits, out += width)
            for (size_t i = 0; i < width; i++)
                out[i] = (uint8_t)((shift ? out[i] : 0) | (packed[i] >> at & ((1 << bits) - 1))
                                                              << shift);
}

static float half_at(const uint8_t *p) { return float_from_fp16(load_u16(p)); }

/* ---- Blocks of 32. Each comment lists the fields, with their bytes. ---- */

/* scale 2, signed codes 32 */
static void unpack_q8_0(gander_block *restrict b, const uint8_t *restrict p)
{
    b->scales[0] = half_at(p);
    for (size_t i = 0; i < 32; i++)
        b->codes[i] = p[2 + i] ^ 0x80;
}

/* scale 2, codes 16 */
static void unpack_q4_0(gander_block *restrict b, const uint8_t *restrict p)
{
    b->scales[0] = half_at(p);
    spread(b->codes, p + 2, 32, 16, 4, 0);
}

/* scale 2, offset 2, codes 16 */
static void unpack_q4_1(gander_block *restrict b, const uint8_t *restrict p)
{
    b->scales[0] = half_at(p);
    b->offsets[0] = half_at(p + 2);
    spread(b->codes, p + 4, 32, 16, 4, 0);
}

/* scale 2, high bits 4, low bits 16 */
static void unpack_q5_0(gander_block *restrict b, const uint8_t *restrict p)
{
    b->scales[0] = half_at(p);
    spread(b->codes, p + 6, 32, 16, 4, 0);
    spread(b->codes, p + 2, 32, 1, 1, 4);
}

/* scale 2, offset 2, high bits 4, low bits 16 */
static void unpack_q5_1(gander_block *restrict b, const uint8_t *restrict p)
{
    b->scales[0] = half_at(p);
    b->offsets[0] = half_at(p + 2);
    spread(b->codes, p + 8, 32, 16, 4, 0);
    spread(b->codes, p + 4, 32, 1, 1, 4);
}

/* ---- Blocks of 256, in which a span's scale and offset are small multiples of a unit ---- */

UNPACKER multiply(float *out, float unit, const uint8_t *multiples, int zero, size_t spans)
{
    for (size_t i = 0; i < spans; i++)
        out[i] = unit * (float)(multiples[i] - zero);
}

/* multiples 16, codes 64, scales' unit 2, offsets' unit 2 */
static void unpack_q2_k(gander_block *restrict b, const uint8_t *restrict p)
{
    uint8_t multiples[32];
    spread(multiples, p, 32, 16, 4, 0);
    multiply(b->scales, half_at(p + 80), multiples, 0, 16);
    multiply(b->offsets, -half_at(p + 82), multiples + 16, 0, 16);
    spread(b->codes, p + 16, 256, 32, 2, 0);
}

/* high bits 32, low bits 64, multiples' low bits 8 and high bits 4, unit 2 */
static void unpack_q3_k(gander_block *restrict b, const uint8_t *restrict p)
{
    uint8_t multiples[16];
    spread(multiples, p + 96, 16, 8, 4, 0);
    spread(multiples, p + 104, 16, 4, 2, 4);
    multiply(b->scales, half_at(p + 108), multiples, 32, 16);
    spread(b->codes, p + 32, 256, 32, 2, 0);
    spread(b->codes, p, 256, 32, 1, 2);
}

/* Two units, then sixteen multiples of six bits. The last four scales' and offsets' low bits come
 * last, and their high bits lie above the first four's. */
static void unpack_k_spans(gander_block *restrict b, const uint8_t *restrict p)
{
    uint8_t multiples[2][8];
    for (size_t kind = 0; kind < 2; kind++)
        for (size_t i = 0; i < 4; i++) {
            const uint8_t shared = p[4 + 4 * kind + i];
            multiples[kind][i] = shared & 63;
            multiples[kind][4 + i] = (uint8_t)((p[12 + i] >> 4 * kind & 15) | shared >> 6 << 4);
        }
    multiply(b->scales, half_at(p), multiples[0], 0, 8);
    multiply(b->offsets, -half_at(p + 2), multiples[1], 0, 8);
}

/* spans 16, codes 128 */
static void unpack_q4_k(gander_block *restrict b, const uint8_t *restrict p)
{
    unpack_k_spans(b, p);
    spread(b->codes, p + 16, 256, 32, 4, 0);
}

/* spans 16, high bits 32, low bits 128 */
static void unpack_q5_k(gander_block *restrict b, const uint8_t *restrict p)
{
    unpack_k_spans(b, p);
    spread(b->codes, p + 48, 256, 32, 4, 0);
    spread(b->codes, p + 16, 256, 32, 1, 4);
}

/* low bits 128, high bits 64, signed multiples 16, unit 2 */
static void unpack_q6_k(gander_block *restrict b, const uint8_t *restrict p)
{
    const float unit = half_at(p + 208);
    for (size_t i = 0; i < 16; i++)
        b->scales[i] = unit * (float)(int8_t)p[192 + i];
    spread(b->codes, p, 256, 64, 4, 0);
    spread(b->codes, p + 128, 256, 32, 2, 4);
}

/* unit 2, multiples' high bits 2 and low bits 4, codes 128 */
static void unpack_iq4_xs(gander_block *restrict b, const uint8_t *restrict p)
{
    uint8_t multiples[8];
    spread(multiples, p + 4, 8, 1, 4, 0);
    spread(multiples, p + 2, 8, 1, 2, 4);
    multiply(b->scales, half_at(p), multiples, 32, 8);
    spread(b->codes, p + 8, 256, 16, 4, 0);
}

/* The format's 512 runs of four magnitudes. A digit m stands for 2m + 1, and the last is first. */
static const uint16_t iq3_grid[512] = {
    0x0000, 0x0001, 0x0002, 0x0005, 0x0007, 0x0010, 0x0011, 0x0012, 0x0014, 0x0016, 0x0020, 0x0021,
    0x0025, 0x0033, 0x0040, 0x0042, 0x0045, 0x0047, 0x0051, 0x0053, 0x0060, 0x0062, 0x0071, 0x0074,
    0x0077, 0x0100, 0x0101, 0x0102, 0x0104, 0x0110, 0x0111, 0x0115, 0x0120, 0x0123, 0x0127, 0x0131,
    0x0135, 0x0144, 0x0161, 0x0165, 0x0172, 0x0200, 0x0201, 0x0205, 0x0207, 0x0210, 0x0213, 0x0216,
    0x0221, 0x0225, 0x0230, 0x0234, 0x0242, 0x0245, 0x0247, 0x0251, 0x0253, 0x0270, 0x0273, 0x0303,
    0x0311, 0x0315, 0x0320, 0x0322, 0x0331, 0x0333, 0x0336, 0x0344, 0x0350, 0x0352, 0x0367, 0x0371,
    0x0375, 0x0400, 0x0413, 0x0417, 0x0421, 0x0424, 0x0432, 0x0440, 0x0443, 0x0451, 0x0470, 0x0502,
    0x0504, 0x0520, 0x0522, 0x0526, 0x0533, 0x0541, 0x0545, 0x0547, 0x0566, 0x0573, 0x0606, 0x0611,
    0x0613, 0x0631, 0x0652, 0x0671, 0x0700, 0x0702, 0x0704, 0x0720, 0x0722, 0x0726, 0x0733, 0x0750,
    0x0754, 0x1000, 0x1001, 0x1002, 0x1004, 0x1010, 0x1011, 0x1013, 0x1015, 0x1017, 0x1020, 0x1022,
    0x1031, 0x1034, 0x1036, 0x1054, 0x1056, 0x1061, 0x1072, 0x1100, 0x1101, 0x1103, 0x1106, 0x1110,
    0x1114, 0x1121, 0x1130, 0x1133, 0x1141, 0x1150, 0x1152, 0x1170, 0x1176, 0x1200, 0x1212, 0x1215,
    0x1217, 0x1220, 0x1224, 0x1232, 0x1240, 0x1243, 0x1255, 0x1260, 0x1272, 0x1301, 0x1304, 0x1307,
    0x1310, 0x1313, 0x1321, 0x1327, 0x1330, 0x1334, 0x1341, 0x1362, 0x1370, 0x1403, 0x1405, 0x1412,
    0x1414, 0x1431, 0x1433, 0x1442, 0x1446, 0x1450, 0x1454, 0x1501, 0x1510, 0x1513, 0x1521, 0x1530,
    0x1532, 0x1551, 0x1620, 0x1624, 0x1627, 0x1644, 0x1646, 0x1701, 0x1703, 0x1710, 0x1712, 0x1721,
    0x1735, 0x1741, 0x1762, 0x1770, 0x2000, 0x2001, 0x2003, 0x2005, 0x2007, 0x2010, 0x2012, 0x2014,
    0x2016, 0x2021, 0x2023, 0x2027, 0x2030, 0x2032, 0x2041, 0x2043, 0x2045, 0x2050, 0x2052, 0x2067,
    0x2070, 0x2073, 0x2075, 0x2100, 0x2102, 0x2110, 0x2113, 0x2117, 0x2122, 0x2125, 0x2131, 0x2134,
    0x2142, 0x2151, 0x2201, 0x2204, 0x2207, 0x2221, 0x2223, 0x2230, 0x2237, 0x2241, 0x2253, 0x2257,
    0x2271, 0x2274, 0x2300, 0x2302, 0x2305, 0x2311, 0x2322, 0x2324, 0x2331, 0x2333, 0x2342, 0x2350,
    0x2366, 0x2401, 0x2407, 0x2420, 0x2423, 0x2432, 0x2435, 0x2441, 0x2472, 0x2475, 0x2504, 0x2511,
    0x2522, 0x2537, 0x2540, 0x2553, 0x2570, 0x2600, 0x2602, 0x2607, 0x2621, 0x2655, 0x2661, 0x2705,
    0x2711, 0x2726, 0x2730, 0x2743, 0x2750, 0x3002, 0x3011, 0x3013, 0x3015, 0x3017, 0x3022, 0x3031,
    0x3033, 0x3035, 0x3042, 0x3044, 0x3047, 0x3051, 0x3063, 0x3071, 0x3101, 0x3103, 0x3105, 0x3114,
    0x3121, 0x3123, 0x3140, 0x3160, 0x3172, 0x3176, 0x3200, 0x3212, 0x3220, 0x3232, 0x3234, 0x3250,
    0x3301, 0x3310, 0x3314, 0x3321, 0x3323, 0x3327, 0x3330, 0x3341, 0x3343, 0x3347, 0x3355, 0x3373,
    0x3403, 0x3411, 0x3416, 0x3422, 0x3431, 0x3452, 0x3460, 0x3464, 0x3501, 0x3510, 0x3512, 0x3525,
    0x3532, 0x3544, 0x3556, 0x3573, 0x3616, 0x3641, 0x3701, 0x3703, 0x3720, 0x3722, 0x3735, 0x4000,
    0x4004, 0x4012, 0x4020, 0x4024, 0x4027, 0x4032, 0x4041, 0x4050, 0x4070, 0x4102, 0x4107, 0x4111,
    0x4113, 0x4122, 0x4130, 0x4135, 0x4143, 0x4151, 0x4155, 0x4201, 0x4203, 0x4210, 0x4215, 0x4221,
    0x4233, 0x4240, 0x4257, 0x4262, 0x4270, 0x4304, 0x4311, 0x4313, 0x4320, 0x4322, 0x4331, 0x4335,
    0x4400, 0x4402, 0x4424, 0x4437, 0x4440, 0x4471, 0x4505, 0x4507, 0x4521, 0x4562, 0x4613, 0x4634,
    0x4660, 0x4710, 0x4715, 0x4730, 0x4743, 0x4751, 0x5002, 0x5010, 0x5014, 0x5022, 0x5040, 0x5044,
    0x5047, 0x5052, 0x5066, 0x5074, 0x5101, 0x5103, 0x5105, 0x5112, 0x5121, 0x5132, 0x5172, 0x5200,
    0x5211, 0x5223, 0x5230, 0x5236, 0x5253, 0x5302, 0x5307, 0x5310, 0x5327, 0x5344, 0x5351, 0x5365,
    0x5373, 0x5401, 0x5404, 0x5420, 0x5432, 0x5446, 0x5512, 0x5526, 0x5551, 0x5553, 0x5642, 0x5702,
    0x5704, 0x5722, 0x6011, 0x6013, 0x6015, 0x6031, 0x6033, 0x6060, 0x6100, 0x6120, 0x6127, 0x6164,
    0x6212, 0x6234, 0x6242, 0x6255, 0x6262, 0x6270, 0x6300, 0x6314, 0x6321, 0x6340, 0x6425, 0x6443,
    0x6462, 0x6500, 0x6503, 0x6534, 0x6560, 0x6605, 0x6640, 0x6711, 0x6713, 0x7000, 0x7004, 0x7007,
    0x7020, 0x7022, 0x7036, 0x7040, 0x7054, 0x7062, 0x7102, 0x7111, 0x7124, 0x7143, 0x7145, 0x7201,
    0x7204, 0x7210, 0x7216, 0x7221, 0x7230, 0x7251, 0x7302, 0x7332, 0x7335, 0x7353, 0x7401, 0x7405,
    0x7413, 0x7420, 0x7450, 0x7522, 0x7542, 0x7602, 0x7631, 0x7700};

/* unit 2, grid points' low bits 64 and high bits 8, signs 32, multiples 4. The odd levels from -15
 * to 15 become codes around 7.5, at twice the scale. */
static void unpack_iq3_s(gander_block *restrict b, const uint8_t *restrict p)
{
    uint8_t multiples[8];
    spread(multiples, p + 106, 8, 1, 4, 0);
    for (size_t i = 0; i < 8; i++)
        b->scales[i] = half_at(p) * (float)(4 * multiples[i] + 2);
    for (size_t run = 0; run < 64; run++) {
        const unsigned point = iq3_grid[p[2 + run] | (p[66 + run / 8] >> run % 8 & 1) << 8];
        const unsigned signs = (unsigned)p[74 + run / 2] >> run % 2 * 4;
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++) /* 8 + m, or 7 - m */
            b->codes[4 * run + i] = (uint8_t)((point >> 4 * i & 7) ^ (8 - (signs >> i & 1)));
    }
}

static const float iq4_curve[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                    1,    13,   25,  38,  53,  69,  89,  113};

const gander_block_type gander_block_types[TENSOR_OTHER] = {
    [TENSOR_BF16] = {"BF16", 1, 2},
    [TENSOR_F16] = {"F16", 1, 2},
    [TENSOR_F32] = {"F32", 1, 4},
    [TENSOR_F8] = {"F8_E4M3", 1, 1},
    [TENSOR_Q8_0] = {"Q8_0", 32, 34, unpack_q8_0, .bits = 8, .span = 32, .zero = 128},
    [TENSOR_Q4_0] = {"Q4_0", 32, 18, unpack_q4_0, .bits = 4, .span = 32, .zero = 8},
    [TENSOR_Q4_1] = {"Q4_1", 32, 20, unpack_q4_1, .bits = 4, .span = 32},
    [TENSOR_Q5_0] = {"Q5_0", 32, 22, unpack_q5_0, .bits = 5, .span = 32, .zero = 16},
    [TENSOR_Q5_1] = {"Q5_1", 32, 24, unpack_q5_1, .bits = 5, .span = 32},
    [TENSOR_Q2_K] = {"Q2_K", 256, 84, unpack_q2_k, .bits = 2, .span = 16},
    [TENSOR_Q3_K] = {"Q3_K", 256, 110, unpack_q3_k, .bits = 3, .span = 16, .zero = 4},
    [TENSOR_Q4_K] = {"Q4_K", 256, 144, unpack_q4_k, .bits = 4, .span = 32},
    [TENSOR_Q5_K] = {"Q5_K", 256, 176, unpack_q5_k, .bits = 5, .span = 32},
    [TENSOR_Q6_K] = {"Q6_K", 256, 210, unpack_q6_k, .bits = 6, .span = 16, .zero = 32},
    [TENSOR_IQ4_NL] = {"IQ4_NL", 32, 18, unpack_q4_0, .bits = 4, .span = 32, .curve = iq4_curve},
    [TENSOR_IQ4_XS] = {"IQ4_XS", 256, 136, unpack_iq4_xs, .bits = 4, .span = 32,
                       .curve = iq4_curve},
    [TENSOR_IQ3_S] = {"IQ3_S", 256, 110, unpack_iq3_s, .bits = 4, .span = 32, .zero = 7.5f},
};
