/* Operations on one row at a time. */
#include <string.h>

#include "backend/cpu/internal.h"

typedef struct {
    const gander_kernels *kernels;
    gander_rows out;
    const gander_table *table;
    const gander_token *tokens;
    const float *const *embeddings;
} embed_job;

static void embed_rows(void *argument, gander_range rows, size_t thread)
{
    (void)thread;
    const embed_job *job = argument;
    for (size_t row = rows.first; row < rows.first + rows.count; row++) {
        float *out = row_at(job->out, row);
        const gander_table *table = job->table;
        if (job->embeddings && job->embeddings[row]) {
            memcpy(out, job->embeddings[row], table->matrix.format.inputs * sizeof(float));
            continue;
        }
        job->kernels->unpack_weights(out, &table->matrix, (size_t)job->tokens[row], GANDER_STORE);
        if (table->errors)
            job->kernels->unpack_weights(out, &table->rest, (size_t)job->tokens[row], GANDER_ADD);
    }
}

void gander_cpu_embed(gander_backend *self, gander_rows out, const gander_table *table,
                      const gander_token *tokens, const float *const *embeddings, size_t rows)
{
    const cpu_backend *cpu = cpu_of(self);
    gander_cpu_run(cpu, row_phase("embedding", rows, table->matrix.format.inputs), embed_rows,
                   &(embed_job){cpu->kernels, out, table, tokens, embeddings}, rows);
}

typedef struct {
    const gander_kernels *kernels;
    gander_rows out, in;
    size_t columns;
    gander_norm norm;
} norm_job;

static void norm_rows(void *argument, gander_range rows, size_t thread)
{
    (void)thread;
    const norm_job *job = argument;
    for (size_t row = rows.first; row < rows.first + rows.count; row++)
        job->kernels->layer_norm(row_at(job->out, row), row_at(job->in, row), job->columns,
                                 job->norm);
}

void gander_cpu_layer_norm(gander_backend *self, gander_rows out, gander_rows in, size_t rows,
                           size_t columns, gander_norm norm)
{
    const cpu_backend *cpu = cpu_of(self);
    gander_cpu_run(cpu, row_phase("layer norm", rows, columns), norm_rows,
                   &(norm_job){cpu->kernels, out, in, columns, norm}, rows);
}

static void put_rows(void *argument, gander_range rows, size_t thread)
{
    (void)thread;
    const gander_put_op *op = argument;
    for (size_t row = rows.first; row < range_end(rows); row++) {
        const float *from = op->from + row % op->period * op->columns;
        float *out = row_at(op->out, row);
        if (op->epilogue == GANDER_STORE)
            memcpy(out, from, op->columns * sizeof(float));
        else
            for (size_t i = 0; i < op->columns; i++)
                out[i] += from[i];
    }
}

void gander_cpu_put_rows(gander_backend *self, const gander_put_op *op)
{
    gander_cpu_run(cpu_of(self), row_phase("copy rows", op->rows, op->columns), put_rows,
                   (void *)op, op->rows);
}

typedef struct {
    gander_rows out;
    const gander_patches *patches;
} patch_job;

static void cut_patches(void *argument, gander_range patches, size_t thread)
{
    (void)thread;
    const patch_job *job = argument;
    const gander_patches *p = job->patches;
    for (size_t patch = patches.first; patch < range_end(patches); patch++) {
        const gander_place place = patch_place(p, patch);
        float *out = row_at(job->out, patch);
        for (size_t plane = 0; plane < 3 * p->frames; plane++) {
            const size_t channel = plane / p->frames, frame = plane % p->frames;
            for (size_t y = 0; y < p->side; y++) {
                const uint8_t *in = patch_line(p, place, channel, frame, y);
                for (size_t x = 0; x < p->side; x++)
                    *out++ = ((float)in[3 * x] - p->mean[channel]) * p->scale[channel];
            }
        }
    }
}

void gander_cpu_cut_patches(gander_backend *self, gander_rows rows, const gander_patches *p)
{
    const size_t count = patch_count(p);
    gander_cpu_run(cpu_of(self), row_phase("patches", count, 3 * p->frames * p->side * p->side),
                   cut_patches, &(patch_job){rows, p}, count);
}
