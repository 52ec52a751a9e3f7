/* Products of a few rows, which wait on memory. A block makes MATVEC_COLUMNS outputs, and each of
 * its teams takes spans of their depth. The weights are in registers before the input is ready.
 *
 * Activations meet bf16 weights in fp32, and q8 weights in 16 bits with a scale for each lane. A
 * result's bits do not depend on the other rows. */
#include "gpu/kernels/functions.h"
#include "gpu/kernels/spans.h"

#define PARTIALS (MATVEC_COLUMNS + 1)
#define HALF (MATVEC_COLUMNS / 2)

#define LARGEST_CODE 32767
#define ROUNDER 0x1.8p23f /* adding it leaves an integer in a float's low bits */

/* The first output of one half of the block's. For SwiGLU, they are 8 gates and their ups. */
static inline unsigned half_start(const matvec_job *job, unsigned half)
{
    const unsigned block = block_index();
    return (job->epilogue == GANDER_SWIGLU ? block / 2 * 4 + block % 2 + 2 * half
                                           : 2 * block + half) *
           HALF;
}

/* Each step halves both the columns that a lane holds and the lanes that share one. Lanes 2c and
 * 2c + 1 end with the sum of column c. */
static inline float sum_columns(float *sums)
{
    EACH (stage, 4) {
        const unsigned kept = HALF >> stage;
        const bool upper = team_lane() & 2 * kept;
        EACH (c, HALF) {
            const float low = sums[c], high = sums[c + kept];
            if (c < kept)
                sums[c] = (upper ? high : low) + lane_swap(upper ? low : high, 2 * kept);
        }
    }
    return sums[0] + lane_swap(sums[0], 1);
}

typedef struct {
    four_words weights[MATVEC_COLUMNS];
    quad scales[MATVEC_COLUMNS / 4];
    piece factors;
    span place;
} held;

static inline void hold(held *h, const matvec_job *job, unsigned index, const gander_type type)
{
    const gpu_matrix *m = &job->matrix;
    const gander_format *f = &m->format;
    const span s = h->place = span_at(f, index);
    const unsigned row_bytes = (unsigned)f->depth * (type == GANDER_TYPE_BF16 ? 2 : 1);
    EACH (half, 2) {
        const uint8_t *first = weights_at(m, half_start(job, half), s, type);
        EACH (c, HALF)
            h->weights[half * HALF + c] = load_weights(first + (size_t)c * row_bytes, type);
    }
    h->factors = load_factors(job->norm.weight, s.at, f->inputs);
    if (type == GANDER_TYPE_BF16)
        return;
    const float *scales = scales_of(m, nearest(f, s));
    EACH (c, MATVEC_COLUMNS / 4)
        h->scales[c] = *(const quad *)(scales + half_start(job, c / 2) + c % 2 * 4);
    h->factors = times(times(h->factors, load_factors(f->gains, s.at, f->depth)), rotation_signs());
}

/* `spoiled` is 0, or NaN if the input is not finite. */
static inline void multiply_bytes(float *sums, const held *h, piece x, bool active, float spoiled)
{
    float peak = 0x1p-100f;
    EACH (i, LANE_VALUES)
        peak = fmaxf(peak, fabsf(x.x[i]));
    const float inverse = fast_inverse(peak) * LARGEST_CODE,
                unit = (active ? peak * (1.0f / LARGEST_CODE) : 0) + spoiled;
    uint32_t pairs[4];
    EACH (i, 4)
        pairs[i] = (float_to_bits(fmaf(x.x[2 * i], inverse, ROUNDER)) & 0xffff) |
                   float_to_bits(fmaf(x.x[2 * i + 1], inverse, ROUNDER)) << 16;
    const int32_t offsets =
        -dot_bytes(dot_bytes(0, 0x80808080, pairs[0], pairs[1]), 0x80808080, pairs[2], pairs[3]);
    EACH (c, MATVEC_COLUMNS) {
        const int32_t half = dot_bytes(offsets, h->weights[c].x[0], pairs[0], pairs[1]);
        sums[c] = (float)dot_bytes(half, h->weights[c].x[1], pairs[2], pairs[3]) * unit *
                  h->scales[c / 4].x[c % 4];
    }
}

static inline void multiply_row(float *partials, const held *h, const matvec_job *job, piece x,
                                const gander_type type)
{
    float squares = 0, sums[MATVEC_COLUMNS];
    EACH (i, LANE_VALUES)
        squares = fmaf(x.x[i], x.x[i], squares);
    x = times(x, h->factors);
    if (type == GANDER_TYPE_Q8)
        multiply_bytes(sums, h, mix_blocks(hadamard(x), h->place),
                       h->place.at < (unsigned)job->matrix.format.depth, 0 * squares);
    EACH (c, type == GANDER_TYPE_BF16 ? MATVEC_COLUMNS : 0) {
        sums[c] = 0;
        EACH (i, LANE_VALUES)
            sums[c] = fmaf(weight_of(h->weights[c], i, type), x.x[i], sums[c]);
    }
    const float sum = sum_columns(sums);
    squares = team_sum(squares);
    if (team_lane() % 2 == 0 || team_lane() == 1)
        partials[team_lane() == 1 ? MATVEC_COLUMNS : team_lane() / 2] =
            team_lane() == 1 ? squares : sum;
}

/* A lane takes one of a row's PARTIALS, and adds its spans in order. */
static inline void finish_row(float *out, bool writes, float before, const float *partials,
                              const matvec_job *job)
{
    const unsigned lane = least(team_lane(), MATVEC_COLUMNS);
    float sum = 0;
    ROLLED
    for (unsigned first = 0; first < job->spans; first += 4)
        EACH (i, 4)
            sum += first + i < job->spans ? partials[(first + i) * PARTIALS + lane] : 0;
    const float mean_square = team_read(sum, MATVEC_COLUMNS) * job->input_share;
    sum *= job->norm.weight ? fast_rsqrt(mean_square + job->norm.epsilon) : 1;
    const float up = lane_swap(sum, HALF);
    if (writes)
        *out = job->epilogue == GANDER_SWIGLU ? silu(sum) * up : before + sum;
}

static inline void multiply(const matvec_job *job, const gander_type type, unsigned rows)
{
    const unsigned columns = job->epilogue == GANDER_SWIGLU ? HALF : MATVEC_COLUMNS,
                   stride = job->spans * PARTIALS;
    const bool writes = team_lane() < columns, adds = writes && job->epilogue == GANDER_ADD;
    float *partials = (float *)shared_memory(), before = 0;
    float *out = (float *)plain_at(&job->out, team_index(), 0, GANDER_FLOAT32) +
                 block_index() * columns + team_lane();
    ROLLED
    for (unsigned index = team_index(); index < job->spans; index += team_count()) {
        held h;
        hold(&h, job, index, type);
        await_inputs();
        const float *in = (const float *)job->in.data;
        piece next = load_piece(in, GANDER_FLOAT32, h.place.at, job->matrix.format.inputs, true);
        before = adds && team_index() < rows ? *out : 0;
        ROLLED
        for (unsigned row = 0; row < rows; row++) {
            const piece x = next;
            if (row + 1 < rows)
                next = load_piece(in += job->in.row_stride, GANDER_FLOAT32, h.place.at,
                                  job->matrix.format.inputs, true);
            multiply_row(partials + row * stride + index * PARTIALS, &h, job, x, type);
        }
    }
    block_sync();
    for (unsigned row = team_index(); row < rows;
         row += team_count(), out += team_count() * job->out.row_stride)
        finish_row(out, writes, row == team_index() || !adds ? before : *out,
                   partials + row * stride, job);
}

KERNEL(matvec_q8_row, matvec_job, MATVEC_THREADS, 96, multiply(job, GANDER_TYPE_Q8, 1))
KERNEL(matvec_q8_rows, matvec_job, MATVEC_THREADS, 128, multiply(job, GANDER_TYPE_Q8, job->rows))
KERNEL(matvec_bf16_row, matvec_job, MATVEC_THREADS, 128, multiply(job, GANDER_TYPE_BF16, 1))
KERNEL(matvec_bf16_rows, matvec_job, MATVEC_THREADS, 128,
       multiply(job, GANDER_TYPE_BF16, job->rows))
