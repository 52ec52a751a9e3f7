/* A tower's operations. It has no state to spoil, so they take workspace as they go. */
#include "backend/gpu/internal.h"

gander_status gander_gpu_plan_windows(gander_backend *self, gander_windows windows,
                                      gander_error *error)
{
    gpu_of(self)->windows = windows;
    return gander_gpu_check(gpu_of(self)->gpu, error);
}

void gander_gpu_window_attention(gander_backend *self, const gander_window_op *op)
{
    gpu_backend *b = gpu_of(self);
    const gander_windows w = b->windows;
    gander_attention_args args =
        gander_window_attention(w, op->queries, gander_gpu_rows(b, op->out),
                                gander_gpu_rows(b, op->q), gander_gpu_rows(b, op->kv));
    const gander_paged *keys = &args.cache.keys;
    if (op->turns.data)
        gander_gpu_rope(b->gpu,
                        &(rope_job){args.q,
                                    {keys->data, args.cache.type, keys->token_stride, w.head_size},
                                    .rows = (unsigned)(w.count * w.rows),
                                    (unsigned)w.heads,
                                    (unsigned)w.heads,
                                    (unsigned)w.head_size,
                                    (unsigned)w.head_size / 2,
                                    op->turns.data,
                                    op->turns.stride,
                                    (unsigned)w.rows});
    const gander_problem problem = gander_problem_of(&args);
    if (!b->gpu->status)
        b->gpu->status =
            gander_plan_attention(&args.plan, &problem, &b->gpu->target, NULL, &b->gpu->error);
    if (!b->gpu->status)
        gander_gpu_attention(b->gpu, &args, op->queries);
}

void gander_gpu_layer_norm(gander_backend *self, gander_rows out, gander_rows in, size_t rows,
                           size_t columns, gander_norm norm)
{
    gpu_backend *b = gpu_of(self);
    gander_gpu_pack(b->gpu,
                    &(pack_job){gander_format_of(GANDER_TYPE_BF16, columns, SPAN),
                                gander_gpu_rows(b, out), gander_gpu_rows(b, in), (unsigned)columns,
                                placed_norm(b, norm)},
                    rows);
}

void gander_gpu_put_rows(gander_backend *self, const gander_put_op *op)
{
    gpu_backend *b = gpu_of(self);
    const size_t bytes = op->period * op->columns * sizeof(float);
    const void *from = gander_gpu_vector(b, op->from);
    if (!from) {
        uint8_t *copy = gander_gpu_workspace(b->gpu, bytes);
        gander_gpu_copy(b->gpu, copy, op->from, bytes);
        from = copy;
    }
    const rows_job job = {
        gander_gpu_rows(b, op->out), gander_dense(from, GANDER_FLOAT32, 1, op->columns),
        (unsigned)op->rows,          (unsigned)op->columns,
        (unsigned)op->period,        op->epilogue};
    gander_gpu_launch(b->gpu, (gander_launch){"copy_rows", &job, op->rows, ROW_THREADS});
}

void gander_gpu_cut_patches(gander_backend *self, gander_rows out, const gander_patches *patches)
{
    gpu_backend *b = gpu_of(self);
    const size_t bytes = 3 * patches->width * patches->height;
    uint8_t *pixels = gander_gpu_workspace(b->gpu, patches->frames * bytes);
    patch_job job = {gander_gpu_rows(b, out), *patches};
    for (size_t frame = 0; frame < patches->frames; frame++) {
        gander_gpu_copy(b->gpu, pixels + frame * bytes, patches->rgb[frame], bytes);
        job.patches.rgb[frame] = pixels + frame * bytes;
    }
    gander_gpu_launch(b->gpu,
                      (gander_launch){"cut_patches", &job, patch_count(patches), ROW_THREADS});
}
