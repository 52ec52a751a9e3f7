/* Floats to the packed rows that products take. */
#include "kernels/blocks.h"
#include "kernels/groups.h"

static void layer_norm(float *out, const float *x, size_t size, gander_norm norm)
{
    const source_row row = normed_row(x, size, norm);
    for (size_t at = 0; at < size; at += ROTATION_BLOCK) {
        vf block[BLOCK_VECTORS];
        load_block(block, &row, at);
        memcpy(out + at, block, min_size(ROTATION_BLOCK, size - at) * sizeof(float));
    }
}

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

static uint8_t *pack_group(uint8_t *out, const group *g, float scale, float inverse)
{
    const size_t run = VI_SHORT_SUMS ? SHORT_RUN : g->count;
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
    if (format->type == GANDER_TYPE_BLOCKS) {
        PER_ISA(gander_pack_block_row)(out, format, x, norm, activation);
        return;
    }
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
    /* Each stage of a group waits long on the last, so several groups go through them together. */
    for (size_t at = 0; at < format->depth;) {
        group groups[4];
        float scales[COUNT_OF(groups)], inverses[COUNT_OF(groups)];
        size_t count = 0;
        for (; count < COUNT_OF(groups) && at < format->depth; count++, at += format->scale_width)
            start_group(&groups[count], &row, format, at);
        for (size_t i = 0; i < count; i++)
            finish_group(&groups[i], format);
        for (size_t i = 0; i < count; i++) {
            scales[i] = activation_scale(&groups[i]);
            inverses[i] = 1 / scales[i];
        }
        for (size_t i = 0; i < count; i++)
            out = pack_group(out, &groups[i], scales[i], inverses[i]);
    }
}

static void rotate(float *out, const gander_format *format, const float *x, bool weights)
{
    const source_row row = {x, .gains = format->gains, .count = format->inputs, .divides = weights};
    for (size_t at = 0; at < format->depth; at += format->scale_width) {
        group g;
        load_group(&g, &row, format, at);
        memcpy(out + at, g.values, g.count * sizeof(float));
    }
}

void PER_ISA(gander_fill_pack)(gander_kernels *kernels)
{
    kernels->row_bytes = packed_row_bytes;
    kernels->pack_row = pack_row;
    kernels->layer_norm = layer_norm;
    kernels->rotate = rotate;
}
