#include "models/compensation.h"

#include <math.h>
#include <string.h>

#include "base/sums.h"

#define WIDEST_SPAN ((size_t)512) /* twice this is slower, and no better from so few samples */
#define CHUNK_ROWS ((size_t)256)
#define DAMPING 0.2f /* of the mean moment; less fits the samples, and not other text */

/* A panel's weights with as much again to spare, then two rows. */
static size_t room_floats(const gander_compensation *c)
{
    return (2 * PANEL_COLUMNS + 2) * c->matrix->format.depth;
}

bool gander_compensation_start(gander_compensation *c, const gander_cpu *cpu,
                               const gander_matrix *matrix, const gander_linear_op *samples)
{
    const gander_format *f = &matrix->format;
    const size_t span = round_up(div_up(f->depth, div_up(f->depth, WIDEST_SPAN)), f->scale_width);
    *c = (gander_compensation){cpu, matrix, samples, span, f->depth + CACHE_LINE / sizeof(float)};
    const size_t floats =
        (span + CHUNK_ROWS) * c->stride + gander_pool_size(cpu->pool) * room_floats(c);
    if (!gander_region_reserve(&c->memory, floats * sizeof(float)))
        return false;
    c->feedback = (float *)c->memory.data;
    c->chunk = c->feedback + span * c->stride;
    c->rooms = c->chunk + CHUNK_ROWS * c->stride;
    return true;
}

static gander_triangle span_triangle(const gander_compensation *c, size_t first)
{
    return (gander_triangle){c->feedback + first,
                             min_size(c->span, c->matrix->format.depth - first), c->stride};
}

/* A sample counts by its length, not its square, or the few huge ones would hide the rest. One that
 * is not finite counts for nothing. */
static void read_sample(float *x, const gander_compensation *c, size_t row)
{
    const size_t inputs = c->matrix->format.inputs;
    c->cpu->kernels.layer_norm(x, row_at(c->samples->in, row), inputs, c->samples->norm);
    const double squares = dot_in_double(x, x, inputs);
    const float factor = (float)(1 / sqrt(sqrt(squares)));
    for (size_t i = 0; i < inputs; i++)
        x[i] = isnormal(factor) ? x[i] * factor : 0;
}

void gander_compensation_weigh(float *squares, const gander_compensation *c)
{
    for (size_t row = 0; row < c->samples->rows; row++) {
        read_sample(c->rooms, c, row);
        for (size_t i = 0; i < c->matrix->format.inputs; i++)
            squares[i] += c->rooms[i] * c->rooms[i];
    }
}

static size_t chunk_rows(const gander_compensation *c)
{
    return min_size(CHUNK_ROWS, c->samples->rows - c->first_row);
}

static void rotate_samples(void *job, gander_range rows, size_t thread)
{
    const gander_compensation *c = job;
    float *x = c->rooms + thread * room_floats(c);
    for (size_t row = rows.first; row < range_end(rows); row++) {
        read_sample(x, c, c->first_row + row);
        c->cpu->kernels.rotate(c->chunk + row * c->stride, &c->matrix->format, x, false);
    }
}

static void add_moments(void *job, gander_range bands, size_t thread)
{
    (void)thread;
    const gander_compensation *c = job;
    for (size_t band = bands.first; band < range_end(bands); band++) {
        const size_t first = band * TRIANGLE_BAND / c->span * c->span;
        c->cpu->kernels.add_moments(span_triangle(c, first), band - first / TRIANGLE_BAND,
                                    c->chunk + first, chunk_rows(c));
    }
}

static void find_feedback(void *job, gander_range spans, size_t thread)
{
    (void)thread;
    const gander_compensation *c = job;
    for (size_t span = spans.first; span < range_end(spans); span++)
        c->cpu->kernels.find_feedback(span_triangle(c, span * c->span), DAMPING);
}

void gander_compensation_learn(gander_compensation *c)
{
    const size_t depth = c->matrix->format.depth;
    for (c->first_row = 0; c->first_row < c->samples->rows; c->first_row += CHUNK_ROWS) {
        gander_pool_run(c->cpu->pool, rotate_samples, c, chunk_rows(c));
        gander_pool_run(c->cpu->pool, add_moments, c, depth / TRIANGLE_BAND);
    }
    gander_pool_run(c->cpu->pool, find_feedback, c, div_up(depth, c->span));
}

void gander_compensation_pack(const gander_compensation *c, size_t panel,
                              gander_output_reader *read, void *user, size_t thread)
{
    const gander_format *f = &c->matrix->format;
    float *weights = c->rooms + thread * room_floats(c);
    float *values = weights + 2 * PANEL_COLUMNS * f->depth, *rotated = values + f->depth;
    for (size_t column = 0; column < PANEL_COLUMNS; column++) {
        if (!read(user, values, panel * PANEL_COLUMNS + column))
            memset(values, 0, f->inputs * sizeof(float));
        c->cpu->kernels.rotate(rotated, f, values, true);
        for (size_t i = 0; i < f->depth; i++)
            weights[i * PANEL_COLUMNS + column] = rotated[i];
    }
    /* From the last, since each span overwrites the one after it. */
    for (size_t end = f->depth, first; end; end = first) {
        first = (end - 1) / c->span * c->span;
        c->cpu->kernels.pack_compensated(c->matrix, panel, first, weights + first * PANEL_COLUMNS,
                                         span_triangle(c, first));
    }
}
