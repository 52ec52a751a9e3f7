/* Floats to the packed rows that products take, and back. */
#include <float.h>

#include "kernels/fill.h"

#define BLOCK_VECTORS (ROTATION_BLOCK / VF_LANES)
#define Q8_LIMIT 127.0f

/* Fixed random signs, so that no regular pattern lands on a single output of the transform.
 * An eighth makes the rotation of 64 values keep their length. */
#define P 0.125f
#define N (-0.125f)
static const float signs[ROTATION_BLOCK] = {
    P, N, N, P, P, P, N, P, N, N, N, P, N, P, P, N, P, P, N, N, N, N, P, N, P, N, P, P, P, N, P, P,
    N, P, N, N, P, N, N, N, P, P, P, P, N, N, P, N, N, P, P, N, P, N, N, P, N, N, P, P, N, P, N, P,
};
#undef P
#undef N

static ALWAYS_INLINE void hadamard(vf block[BLOCK_VECTORS])
{
    UNROLL
    for (size_t v = 0; v < BLOCK_VECTORS; v++)
        block[v] = vf_butterflies(block[v]);
    for (size_t reach = 1; reach < BLOCK_VECTORS; reach *= 2) {
        UNROLL
        for (size_t v = 0; v < BLOCK_VECTORS; v++) {
            if (v & reach)
                continue;
            vf low = block[v], high = block[v + reach];
            block[v] = low + high;
            block[v + reach] = low - high;
        }
    }
}

typedef struct {
    const float *x, *weight;
    size_t count;
    float factor;
} normed_row;

/* Zero past the end of the row. */
static ALWAYS_INLINE vf load_normed(const normed_row *row, size_t at)
{
    if (at + VF_LANES <= row->count) {
        vf x = vf_load(row->x + at);
        return row->weight ? x * row->factor * vf_load(row->weight + at) : x;
    }
    if (at >= row->count)
        return vf_splat(0);
    vf x = vf_load_n(row->x + at, row->count - at);
    return row->weight ? x * row->factor * vf_load_n(row->weight + at, row->count - at) : x;
}

static gander_group pack_group(uint8_t *codes, const normed_row *row, gander_range range,
                               bool rotated)
{
    vf values[MAX_SCALE_WIDTH / VF_LANES], peak = vf_splat(FLT_MIN * Q8_LIMIT);
    for (size_t at = 0; at < range.count; at += ROTATION_BLOCK) {
        vf block[BLOCK_VECTORS];
        UNROLL
        for (size_t v = 0; v < BLOCK_VECTORS; v++)
            block[v] = load_normed(row, range.first + at + v * VF_LANES);
        if (rotated) {
            UNROLL
            for (size_t v = 0; v < BLOCK_VECTORS; v++)
                block[v] *= vf_load(signs + v * VF_LANES);
            hadamard(block);
        }
        UNROLL
        for (size_t v = 0; v < BLOCK_VECTORS; v++) {
            values[at / VF_LANES + v] = block[v];
            peak = vf_max(peak, vf_max(block[v], -block[v]));
        }
    }

    float scale = vf_largest(peak) / Q8_LIMIT, inverse = 1 / scale;
    vf sums = vf_splat(0);
    for (size_t at = 0; at < range.count; at += VF_LANES) {
        vf rounded = vf_round(values[at / VF_LANES] * inverse);
        vf_store_i8(codes + at, rounded);
        sums += rounded;
    }
    float sum = vf_sum(sums);
    if (!isfinite(sum))
        return (gander_group){NAN, 0};
    return (gander_group){scale > FLT_MIN ? scale : 0, -128 * (int32_t)sum};
}

static void pack_row(uint8_t *out, const gander_format *format, const float *x, gander_norm norm)
{
    normed_row row = {x, norm.weight, format->inputs, 1};
    if (norm.weight)
        row.factor = inverse_rms(x, format->inputs, norm.epsilon);
    if (format->type == GANDER_TYPE_BF16) {
        for (size_t at = 0; at < format->depth; at += VF_LANES)
            vf_store_bf16((uint16_t *)out + at, load_normed(&row, at));
        return;
    }
    gander_group *group = (gander_group *)(out + format->depth);
    for (size_t at = 0; at < format->depth; at += format->scale_width) {
        gander_range range = {at, min_size(format->scale_width, format->depth - at)};
        *group++ = pack_group(out + at, &row, range, format->rotated);
    }
}

static void unpack_row(float *x, const gander_format *format, const uint8_t *row)
{
    if (format->type == GANDER_TYPE_BF16) {
        for (size_t i = 0; i < format->depth; i++)
            x[i] = float_from_bf16(((const uint16_t *)row)[i]);
        return;
    }
    const gander_group *groups = (const gander_group *)(row + format->depth);
    for (size_t at = 0; at < format->depth; at += ROTATION_BLOCK) {
        float scale = groups[at / format->scale_width].scale;
        for (size_t i = at; i < at + ROTATION_BLOCK; i++)
            x[i] = (float)((const int8_t *)row)[i] * scale;
        if (!format->rotated)
            continue;
        vf block[BLOCK_VECTORS];
        memcpy(block, x + at, sizeof block);
        hadamard(block);
        for (size_t v = 0; v < BLOCK_VECTORS; v++)
            vf_store(x + at + v * VF_LANES, block[v] * vf_load(signs + v * VF_LANES));
    }
}

void PER_ISA(gander_fill_pack)(gander_kernels *kernels)
{
    kernels->pack_row = pack_row;
    kernels->unpack_row = unpack_row;
}
