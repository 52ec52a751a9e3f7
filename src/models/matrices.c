/* The loader's matrices: their formats, and filling them. */
#include <math.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/sums.h"
#include "models/compensation.h"
#include "models/stack.h"

#define BALANCE_ROWS ((size_t)509) /* a prime, so that the sample falls on no pattern of heads */
#define MAX_GAIN 4.0
#define COARSE_SOURCE_BITS 7           /* a table of fewer hides the error of a rest in q5 */
#define BURST_BYTES ((size_t)16 << 20) /* of a matrix, between evictions and progress reports */

typedef struct {
    gander_stack_reader rows;
    gander_matrix matrix, rest;
    float *gains, *errors;
    gander_compensation compensation;
    size_t first_panel;
    gander_region scratch; /* [threads][2][depth] floats */
} matrix_job;

/* ---- Filling ---- */

static double mean_of(const float *x, size_t count)
{
    double mean = 0;
    for (size_t i = 0; i < count; i++)
        mean += x[i] / (double)count;
    return mean;
}

/* Rounding costs least when an input's size is split evenly between its weights and itself, so a
 * gain is the square root of a column's length over the input's. A sample of rows gives the first
 * well enough. Calibration gives the second, which counts only in part since other text differs. */
static void balance(matrix_job *job)
{
    const gander_format *f = &job->matrix.format;
    const size_t samples = min_size(job->matrix.outputs, BALANCE_ROWS);
    float *values = (float *)job->scratch.data, *squares = values + f->depth, *gains = job->gains;
    for (size_t sample = 0; sample < samples; sample++)
        if (gander_stack_read(&job->rows, values,
                              share_of(job->matrix.outputs, samples, sample).first))
            for (size_t i = 0; i < f->inputs; i++)
                gains[i] += values[i] * values[i];
    if (job->rows.loader->samples)
        gander_compensation_weigh(squares, &job->compensation);
    const double mean = mean_of(gains, f->inputs), typical = mean_of(squares, f->inputs);
    for (size_t i = 0; i < f->depth; i++) {
        const double size = typical > 0 ? sqrt(squares[i] / typical) : 1;
        gains[i] = (float)fmin(fmax(sqrt(sqrt(gains[i] / mean / size)), 1 / MAX_GAIN), MAX_GAIN);
    }
}

/* Packs what the coarse matrix leaves of a table's row, and notes its size. */
static void pack_rest(const matrix_job *job, size_t output, const float *values, float *rest)
{
    const gander_kernels *kernels = &job->rows.loader->filler->kernels;
    const gander_format *f = &job->matrix.format;
    kernels->unpack_weights(rest, &job->matrix, output, GANDER_STORE);
    double worst = 0;
    for (size_t first = 0; first < f->inputs; first += f->scale_width) {
        const size_t count = min_size(f->scale_width, f->inputs - first);
        for (size_t i = first; i < first + count; i++)
            rest[i] = values[i] - rest[i];
        worst = fmax(worst, dot_in_double(rest + first, rest + first, count) / (double)count);
    }
    job->errors[output] = (float)sqrt(worst);
    kernels->pack_weights(&job->rest, output, rest);
}

static void fill_panel(matrix_job *job, size_t panel, float *values)
{
    for (size_t output = panel * PANEL_COLUMNS; output < (panel + 1) * PANEL_COLUMNS; output++) {
        if (!gander_stack_read(&job->rows, values, output))
            continue;
        job->rows.loader->filler->kernels.pack_weights(&job->matrix, output, values);
        if (job->errors)
            pack_rest(job, output, values, values + job->matrix.format.depth);
    }
}

static void fill_blocks(matrix_job *job, size_t panel, float *room)
{
    const size_t depth = job->matrix.format.depth;
    float *scales = room + depth, *offsets = scales + depth / 2;
    for (size_t output = panel * PANEL_COLUMNS; output < (panel + 1) * PANEL_COLUMNS; output++)
        if (gander_stack_read_codes(&job->rows, (uint8_t *)room, scales, offsets, output))
            job->rows.loader->filler->kernels.pack_blocks(&job->matrix, output, (uint8_t *)room,
                                                          scales, offsets);
}

static void fill_panels(void *argument, gander_range panels, size_t thread)
{
    matrix_job *job = argument;
    for (size_t i = panels.first; i < range_end(panels); i++) {
        if (job->rows.loader->samples)
            gander_compensation_pack(&job->compensation, job->first_panel + i, gander_stack_read,
                                     &job->rows, thread);
        else
            (job->matrix.format.type == GANDER_TYPE_BLOCKS ? fill_blocks : fill_panel)(
                job, job->first_panel + i,
                (float *)job->scratch.data + 2 * thread * job->matrix.format.depth);
    }
}

static void fill_in_bursts(matrix_job *job)
{
    gander_loader *l = job->rows.loader;
    const size_t panels = matrix_panels(&job->matrix);
    const size_t panel_bytes = format_panel_bytes(&job->matrix.format) +
                               (job->errors ? format_panel_bytes(&job->rest.format) : 0);
    while (job->first_panel < panels && !l->status) {
        size_t burst = min_size(div_up(BURST_BYTES, panel_bytes), panels - job->first_panel);
        gander_pool_run(l->filler->pool, fill_panels, job, burst);
        job->first_panel += burst;
        if (job->rows.not_finite)
            gander_loader_refuse_values(l, job->rows.not_finite);
        gander_stack_evict(&job->rows);
        if (!l->calibrated || l->samples || job->rows.stack->experts) /* these take the time */
            l->progress(l->user, l->arena.used - (panels - job->first_panel) * panel_bytes);
    }
}

static void fill(matrix_job *job)
{
    gander_loader *l = job->rows.loader;
    const size_t floats = 2 * gander_pool_size(l->filler->pool) * job->matrix.format.depth;
    if (!gander_region_reserve(&job->scratch, floats * sizeof(float)) ||
        (l->samples &&
         !gander_compensation_start(&job->compensation, l->filler, &job->matrix, l->samples))) {
        l->status = gander_out_of_memory(l->error);
    } else {
        if (job->gains)
            balance(job);
        if (l->samples)
            gander_compensation_learn(&job->compensation);
        fill_in_bursts(job);
    }
    gander_region_release(&job->compensation.memory);
    gander_region_release(&job->scratch);
}

/* ---- Laying out ---- */

static void list_matrix(gander_loader *l, const gander_matrix *m)
{
    gander_weights *w = l->listed;
    if (gander_reserve(&w->matrices, &w->matrix_capacity, w->matrix_count + 1, sizeof *m))
        w->matrices[w->matrix_count++] = *m;
    else
        l->status = gander_out_of_memory(l->error);
}

/* A GPU has no kernels for blocks, and bf16 is asked for to have the values themselves. */
static bool keeps_blocks(const gander_loader *l, const gander_stack *stack)
{
    return l->type != GANDER_TYPE_BF16 && !l->whole_tables && !stack->exact && !stack->vocabulary;
}

static gander_format format_for(const gander_stack_reader *rows)
{
    const gander_stack *stack = rows->stack;
    const gander_type asked = rows->loader->type;
    if (rows->coding.bits && keeps_blocks(rows->loader, stack))
        return gander_format_of_blocks(rows->coding, stack->inputs);
    const gander_type type = stack->exact                                  ? GANDER_TYPE_BF16
                             : asked == GANDER_TYPE_Q4 && stack->sensitive ? GANDER_TYPE_Q5
                                                                           : asked;
    return gander_format_of(type, stack->inputs,
                            stack->vocabulary ? ROTATION_BLOCK : MAX_SCALE_WIDTH);
}

/* Each expert sees too few of calibration's rows to learn from. */
static bool is_due(const gander_loader *l, const gander_stack *stack, const gander_matrix *m)
{
    const bool learns = l->calibrated && type_is_coded(m->format.type) && !stack->experts;
    return l->samples ? learns && !l->status && l->samples->matrix->panels == m->panels
                      : loader_fills(l) && !learns;
}

gander_matrix gander_load_matrix(gander_loader *l, const gander_stack *stack)
{
    matrix_job job = {{l, stack}};
    gander_matrix *m = &job.matrix;
    gander_stack_find(&job.rows);
    *m = (gander_matrix){format_for(&job.rows), job.rows.outputs};
    if (stack->biased)
        m->bias = gander_load_bias(l, stack, matrix_panels(m) * PANEL_COLUMNS);
    if (m->format.rotated && !stack->vocabulary)
        m->format.gains = job.gains = gander_arena_take(&l->arena, m->format.depth * sizeof(float));
    m->panels = gander_arena_take(&l->arena, matrix_bytes(m));
    if (is_due(l, stack, m))
        fill(&job);
    if (l->listed && !l->status)
        list_matrix(l, m);
    free(job.rows.sources);
    return *m;
}

static bool are_coded_alike(const gander_loader *l, const char *name, const char *other)
{
    const gander_stored_tensor *first = gander_loader_peek(l, name),
                               *second = gander_loader_peek(l, other);
    if (!first || !second)
        return true;
    const gander_coding a = gander_tensor_coding(first), b = gander_tensor_coding(second);
    return a.bits == b.bits && a.curved == b.curved && a.shifted == b.shifted;
}

gander_projections gander_load_projections(gander_loader *l, const gander_stack *stack)
{
    gander_projections p = {0};
    for (size_t part = 0; part < MAX_PARTS && stack->parts[part].name; p.count++) {
        gander_stack some = {stack->inputs, .sensitive = stack->sensitive};
        size_t taken = 0;
        do
            some.parts[taken++] = stack->parts[part++];
        while (part < MAX_PARTS && stack->parts[part].name &&
               (!keeps_blocks(l, stack) ||
                are_coded_alike(l, some.parts->name, stack->parts[part].name)));
        p.matrices[p.count] = gander_load_matrix(l, &some);
        p.outputs += p.matrices[p.count].outputs;
    }
    return p;
}

gander_table gander_load_table(gander_loader *l, const char *name, size_t rows, size_t inputs)
{
    const gander_stack stack = {inputs, {{name, rows}}, .vocabulary = true};
    if (l->type == GANDER_TYPE_BF16 || l->whole_tables)
        return (gander_table){gander_load_matrix(l, &stack)};
    matrix_job job = {{l, &stack}};
    gander_stack_find(&job.rows);
    const gander_stored_tensor *stored = gander_loader_peek(l, name);
    const bool coarse = l->type == GANDER_TYPE_Q8 && stored &&
                        stored->bytes * 8 < rows * inputs * COARSE_SOURCE_BITS;
    job.matrix = (gander_matrix){gander_format_of(GANDER_TYPE_Q3, inputs, MAX_SCALE_WIDTH), rows};
    job.rest = (gander_matrix){
        gander_format_of(coarse ? GANDER_TYPE_Q5 : l->type, inputs, MAX_SCALE_WIDTH), rows};
    job.errors = gander_arena_take(&l->arena, round_up(rows, PANEL_COLUMNS) * sizeof(float));
    job.matrix.panels = gander_arena_take(&l->arena, matrix_bytes(&job.matrix));
    job.rest.panels = gander_arena_take(&l->arena, matrix_bytes(&job.rest));
    if (loader_fills(l))
        fill(&job);
    free(job.rows.sources);
    return (gander_table){job.matrix, job.rest, job.errors};
}
