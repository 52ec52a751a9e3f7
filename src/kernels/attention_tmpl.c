/* Attention for a tile of queries, with an online softmax. A step of keys stays in the cache while
 * bands of queries pass over it. */
#include "kernels/cache.h"
#include "kernels/convert.h"
#include "kernels/fill.h"
#include "kernels/product.h"

#define ROW_STRIDE (MAX_STEP_KEYS + 32) /* so that a band's rows fall in different cache sets */
#define LOG2_E 1.44269504f

static bool rounds(const gander_attention_job *job) { return job->pairs && BF16_PASSES == 1; }

/* What a score, or a softmax's max, is multiplied by to give a logit. */
static float logit_unit(const gander_attention_job *job) { return job->biased ? 1 : job->scale; }

typedef struct {
    size_t row, head; /* the row is within the sequence */
} query;

static query query_at(const gander_attention_job *job, const gander_attention_tile *tile, size_t i)
{
    const size_t index = tile->queries.first + i;
    return (query){index / job->group, tile->kv_head * job->group + index % job->group};
}

static query next_query(const gander_attention_job *job, const gander_attention_tile *tile, query q)
{
    const size_t first_head = tile->kv_head * job->group;
    return q.head + 1 < first_head + job->group ? (query){q.row, q.head + 1}
                                                : (query){q.row + 1, first_head};
}

static void load_queries(void *queries, const gander_attention_job *job,
                         const gander_attention_tile *tile)
{
    const gander_attention_args *a = job->args;
    const gander_dtype type = rounds(job) ? GANDER_BFLOAT16 : GANDER_FLOAT32;
    query q = query_at(job, tile, 0);
    for (size_t i = 0; i < tile->queries.count; i++, q = next_query(job, tile, q)) {
        float x[MAX_HEAD_SIZE];
        read_head(x, &a->q, tile->rows.first + q.row, q.head, a->cache.head_size);
        write_floats(element_at(queries, type, i * job->stride), type, 1, x, job->stride);
    }
}

/* ---- The softmax ---- */

/* `seen` counts from `first_key`, which is that of scores[0]. */
static void add_biases(float *scores, gander_range seen, size_t first_key, query q,
                       const gander_attention_job *job, const gander_attention_tile *tile)
{
    static const float lane_numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const gander_attention_args *a = job->args;
    const float slope = a->alibi_slopes ? a->alibi_slopes[q.head] : 0, cap = a->softcap;
    const ptrdiff_t after_past =
        (ptrdiff_t)(first_key + tile->rows.count) - (ptrdiff_t)keys_of(&a->cache, tile->sequence);
    for (size_t at = seen.first / VF_LANES * VF_LANES; at < range_end(seen); at += VF_LANES) {
        vf s = vf_load(scores + at) * job->scale;
        if (cap != 0)
            s = vf_tanh(s * (1 / cap)) * cap;
        const vf distance = vf_load(lane_numbers) + (float)(after_past + (ptrdiff_t)at);
        vf_store(scores + at, vf_fma(distance, vf_splat(slope), s));
    }
    const size_t first_new = max_size(seen.first, after_past < 0 ? (size_t)-after_past : 0);
    for (size_t at = first_new; a->qq_bias.data && at < range_end(seen); at++)
        scores[at] += value_at(a->qq_bias.type,
                               tensor_at(&a->qq_bias, q.row, (size_t)(after_past + (ptrdiff_t)at)));
}

static void hide_unseen(float *scores, gander_range seen, size_t width)
{
    for (size_t at = 0; at < seen.first; at++)
        scores[at] = -INFINITY;
    size_t at = range_end(seen) / VF_LANES * VF_LANES;
    for (size_t keep = range_end(seen) - at; at < width; at += VF_LANES, keep = 0)
        vf_store(scores + at, vf_first_n(vf_load(scores + at), keep, -INFINITY));
}

/* 2 to the (x rate), for x of at most 0, and zero below `least`. It is exactly 1 at 0, and within
 * 1e-4 when `coarse`, which is far below the rounding to bf16, or else within 2e-7. */
static ALWAYS_INLINE vf falling_power(vf x, vf rate, vf least, bool coarse)
{
    x = vf_max(least, x);
    const vf biased = vf_fma(x, rate, vf_splat(ROUNDING_SHIFT + 127));
    const vf r = vf_fma(x, rate, (ROUNDING_SHIFT + 127) - biased);
    vf series;
    if (coarse) {
        series = vf_fma(vf_splat(0.05500893f), r, vf_splat(0.24221096f));
        series = vf_fma(series, r, vf_splat(0.69328293f));
    } else {
        series = vf_fma(vf_splat(0.0013264727f), r, vf_splat(0.0096715129f));
        series = vf_fma(series, r, vf_splat(0.055507337f));
        series = vf_fma(series, r, vf_splat(0.24022242f));
        series = vf_fma(series, r, vf_splat(0.69314698f));
    }
    return vf_fma(series, r, vf_splat(1)) * vf_pow2(biased);
}

static float largest_score(const float *scores, size_t width)
{
    vf peaks[2] = {vf_splat(-INFINITY), vf_splat(-INFINITY)};
    for (size_t at = 0; at < width; at += 2 * VF_LANES) {
        peaks[0] = vf_max(vf_load(scores + at), peaks[0]);
        peaks[1] = vf_max(vf_load(scores + at + VF_LANES), peaks[1]);
    }
    return vf_largest(vf_max(peaks[0], peaks[1]));
}

static float weight_of(float max, float top, float unit)
{
    return max == top ? 1 : max == -INFINITY ? 0 : expf((max - top) * unit);
}

/* The maximum is subtracted before any scaling, so that huge scores lose nothing. */
static ALWAYS_INLINE float weigh(bool narrow, void *weights, const float *scores,
                                 const float *value_scales, size_t width, float max, float unit)
{
    const vf rate = vf_splat(unit * LOG2_E), least = vf_splat(-127 / (unit * LOG2_E));
    const vf top = vf_splat(max == -INFINITY ? 0 : max);
    vf sum = vf_splat(0);
    for (size_t at = 0; at < width; at += 2 * VF_LANES) {
        vf pair[2];
        UNROLL
        for (size_t i = 0; i < 2; i++)
            pair[i] = falling_power(vf_load(scores + at + i * VF_LANES) - top, rate, least, narrow);
        sum += pair[0] + pair[1];
        UNROLL
        for (size_t i = 0; i < 2; i++) {
            const size_t key = at + i * VF_LANES;
            const vf weight = value_scales ? pair[i] * vf_load(value_scales + key) : pair[i];
            if (narrow)
                vf_store_bf16((uint16_t *)weights + key, weight);
            else
                vf_store((float *)weights + key, weight);
        }
    }
    return vf_sum(sum);
}

/* ---- A band of queries against a step of keys ---- */

typedef struct {
    const gander_attention_job *job;
    const gander_attention_tile *tile;
    const step_pages *step;
    gander_range queries; /* within the tile */
    gander_range keys;    /* within the step, from the start of a page */
    bool fetches;
    float shrink[BAND_ROWS]; /* the factor for each query's earlier sums */
    _Alignas(CACHE_LINE) float scores[BAND_ROWS][ROW_STRIDE];
    uint16_t narrow_weights[BAND_ROWS][ROW_STRIDE]; /* float weights replace their scores */
} band;

static void score(band *b, const void *queries)
{
    const gander_attention_job *job = b->job;
    const size_t size = job->args->cache.head_size;
    const bool fetches = b->fetches && job->plan.value_buffers > 1;
    for (size_t key = 0; key < b->keys.count; key += PAGE_TOKENS) {
        const size_t page = (b->keys.first + key) / PAGE_TOKENS;
        (job->pairs ? multiply_bf16 : multiply_f32)(&(product_args){
            .rows = b->queries.count,
            .columns = min_size(PAGE_TOKENS, round_up(b->keys.count - key, HEAD_UNIT)),
            .steps = job->pairs ? div_up(size, 2) : size,
            .a = element_at(queries, rounds(job) ? GANDER_BFLOAT16 : GANDER_FLOAT32,
                            b->queries.first * job->stride),
            .a_stride = job->stride,
            .b = &b->step->keys[page],
            .b_stride = PAGE_TOKENS,
            .c = &b->scores[0][key],
            .c_stride = ROW_STRIDE,
            .ahead = fetches ? &b->step->values[page] : NULL,
        });
    }
}

/* Of these keys, those that the rows see, counting from the first. */
static gander_range seen_among(const band *b, gander_range keys, gander_range rows)
{
    const gander_attention_args *a = b->job->args;
    const gander_range seen = overlap_of(
        keys, keys_seen(a, keys_of(&a->cache, b->tile->sequence), b->tile->rows.count, rows));
    return seen.count ? (gander_range){seen.first - keys.first, seen.count} : (gander_range){0, 0};
}

static void advance_softmax(band *b, gander_softmax *softmax)
{
    const gander_attention_job *job = b->job;
    const gander_range keys = {b->step->range.first + b->keys.first, b->keys.count};
    const size_t width = round_up(keys.count, 2 * VF_LANES);
    const float unit = logit_unit(job);
    float tops[BAND_ROWS];
    query q = query_at(job, b->tile, b->queries.first);
    for (size_t r = 0; r < b->queries.count; r++, q = next_query(job, b->tile, q)) {
        float *scores = b->scores[r];
        const gander_range seen = seen_among(b, keys, (gander_range){q.row, 1});
        for (size_t at = 0; job->scaled && at < keys.count; at += VF_LANES)
            vf_store(scores + at,
                     vf_load(scores + at) * vf_load(b->step->key_scales + b->keys.first + at));
        if (job->biased)
            add_biases(scores, seen, keys.first, q, job, b->tile);
        hide_unseen(scores, seen, width);
        const float top = largest_score(scores, width);
        tops[r] = top > softmax[r].max ? top : softmax[r].max;
    }
    const float *scales = job->scaled ? b->step->value_scales + b->keys.first : NULL;
    for (size_t r = 0; r < b->queries.count; r++) {
        float *scores = b->scores[r];
        const float sum =
            !rounds(job) ? weigh(false, scores, scores, scales, width, tops[r], unit)
            : scales     ? weigh(true, b->narrow_weights[r], scores, scales, width, tops[r], unit)
                         : weigh(true, b->narrow_weights[r], scores, NULL, width, tops[r], unit);
        b->shrink[r] = weight_of(softmax[r].max, tops[r], unit);
        softmax[r] = (gander_softmax){tops[r], softmax[r].sum * b->shrink[r] + sum};
    }
}

/* The steps stop at the last written pair of slots: a zero weight would not hide a NaN. */
static void add_values(const band *b, float *values)
{
    const gander_attention_job *job = b->job;
    const size_t slots = job->pairs ? 2 : 1, page = b->keys.first / PAGE_TOKENS;
    (job->pairs ? multiply_bf16 : multiply_f32)(&(product_args){
        .rows = b->queries.count,
        .columns = round_up(job->args->cache.head_size, VF_LANES),
        .steps = div_up(b->keys.count, slots),
        .a = rounds(job) ? (const void *)b->narrow_weights : b->scores,
        .a_stride = ROW_STRIDE,
        .b = &b->step->values[page],
        .part_steps = PAGE_TOKENS / slots,
        .b_stride = VALUE_BLOCK,
        .b_block_stride = PAGE_TOKENS / slots * VALUE_BLOCK,
        .c = values,
        .c_stride = job->stride,
        .keep = b->shrink,
        .keep_stride = 1,
        .ahead = b->fetches && job->plan.key_buffers > 1 ? &b->step->later_keys[page] : NULL,
    });
}

static void attend_step(gander_partial out, band *b, const void *queries)
{
    const size_t count = b->tile->queries.count;
    b->fetches = b->step->in_place;
    for (size_t first = 0; first < count; first += BAND_ROWS) {
        b->queries = (gander_range){first, min_size(BAND_ROWS, count - first)};
        const size_t top = query_at(b->job, b->tile, first).row;
        const size_t bottom = query_at(b->job, b->tile, range_end(b->queries) - 1).row;
        const gander_range seen =
            seen_among(b, b->step->range, (gander_range){top, bottom + 1 - top});
        if (!seen.count)
            continue;
        b->keys.first = seen.first / PAGE_TOKENS * PAGE_TOKENS;
        b->keys.count = range_end(seen) - b->keys.first;
        score(b, queries);
        advance_softmax(b, out.softmax + first);
        add_values(b, out.values + first * b->job->stride);
        b->fetches = false;
    }
}

static void attend(gander_partial out, const gander_attention_job *job,
                   const gander_attention_tile *tile, const void *queries, gander_range keys,
                   uint8_t *room)
{
    memset(out.values, 0, tile->queries.count * job->stride * sizeof(float));
    for (size_t i = 0; i < tile->queries.count; i++)
        out.softmax[i] = (gander_softmax){-INFINITY, 0};
    step_pages step;
    band b;
    b.job = job;
    b.tile = tile;
    b.step = &step;
    for (size_t key = keys.first / PAGE_TOKENS * PAGE_TOKENS, end;
         keys.count && key < range_end(keys); key = end) {
        end = min_size(round_up(key + 1, tile->step_keys), range_end(keys));
        gather_pages(&step, job, tile, (gander_range){key, end - key}, room);
        attend_step(out, &b, queries);
    }
}

/* ---- Merging ---- */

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

static void finish(gander_partial total, const gander_attention_job *job,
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

void PER_ISA(gander_fill_attention)(gander_kernels *kernels)
{
    kernels->load_queries = load_queries;
    kernels->attend = attend;
    kernels->fold = fold;
    kernels->finish = finish;
}
