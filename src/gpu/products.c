/* A few rows stream the weights as they are stored. More go to the vendor's library in bf16, with
 * q8 weights unpacked a slab at a time, so that the GPU holds no second copy of them. */
#include "gpu/products.h"

#define SLAB_OUTPUTS ((size_t)16384)
#define PLACED_BYTES ((size_t)32 << 20) /* at a time */

gpu_matrix gander_gpu_place(gander_gpu *gpu, uint8_t *values, const gander_matrix *m)
{
    const size_t panel_bytes = format_panel_bytes(&m->format), panels = matrix_panels(m);
    matrix_job job = {{m->format, (unsigned)(panels * PANEL_COLUMNS), values}};
    for (size_t first = 0, count; first < panels; first += count) {
        count = min_size(div_up(PLACED_BYTES, panel_bytes), panels - first);
        job.outputs.first = first * PANEL_COLUMNS;
        job.other = gander_gpu_workspace(gpu, count * panel_bytes);
        gander_gpu_copy(gpu, job.other, m->panels + first * panel_bytes, count * panel_bytes);
        gander_gpu_launch(gpu, (gander_launch){"place_weights", &job, count, ROW_THREADS});
    }
    return job.matrix;
}

/* As few rounds of spans as fit, with none of the teams idle for long. */
static size_t span_threads(const gander_format *f, size_t most_threads)
{
    const size_t spans = span_count(f);
    return TEAM * div_up(spans, div_up(spans, most_threads / TEAM));
}

void gander_gpu_pack(gander_gpu *gpu, const pack_job *job, size_t rows)
{
    const bool plain = is_plain(&job->in, job->in.type, job->format.inputs, 8) &&
                       is_plain(&job->out, GANDER_BFLOAT16, job->width, 8);
    const char *kernel = !plain                           ? "pack_any"
                         : job->in.type == GANDER_FLOAT32 ? "pack_fp32"
                                                          : "pack_bf16";
    gander_gpu_launch(gpu,
                      (gander_launch){kernel, job, rows, span_threads(&job->format, MATVEC_THREADS),
                                      sizeof(float[2][TEAM])});
}

void gander_gpu_embed(gander_gpu *gpu, const embed_job *job, size_t rows)
{
    gander_gpu_launch(
        gpu, (gander_launch){"embed", job, rows, span_threads(&job->table.format, ROW_THREADS)});
}

bool gander_gpu_streams(const gander_gpu *gpu, const gpu_matrix *m, size_t rows)
{
    return rows <= GANDER_EXACT_ROWS && m->format.inputs % 8 == 0 &&
           matvec_shared_bytes(&m->format, rows) <= gpu->target.local_bytes;
}

static bool streams(const gander_gpu *gpu, const gander_gpu_linear_op *op)
{
    return gander_gpu_streams(gpu, &op->matrix, op->rows) && !op->bias && !op->norm.bias &&
           !op->activation && !op->gelu && is_plain(&op->in, GANDER_FLOAT32, 0, 8) &&
           op->out.type == GANDER_FLOAT32;
}

static void stream(gander_gpu *gpu, const gander_gpu_linear_op *op)
{
    static const char *const kernels[][2] = {
        [GANDER_TYPE_Q8] = {"matvec_q8_row", "matvec_q8_rows"},
        [GANDER_TYPE_BF16] = {"matvec_bf16_row", "matvec_bf16_rows"},
    };
    const gander_format *f = &op->matrix.format;
    const bool several = op->rows > 1;
    const matvec_job job = {op->matrix, op->out,      op->in,        (unsigned)op->rows,
                            op->norm,   op->epilogue, span_count(f), 1 / (float)f->inputs};
    gander_gpu_launch(
        gpu, (gander_launch){kernels[f->type][several], &job, op->matrix.outputs / MATVEC_COLUMNS,
                             span_threads(f, MATVEC_THREADS), matvec_shared_bytes(f, op->rows)});
}

typedef struct {
    gander_tensor packed, unpacked, sums;
} scratch;

static gander_tensor take_rows(gander_arena *arena, gander_dtype type, size_t rows, size_t columns)
{
    const size_t bytes = round_up(rows * columns * dtype_bytes(type), 256); /* as cuBLASLt likes */
    return gander_dense(gander_arena_take(arena, bytes), type, 1, columns);
}

static scratch lay_out(gander_arena *arena, const gpu_matrix *m, size_t rows, bool gated)
{
    const size_t slab = min_size(m->outputs, SLAB_OUTPUTS), depth = m->format.depth;
    scratch s;
    s.packed = take_rows(arena, GANDER_BFLOAT16, rows, depth);
    s.unpacked =
        take_rows(arena, GANDER_BFLOAT16, m->format.type == GANDER_TYPE_Q8 ? slab : 0, depth);
    s.sums = take_rows(arena, GANDER_FLOAT32, gated ? rows : 0, slab);
    return s;
}

static size_t scratch_bytes(const gpu_matrix *m, size_t rows, bool gated)
{
    gander_arena arena = {0};
    lay_out(&arena, m, rows, gated);
    return arena.used;
}

size_t gander_gpu_linear_bytes(const gpu_matrix *m, size_t rows)
{
    return scratch_bytes(m, rows, true);
}

static bool is_ready(const gander_gpu_linear_op *op)
{
    const gander_format *f = &op->matrix.format;
    return op->in.type == GANDER_BFLOAT16 && !op->norm.weight && !op->activation && !f->rotated &&
           ((uintptr_t)op->in.data / 2 | op->in.row_stride | f->inputs) % 8 == 0;
}

static gander_tensor from_column(gander_tensor t, size_t column)
{
    t.data = element_at(t.data, t.type, column);
    return t;
}

static void multiply_slab(gander_gpu *gpu, const gander_gpu_linear_op *op, gander_product p,
                          const scratch *s, gander_range slab)
{
    const gpu_matrix *m = &op->matrix;
    const size_t depth = m->format.depth;
    const bool gated = op->epilogue == GANDER_SWIGLU;
    p.outputs = slab.count;
    p.out = gated ? s->sums : from_column(op->out, slab.first);
    p.bias = op->bias ? element_at(op->bias, op->out.type, slab.first) : NULL;
    p.weights = s->unpacked;
    if (m->format.type == GANDER_TYPE_BF16)
        p.weights.data = element_at(m->values, GANDER_BFLOAT16, slab.first * depth);
    else
        gander_gpu_launch(
            gpu, (gander_launch){"unpack_weights", &(matrix_job){*m, slab, s->unpacked.data},
                                 div_up(slab.count * depth, (size_t)ROW_THREADS * SPAN / TEAM),
                                 ROW_THREADS});
    gander_gpu_multiply(gpu, &p);
    const rows_job gates = {from_column(op->out, slab.first / 2),
                            s->sums,
                            (unsigned)op->rows,
                            (unsigned)slab.count / 2,
                            (unsigned)op->rows,
                            GANDER_SWIGLU};
    if (gated)
        gander_gpu_launch(gpu, (gander_launch){"copy_rows", &gates, op->rows, ROW_THREADS});
}

void gander_gpu_linear(gander_gpu *gpu, const gander_gpu_linear_op *op)
{
    if (streams(gpu, op)) {
        stream(gpu, op);
        return;
    }
    const gpu_matrix *m = &op->matrix;
    const bool gated = op->epilogue == GANDER_SWIGLU;
    gander_arena arena = {gander_gpu_workspace(gpu, scratch_bytes(m, op->rows, gated))};
    const scratch s = lay_out(&arena, m, op->rows, gated);
    gander_product p = {.in = op->in,
                        .rows = op->rows,
                        .depth = m->format.inputs,
                        .adds = op->epilogue == GANDER_ADD,
                        op->gelu};
    if (!is_ready(op)) {
        p.in = s.packed;
        p.depth = m->format.depth;
        gander_gpu_pack(
            gpu, &(pack_job){m->format, p.in, op->in, (unsigned)p.depth, op->norm, op->activation},
            op->rows);
    }
    for (size_t first = 0; first < m->outputs; first += SLAB_OUTPUTS)
        multiply_slab(gpu, op, p, &s,
                      (gander_range){first, min_size(SLAB_OUTPUTS, m->outputs - first)});
}
