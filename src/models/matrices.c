/* The loader's matrices: their formats, and filling them. */
#include <math.h>
#include <stdatomic.h>

#include "base/buffer.h"
#include "base/sums.h"
#include "models/compensation.h"
#include "models/loader.h"

#define BALANCE_ROWS ((size_t)509) /* a prime, so that the sample falls on no pattern of heads */
#define MAX_GAIN 4.0
#define HALF_PANEL (PANEL_COLUMNS / 2)
#define BURST_BYTES ((size_t)16 << 20) /* of a matrix, between evictions and progress reports */

typedef struct {
    gander_loader *loader;
    const gander_stack *stack;
    const gander_stored_tensor *tensors[MAX_PARTS], *scales[MAX_PARTS];
    gander_matrix matrix, rest;
    float *gains, *errors;
    gander_compensation compensation;
    size_t first_panel;
    gander_region scratch; /* [threads][2][depth] floats */
    _Atomic(const gander_stored_tensor *) not_finite;
} matrix_job;

/* ---- Reading ---- */

/* Which row of which part an output comes from. False for padding. */
static bool locate(size_t *part, size_t *row, const gander_stack *stack, size_t output)
{
    if (stack->paired) {
        *part = output / HALF_PANEL % 2;
        *row = output / PANEL_COLUMNS * HALF_PANEL + output % HALF_PANEL;
        return *row < stack->parts[*part].rows;
    }
    for (*part = 0, *row = output; *part < MAX_PARTS; *row -= stack->parts[(*part)++].rows)
        if (*row < stack->parts[*part].rows)
            return true;
    return false;
}

static bool read_output(void *argument, float *values, size_t output)
{
    matrix_job *job = argument;
    size_t part, row, inputs = job->stack->inputs;
    if (!locate(&part, &row, job->stack, output))
        return false;
    const gander_stored_tensor *tensor = job->tensors[part], *scales = job->scales[part];
    gander_range items = {(tensor ? row : output) * inputs, inputs};
    if (!gander_loader_read(values, job->loader, tensor, items, sqrtf(3 / (float)inputs))) {
        job->not_finite = tensor;
        return false;
    }
    if (scales) {
        float scale;
        gander_tensor_read(&scale, scales, (gander_range){row % tensor_items(scales), 1});
        for (size_t i = 0; i < inputs; i++)
            values[i] *= scale;
    }
    return true;
}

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
        if (read_output(job, values, share_of(job->matrix.outputs, samples, sample).first))
            for (size_t i = 0; i < f->inputs; i++)
                gains[i] += values[i] * values[i];
    if (job->loader->samples)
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
    const gander_kernels *kernels = &job->loader->filler->kernels;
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
        if (!read_output(job, values, output))
            continue;
        job->loader->filler->kernels.pack_weights(&job->matrix, output, values);
        if (job->errors)
            pack_rest(job, output, values, values + job->matrix.format.depth);
    }
}

static void fill_panels(void *argument, gander_range panels, size_t thread)
{
    matrix_job *job = argument;
    for (size_t i = panels.first; i < range_end(panels); i++) {
        if (job->loader->samples)
            gander_compensation_pack(&job->compensation, job->first_panel + i, read_output, job,
                                     thread);
        else
            fill_panel(job, job->first_panel + i,
                       (float *)job->scratch.data + 2 * thread * job->matrix.format.depth);
    }
}

static void fill_in_bursts(matrix_job *job)
{
    gander_loader *l = job->loader;
    const size_t panels = matrix_panels(&job->matrix);
    const size_t panel_bytes = format_panel_bytes(&job->matrix.format) +
                               (job->errors ? format_panel_bytes(&job->rest.format) : 0);
    while (job->first_panel < panels && !l->status) {
        size_t burst = min_size(div_up(BURST_BYTES, panel_bytes), panels - job->first_panel);
        gander_pool_run(l->filler->pool, fill_panels, job, burst);
        job->first_panel += burst;
        if (job->not_finite)
            gander_loader_refuse_values(l, job->not_finite);
        for (size_t part = 0; part < MAX_PARTS && job->tensors[part]; part++)
            gander_region_evict(job->tensors[part]->data, job->tensors[part]->bytes);
        if (!l->calibrated || l->samples) /* the layers come first, and take the time */
            l->progress(l->user, l->arena.used - (panels - job->first_panel) * panel_bytes);
    }
}

static void fill(matrix_job *job)
{
    gander_loader *l = job->loader;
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

static void find_parts(matrix_job *job)
{
    const gander_stack *stack = job->stack;
    gander_loader *l = job->loader;
    for (size_t part = 0; part < MAX_PARTS && stack->parts[part].name; part++) {
        size_t shape[] = {stack->parts[part].rows, stack->inputs};
        job->tensors[part] = gander_loader_find(l, stack->parts[part].name, shape, 2);
        job->scales[part] =
            gander_loader_find_scales(l, job->tensors[part], stack->parts[part].name);
        job->matrix.outputs += stack->paired ? round_up(shape[0], HALF_PANEL) : shape[0];
        l->parameters += shape[0] * shape[1];
    }
}

static void list_matrix(gander_loader *l, const gander_matrix *m)
{
    gander_weights *w = l->listed;
    if (gander_reserve(&w->matrices, &w->matrix_capacity, w->matrix_count + 1, sizeof *m))
        w->matrices[w->matrix_count++] = *m;
    else
        l->status = gander_out_of_memory(l->error);
}

static gander_type type_of(const gander_loader *l, const gander_stack *stack)
{
    if (stack->exact)
        return GANDER_TYPE_BF16;
    return l->type == GANDER_TYPE_Q4 && stack->sensitive ? GANDER_TYPE_Q5 : l->type;
}

gander_matrix gander_load_matrix(gander_loader *l, const gander_stack *stack)
{
    const gander_type type = type_of(l, stack);
    matrix_job job = {l, stack};
    gander_matrix *m = &job.matrix;
    m->format =
        gander_format_of(type, stack->inputs, stack->vocabulary ? ROTATION_BLOCK : MAX_SCALE_WIDTH);
    find_parts(&job);
    if (stack->biased)
        m->bias = gander_load_bias(l, stack, matrix_panels(m) * PANEL_COLUMNS);
    if (type != GANDER_TYPE_BF16 && !stack->vocabulary)
        m->format.gains = job.gains = gander_arena_take(&l->arena, m->format.depth * sizeof(float));
    m->panels = gander_arena_take(&l->arena, matrix_bytes(m));
    if (l->samples ? !l->status && l->samples->matrix->panels == m->panels
                   : loader_fills(l) && !l->calibrated)
        fill(&job);
    if (l->listed && !l->status)
        list_matrix(l, m);
    return *m;
}

gander_table gander_load_table(gander_loader *l, const char *name, size_t rows, size_t inputs)
{
    const gander_stack stack = {inputs, {{name, rows}}, .vocabulary = true};
    if (l->type == GANDER_TYPE_BF16 || l->whole_tables)
        return (gander_table){gander_load_matrix(l, &stack)};
    matrix_job job = {l, &stack};
    find_parts(&job);
    job.rest = job.matrix;
    job.matrix.format = gander_format_of(GANDER_TYPE_Q3, inputs, MAX_SCALE_WIDTH);
    job.rest.format = gander_format_of(l->type, inputs, MAX_SCALE_WIDTH);
    job.errors = gander_arena_take(&l->arena, round_up(rows, PANEL_COLUMNS) * sizeof(float));
    job.matrix.panels = gander_arena_take(&l->arena, matrix_bytes(&job.matrix));
    job.rest.panels = gander_arena_take(&l->arena, matrix_bytes(&job.rest));
    if (loader_fills(l))
        fill(&job);
    return (gander_table){job.matrix, job.rest, job.errors};
}
