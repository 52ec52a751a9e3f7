/* Moving rows of activations. */
#include "gpu/kernels/functions.h"
#include "gpu/kernels/values.h"

/* A block takes a row. For SwiGLU, `columns` counts those that come out. */
static inline void copy(const rows_job *job)
{
    const void *from = tensor_at(&job->from, block_index() % job->period, 0);
    void *out = tensor_at(&job->out, block_index(), 0);
    const unsigned size = job->columns, half = PANEL_COLUMNS / 2;
    await_inputs();
    for (unsigned at = 4 * thread_index(); at < size; at += 4 * thread_count()) {
        quad x[2];
        if (job->epilogue == GANDER_SWIGLU) {
            load_quads(x, 2, from, job->from.type, at + at / half * half, half, 2 * size);
            EACH (j, 4)
                x[0].x[j] = silu(x[0].x[j]) * x[1].x[j];
        } else {
            x[0] = load_quad(from, job->from.type, at, size);
            x[1] = load_quad(out, job->out.type, at, job->epilogue == GANDER_ADD ? size : 0);
            EACH (j, 4)
                x[0].x[j] += x[1].x[j];
        }
        store_quad(out, job->out.type, at, size, x[0]);
    }
}

KERNEL(copy_rows, rows_job, ROW_THREADS, 32, copy(job))

/* In place: the picks rise, so a thread that walks down its columns reads each row in time.
 */
static inline void keep(const rows_job *job)
{
    const unsigned at = 4 * (unsigned)grid_thread();
    await_inputs();
    for (unsigned row = 0; row < job->rows; row++)
        if (job->picks[row] != row)
            store_quad(tensor_at(&job->out, row, 0), job->out.type, at, job->columns,
                       load_quad(tensor_at(&job->out, job->picks[row], 0), job->out.type, at,
                                 job->columns));
}

KERNEL(keep_rows, rows_job, ROW_THREADS, 32, keep(job))

/* A block takes a patch. */
static inline void cut(const patch_job *job)
{
    const gander_patches *p = &job->patches;
    const gander_place place = patch_place(p, block_index());
    void *out = tensor_at(&job->out, block_index(), 0);
    await_inputs();
    for (unsigned i = thread_index(); i < patch_values(p); i += thread_count()) {
        unsigned channel = i;
        const unsigned x = take_axis(&channel, p->side), y = take_axis(&channel, p->side);
        const unsigned frame = take_axis(&channel, p->frames);
        const float level = patch_line(p, place, channel, frame, y)[3 * x];
        store_value(out, job->out.type, i, (level - p->mean[channel]) * p->scale[channel]);
    }
}

KERNEL(cut_patches, patch_job, ROW_THREADS, 32, cut(job))

/* A block writes a row, its padding included. */
static inline void cast(const gander_fp8_cast_args *a)
{
    unsigned matrix = block_index();
    const size_t row = take_axis(&matrix, a->out_rows), columns = row < a->rows ? a->columns : 0;
    const size_t first = (matrix * a->stride_rows + row) * a->stride;
    await_inputs();
    float peak = FLT_MIN * FP8_MAX;
    for (size_t i = thread_index(); i < columns; i += thread_count())
        peak = fmaxf(peak, fabsf(a->x[first + i]));
    const float scale = block_max((float *)shared_memory(), peak) / FP8_MAX;
    for (size_t i = thread_index(); i < a->out_stride; i += thread_count())
        a->out[block_index() * a->out_stride + i] =
            i < columns ? fp8_from_float(a->x[first + i] / scale) : 0;
    if (!thread_index())
        a->scales[block_index()] = scale;
}

KERNEL(fp8_cast, gander_fp8_cast_args, ROW_THREADS, 32, cast(job))
