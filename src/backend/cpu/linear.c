/* Products with weights. */
#include "backend/cpu/internal.h"

#define STREAMED_ROWS 16 /* up to here a product waits on memory, not on arithmetic */
#define STREAM_UNIT_BYTES ((size_t)256 << 10) /* long enough to hide the start of a stream */
#define LIGHT_BYTES ((size_t)64 << 10)
#define HEAD_START_BYTES ((size_t)4096)
#define PANEL_ROOM_BYTES ((size_t)192 << 10) /* of L2; a block of packed rows has the rest */
#define LEAST_BLOCK_BYTES ((size_t)320 << 10)
#define UNITS_A_THREAD 4 /* so that threads finish level */
#define ROW_UNIT 24      /* whole tiles on every target */

typedef struct {
    const cpu_backend *cpu;
    const gander_linear_op *op;
    uint64_t number;
    size_t row_bytes, block_rows;
    size_t column_units; /* units are [row block][column unit] */
} linear_job;

static void pack_into(uint8_t *packed, const linear_job *job, gander_range rows)
{
    const gander_linear_op *op = job->op;
    for (size_t row = rows.first; row < range_end(rows); row++)
        job->cpu->kernels->pack_row(packed + row * job->row_bytes, &op->matrix->format,
                                    row_at(op->in, row), op->norm, op->activation);
}

static void pack_rows(void *argument, gander_range rows, size_t thread)
{
    (void)thread;
    const linear_job *job = argument;
    pack_into(job->cpu->packed.data, job, rows);
}

/* Each thread packs a few rows for itself, while its first weights arrive. That is quicker than
 * waiting for one thread to do so, and then for its cache lines. */
static bool packs_apart(const gander_linear_op *op) { return op->rows <= OWN_ROWS; }

static const uint8_t *packed_for(const linear_job *job, size_t panel, size_t thread)
{
    if (!packs_apart(job->op))
        return job->cpu->packed.data;
    product_room *room = thread_room(job->cpu, thread);
    if (room->product != job->number) {
        const gander_matrix *m = job->op->matrix;
        prefetch_bytes(m->panels + panel * format_panel_bytes(&m->format), HEAD_START_BYTES);
        pack_into(room->bytes, job, (gander_range){0, job->op->rows});
        room->product = job->number;
    }
    return room->bytes;
}

static void multiply_block(const linear_job *job, gander_range rows, gander_range panels,
                           size_t thread)
{
    job->cpu->kernels->matmul(&(gander_matmul_args){
        .matrix = job->op->matrix,
        .panels = panels,
        .packed = packed_for(job, panels.first, thread) + rows.first * job->row_bytes,
        .rows = rows.count,
        .epilogue = job->op->epilogue,
        .out = row_at(job->op->out, rows.first),
        .out_stride = job->op->out.stride,
        .room = packs_apart(job->op) ? NULL : thread_room(job->cpu, thread)->bytes,
    });
}

static size_t first_panel(const linear_job *job, size_t column_unit)
{
    return matrix_panels(job->op->matrix) * column_unit / job->column_units;
}

static void multiply(void *argument, gander_range units, size_t thread)
{
    const linear_job *job = argument;
    for (size_t unit = units.first, end = unit + units.count; unit < end;) {
        size_t row = unit / job->column_units * job->block_rows, column = unit % job->column_units;
        size_t run = min_size(end - unit, job->column_units - column);
        size_t panel = first_panel(job, column);
        multiply_block(job, (gander_range){row, min_size(job->block_rows, job->op->rows - row)},
                       (gander_range){panel, first_panel(job, column + run) - panel}, thread);
        unit += run;
    }
}

static void multiply_listed(void *argument, gander_range units, size_t thread)
{
    const linear_job *job = argument;
    const uint32_t *panels = job->op->panels;
    for (size_t at = units.first, run; at < range_end(units); at += run) {
        for (run = 1; at + run < range_end(units) && panels[at + run] == panels[at] + run;)
            run++;
        multiply_block(job, (gander_range){0, 1}, (gander_range){panels[at], run}, thread);
    }
}

static void multiply_part(cpu_backend *cpu, const gander_linear_op *op)
{
    linear_job job = {cpu, op, ++cpu->products, cpu->kernels->row_bytes(&op->matrix->format)};
    const gander_matrix *m = op->matrix;
    if (!packs_apart(op))
        gander_cpu_run(cpu, row_phase("norm and pack", op->rows, m->format.inputs), pack_rows, &job,
                       op->rows);

    if (op->panels) {
        const size_t bytes = op->panel_count * format_panel_bytes(&m->format);
        const phase listed = {"shortlist", GANDER_MEMORY_BOUND, (double)bytes, bytes < LIGHT_BYTES};
        gander_cpu_run(cpu, listed, multiply_listed, &job, op->panel_count);
        return;
    }

    bool streamed = op->rows <= STREAMED_ROWS;
    const size_t panels = job.column_units = matrix_panels(m);
    if (streamed) {
        size_t unit_panels = max_size(cpu->kernels->streams,
                                      STREAM_UNIT_BYTES / format_panel_bytes(&op->matrix->format));
        size_t rounds = div_up(panels, unit_panels * cpu->threads);
        job.column_units = min_size(panels, rounds * cpu->threads);
    }
    const size_t block_bytes =
        max_size(less_or_zero(cpu->l2_bytes, PANEL_ROOM_BYTES), LEAST_BLOCK_BYTES);
    const size_t blocks = max_size(op->rows * job.row_bytes / block_bytes + 1,
                                   streamed ? 1 : div_up(UNITS_A_THREAD * cpu->threads, panels));
    job.block_rows = max_size(round_up(div_up(op->rows, blocks), ROW_UNIT), ROW_UNIT);

    const bool q8 = m->format.type != GANDER_TYPE_BF16;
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
