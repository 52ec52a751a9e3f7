/* One output's weights, to and from a matrix. */
#include "base/sums.h"
#include "kernels/codes.h"
#include "kernels/groups.h"

#define WEIGHT_OFFSETS 0x80808080

/* In plain C, so that every target finds the same scale. */
static float weight_scale(const group *g)
{
    const float inverse = 1 / g->peak;
    float worst = 0;
    for (const float *run = g->values; run < g->values + g->count; run += SHORT_RUN) {
        float squares[STEP_BYTES] = {0};
        for (size_t at = 0; at < SHORT_RUN; at += STEP_BYTES)
            for (size_t i = 0; i < STEP_BYTES; i++)
                squares[i] += run[at + i] * inverse * (run[at + i] * inverse);
        for (size_t i = 0; i < STEP_BYTES; i += 2)
            worst = squares[i] + squares[i + 1] > worst ? squares[i] + squares[i + 1] : worst;
    }
    return g->peak * fmaxf(1 / Q8_LIMIT, sqrtf(worst) / (WEIGHT_NORM - ROUNDING_NORM));
}

/* Returns the place of the column's next step. */
static uint8_t *put_steps(uint8_t *column, const void *data, size_t bytes, uint32_t flip)
{
    for (size_t at = 0; at < bytes; at += STEP_BYTES, column += PANEL_STEP_BYTES) {
        uint32_t bits = load_u32((const uint8_t *)data + at) ^ flip;
        memcpy(column, &bits, STEP_BYTES);
    }
    return column;
}

/* The nearest levels are a little short. The stored scale makes up for that, which leaves an error
 * at right angles to the weights, and so no bias in a product. */
static ALWAYS_INLINE void put_nearest(gander_type type, const gander_matrix *matrix, size_t output,
                                      size_t first, const group *g)
{
    float levels[MAX_SCALE_WIDTH];
    uint8_t codes[MAX_SCALE_WIDTH] = {0};
    const double squares = dot_in_double(g->values, g->values, g->count);
    float scale = (float)sqrt(squares / (double)g->count) / code_unit(type);
    if (scale >= FLT_MIN) {
        for (size_t at = 0; at < g->count; at += VF_LANES) {
            const coded nearest = nearest_code(type, vf_load(g->values + at) * (1 / scale));
            vf_store(levels + at, nearest.level);
            vf_store_i8(codes + at, nearest.code);
        }
        scale = (float)(squares / dot_in_double(g->values, levels, g->count));
    }
    put_codes(type, matrix, output, (gander_range){first, g->count}, codes, scale);
}

static void pack_weights(const gander_matrix *matrix, size_t output, const float *x)
{
    const gander_format *format = &matrix->format;
    const source_row row = {x, .gains = format->gains, .count = format->inputs, .divides = true};
    uint8_t *column = column_of(matrix, output);
    if (format->type == GANDER_TYPE_BF16) {
        for (size_t at = 0; at < format->depth; at += ROTATION_BLOCK) {
            vf block[BLOCK_VECTORS];
            uint16_t rounded[ROTATION_BLOCK];
            load_block(block, &row, at);
            EACH_VECTOR (v)
                vf_store_bf16(rounded + v * VF_LANES, block[v]);
            column = put_steps(column, rounded, sizeof rounded, 0);
        }
        return;
    }
    for (size_t at = 0; at < format->depth; at += format->scale_width) {
        group g;
        uint8_t codes[MAX_SCALE_WIDTH] = {0};
        load_group(&g, &row, format, at);
        if (type_is_coded(format->type)) {
            WITH_CODED_TYPE(format->type, put_nearest, matrix, output, at, &g)
            continue;
        }
        float scale = weight_scale(&g);
        scale = stored_scale(&g, scale, round_values(codes, g.values, g.count, 1 / scale));
        column = put_steps(column, codes, g.count, WEIGHT_OFFSETS);
        column = put_steps(column, &scale, sizeof scale, 0);
    }
}

static void unrotate(float *x, size_t count)
{
    mix_blocks(x, count);
    for (const float *end = x + count; x < end; x += ROTATION_BLOCK) {
        vf block[BLOCK_VECTORS];
        memcpy(block, x, sizeof block);
        hadamard(block);
        EACH_VECTOR (v)
            vf_store(x + v * VF_LANES, block[v] * vf_load(signs + v * VF_LANES));
    }
}

static void get_q8(float *x, const uint8_t *column, size_t count)
{
    const float scale = float_from_bits(load_u32(column + count / STEP_BYTES * PANEL_STEP_BYTES));
    for (size_t i = 0; i < count; i += STEP_BYTES, column += PANEL_STEP_BYTES)
        for (size_t byte = 0; byte < STEP_BYTES; byte++)
            x[i + byte] = (float)(column[byte] - 128) * scale;
}

static void unpack_weights(float *out, const gander_matrix *matrix, size_t output,
                           gander_epilogue epilogue)
{
    const gander_format *format = &matrix->format;
    if (format->type == GANDER_TYPE_BF16) {
        const uint8_t *column = column_of(matrix, output);
        for (size_t i = 0; i < format->depth; i++)
            out[i] =
                float_from_bf16(((const uint16_t *)(column + i / 2 * PANEL_STEP_BYTES))[i % 2]);
        return;
    }
    for (size_t at = 0; at < format->depth; at += format->scale_width) {
        const gander_range values = {at, min_size(format->scale_width, format->depth - at)};
        float x[MAX_SCALE_WIDTH];
        if (type_is_coded(format->type))
            WITH_CODED_TYPE(format->type, get_codes, x, matrix, output, values)
        else
            get_q8(x, column_of(matrix, output) + group_offset(format, at), values.count);
        if (format->rotated)
            unrotate(x, values.count);
        for (size_t i = 0; i < values.count; i += VF_LANES)
            vf_store(out + at + i, epilogue == GANDER_ADD ? vf_load(out + at + i) + vf_load(x + i)
                                                          : vf_load(x + i));
    }
}

void PER_ISA(gander_fill_weights)(gander_kernels *kernels)
{
    kernels->pack_weights = pack_weights;
    kernels->unpack_weights = unpack_weights;
}
