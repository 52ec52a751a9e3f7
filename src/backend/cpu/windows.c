/* An encoder's attention, on the kernels of the paged one. Keys and values go into pages that last
 * for one operation, and heads are padded with zeroes to a size that the kernels take. */
#include <math.h>
#include <string.h>

#include "backend/cpu/internal.h"

typedef struct {
    const cpu_backend *cpu;
    const gander_window_op *op;
    gander_windows w;
    size_t size, pages, page_bytes; /* the padded head size; pages for one head of one window */
    size_t table_bytes, tiles;
} window_job;

static window_job job_of(const cpu_backend *cpu, const gander_window_op *op)
{
    window_job job = {cpu, op, cpu->windows, round_up(cpu->windows.head_size, HEAD_UNIT),
                      div_up(cpu->windows.rows, PAGE_TOKENS)};
    job.page_bytes = page_head_bytes(job.size);
    job.table_bytes = round_up(job.pages * sizeof(uint32_t), CACHE_LINE);
    return job;
}

gander_status gander_cpu_plan_windows(gander_backend *self, gander_windows windows,
                                      gander_error *error)
{
    cpu_backend *cpu = cpu_of(self);
    cpu->windows = windows;
    const window_job job = job_of(cpu, NULL);
    size_t bytes = job.table_bytes + windows.count * windows.heads * job.pages * job.page_bytes;
    if (bytes > cpu->window_cache.bytes) {
        gander_region_release(&cpu->window_cache);
        if (!gander_region_reserve(&cpu->window_cache, bytes))
            return gander_out_of_memory(error);
    }
    for (size_t page = 0; page < job.pages; page++)
        ((uint32_t *)cpu->window_cache.data)[page] = (uint32_t)page;
    return GANDER_OK;
}

/* Pages count through a head, then through the heads and the windows. */
static uint8_t *page_at(const window_job *job, size_t page)
{
    return job->cpu->window_cache.data + job->table_bytes + page * job->page_bytes;
}

static void pad_head(float *out, const window_job *job, const float *x)
{
    memcpy(out, x, job->w.head_size * sizeof(float));
    memset(out + job->w.head_size, 0, (job->size - job->w.head_size) * sizeof(float));
}

static void turn_head(float *out, const window_job *job, const float *x, size_t row)
{
    pad_head(out, job, x);
    if (!job->op->turns.data)
        return;
    const float *turns = row_at(job->op->turns, row);
    const size_t pairs = job->w.head_size / 2;
    job->cpu->kernels->turn_head(out, out, job->size, (gander_norm){0},
                                 (gander_rope){turns, turns + pairs, pairs});
}

static void fill_pages(void *argument, gander_range pages, size_t thread)
{
    const window_job *job = argument;
    const gander_windows w = job->w;
    float *key = scratch_of(job->cpu, thread)->attention.queries, *value = key + job->size;
    for (size_t page = pages.first; page < pages.first + pages.count; page++) {
        size_t head = page / job->pages % w.heads, window = page / job->pages / w.heads;
        size_t first = page % job->pages * PAGE_TOKENS;
        for (size_t row = first; row < min_size(first + PAGE_TOKENS, w.rows); row++) {
            const float *k = row_at(job->op->kv, window * w.rows + row) + head * w.head_size;
            turn_head(key, job, k, row);
            pad_head(value, job, k + w.heads * w.head_size);
            job->cpu->kernels->append(page_at(job, page), job->size, row - first, key, value);
        }
    }
}

static void attend_tile(const window_job *job, size_t unit, thread_scratch *scratch)
{
    const gander_window_op *op = job->op;
    const size_t head = unit / job->tiles, column = head % job->w.heads * job->w.head_size;
    const gander_range rows = share_of(op->queries, job->tiles, unit % job->tiles);
    const size_t first = head / job->w.heads * op->queries + rows.first;
    float *queries = scratch->attention.queries;
    for (size_t i = 0; i < rows.count; i++)
        turn_head(queries + i * job->size, job, row_at(op->q, first + i) + column, rows.first + i);

    job->cpu->kernels->attend(&(gander_attend_args){
        .q = queries,
        .rows = rows.count,
        .group = 1,
        .position = job->w.rows - 1, /* so every row sees every key */
        .head_size = job->size,
        .scale = 1 / sqrtf((float)job->w.head_size),
        .cache = page_at(job, head * job->pages),
        .page_bytes = job->page_bytes,
        .pages = (const uint32_t *)job->cpu->window_cache.data,
        .keys = {0, job->w.rows},
        .values = scratch->attention.values,
        .softmax = scratch->attention.softmax,
        .padding = job->size - job->w.head_size,
    });
    for (size_t i = 0; i < rows.count; i++) {
        job->cpu->kernels->merge(&(gander_merge_args){scratch->attention.values + i * job->size,
                                                      scratch->attention.softmax + i, 1, 1,
                                                      job->size, NULL, queries});
        memcpy(row_at(op->out, first + i) + column, queries, job->w.head_size * sizeof(float));
    }
}

static void attend_tiles(void *argument, gander_range units, size_t thread)
{
    const window_job *job = argument;
    for (size_t unit = units.first; unit < units.first + units.count; unit++)
        attend_tile(job, unit, scratch_of(job->cpu, thread));
}

void gander_cpu_window_attention(gander_backend *self, const gander_window_op *op)
{
    const cpu_backend *cpu = cpu_of(self);
    window_job job = job_of(cpu, op);
    const size_t heads = job.w.count * job.w.heads, keys = heads * job.w.rows * job.w.head_size;
    job.tiles = div_up(op->queries, MAX_TILE_QUERIES);
    gander_cpu_run(cpu, row_phase("cache append", job.w.rows, 2 * keys / job.w.rows), fill_pages,
                   &job, heads * job.pages);
    gander_cpu_run(cpu, (phase){"attention", GANDER_FLOAT_BOUND, 4 * (double)(op->queries * keys)},
                   attend_tiles, &job, heads * job.tiles);
}
