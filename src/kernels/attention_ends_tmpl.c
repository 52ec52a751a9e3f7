/* Either end of a tile of attention: its queries in, and its merged results out. */
#include "kernels/attention.h"

static void load_queries(void *queries, const gander_attention_job *job,
                         const gander_attention_tile *tile)
{
    const gander_tensor *from = &job->args->q;
    const gander_dtype type = rounds(job, tile) ? GANDER_BFLOAT16 : GANDER_FLOAT32;
    const size_t size = job->args->cache.head_size;
    for (size_t head = 0; head < tile->kv_heads.count; head++) {
        const gander_attention_tile one = one_head(tile, head);
        query q = query_at(job, &one, 0);
        for (size_t i = 0; i < one.queries.count; i++, q = next_query(job, &one, q)) {
            float x[MAX_HEAD_SIZE];
            const size_t row = one.rows.first + q.row;
            if (q.row + LEAD_ROWS < one.rows.count)
                prefetch_head(from, row + LEAD_ROWS, q.head, size);
            read_head(x, from, row, q.head, size);
            write_floats(queries, type, 1, x, job->stride);
            queries = element_at(queries, type, job->stride);
        }
    }
}

static void fold(gander_partial total, gander_partial part, const gander_attention_job *job,
                 size_t queries)
{
    for (size_t q = 0; q < queries; q++) {
        const gander_softmax before = total.softmax[q], added = part.softmax[q];
        const float top = added.max > before.max ? added.max : before.max;
        const float kept = weight_of(before.max, top, logit_unit(job));
        const float weight = weight_of(added.max, top, logit_unit(job));
        total.softmax[q] = (gander_softmax){top, before.sum * kept + added.sum * weight};
        for (size_t i = q * job->stride; i < (q + 1) * job->stride; i += VF_LANES)
            vf_store(total.values + i, vf_fma(vf_load(part.values + i), vf_splat(weight),
                                              vf_load(total.values + i) * kept));
    }
}

static void finish_head(gander_partial total, const gander_attention_job *job,
                        const gander_attention_tile *tile)
{
    const gander_attention_args *a = job->args;
    const size_t size = a->cache.head_size;
    query q = query_at(job, tile, 0);
    for (size_t i = 0; i < tile->queries.count; i++, q = next_query(job, tile, q)) {
        const size_t row = tile->rows.first + q.row;
        float *values = total.values + i * job->stride, sum = total.softmax[i].sum;
        if (a->sinks && sum != 0)
            sum += expf(a->sinks[q.head] - total.softmax[i].max * logit_unit(job));
        const float factor = sum == 0 ? 0 : 1 / (a->out_scale != 0 ? sum * a->out_scale : sum);
        if (q.row + LEAD_ROWS < tile->rows.count) {
            prefetch_head(&a->out, row + LEAD_ROWS, q.head, size);
            prefetch_head(&a->gate, row + LEAD_ROWS, q.head, size);
        }
        float gate[MAX_HEAD_SIZE];
        if (a->gate.data)
            read_head(gate, &a->gate, row, q.head, size);
        for (size_t j = 0; j < size; j += VF_LANES) {
            const vf mean = vf_load(values + j) * factor;
            vf_store(values + j, a->gate.data ? vf_gate(mean, vf_load(gate + j)) : mean);
        }
        write_head(&a->out, row, q.head, values, size);
        if (a->out_padding && q.head + 1 == a->heads)
            memset(element_at(tensor_at(&a->out, row, q.head), a->out.type, size), 0,
                   a->out_padding * dtype_bytes(a->out.type));
    }
}

static void finish(gander_partial total, const gander_attention_job *job,
                   const gander_attention_tile *tile)
{
    for (size_t head = 0, first = 0; head < tile->kv_heads.count;
         head++, first += tile->queries.count) {
        const gander_attention_tile one = one_head(tile, head);
        finish_head((gander_partial){total.values + first * job->stride, total.softmax + first},
                    job, &one);
    }
}

void PER_ISA(gander_fill_attention_ends)(gander_kernels *kernels)
{
    kernels->load_queries = load_queries;
    kernels->fold = fold;
    kernels->finish = finish;
}
