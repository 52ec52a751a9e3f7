/* Packing for products with blocks: the rows, and the weights. */
#include "kernels/blocks.h"
#include "kernels/groups.h"

#define RUN_VECTORS (CODE_RUN / VF_LANES)
/* Of the eight values behind a short sum, less what rounding may add. */
#define MOST_MAGNITUDES ((float)(INT16_MAX / INT8_MAX) - 4)

/* ---- Rows ---- */

static ALWAYS_INLINE float run_scale(const vf *x, gander_coding coding)
{
    vf most = vf_splat(FLT_MIN * Q8_LIMIT);
    UNROLL
    for (size_t v = 0; v < RUN_VECTORS; v++)
        most = vf_max(most, vf_abs(x[v]));
#if VI_SHORT_SUMS
    for (size_t v = 0; coding.curved && v < RUN_VECTORS; v += 2) {
        const vf pairs = vf_max(vf_abs(vf_pair_sums(x[v])), vf_abs(vf_pair_sums(x[v + 1])));
        const vf magnitudes = vf_short_sums(vf_abs(x[v]) + vf_abs(x[v + 1]));
        most = vf_max(most, vf_max(pairs, magnitudes * (Q8_LIMIT / MOST_MAGNITUDES)));
    }
#else
    (void)coding;
#endif
    return vf_largest(most) * (1 / Q8_LIMIT);
}

static ALWAYS_INLINE uint32_t correction(vf sums, float sum, gander_coding coding)
{
    const float factor = (float)((VI_SIGNED_BYTES ? 128 : 0) - coding_zero(coding));
#if VI_SHORT_SUMS
    (void)sum;
    return vf_to_shorts(vf_short_sums(sums) * factor);
#else
    (void)sums;
    return isfinite(sum) ? (uint32_t)(int32_t)(sum * factor) : 0;
#endif
}

/* A run on its way to being packed. */
typedef struct {
    vf x[RUN_VECTORS], parts[RUN_SPANS];
    float scale, inverse;
} open_run;

static ALWAYS_INLINE void round_run(block_run *run, open_run *o)
{
    o->parts[0] = o->parts[1] = vf_splat(0);
    UNROLL
    for (size_t v = 0; v < RUN_VECTORS; v++) {
        const vf rounded = vf_round(o->x[v] * o->inverse);
        vf_store_i8(run->values + v * VF_LANES, rounded);
        o->parts[v * RUN_SPANS / RUN_VECTORS] += rounded;
    }
}

static ALWAYS_INLINE void close_run(block_run *run, const open_run *o, gander_coding coding)
{
    const bool whole = coding_stretch(coding) == CODE_RUN;
    float total = 0;
    for (size_t i = 0; i < (whole ? 1 : RUN_SPANS); i++) {
        const vf part = whole ? o->parts[0] + o->parts[1] : o->parts[i];
        const float sum = vf_sum(part);
        run->corrections[i] = correction(part, sum, coding);
        run->sums[i] = sum * o->scale;
        total += sum;
    }
    /* Zeroes get no scale, since a subnormal product is slow. */
    run->scale = !isfinite(total) ? NAN : o->scale > 2 * FLT_MIN ? o->scale : 0;
}

/* Each stage of a run waits long on the last, so several runs go through them together. */
void PER_ISA(gander_pack_block_row)(uint8_t *out, const gander_format *format, const float *x,
                                    gander_norm norm, gander_activation activation)
{
    const gander_coding coding = format->coding;
    source_row row = normed_row(x, format->inputs, norm);
    row.activation = activation;
    open_run open[2 * MAX_SCALE_WIDTH / CODE_RUN];
    for (size_t at = 0; at < format->depth;) {
        block_run *runs = (block_run *)out + at / CODE_RUN;
        size_t count = 0;
        for (; count < COUNT_OF(open) && at < format->depth; at += ROTATION_BLOCK) {
            vf block[BLOCK_VECTORS];
            load_block(block, &row, at);
            UNROLL
            for (size_t v = 0; v < BLOCK_VECTORS; v += RUN_VECTORS, count++) {
                memcpy(open[count].x, block + v, sizeof open->x);
                open[count].scale = run_scale(block + v, coding);
                open[count].inverse = 1 / open[count].scale;
            }
        }
        for (size_t i = 0; i < count; i++)
            round_run(runs + i, open + i);
        for (size_t i = 0; i < count; i++)
            close_run(runs + i, open + i, coding);
    }
}

/* ---- Weights ---- */

/* A bf16 that the largest of the values is at most 127 times. */
static uint16_t unit_for(const float *values, size_t count)
{
    float most = 0;
    for (size_t i = 0; i < count; i++)
        most = fmaxf(most, fabsf(values[i]));
    return most >= 0x1p-90f ? (uint16_t)((float_to_bits(most / Q8_LIMIT) >> 16) + 1) : 0;
}

static uint8_t multiple_of(float value, uint16_t unit)
{
    return unit ? (uint8_t)(int8_t)rintf(value / float_from_bf16(unit)) : 0;
}

static void put_factors(uint8_t *word, float scale, float offset, const uint16_t *units)
{
    uint16_t rounded[VF_LANES];
    if (units) {
        word[0] = multiple_of(scale, units[0]);
        word[1] = multiple_of(offset, units[1]);
    } else {
        vf_store_fp16(rounded, vf_splat(scale));
        memcpy(word, rounded, sizeof *rounded);
    }
}

static void put_run_codes(uint8_t *column, const uint8_t *codes, gander_coding coding)
{
    const size_t low = low_bits(coding), per_word = 8 / low;
    uint32_t words[CODE_STEPS] = {0};
    for (size_t step = 0; step < CODE_STEPS; step++) {
        const uint32_t four = load_u32(codes + step * STEP_BYTES);
        words[step / per_word] |= (four & EACH_BYTE * ((1U << low) - 1)) << step % per_word * low;
        words[low] |= (four >> low & EACH_BYTE) << step;
    }
    for (size_t word = 0; word < coding.bits; word++)
        memcpy(column + word * PANEL_STEP_BYTES, &words[word], STEP_BYTES);
}

static void pack_blocks(const gander_matrix *m, size_t output, const uint8_t *codes,
                        const float *scales, const float *offsets)
{
    const gander_format *f = &m->format;
    const gander_coding coding = f->coding;
    const size_t column = output % PANEL_COLUMNS;
    uint8_t *at = column_of(m, output - column);
    uint16_t units[2] = {0};
    for (size_t first = 0, span = 0; first < f->inputs; first += CODE_RUN) {
        if (coding.shifted && first % f->scale_width == 0) {
            const size_t spans = min_size(f->scale_width, f->inputs - first) / coding.span;
            units[0] = unit_for(scales + span, spans);
            units[1] = unit_for(offsets + span, spans);
            memcpy(at + column * STEP_BYTES, units, sizeof units);
            at += PANEL_STEP_BYTES;
        }
        for (; span * coding.span < first + CODE_RUN; span++, at += SPAN_WORDS_BYTES)
            put_factors(at + column * sizeof(uint16_t), scales[span], offsets[span],
                        coding.shifted ? units : NULL);
        put_run_codes(at + column * STEP_BYTES, codes + first, coding);
        at += coding.bits * PANEL_STEP_BYTES;
    }
}

void PER_ISA(gander_fill_blocks)(gander_kernels *kernels) { kernels->pack_blocks = pack_blocks; }
