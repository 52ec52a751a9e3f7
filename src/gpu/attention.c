/* Attention on a GPU. */
#include <math.h>

#include "gpu/launch.h"

void gander_gpu_rope(gander_gpu *gpu, const rope_job *job)
{
    gander_gpu_launch(
        gpu, (gander_launch){"rope", job,
                             blocks_of_teams((size_t)job->rows * (job->q_heads + job->k_heads)),
                             ROW_THREADS, sizeof(float[ROW_THREADS / TEAM][GANDER_MAX_HEAD_SIZE])});
}

void gander_gpu_cache_write(gander_gpu *gpu, const gander_cache_write_args *a)
{
    gander_gpu_launch(gpu, (gander_launch){"cache_write", a,
                                           blocks_of_teams(2 * a->batch.rows * a->cache.heads),
                                           ROW_THREADS});
}

size_t gander_gpu_attention_bytes(const gander_attention_args *a)
{
    const size_t stored = a->plan.segments > 1 ? a->batch.rows * a->heads * a->plan.segments : 0;
    return stored * partial_floats(a->cache.head_size) * sizeof(float);
}

static gpu_divisor divisor(size_t n)
{
    const uint32_t shift = 31 + (n > 1 ? 64 - (uint32_t)__builtin_clzll(n - 1) : 0);
    return (gpu_divisor){(uint32_t)(((uint64_t)1 << shift) / n + 1), shift};
}

static bool is_whole(const gander_paged *p, gander_dtype type, size_t size)
{
    return is_plain(
        &(gander_tensor){p->data, type, p->page_stride | p->token_stride, p->head_stride},
        type == GANDER_FLOAT8 ? type : GANDER_BFLOAT16, size, 8);
}

void gander_gpu_attention(gander_gpu *gpu, const gander_attention_args *a, size_t longest)
{
    const gander_plan *plan = &a->plan;
    const size_t size = a->cache.head_size;
    attention_job job = {
        *a, (unsigned)div_up(longest * (a->heads / a->cache.heads), plan->tile_queries),
        (float *)gander_gpu_workspace(gpu, gander_gpu_attention_bytes(a))};
    job.group = (unsigned)(a->heads / a->cache.heads);
    job.by_group = divisor(job.group);
    job.by_page = divisor(a->cache.page_tokens);
    job.by_tile = divisor(plan->tile_keys);
    job.by_segments = divisor(plan->segments);
    job.copies_queries = is_plain(&a->q, GANDER_BFLOAT16, size, 8);
    job.merge_lanes = plan->segments > 8 ? MERGE_LANES : ROW_THREADS;
    job.whole_cache = is_whole(&a->cache.keys, a->cache.type, size) &&
                      is_whole(&a->cache.values, a->cache.type, size);
    job.plain_out = is_plain(&a->out, GANDER_BFLOAT16, size, 8) && !a->gate.data && !a->out_padding;
    job.args.scale = a->scale != 0 ? a->scale : 1 / sqrtf((float)size);
    gander_gpu_launch(
        gpu, (gander_launch){plan->kernel, &job,
                             a->batch.sequences * a->cache.heads * job.query_tiles * plan->segments,
                             plan->waves * plan->wave, gpu_attention_bytes(plan, size),
                             plan->instruction});
    if (plan->segments > 1)
        gander_gpu_launch(
            gpu,
            (gander_launch){"attention_merge", &job,
                            a->batch.rows * div_up(a->heads * div_up(size, 4), job.merge_lanes),
                            ROW_THREADS, sizeof(float[ROW_THREADS / TEAM][MERGE_LANES][8])});
}
