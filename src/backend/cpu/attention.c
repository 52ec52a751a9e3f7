/* A layer of a decoder's attention: norms and RoPE in place, then two calls of the kernel library.
 */
#include "backend/cpu/internal.h"
#include "base/buffer.h"

static gander_attention_args layer_attention(const cpu_backend *cpu, size_t layer)
{
    return (gander_attention_args){
        .batch = cpu->step.batch,
        .heads = cpu->shape.attention.heads,
        .cache = gander_cpu_layer_cache(cpu, layer),
        .causal = true,
        /* Splitting a prefill would make its bits, and so a seeded run, depend on the threads. */
        .plan.path = cpu->step.prefills ? GANDER_TILED : GANDER_ANY_PATH,
    };
}

/* ---- Once for a step ---- */

gander_status gander_cpu_plan_attention(cpu_backend *cpu, gander_error *error)
{
    const gander_batch *batch = cpu->batch;
    step_plan *step = &cpu->step;
    step->table_stride = 0;
    step->pairs = 0;
    step->prefills = false;
    for (size_t i = 0; i < batch->span_count; i++) {
        const gander_span *span = &batch->spans[i];
        step->lengths[i] = (int32_t)(span->past + span->rows.count);
        step->table_stride =
            max_size(step->table_stride, div_up((size_t)step->lengths[i], PAGE_TOKENS));
        step->prefills |= span->rows.count > GANDER_EXACT_ROWS;
        step->pairs +=
            (double)span->rows.count * ((double)span->past + (double)(span->rows.count + 1) / 2);
    }
    if (!gander_reserve(&step->table, &step->table_capacity, batch->span_count * step->table_stride,
                        sizeof *step->table))
        return gander_out_of_memory(error);
    for (size_t i = 0; i < batch->span_count; i++)
        for (size_t page = 0; page * PAGE_TOKENS < (size_t)step->lengths[i]; page++)
            step->table[i * step->table_stride + page] =
                gander_cpu_table_entry(cpu, batch->spans[i].pages[page]);
    gander_layer_turns((gander_rows){step->turns[0], MAX_HEAD_SIZE}, &cpu->shape.attention, batch);
    const gander_attention_args args = layer_attention(cpu, 0);
    return gander_attention_reserve(NULL, cpu->runtime, &args, error);
}

/* ---- For each layer ---- */

typedef struct {
    const cpu_backend *cpu;
    gander_tensor q, k;
    const gander_attention_weights *weights;
    size_t first_head; /* the queries' come first */
} turn_job;

static void turn_rows(void *argument, gander_range rows, size_t thread)
{
    (void)thread;
    const turn_job *job = argument;
    const gander_attention_shape *a = &job->cpu->shape.attention;
    for (size_t row = rows.first; row < range_end(rows); row++) {
        const float *turns = job->cpu->step.turns[row];
        for (size_t head = job->first_head; head < a->heads + a->kv_heads; head++) {
            const bool is_query = head < a->heads;
            float *x =
                is_query ? tensor_at(&job->q, row, head) : tensor_at(&job->k, row, head - a->heads);
            job->cpu->kernels->turn_head(
                x, a->head_size, is_query ? job->weights->q_norm : job->weights->k_norm,
                (gander_rope){turns, turns + a->rope_pairs, a->rope_pairs});
        }
    }
}

void gander_cpu_attention(gander_backend *self, gander_rows out, gander_rows in,
                          const gander_attention_weights *weights)
{
    cpu_backend *cpu = cpu_of(self);
    const gander_attention_shape *a = &cpu->shape.attention;
    const size_t rows = cpu->batch->rows, size = a->head_size, keys = a->kv_heads * size;
    gander_attention_args args = layer_attention(cpu, weights->layer);
    const gander_cache_write_args write = gander_layer_attention(&args, a, out, in);

    gander_cpu_run(cpu, row_phase("rope", rows, a->heads * size + keys), turn_rows,
                   &(turn_job){cpu, args.q, write.k, weights, out.data ? 0 : a->heads}, rows);
    cpu->phase = row_phase("cache append", rows, 2 * keys);
    planned(gander_cache_write(cpu->runtime, &write, NULL));
    if (!out.data)
        return;
    cpu->phase = rows == cpu->batch->span_count
                     ? (phase){"attention, decode", GANDER_MEMORY_BOUND,
                               cpu->step.pairs * (double)attention_layer_bytes(a) / PAGE_TOKENS}
                     : (phase){"attention", GANDER_FLOAT_BOUND,
                               cpu->step.pairs * (double)(4 * size * a->heads)};
    planned(gander_attention(cpu->runtime, &args, NULL));
}
