/* The operands of large products, and the other uses of a matrix's rows. */
#include "gpu/kernels/functions.h"
#include "gpu/kernels/spans.h"

typedef struct {
    float mean, factor;
} statistics;

/* In one pass. Measuring from the first value keeps a large mean from cancelling the variance. */
static inline statistics measure_row(const pack_job *job, const void *row)
{
    const unsigned size = (unsigned)job->format.inputs;
    const float origin = job->norm.bias ? load_value(row, job->in.type, 0) : 0;
    float sum = 0, squares = 0;
    for (unsigned at = LANE_VALUES * thread_index(); at < size;
         at += LANE_VALUES * thread_count()) {
        const piece x = load_piece(row, job->in.type, (span){at, 0}, size);
        EACH(i, LANE_VALUES)
        {
            const float offset = at + i < size ? x.x[i] - origin : 0;
            sum += offset;
            squares = fmaf(offset, offset, squares);
        }
    }
    float *room = (float *)shared_memory();
    const float shift = job->norm.bias ? block_sum(room, sum) / (float)size : 0;
    const float variance = fmaxf(block_sum(room, squares) / (float)size - shift * shift, 0);
    return (statistics){origin + shift, 1 / sqrtf(variance + job->norm.epsilon)};
}

static inline piece normed(piece x, const pack_job *job, span s, statistics stats)
{
    const size_t size = job->format.inputs;
    const piece weight = load_piece(job->norm.weight, GANDER_FLOAT32, s, size);
    const piece bias = load_piece(job->norm.bias, GANDER_FLOAT32, s, job->norm.bias ? size : 0);
    EACH(i, LANE_VALUES)
    x.x[i] = fmaf((x.x[i] - stats.mean) * stats.factor, weight.x[i], bias.x[i]);
    return x;
}

/* A block takes a row. */
static inline void pack(const pack_job *job)
{
    const gander_format *f = &job->format;
    const void *row = tensor_at(&job->in, block_index(), 0);
    await_inputs();
    const statistics stats = job->norm.weight ? measure_row(job, row) : (statistics){0, 1};
    for (unsigned index = team_index(); index < span_count(f); index += team_count()) {
        const span s = span_at(f, index);
        piece x = load_piece(row, job->in.type, s, f->inputs);
        if (job->norm.weight)
            x = normed(x, job, s, stats);
        if (job->activation == GANDER_GELU_TANH)
            EACH(i, LANE_VALUES)
        x.x[i] = gelu_tanh(x.x[i]);
        if (job->activation == GANDER_GELU_ERF)
            EACH(i, LANE_VALUES)
        x.x[i] = gelu_erf(x.x[i]);
        if (f->rotated)
            x = mix_blocks(
                hadamard(times(times(x, load_factors(f->gains, s, f->depth)), rotation_signs())),
                s);
        store_piece(tensor_at(&job->out, block_index(), 0), job->out.type, s, job->width, x);
    }
}

KERNEL(pack_rows, pack_job, ROW_THREADS, 48, pack(job))

static inline piece weights_of(const gpu_matrix *m, size_t output, span s)
{
    const gander_type type = m->format.type;
    const four_words w = load_weights(m, output, s, type);
    const float scale = type == GANDER_TYPE_BF16 ? 1
                        : s.at < m->format.depth ? scales_of(m, s.at)[output]
                                                 : 0;
    piece p;
    EACH(i, LANE_VALUES)
    p.x[i] = weight_of(w, i, type) * scale;
    return p;
}

/* To bf16, still rotated. A thread takes one piece. */
static inline void unpack(const matrix_job *job)
{
    const unsigned depth = (unsigned)job->matrix.format.depth;
    unsigned output = (unsigned)grid_thread();
    const span s = {take_axis(&output, depth / LANE_VALUES) * LANE_VALUES, 0};
    const bool real = output < job->outputs.count;
    const piece p = weights_of(&job->matrix, job->outputs.first + (real ? output : 0), s);
    four_words pairs;
    EACH(i, 4)
    pairs.x[i] = bf16_pair(p.x[2 * i], p.x[2 * i + 1]);
    await_inputs();
    if (real)
        *(four_words *)((uint16_t *)job->other + (size_t)output * depth + s.at) = pairs;
}

KERNEL(unpack_weights, matrix_job, ROW_THREADS, 32, unpack(job))

/* From the panels of kernels/layout.h. A block takes one. */
static inline void rearrange(const matrix_job *job)
{
    const gander_format *f = &job->matrix.format;
    const unsigned words = (unsigned)(format_panel_bytes(f) / STEP_BYTES);
    const unsigned steps = (unsigned)(format_value_bytes(f) / STEP_BYTES);
    const unsigned group_steps = format_scales(f) ? (unsigned)(f->scale_width / STEP_BYTES) : steps;
    const uint32_t *panel = (const uint32_t *)job->other + (size_t)block_index() * words;
    await_inputs();
    for (unsigned word = thread_index(); word < words; word += thread_count()) {
        unsigned group = word;
        const size_t output =
            job->outputs.first + block_index() * PANEL_COLUMNS + take_axis(&group, PANEL_COLUMNS);
        const unsigned within = take_axis(&group, group_steps + 1),
                       step = group * group_steps + within;
        if (within < group_steps && step < steps)
            ((uint32_t *)job->matrix.values)[output * steps + step] = panel[word];
        else
            scales_of(&job->matrix, group * (unsigned)f->scale_width)[output] =
                float_from_bits(panel[word]);
    }
}

KERNEL(place_weights, matrix_job, ROW_THREADS, 32, rearrange(job))

/* A block takes a row. */
static inline void look_up(const embed_job *job)
{
    const gander_format *f = &job->table.format;
    const float *given = job->embeddings ? job->embeddings[block_index()] : NULL;
    for (unsigned index = team_index(); index < span_count(f); index += team_count()) {
        const span s = span_at(f, index);
        piece x = given ? load_piece(given, GANDER_FLOAT32, s, f->inputs)
                        : weights_of(&job->table, (size_t)job->tokens[block_index()], s);
        if (f->rotated && !given)
            x = times(hadamard(mix_blocks(x, s)), rotation_signs());
        await_inputs();
        store_piece(tensor_at(&job->out, block_index(), 0), job->out.type, s, f->inputs, x);
    }
}

KERNEL(embed, embed_job, MATVEC_ROW_THREADS, 64, look_up(job))
