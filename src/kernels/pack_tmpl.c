/* Floats to the packed rows and weights that products take. */
#include <float.h>

#include "kernels/fill.h"
#include "kernels/tile.h"

#define BLOCK_VECTORS (ROTATION_BLOCK / VF_LANES)
#define EACH_VECTOR(v) \
    UNROLL             \
    for (size_t v = 0; (v) < BLOCK_VECTORS; (v)++)
#define Q8_LIMIT 127.0f
#define WEIGHT_OFFSETS 0x80808080
/* Rounding adds at most a half to each of the 8 values behind a short sum; the rest is slack. */
#define ROUNDING_NORM 1.5f

#define SIGN(i) (ROTATION_SIGNS >> (i)&1 ? -ROTATION_GAIN : ROTATION_GAIN)
#define SIGNS_4(i) SIGN(i), SIGN((i) + 1), SIGN((i) + 2), SIGN((i) + 3)
#define SIGNS_16(i) SIGNS_4(i), SIGNS_4((i) + 4), SIGNS_4((i) + 8), SIGNS_4((i) + 12)
static const float signs[ROTATION_BLOCK] = {SIGNS_16(0), SIGNS_16(16), SIGNS_16(32), SIGNS_16(48)};

static ALWAYS_INLINE void hadamard(vf block[BLOCK_VECTORS])
{
    EACH_VECTOR (v)
        block[v] = vf_butterflies(block[v]);
    UNROLL
    for (size_t stage = 0; stage < (size_t)__builtin_ctzll(BLOCK_VECTORS); stage++) {
        const size_t reach = (size_t)1 << stage;
        EACH_VECTOR (v) {
            if (v & reach)
                continue;
            vf low = block[v], high = block[v + reach];
            block[v] = low + high;
            block[v + reach] = low - high;
        }
    }
}

/* A reflection across a group's blocks, which finishes the rotation and is its own inverse. With
 * fewer than three it would only swap them. */
static ALWAYS_INLINE void mix_blocks(float *x, size_t count)
{
    if (count < 3 * ROTATION_BLOCK)
        return;
    const float share = 2 * (float)ROTATION_BLOCK / (float)count;
    for (size_t i = 0; i < ROTATION_BLOCK; i += VF_LANES) {
        vf sum = vf_splat(0);
        for (size_t at = i; at < count; at += ROTATION_BLOCK)
            sum += vf_load(x + at);
        for (size_t at = i; at < count; at += ROTATION_BLOCK)
            vf_store(x + at, vf_load(x + at) - sum * share);
    }
}

/* activation((x - mean) * factor * weight + bias), then times or over the gains. */
typedef struct {
    const float *x, *weight, *bias, *gains;
    size_t count;
    float mean, factor;
    gander_activation activation;
    bool divides;
} source_row;

static source_row normed_row(const float *x, size_t count, gander_norm norm)
{
    source_row row = {x, norm.weight, norm.bias, .count = count};
    if (!norm.weight)
        return row;
    vf sum = vf_splat(0), squares = vf_splat(0);
    for (size_t i = 0; i < count && norm.bias; i += VF_LANES)
        sum += vf_load_n(x + i, count - i);
    row.mean = vf_sum(sum) / (float)count;
    size_t whole = count / VF_LANES * VF_LANES;
    for (size_t i = 0; i < whole; i += VF_LANES)
        squares = vf_fma(vf_load(x + i) - row.mean, vf_load(x + i) - row.mean, squares);
    vf rest = vf_first_n(vf_load_n(x + whole, count - whole) - row.mean, count - whole, 0);
    row.factor = 1 / sqrtf(vf_sum(vf_fma(rest, rest, squares)) / (float)count + norm.epsilon);
    return row;
}

/* A block of `values`, or at the row's end a copy with zeroes after it. */
static ALWAYS_INLINE const float *padded(float *copy, const float *values, size_t first,
                                         size_t count)
{
    if (!values || count - first >= ROTATION_BLOCK)
        return values ? values + first : NULL;
    memset(copy, 0, ROTATION_BLOCK * sizeof(float));
    return memcpy(copy, values + first, (count - first) * sizeof(float));
}

/* Zero past the end of the row. */
static ALWAYS_INLINE void load_block(vf block[BLOCK_VECTORS], const source_row *row, size_t first)
{
    float copies[3][ROTATION_BLOCK];
    const float *x = padded(copies[0], row->x, first, row->count);
    const float *weight = padded(copies[1], row->weight, first, row->count);
    const float *bias = padded(copies[2], row->bias, first, row->count);
    EACH_VECTOR (v)
        block[v] = vf_load(x + v * VF_LANES);
    if (weight)
        EACH_VECTOR (v)
            block[v] = (block[v] - row->mean) * row->factor * vf_load(weight + v * VF_LANES);
    if (bias)
        EACH_VECTOR (v)
            block[v] += vf_load(bias + v * VF_LANES);
    if (row->activation == GANDER_GELU_TANH)
        EACH_VECTOR (v)
            block[v] = vf_gelu_tanh(block[v]);
    if (row->activation == GANDER_GELU_ERF)
        EACH_VECTOR (v)
            block[v] = vf_gelu_erf(block[v]);
    if (row->gains) {
        EACH_VECTOR (v) {
            vf gain = vf_load(row->gains + first + v * VF_LANES);
            block[v] = row->divides ? block[v] / gain : block[v] * gain;
        }
    }
}

static void layer_norm(float *out, const float *x, size_t size, gander_norm norm)
{
    const source_row row = normed_row(x, size, norm);
    for (size_t at = 0; at < size; at += ROTATION_BLOCK) {
        vf block[BLOCK_VECTORS];
        load_block(block, &row, at);
        memcpy(out + at, block, min_size(ROTATION_BLOCK, size - at) * sizeof(float));
    }
}

typedef struct {
    _Alignas(CACHE_LINE) float values[MAX_SCALE_WIDTH];
    size_t count;
    float peak;
} group;

static ALWAYS_INLINE void load_group(group *g, const source_row *row, const gander_format *format,
                                     size_t first)
{
    g->count = min_size(format->scale_width, format->depth - first);
    for (size_t at = 0; at < g->count; at += ROTATION_BLOCK) {
        vf block[BLOCK_VECTORS];
        load_block(block, row, first + at);
        if (format->rotated) {
            EACH_VECTOR (v)
                block[v] *= vf_load(signs + v * VF_LANES);
            hadamard(block);
        }
        EACH_VECTOR (v)
            vf_store(g->values + at + v * VF_LANES, block[v]);
    }
    if (format->rotated)
        mix_blocks(g->values, g->count);
    vf peak = vf_splat(FLT_MIN * Q8_LIMIT);
    for (size_t at = 0; at < g->count; at += 2 * VF_LANES)
        peak = vf_max(peak, vf_max(vf_abs(vf_load(g->values + at)),
                                   vf_abs(vf_load(g->values + at + VF_LANES))));
    g->peak = vf_largest(peak);
}

/* Rounds `count` values into bytes, and returns the sum of their vectors. */
static ALWAYS_INLINE vf round_values(uint8_t *out, const float *values, size_t count, float inverse)
{
    vf sums = vf_splat(0);
    for (size_t at = 0; at < count; at += VF_LANES) {
        vf rounded = vf_round(vf_load(values + at) * inverse);
        vf_store_i8(out + at, rounded);
        sums += rounded;
    }
    return sums;
}

/* NaN if a value was not finite. Zeroes get no scale, since a subnormal product is slow. */
static float stored_scale(const group *g, float scale, vf rounded_sums)
{
    return !isfinite(vf_sum(rounded_sums)) ? NAN : g->peak > FLT_MIN * Q8_LIMIT ? scale : 0;
}

/* ---- Activations ---- */

#if VI_SHORT_SUMS
/* Besides the bound on norms, a rounded pair adds up to at most 128, so that its products with two
 * bytes of 255 do not saturate. Squares are taken of values below 1, which cannot overflow. */
static float activation_scale(const group *g)
{
    const float inverse = 1 / g->peak;
    vf pairs = vf_splat(1), norms = vf_splat(0);
    for (size_t run = 0; run < g->count; run += SHORT_RUN) {
        vf squares = vf_splat(0);
        UNROLL
        for (size_t at = 0; at < SHORT_RUN; at += VF_LANES) {
            vf x = vf_load(g->values + run + at) * inverse;
            pairs = vf_max(pairs, vf_abs(vf_pair_sums(x)));
            squares = vf_fma(x, x, squares);
        }
        norms = vf_max(norms, vf_short_sums(squares));
    }
    return g->peak * fmaxf(vf_largest(pairs) / Q8_LIMIT,
                           sqrtf(vf_largest(norms)) / (ACTIVATION_NORM - ROUNDING_NORM));
}

static inline uint32_t run_correction(vf sums) { return vf_to_shorts(vf_short_sums(sums) * -128); }
#else
static float activation_scale(const group *g) { return g->peak / Q8_LIMIT; }

static inline uint32_t run_correction(vf sums)
{
    float sum = vf_sum(sums);
    return isfinite(sum) && !VI_SIGNED_BYTES ? (uint32_t)(-128 * (int32_t)sum) : 0;
}
#endif

static uint8_t *pack_group(uint8_t *out, const group *g)
{
    const size_t run = VI_SHORT_SUMS ? SHORT_RUN : g->count;
    float scale = activation_scale(g), inverse = 1 / scale;
    vf total = vf_splat(0);
    for (size_t at = 0; at < g->count; at += run, out += STEP_BYTES + run) {
        vf sums = round_values(out + STEP_BYTES, g->values + at, run, inverse);
        uint32_t correction = run_correction(sums);
        memcpy(out, &correction, STEP_BYTES);
        total += sums;
    }
    scale = stored_scale(g, scale, total);
    memcpy(out, &scale, sizeof scale);
    return out + sizeof scale;
}

static void pack_row(uint8_t *out, const gander_format *format, const float *x, gander_norm norm,
                     gander_activation activation)
{
    source_row row = normed_row(x, format->inputs, norm);
    row.gains = format->gains;
    row.activation = activation;
    if (format->type == GANDER_TYPE_BF16) {
        for (size_t at = 0; at < format->depth; at += ROTATION_BLOCK) {
            vf block[BLOCK_VECTORS];
            load_block(block, &row, at);
            EACH_VECTOR (v)
                vf_store_operands((operand *)out + at + v * VF_LANES, block[v]);
        }
        return;
    }
    for (size_t at = 0; at < format->depth; at += format->scale_width) {
        group g;
        load_group(&g, &row, format, at);
        out = pack_group(out, &g);
    }
}

/* ---- Weights ---- */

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

static uint8_t *column_of(const gander_matrix *matrix, size_t output)
{
    return matrix->panels + tile_column_offset(output, format_panel_bytes(&matrix->format));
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

static void unpack_weights(float *x, const gander_matrix *matrix, size_t output)
{
    const gander_format *format = &matrix->format;
    const uint8_t *column = column_of(matrix, output);
    if (format->type == GANDER_TYPE_BF16) {
        for (size_t i = 0; i < format->depth; i++)
            x[i] = float_from_bf16(((const uint16_t *)(column + i / 2 * PANEL_STEP_BYTES))[i % 2]);
        return;
    }
    for (size_t at = 0, count; at < format->depth; at += count) {
        count = min_size(format->scale_width, format->depth - at);
        const uint8_t *scales = column + count / STEP_BYTES * PANEL_STEP_BYTES;
        float scale = float_from_bits(load_u32(scales));
        for (size_t i = 0; i < count; i += STEP_BYTES, column += PANEL_STEP_BYTES)
            for (size_t byte = 0; byte < STEP_BYTES; byte++)
                x[at + i + byte] = (float)(column[byte] - 128) * scale;
        column += PANEL_STEP_BYTES;
        if (format->rotated)
            unrotate(x + at, count);
    }
}

void PER_ISA(gander_fill_pack)(gander_kernels *kernels)
{
    kernels->row_bytes = packed_row_bytes;
    kernels->pack_row = pack_row;
    kernels->layer_norm = layer_norm;
    kernels->pack_weights = pack_weights;
    kernels->unpack_weights = unpack_weights;
}
