/* Products with weights. */
#include "backend/cpu/internal.h"

#define STREAMED_ROWS 16 /* up to here a product waits on memory, not on arithmetic */
#define STREAM_UNIT_BYTES ((size_t)96 << 10) /* long enough to hide the start of a stream */
#define ROW_BLOCK_BYTES (320 << 10) /* packed rows that stay in L2 beside a strip of weights */
#define ROW_UNIT 12                 /* whole tiles on every target */

typedef struct {
    const cpu_backend *cpu;
    const gander_linear_op *op;
    size_t row_bytes, block_rows;
    size_t strips, strip_panels, column_units; /* units are [row block][column unit] */
} linear_job;

static void pack_rows(void *argument, gander_range rows, size_t thread)
{
    (void)thread;
    const linear_job *job = argument;
    for (size_t row = rows.first; row < rows.first + rows.count; row++)
        job->cpu->kernels->pack_row(job->cpu->packed.data + row * job->row_bytes,
                                    &job->op->matrix->format, row_at(job->op->in, row),
                                    job->op->norm, job->op->activation);
}

static size_t first_panel(const linear_job *job, size_t column_unit)
{
    size_t strip = job->strips * column_unit / job->column_units;
    return min_size(strip * job->strip_panels, matrix_panels(job->op->matrix));
}

static void multiply(void *argument, gander_range units, size_t thread)
{
    (void)thread;
    const linear_job *job = argument;
    const gander_linear_op *op = job->op;
    for (size_t unit = units.first, end = unit + units.count; unit < end;) {
        size_t row = unit / job->column_units * job->block_rows, column = unit % job->column_units;
        size_t run = min_size(end - unit, job->column_units - column);
        size_t panel = first_panel(job, column);
        job->cpu->kernels->matmul(&(gander_matmul_args){
            .matrix = op->matrix,
            .panels = {panel, first_panel(job, column + run) - panel},
            .packed = job->cpu->packed.data + row * job->row_bytes,
            .rows = min_size(job->block_rows, op->rows - row),
            .epilogue = op->epilogue,
            .out = row_at(op->out, row),
            .out_stride = op->out.stride,
        });
        unit += run;
    }
}

static void multiply_part(const cpu_backend *cpu, const gander_linear_op *op)
{
    linear_job job = {
        .cpu = cpu, .op = op, .row_bytes = cpu->kernels->row_bytes(&op->matrix->format)};
    const gander_matrix *m = op->matrix;
    gander_cpu_run(cpu, row_phase("norm and pack", op->rows, m->format.inputs), pack_rows, &job,
                   op->rows);

    bool streamed = op->rows <= STREAMED_ROWS;
    job.strip_panels = streamed ? 1 : 2;
    job.column_units = job.strips = div_up(matrix_panels(op->matrix), job.strip_panels);
    if (streamed) {
        size_t unit_panels = max_size(cpu->kernels->streams,
                                      STREAM_UNIT_BYTES / format_panel_bytes(&op->matrix->format));
        size_t rounds = div_up(job.strips, unit_panels * cpu->threads);
        job.column_units = min_size(job.strips, rounds * cpu->threads);
    }
    size_t blocks = op->rows * job.row_bytes / ROW_BLOCK_BYTES + 1;
    job.block_rows = max_size(round_up(div_up(op->rows, blocks), ROW_UNIT), ROW_UNIT);

    const bool q8 = m->format.type == GANDER_TYPE_Q8;
    phase product = {q8 ? "q8 product" : "bf16 product", q8 ? GANDER_Q8_BOUND : GANDER_FLOAT_BOUND,
                     2 * (double)(op->rows * m->outputs * m->format.inputs)};
    if (streamed)
        product = (phase){"streamed product", GANDER_MEMORY_BOUND, (double)matrix_bytes(m)};
    gander_cpu_run(cpu, product, multiply, &job,
                   div_up(op->rows, job.block_rows) * job.column_units);
}

void gander_cpu_linear(gander_backend *self, const gander_linear_op *op)
{
    for (size_t part = 0, parts = div_up(op->rows, PACKED_ROWS); part < parts; part++) {
        gander_range rows = share_of(op->rows, parts, part);
        gander_linear_op some = *op;
        some.in.data = row_at(op->in, rows.first);
        some.out.data = row_at(op->out, rows.first);
        some.rows = rows.count;
        multiply_part(cpu_of(self), &some);
    }
}
