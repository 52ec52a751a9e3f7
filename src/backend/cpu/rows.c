/* Operations on one row at a time. */
#include <string.h>

#include "backend/cpu/internal.h"

typedef struct {
    const gander_kernels *kernels;
    gander_rows out;
    const gander_matrix *table;
    const gander_token *tokens;
    const float *const *embeddings;
} embed_job;

static void embed_rows(void *argument, gander_range rows, size_t thread)
{
    (void)thread;
    const embed_job *job = argument;
    for (size_t row = rows.first; row < rows.first + rows.count; row++) {
        float *out = row_at(job->out, row);
        if (job->embeddings && job->embeddings[row])
            memcpy(out, job->embeddings[row], job->table->format.inputs * sizeof(float));
        else
            job->kernels->unpack_weights(out, job->table, (size_t)job->tokens[row]);
    }
}

void gander_cpu_embed(gander_backend *self, gander_rows out, const gander_matrix *table,
                      const gander_token *tokens, const float *const *embeddings, size_t rows)
{
    const cpu_backend *cpu = cpu_of(self);
    gander_cpu_run(cpu, row_phase("embedding", rows, table->format.inputs), embed_rows,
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
