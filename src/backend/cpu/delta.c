/* Gated DeltaNet. A unit is one key head of one sequence, from its conv to its gated norm, so the
 * phases need no barrier between them and their data stays in one core's cache. */
#include <math.h>

#include "backend/cpu/internal.h"

typedef struct {
    const cpu_backend *cpu;
    gander_rows out, in;
    const gander_delta_weights *weights;
} delta_job;

static float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

static float *layer_state(const delta_job *job, const gander_span *span)
{
    size_t floats = delta_layer_floats(&job->cpu->shape.delta);
    return (float *)span->state->memory.data + job->weights->layer * floats;
}

static void convolve(const delta_job *job, const gander_span *span, size_t first, size_t count)
{
    const gander_delta_shape *shape = &job->cpu->shape.delta;
    job->cpu->kernels->conv(&(gander_conv_args){
        .x = row_at(job->in, span->rows.first),
        .weight = job->weights->conv,
        .window = layer_state(job, span) + delta_values(shape) * shape->key_size,
        .rows = span->rows.count,
        .stride = job->in.stride,
        .width = delta_channels(shape),
        .taps = shape->taps,
        .channels = {first, count},
    });
}

static void run_value_head(const delta_job *job, const gander_span *span, size_t key_head,
                           size_t head, thread_scratch *scratch)
{
    const gander_delta_shape *shape = &job->cpu->shape.delta;
    const gander_kernels *kernels = job->cpu->kernels;
    const size_t rows = span->rows.count, stride = job->in.stride, size = shape->value_size;
    const float *in = row_at(job->in, span->rows.first), *z = in + delta_channels(shape);
    const float *b = z + delta_values(shape) + head, *a = b + shape->value_heads;
    float *out = row_at(job->out, span->rows.first) + head * size;

    float rate = -expf(job->weights->a_log[head]), bias = job->weights->dt_bias[head];
    for (size_t t = 0; t < rows; t++) {
        scratch->delta.decay[t] = expf(rate * softplus(a[t * stride] + bias));
        scratch->delta.beta[t] = 1 / (1 + expf(-b[t * stride]));
    }

    convolve(job, span, 2 * delta_keys(shape) + head * size, size);
    (rows <= GANDER_EXACT_ROWS ? kernels->delta_recurrent
                               : kernels->delta_chunkwise)(&(gander_delta_args){
        .q = in + key_head * shape->key_size,
        .k = in + delta_keys(shape) + key_head * shape->key_size,
        .v = in + 2 * delta_keys(shape) + head * size,
        .decay = scratch->delta.decay,
        .beta = scratch->delta.beta,
        .state = layer_state(job, span) + head * size * shape->key_size,
        .out = out,
        .rows = rows,
        .stride = stride,
        .out_stride = job->out.stride,
        .key_size = shape->key_size,
        .value_size = size,
        .scratch = scratch->delta.chunk,
    });
    for (size_t t = 0; t < rows; t++)
        kernels->gated_norm(out + t * job->out.stride, z + t * stride + head * size, size,
                            job->weights->out_norm);
}

static void run_key_heads(void *argument, gander_range units, size_t thread)
{
    const delta_job *job = argument;
    const gander_delta_shape *shape = &job->cpu->shape.delta;
    const size_t size = shape->key_size, ratio = shape->value_heads / shape->key_heads;
    const size_t spans = job->cpu->batch->span_count;
    for (size_t unit = units.first; unit < units.first + units.count; unit++) {
        const gander_span *span = &job->cpu->batch->spans[unit % spans];
        size_t key_head = unit / spans, q = key_head * size, k = delta_keys(shape) + q;
        convolve(job, span, q, size);
        convolve(job, span, k, size);
        for (size_t t = 0; t < span->rows.count; t++) {
            float *row = row_at(job->in, span->rows.first + t);
            job->cpu->kernels->l2_norm(row + q, size, 1 / sqrtf((float)size));
            job->cpu->kernels->l2_norm(row + k, size, 1);
        }
        for (size_t head = key_head * ratio; head < (key_head + 1) * ratio; head++)
            run_value_head(job, span, key_head, head, scratch_of(job->cpu, thread));
    }
}

void gander_cpu_gated_delta(gander_backend *self, gander_rows out, gander_rows in,
                            const gander_delta_weights *weights)
{
    const cpu_backend *cpu = cpu_of(self);
    const gander_delta_shape *shape = &cpu->shape.delta;
    const double cells = (double)(delta_values(shape) * shape->key_size),
                 rows = (double)cpu->batch->rows;
    phase p = cpu->batch->rows == cpu->batch->span_count
                  ? (phase){"delta, recurrent", GANDER_MEMORY_BOUND, rows * cells * sizeof(float)}
                  : (phase){"delta", GANDER_FLOAT_BOUND, rows * cells * 6};
    gander_cpu_run(cpu, p, run_key_heads, &(delta_job){cpu, out, in, weights},
                   shape->key_heads * cpu->batch->span_count);
}
