/* An encoder's attention: RoPE in place, then the kernel library on the rows where they lie. */
#include "backend/cpu/internal.h"

/* A window has a query for each row, or one in all. */
gander_status gander_cpu_plan_windows(gander_backend *self, gander_windows windows,
                                      gander_error *error)
{
    cpu_backend *cpu = cpu_of(self);
    cpu->windows = windows;
    const gander_attention_args all = gander_window_args(windows, windows.rows),
                                one = gander_window_args(windows, 1);
    TRY(gander_attention_reserve(NULL, cpu->runtime, &all, error));
    return gander_attention_reserve(NULL, cpu->runtime, &one, error);
}

typedef struct {
    const cpu_backend *cpu;
    const gander_window_op *op;
} turn_job;

static void turn_rows(void *argument, gander_range rows, size_t thread)
{
    (void)thread;
    const turn_job *job = argument;
    const gander_windows w = job->cpu->windows;
    for (size_t row = rows.first; row < range_end(rows); row++) {
        const float *turns = row_at(job->op->turns, row % w.rows);
        const gander_rope rope = {turns, turns + w.head_size / 2, w.head_size / 2};
        for (size_t at = 0; at < w.heads * w.head_size; at += w.head_size) {
            job->cpu->kernels->turn_head(row_at(job->op->q, row) + at, w.head_size,
                                         (gander_norm){0}, rope);
            job->cpu->kernels->turn_head(row_at(job->op->kv, row) + at, w.head_size,
                                         (gander_norm){0}, rope);
        }
    }
}

void gander_cpu_window_attention(gander_backend *self, const gander_window_op *op)
{
    cpu_backend *cpu = cpu_of(self);
    const gander_windows w = cpu->windows;
    const size_t rows = w.count * w.rows, width = w.heads * w.head_size;
    if (op->turns.data)
        gander_cpu_run(cpu, row_phase("rope", rows, 2 * width), turn_rows, &(turn_job){cpu, op},
                       rows);

    const gander_attention_args args =
        gander_window_attention(w, op->queries, columns_of(op->out, 0, 0), columns_of(op->q, 0, 0),
                                columns_of(op->kv, 0, 0));
    cpu->phase = (phase){"attention", GANDER_FLOAT_BOUND, 4 * (double)(op->queries * rows * width)};
    planned(gander_attention(cpu->runtime, &args, NULL));
}
