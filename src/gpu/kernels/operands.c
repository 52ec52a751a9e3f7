/* The operands of large products, and the other uses of a matrix's rows. */
#include "gpu/kernels/functions.h"
#include "gpu/kernels/spans.h"

typedef struct {
    float mean, factor;
} statistics;

/* In one pass. Measuring from the first value keeps a large mean from cancelling the variance. */
static inline statistics measure_row(const pack_job *job, const void *row, piece x,
                                     gander_dtype type, const bool plain)
{
    const gander_format *f = &job->format;
    const float origin = job->norm.bias ? load_value(row, type, 0) : 0,
                share = fast_inverse((float)f->inputs);
    float sum = 0, squares = 0;
    for (unsigned index = team_index(); index * span_of(f) < (unsigned)f->depth;
         index += team_count()) {
        const unsigned at = span_at(f, index).at;
        if (index != team_index())
            x = load_piece(row, type, at, f->inputs, plain);
        EACH (i, LANE_VALUES) {
            const float offset = at + (plain ? 0 : i) < (unsigned)f->inputs ? x.x[i] - origin : 0;
            sum += offset;
            squares = fmaf(offset, offset, squares);
        }
    }
    /* Odd lanes gather the squares, and even ones the sum. */
    float *room = (float *)shared_memory();
    const bool odd = team_lane() % 2;
    const float own = lanes_sum((odd ? squares : sum) + lane_swap(odd ? sum : squares, 1), 2, TEAM);
    if (team_lane() < 2)
        room[2 * team_index() + team_lane()] = own;
    block_sync();
    const float mean =
        share * lanes_sum(team_lane() < 2 * team_count() ? room[team_lane()] : 0, 2, TEAM);
    const float shift = job->norm.bias ? team_read(mean, 0) : 0;
    return (statistics){origin + shift, fast_rsqrt(fmaxf(team_read(mean, 1) - shift * shift, 0) +
                                                   job->norm.epsilon)};
}

static inline piece activated(piece x, gander_activation activation)
{
    if (activation == GANDER_GELU_TANH)
        EACH (i, LANE_VALUES)
            x.x[i] = gelu_tanh(x.x[i]);
    if (activation == GANDER_GELU_ERF)
        EACH (i, LANE_VALUES)
            x.x[i] = gelu_erf(x.x[i]);
    return x;
}

/* A block takes a row. */
static inline void pack(const pack_job *job, gander_dtype type, const bool plain)
{
    const gander_format *f = &job->format;
    const gander_norm *norm = &job->norm;
    const void *row = plain_at(&job->in, block_index(), 0, type);
    statistics stats = {0, 1};
    ROLLED
    for (unsigned index = team_index(); index * span_of(f) < (unsigned)f->depth;
         index += team_count()) {
        const span s = span_at(f, index);
        const piece weight =
            load_piece(norm->weight, GANDER_FLOAT32, s.at, norm->weight ? f->inputs : 0, plain);
        const piece bias =
            load_piece(norm->bias, GANDER_FLOAT32, s.at, norm->bias ? f->inputs : 0, plain);
        await_inputs();
        piece x = load_piece(row, type, s.at, f->inputs, plain);
        if (norm->weight && index == team_index())
            stats = measure_row(job, row, x, type, plain);
        if (norm->weight)
            EACH (i, LANE_VALUES)
                x.x[i] = fmaf((x.x[i] - stats.mean) * stats.factor, weight.x[i], bias.x[i]);
        x = activated(x, job->activation);
        if (f->rotated)
            x = mix_blocks(
                hadamard(times(times(x, load_factors(f->gains, s.at, f->depth)), rotation_signs())),
                s);
        if (!plain)
            store_piece(tensor_at(&job->out, block_index(), 0), job->out.type, s.at, job->width, x);
        else if (s.at < job->width)
            *(four_words *)((uint16_t *)plain_at(&job->out, block_index(), 0, GANDER_BFLOAT16) +
                            s.at) = bf16_piece(x);
    }
}

KERNEL(pack_fp32, pack_job, MATVEC_THREADS, 64, pack(job, GANDER_FLOAT32, true))
KERNEL(pack_bf16, pack_job, MATVEC_THREADS, 64, pack(job, GANDER_BFLOAT16, true))
KERNEL(pack_any, pack_job, MATVEC_THREADS, 96, pack(job, job->in.type, false))

static inline piece weights_of(const gpu_matrix *m, size_t output, span s)
{
    const gander_type type = m->format.type;
    const four_words w = load_weights(weights_at(m, output, s, type), type);
    const float scale = s.at >= m->format.depth    ? 0
                        : type == GANDER_TYPE_BF16 ? 1
                                                   : scales_of(m, s.at)[output];
    piece p;
    EACH (i, LANE_VALUES)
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
    await_inputs();
    if (real)
        *(four_words *)((uint16_t *)job->other + (size_t)output * depth + s.at) = bf16_piece(p);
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
        piece x = given ? load_piece(given, GANDER_FLOAT32, s.at, f->inputs, false)
                        : weights_of(&job->table, (size_t)job->tokens[block_index()], s);
        if (f->rotated && !given)
            x = times(hadamard(mix_blocks(x, s)), rotation_signs());
        await_inputs();
        store_piece(tensor_at(&job->out, block_index(), 0), job->out.type, s.at, f->inputs, x);
    }
}

KERNEL(embed, embed_job, ROW_THREADS, 64, look_up(job))
