/* Causal attention over pages, with an online softmax that advances a segment at a time. */
#include "kernels/fill.h"
#include "kernels/product.h"

#define ROW_STRIDE (SEGMENT_KEYS + 32) /* so that a band's rows fall in different cache sets */
#define BAND_ROWS ((size_t)12)         /* whole tiles on every target */

static void append(uint8_t *page, size_t head_size, size_t slot, const float *key,
                   const float *value)
{
    uint16_t k[MAX_HEAD_SIZE], v[MAX_HEAD_SIZE];
    for (size_t i = 0; i < head_size; i += VF_LANES) {
        vf_store_bf16(k + i, vf_load(key + i));
        vf_store_bf16(v + i, vf_load(value + i));
    }
    for (size_t step = 0; step < head_size / 2; step++)
        memcpy(page + (step * PAGE_TOKENS + slot) * STEP_BYTES, k + 2 * step, STEP_BYTES);

    uint32_t *values = (uint32_t *)(page + page_key_bytes(head_size)) + slot / 2 * VALUE_BLOCK;
    const uint32_t kept = slot % 2 ? 0xffff : 0, shift = slot % 2 ? 16 : 0;
    for (size_t at = 0; at < head_size; at += HEAD_UNIT) {
        uint32_t *pairs =
            values + at / VALUE_BLOCK * (PAGE_TOKENS / 2 * VALUE_BLOCK) + at % VALUE_BLOCK;
        for (size_t i = 0; i < HEAD_UNIT; i++)
            pairs[i] = (pairs[i] & kept) | (uint32_t)v[at + i] << shift;
    }
}

/* Turns a row's scores into weights, zero from `visible` to `width`. Returns the factor by which
 * the row's earlier sums shrink. */
static float advance_softmax(gander_softmax *softmax, operand *weights, float *scores,
                             size_t visible, size_t width, float scale)
{
    size_t at = visible / VF_LANES * VF_LANES;
    for (size_t keep = visible - at; at < width; at += VF_LANES, keep = 0)
        vf_store(scores + at, vf_first_n(vf_load(scores + at), keep, -INFINITY));

    vf peak = vf_splat(-INFINITY);
    for (at = 0; at < width; at += VF_LANES)
        peak = vf_max(peak, vf_load(scores + at));
    float top = vf_largest(peak) * scale, shrink = 1;
    if (top > softmax->max) {
        shrink = softmax->sum == 0 ? 0 : expf(softmax->max - top);
        softmax->max = top;
    }

    vf sum = vf_splat(0), shift = vf_splat(visible ? -softmax->max : 0);
    for (at = 0; at < width; at += VF_LANES) {
        vf weight = vf_exp(vf_fma(vf_load(scores + at), vf_splat(scale), shift));
        vf_store_operands(weights + at, weight);
        sum += weight;
    }
    softmax->sum = softmax->sum * shrink + vf_sum(sum);
    return shrink;
}

static const uint8_t *page_at(const gander_attend_args *a, size_t key)
{
    return a->cache + a->pages[key / PAGE_TOKENS] * a->page_bytes;
}

/* Pages lie apart, so each product fetches the next one's B. A segment's keys come before its
 * values, and the next segment after them. */
static const uint8_t *next_keys(const gander_attend_args *a, size_t first, size_t key, size_t count)
{
    return key + PAGE_TOKENS < count ? page_at(a, first + key + PAGE_TOKENS)
                                     : page_at(a, first) + page_key_bytes(a->head_size);
}

static const uint8_t *next_values(const gander_attend_args *a, size_t first, size_t key,
                                  size_t count)
{
    if (key + PAGE_TOKENS < count)
        return page_at(a, first + key + PAGE_TOKENS) + page_key_bytes(a->head_size);
    return first + SEGMENT_KEYS <= a->position ? page_at(a, first + SEGMENT_KEYS) : NULL;
}

static size_t visible_keys(const gander_attend_args *a, size_t row, gander_range segment)
{
    size_t end = a->position + row / a->group + 1;
    return end > segment.first ? min_size(end - segment.first, segment.count) : 0;
}

static void attend_band(const gander_attend_args *a, gander_range band, gander_range segment)
{
    _Alignas(CACHE_LINE) float scores[BAND_ROWS][ROW_STRIDE];
    _Alignas(CACHE_LINE) operand weights[BAND_ROWS][ROW_STRIDE], queries[BAND_ROWS * MAX_HEAD_SIZE];
    const size_t size = a->head_size, keys = visible_keys(a, band.first + band.count - 1, segment);
    if (!keys)
        return;
    const bool fetches = band.first == 0; /* later bands find the segment in the cache */
    for (size_t i = 0; i < band.count * size; i += VF_LANES)
        vf_store_operands(queries + i, vf_load(a->q + band.first * size + i));

    for (size_t key = 0; key < keys; key += PAGE_TOKENS)
        multiply_bf16(&(product_args){
            .rows = band.count,
            .columns = min_size(PAGE_TOKENS, round_up(keys - key, 16)),
            .steps = (size - a->padding) / 2,
            .a = queries,
            .a_stride = size,
            .b = page_at(a, segment.first + key),
            .b_stride = PAGE_TOKENS,
            .c = &scores[0][key],
            .c_stride = ROW_STRIDE,
            .ahead = fetches ? next_keys(a, segment.first, key, keys) : NULL,
        });

    float shrink[BAND_ROWS];
    for (size_t r = 0; r < band.count; r++)
        shrink[r] =
            advance_softmax(&a->softmax[band.first + r], weights[r], scores[r],
                            visible_keys(a, band.first + r, segment), round_up(keys, 16), a->scale);

    /* The steps stop at the last written pair of slots: a zero weight would not hide a NaN. */
    const float one = 1;
    for (size_t key = 0; key < keys; key += PAGE_TOKENS)
        multiply_bf16(&(product_args){
            .rows = band.count,
            .columns = size,
            .steps = div_up(min_size(PAGE_TOKENS, keys - key), 2),
            .a = &weights[0][key],
            .a_stride = ROW_STRIDE,
            .b = page_at(a, segment.first + key) + page_key_bytes(size),
            .b_stride = VALUE_BLOCK,
            .b_block_stride = PAGE_TOKENS / 2 * VALUE_BLOCK,
            .c = a->values + band.first * size,
            .c_stride = size,
            .keep = key ? &one : shrink,
            .keep_stride = key ? 0 : 1,
            .ahead = fetches ? next_values(a, segment.first, key, keys) : NULL,
        });
}

static void attend(const gander_attend_args *a)
{
    memset(a->values, 0, a->rows * a->head_size * sizeof(float));
    for (size_t row = 0; row < a->rows; row++)
        a->softmax[row] = (gander_softmax){-INFINITY, 0};
    for (size_t key = 0; key < a->keys.count; key += SEGMENT_KEYS) {
        gander_range segment = {a->keys.first + key, min_size(SEGMENT_KEYS, a->keys.count - key)};
        for (size_t row = 0; row < a->rows; row += BAND_ROWS)
            attend_band(a, (gander_range){row, min_size(BAND_ROWS, a->rows - row)}, segment);
    }
}

static void merge(const gander_merge_args *m)
{
    float top = -INFINITY, sum = 0;
    for (size_t s = 0; s < m->segments; s++)
        top = m->softmax[s * m->rows].max > top ? m->softmax[s * m->rows].max : top;

    for (size_t s = 0; s < m->segments; s++) {
        const gander_softmax *part = &m->softmax[s * m->rows];
        const float *values = m->values + s * m->rows * m->head_size;
        float weight = part->max == top ? 1 : expf(part->max - top);
        sum += weight * part->sum;
        for (size_t i = 0; i < m->head_size; i += VF_LANES) {
            vf before = s ? vf_load(m->out + i) : vf_splat(0);
            vf_store(m->out + i, vf_fma(vf_load(values + i), vf_splat(weight), before));
        }
    }

    for (size_t i = 0; i < m->head_size; i += VF_LANES) {
        vf mean = vf_load(m->out + i) * (1 / sum);
        vf_store(m->out + i, m->gate ? vf_gate(mean, vf_load(m->gate + i)) : mean);
    }
}

void PER_ISA(gander_fill_attention)(gander_kernels *kernels)
{
    kernels->append = append;
    kernels->attend = attend;
    kernels->merge = merge;
}
