#include "models/loader.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/bits.h"
#include "base/buffer.h"
#include "base/random.h"

#define BALANCE_ROWS ((size_t)509) /* a prime, so that the sample falls on no pattern of heads */
#define MAX_GAIN 4.0
#define HALF_PANEL (PANEL_COLUMNS / 2)
#define BURST_BYTES ((size_t)16 << 20) /* of a matrix, between evictions and progress reports */

void gander_loader_enter(gander_loader *loader, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(loader->scope, sizeof loader->scope, format, arguments);
    va_end(arguments);
}

typedef struct {
    char text[192];
} label;

static label shape_label(const size_t *shape, size_t rank)
{
    label l = {""};
    for (size_t axis = 0, used = 0; axis < rank; axis++)
        used += (size_t)snprintf(l.text + used, sizeof l.text - used, axis ? ", %zu" : "%zu",
                                 shape[axis]);
    return l;
}

static size_t items_of(const size_t *shape, size_t rank)
{
    size_t items = 1;
    for (size_t axis = 0; axis < rank; axis++)
        items *= shape[axis];
    return items;
}

/* A convolution's kernel is a matrix whose inputs have several axes, and a table is a vector. */
static bool has_shape(const gander_stored_tensor *tensor, const size_t *shape, size_t rank)
{
    return items_of(tensor->shape, tensor->rank) == items_of(shape, rank) &&
           (rank == 1 || (tensor->rank >= rank && tensor->shape[0] == shape[0]));
}

/* NULL when there is no checkpoint, and after any failure. */
static const gander_stored_tensor *find(gander_loader *l, const char *name, const size_t *shape,
                                        size_t rank)
{
    if (!l->checkpoint || l->status)
        return NULL;
    label full;
    snprintf(full.text, sizeof full.text, "%s%s", l->scope, name);
    const gander_stored_tensor *tensor = gander_checkpoint_find(l->checkpoint, full.text);
    if (!tensor)
        l->status = gander_fail(l->error, GANDER_BAD_MODEL,
                                "the checkpoint lacks %s, which its config calls for; download the "
                                "model again",
                                full.text);
    else if (tensor->type == TENSOR_OTHER || (tensor->type == TENSOR_F8 && rank != 2))
        l->status = gander_fail(l->error, GANDER_UNSUPPORTED,
                                "%s has the type %.20s; choose a BF16, F16 or F32 checkpoint",
                                full.text, tensor->type_name);
    else if (!has_shape(tensor, shape, rank))
        l->status = gander_fail(l->error, GANDER_BAD_MODEL,
                                "%s has the shape [%s], but the config calls for [%s]; download "
                                "the model again",
                                full.text, shape_label(tensor->shape, tensor->rank).text,
                                shape_label(shape, rank).text);
    return l->status ? NULL : tensor;
}

static bool fills(const gander_loader *l) { return l->filler && !l->status; }

/* False if a value is not finite. */
static bool read_values(float *out, const gander_loader *l, const gander_stored_tensor *tensor,
                        gander_range items, float seeded_range)
{
    if (tensor) {
        gander_tensor_read(out, tensor, items);
        return !isnan(l->filler->kernels.largest(out, items.count));
    }
    uint64_t state = l->arena.used + items.first, bits = 0;
    for (size_t i = 0; i < items.count; i++, bits >>= 16) {
        bits = i % 4 ? bits : random_next(&state);
        out[i] = (float)(int16_t)bits * (seeded_range / 32768);
    }
    return true;
}

static void refuse_values(gander_loader *l, const gander_stored_tensor *tensor)
{
    l->status =
        gander_fail(l->error, GANDER_BAD_MODEL,
                    "%s holds values that are not finite; download the model again", tensor->name);
}

static void load_values(float *values, gander_loader *l, const char *name, size_t count,
                        float offset)
{
    const gander_stored_tensor *tensor = find(l, name, &count, 1);
    l->parameters += count;
    if (!values || !fills(l))
        return;
    if (!read_values(values, l, tensor, (gander_range){0, count}, 0.5f))
        refuse_values(l, tensor);
    for (size_t i = 0; i < count; i++)
        values[i] += offset;
}

const float *gander_load_vector(gander_loader *l, const char *name, size_t count, float offset)
{
    float *values = gander_arena_take(&l->arena, count * sizeof(float));
    load_values(values, l, name, count, offset);
    return values;
}

/* The first `length` characters of `name`, then `suffix`. */
static label relabel(const char *name, size_t length, const char *suffix)
{
    label l;
    snprintf(l.text, sizeof l.text, "%.*s%s", (int)length, name, suffix);
    return l;
}

gander_norm gander_load_layer_norm(gander_loader *l, const char *name, size_t count, float epsilon)
{
    gander_norm norm = {
        gander_load_vector(l, relabel(name, strlen(name), ".weight").text, count, 0), epsilon};
    norm.bias = gander_load_vector(l, relabel(name, strlen(name), ".bias").text, count, 0);
    return norm;
}

const float *gander_load_conv(gander_loader *l, const char *name, size_t channels, size_t taps)
{
    const gander_stored_tensor *tensor = find(l, name, (size_t[]){channels, 1, taps}, 3);
    float *values = gander_arena_take(&l->arena, channels * taps * sizeof(float));
    l->parameters += channels * taps;
    for (size_t channel = 0; channel < channels && fills(l); channel++) {
        float filter[GANDER_MAX_TAPS];
        if (!read_values(filter, l, tensor, (gander_range){channel * taps, taps}, 0.5f))
            refuse_values(l, tensor);
        for (size_t tap = 0; tap < taps; tap++)
            values[tap * channels + channel] = filter[tap];
    }
    return values;
}

typedef struct {
    const gander_loader *loader;
    const gander_stack *stack;
    const gander_stored_tensor *tensors[MAX_PARTS];
    const gander_stored_tensor
        *scales[MAX_PARTS]; /* of FP8 tensors: one value, or one for each row */
    gander_matrix matrix;
    size_t first_panel;
    gander_region scratch; /* [threads][depth] floats */
    _Atomic(const gander_stored_tensor *) not_finite;
} matrix_job;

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

/* False for padding. */
static bool read_output(float *values, matrix_job *job, size_t output)
{
    size_t part, row, inputs = job->stack->inputs;
    if (!locate(&part, &row, job->stack, output))
        return false;
    const gander_stored_tensor *tensor = job->tensors[part];
    gander_range items = {(tensor ? row : output) * inputs, inputs};
    if (!read_values(values, job->loader, tensor, items, sqrtf(3 / (float)inputs)))
        job->not_finite = tensor;
    if (job->scales[part]) {
        const gander_stored_tensor *scales = job->scales[part];
        float scale;
        gander_tensor_read(&scale, scales,
                           (gander_range){row % items_of(scales->shape, scales->rank), 1});
        for (size_t i = 0; i < inputs; i++)
            values[i] *= scale;
    }
    return true;
}

/* Rounding costs least when an input's size is split evenly between its weights and itself, so a
 * gain is the square root of a column's length. A sample of rows gives that well enough. */
static void balance(float *gains, matrix_job *job)
{
    const gander_matrix *m = &job->matrix;
    const size_t samples = min_size(m->outputs, BALANCE_ROWS);
    float *values = (float *)job->scratch.data;
    for (size_t sample = 0; sample < samples; sample++)
        if (read_output(values, job, share_of(m->outputs, samples, sample).first))
            for (size_t i = 0; i < m->format.inputs; i++)
                gains[i] += values[i] * values[i];
    double mean = 0;
    for (size_t i = 0; i < m->format.inputs; i++)
        mean += gains[i] / (double)m->format.inputs;
    for (size_t i = 0; i < m->format.depth; i++)
        gains[i] = (float)fmin(fmax(sqrt(sqrt(gains[i] / mean)), 1 / MAX_GAIN), MAX_GAIN);
}

static void fill_panels(void *argument, gander_range panels, size_t thread)
{
    matrix_job *job = argument;
    const size_t first = (job->first_panel + panels.first) * PANEL_COLUMNS;
    float *values = (float *)job->scratch.data + thread * job->matrix.format.depth;
    for (size_t output = first; output < first + panels.count * PANEL_COLUMNS; output++)
        if (read_output(values, job, output))
            job->loader->filler->kernels.pack_weights(&job->matrix, output, values);
}

static void fill_matrix(gander_loader *l, matrix_job *job, float *gains)
{
    const size_t panels = matrix_panels(&job->matrix);
    const size_t panel_bytes = format_panel_bytes(&job->matrix.format);
    const size_t floats = gander_pool_size(l->filler->pool) * job->matrix.format.depth;
    if (!gander_region_reserve(&job->scratch, floats * sizeof(float)))
        l->status = gander_out_of_memory(l->error);
    else if (gains)
        balance(gains, job);
    while (job->first_panel < panels && !l->status) {
        size_t burst = min_size(div_up(BURST_BYTES, panel_bytes), panels - job->first_panel);
        gander_pool_run(l->filler->pool, fill_panels, job, burst);
        job->first_panel += burst;
        if (job->not_finite)
            refuse_values(l, job->not_finite);
        for (size_t part = 0; part < MAX_PARTS && job->tensors[part]; part++)
            gander_region_evict(job->tensors[part]->data, job->tensors[part]->bytes);
        l->progress(l->user, l->arena.used - (panels - job->first_panel) * panel_bytes);
    }
    gander_region_release(&job->scratch);
}

static const gander_stored_tensor *find_scales(gander_loader *l,
                                               const gander_stored_tensor *weights,
                                               const char *name)
{
    if (!weights || weights->type != TENSOR_F8)
        return NULL;
    const gander_stored_tensor *scales = gander_checkpoint_find(
        l->checkpoint, relabel(weights->name, strlen(weights->name), "_scale").text);
    size_t count = scales && items_of(scales->shape, scales->rank) == 1 ? 1 : weights->shape[0];
    return find(l, relabel(name, strlen(name), "_scale").text, &count, 1);
}

static const float *load_bias(gander_loader *l, const gander_stack *stack, size_t columns)
{
    float *bias = gander_arena_take(&l->arena, columns * sizeof(float));
    for (size_t part = 0, at = 0; part < MAX_PARTS && stack->parts[part].name;
         at += stack->parts[part++].rows) {
        const char *name = stack->parts[part].name;
        load_values(bias ? bias + at : NULL, l,
                    relabel(name, strlen(name) - strlen("weight"), "bias").text,
                    stack->parts[part].rows, 0);
    }
    return bias;
}

static void list_matrix(gander_loader *l, const gander_matrix *m)
{
    gander_weights *w = l->listed;
    if (gander_reserve(&w->matrices, &w->matrix_capacity, w->matrix_count + 1, sizeof *m))
        w->matrices[w->matrix_count++] = *m;
    else
        l->status = gander_out_of_memory(l->error);
}

gander_matrix gander_load_matrix(gander_loader *l, const gander_stack *stack)
{
    const gander_type type = stack->exact ? GANDER_TYPE_BF16 : l->type;
    matrix_job job = {.loader = l, .stack = stack};
    gander_matrix *m = &job.matrix;
    m->format =
        gander_format_of(type, stack->inputs, stack->vocabulary ? ROTATION_BLOCK : MAX_SCALE_WIDTH);
    for (size_t part = 0; part < MAX_PARTS && stack->parts[part].name; part++) {
        size_t shape[] = {stack->parts[part].rows, stack->inputs};
        job.tensors[part] = find(l, stack->parts[part].name, shape, 2);
        job.scales[part] = find_scales(l, job.tensors[part], stack->parts[part].name);
        m->outputs += stack->paired ? round_up(shape[0], HALF_PANEL) : shape[0];
        l->parameters += shape[0] * shape[1];
    }
    if (stack->biased)
        m->bias = load_bias(l, stack, matrix_panels(m) * PANEL_COLUMNS);
    float *gains = NULL;
    if (type == GANDER_TYPE_Q8 && !stack->vocabulary)
        m->format.gains = gains = gander_arena_take(&l->arena, m->format.depth * sizeof(float));
    m->panels = gander_arena_take(&l->arena, matrix_bytes(m));
    if (fills(l))
        fill_matrix(l, &job, gains);
    if (l->listed && !l->status)
        list_matrix(l, m);
    return *m;
}
