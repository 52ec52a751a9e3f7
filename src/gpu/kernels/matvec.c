/* Products of a few rows, which wait on memory. A block makes MATVEC_COLUMNS outputs, and each of
 * its teams takes spans of their depth. The weights are in registers before the input is ready.
 *
 * Activations stay in fp32. A result's bits do not depend on the other rows. */
#include "gpu/kernels/functions.h"
#include "gpu/kernels/spans.h"

#define PARTIALS (MATVEC_COLUMNS + 1)
#define HALF (MATVEC_COLUMNS / 2)

/* For SwiGLU, a block has 8 gates and their ups. */
static inline unsigned output_of(const matvec_job *job, unsigned column)
{
    const unsigned block = block_index();
    if (job->epilogue != GANDER_SWIGLU)
        return block * MATVEC_COLUMNS + column;
    return (block / 2 * 4 + block % 2 + column / HALF * 2) * HALF + column % HALF;
}

/* Each step halves both the columns that a lane holds and the lanes that share one. Lanes 2c and
 * 2c + 1 end with the sum of column c. */
static inline float sum_columns(float *sums)
{
    EACH(stage, 4)
    {
        const unsigned kept = HALF >> stage;
        const bool upper = team_lane() & 2 * kept;
        EACH(c, HALF)
        {
            const float low = sums[c], high = sums[c + kept];
            if (c < kept)
                sums[c] = (upper ? high : low) + lane_swap(upper ? low : high, 2 * kept);
        }
    }
    return sums[0] + lane_swap(sums[0], 1);
}

static inline void multiply_span(float *partials, const matvec_job *job, unsigned index,
                                 unsigned rows, const gander_type type)
{
    const gpu_matrix *m = &job->matrix;
    const gander_format *f = &m->format;
    const span s = span_at(f, index);
    four_words weights[MATVEC_COLUMNS];
    quad scales[MATVEC_COLUMNS / 4];
    EACH(c, MATVEC_COLUMNS)
    weights[c] = load_weights(m, output_of(job, c), s, type);
    piece factors = load_factors(job->norm.weight, s, f->inputs);
    if (type == GANDER_TYPE_Q8) {
        EACH(c, MATVEC_COLUMNS / 4)
        {
            scales[c] = quad_of(0);
            if (s.at < f->depth)
                scales[c] = *(const quad *)(scales_of(m, s.at) + output_of(job, 4 * c));
        }
        factors = times(times(factors, load_factors(f->gains, s, f->depth)), rotation_signs());
    }
    await_inputs();

    for (unsigned row = 0; row < rows; row++, partials += span_count(f) * PARTIALS) {
        piece x = load_piece((const float *)job->in.data + row * job->in.row_stride, GANDER_FLOAT32,
                             s, f->inputs);
        float squares = 0, sums[MATVEC_COLUMNS];
        EACH(i, LANE_VALUES)
        squares = fmaf(x.x[i], x.x[i], squares);
        x = times(x, factors);
        if (type == GANDER_TYPE_Q8)
            x = mix_blocks(hadamard(x), s);
        EACH(c, MATVEC_COLUMNS)
        {
            sums[c] = 0;
            EACH(i, LANE_VALUES)
            sums[c] = fmaf(weight_of(weights[c], i, type), x.x[i], sums[c]);
            sums[c] *= type == GANDER_TYPE_Q8 ? scales[c / 4].x[c % 4] : 1;
        }
        const float sum = sum_columns(sums);
        squares = team_sum(squares);
        if (team_lane() % 2 == 0)
            partials[team_lane() / 2] = sum;
        else if (team_lane() == 1)
            partials[MATVEC_COLUMNS] = squares;
    }
}

static inline float total_of(const float *partials, unsigned spans)
{
    float sum = 0;
    for (unsigned i = 0; i < spans; i++)
        sum += partials[i * PARTIALS];
    return sum;
}

static inline void multiply(const matvec_job *job, const gander_type type, unsigned rows)
{
    const gander_format *f = &job->matrix.format;
    const unsigned spans = span_count(f);
    const unsigned columns = job->epilogue == GANDER_SWIGLU ? HALF : MATVEC_COLUMNS;
    float *partials = (float *)shared_memory();
    for (unsigned index = team_index(); index < spans; index += team_count())
        multiply_span(partials + index * PARTIALS, job, index, rows, type);
    block_sync();

    for (unsigned i = thread_index(); i < rows * MATVEC_COLUMNS; i += thread_count()) {
        const unsigned row = i / MATVEC_COLUMNS, column = i % MATVEC_COLUMNS;
        if (column >= columns)
            continue;
        const float *own = partials + row * spans * PARTIALS;
        float *out =
            (float *)job->out.data + row * job->out.row_stride + block_index() * columns + column;
        const float before = job->epilogue == GANDER_ADD ? *out : 0;
        const float mean_square = total_of(own + MATVEC_COLUMNS, spans) / (float)f->inputs;
        const float factor = job->norm.weight ? 1 / sqrtf(mean_square + job->norm.epsilon) : 1;
        const float sum = factor * total_of(own + column, spans);
        *out = job->epilogue == GANDER_SWIGLU
                   ? silu(sum) * factor * total_of(own + HALF + column, spans)
                   : before + sum;
    }
}

/* With several rows the weights are converted once, which takes twice the registers. */
KERNEL(matvec_q8_row, matvec_job, MATVEC_ROW_THREADS, 96, multiply(job, GANDER_TYPE_Q8, 1))
KERNEL(matvec_q8_rows, matvec_job, ROW_THREADS, 128, multiply(job, GANDER_TYPE_Q8, job->rows))
KERNEL(matvec_bf16_row, matvec_job, MATVEC_ROW_THREADS, 128, multiply(job, GANDER_TYPE_BF16, 1))
KERNEL(matvec_bf16_rows, matvec_job, ROW_THREADS, 128, multiply(job, GANDER_TYPE_BF16, job->rows))
