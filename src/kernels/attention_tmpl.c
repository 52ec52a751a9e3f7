/* Attention as products with pages. A step of keys stays in the cache while bands of queries pass
 * over it. */
#include "kernels/attention.h"
#include "kernels/product.h"

/* `page` is that of the band's first key. */
static void score(const band *b, const step_pages *step, size_t page, const void *queries,
                  bool fetches)
{
    const gander_attention_job *job = b->job;
    const size_t size = job->args->cache.head_size;
    const gander_dtype type = rounds(job, b->tile) ? GANDER_BFLOAT16 : GANDER_FLOAT32;
    for (size_t key = 0; key < b->keys.count; key += PAGE_TOKENS, page++)
        (job->pairs ? multiply_bf16 : multiply_f32)(&(product_args){
            .rows = b->queries.count,
            .columns = min_size(PAGE_TOKENS, round_up(b->keys.count - key, HEAD_UNIT)),
            .steps = job->pairs ? div_up(size, 2) : size,
            .a = element_at(queries, type, b->queries.first * job->stride),
            .a_stride = job->stride,
            .b = &step->keys[page],
            .b_stride = PAGE_TOKENS,
            .c = &b->scores[0][key],
            .c_stride = SCORE_STRIDE,
            .ahead = fetches && job->plan.value_buffers > 1 ? &step->values[page] : NULL,
        });
}

/* The steps stop at the last written pair of slots: a zero weight would not hide a NaN. */
static void add_values(const band *b, const step_pages *step, size_t page, float *values,
                       bool fetches)
{
    const gander_attention_job *job = b->job;
    const size_t slots = job->pairs ? 2 : 1;
    (job->pairs ? multiply_bf16 : multiply_f32)(&(product_args){
        .rows = b->queries.count,
        .columns = round_up(job->args->cache.head_size, VF_LANES),
        .steps = div_up(b->keys.count, slots),
        .a = rounds(job, b->tile) ? (const void *)b->narrow_weights : b->scores,
        .a_stride = SCORE_STRIDE,
        .b = &step->values[page],
        .part_steps = PAGE_TOKENS / slots,
        .b_stride = VALUE_BLOCK,
        .b_block_stride = PAGE_TOKENS / slots * VALUE_BLOCK,
        .c = values,
        .c_stride = job->stride,
        .keep = b->shrink,
        .keep_stride = 1,
        .ahead = fetches && job->plan.key_buffers > 1 ? &step->later_keys[page] : NULL,
    });
}

static void attend_step(gander_partial out, const gander_attention_job *job,
                        const gander_attention_tile *tile, const step_pages *step,
                        const void *queries)
{
    _Alignas(CACHE_LINE) float scores[BAND_ROWS][SCORE_STRIDE];
    _Alignas(CACHE_LINE) uint16_t narrow_weights[BAND_ROWS][SCORE_STRIDE];
    band b = {job, tile, .scores = scores, .narrow_weights = narrow_weights};
    bool fetches = step->in_place; /* later bands find the pages in the cache */
    for (size_t first = 0; first < tile->queries.count; first += BAND_ROWS) {
        b.queries = (gander_range){first, min_size(BAND_ROWS, tile->queries.count - first)};
        const size_t top = query_at(job, tile, first).row;
        const size_t bottom = query_at(job, tile, range_end(b.queries) - 1).row;
        const gander_range seen =
            seen_among(&b, step->range, (gander_range){top, bottom + 1 - top});
        if (!seen.count)
            continue;
        const size_t page = (seen.first - step->range.first) / PAGE_TOKENS;
        b.keys.first = step->range.first + page * PAGE_TOKENS;
        b.keys.count = range_end(seen) - b.keys.first;
        b.key_scales = step->key_scales + page * PAGE_TOKENS;
        b.value_scales = step->value_scales + page * PAGE_TOKENS;
        score(&b, step, page, queries, fetches);
        advance_softmax(&b, out.softmax + first);
        add_values(&b, step, page, out.values + first * job->stride, fetches);
        fetches = false;
    }
}

static void attend(gander_partial out, const gander_attention_job *job,
                   const gander_attention_tile *tile, const void *queries, gander_range keys,
                   uint8_t *room)
{
    clear_partial(out, job, tile->queries.count);
    step_pages step;
    size_t key = keys.first / PAGE_TOKENS * PAGE_TOKENS;
    while (keys.count && key < range_end(keys)) {
        const size_t end = min_size(round_up(key + 1, tile->step_keys), range_end(keys));
        gather_pages(&step, job, tile, (gander_range){key, end - key}, room);
        attend_step(out, job, tile, &step, queries);
        key = end;
    }
}

void PER_ISA(gander_fill_attention)(gander_kernels *kernels) { kernels->attend_pages = attend; }
