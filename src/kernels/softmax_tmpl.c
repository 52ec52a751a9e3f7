/* Attention's masks, biases and online softmax. */
#include "kernels/attention.h"

#define LOG2_E 1.44269504f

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

void advance_softmax(band *b, gander_softmax *softmax)
{
    const gander_attention_job *job = b->job;
    const size_t width = round_up(b->keys.count, 2 * VF_LANES), rows = b->queries.count;
    const float unit = logit_unit(job);
    float tops[BAND_ROWS], sums[BAND_ROWS];
    query q = query_at(job, b->tile, b->queries.first);
    for (size_t r = 0; r < rows; r++, q = next_query(job, b->tile, q)) {
        float *scores = b->scores[r];
        gander_range seen = seen_among(b, b->keys, (gander_range){q.row, 1});
        seen.first = seen.count ? seen.first - b->keys.first : 0;
        for (size_t at = 0; job->scaled && at < b->keys.count; at += VF_LANES)
            vf_store(scores + at, vf_load(scores + at) * vf_load(b->key_scales + at));
        if (job->biased)
            add_biases(scores, seen, b->keys.first, q, job, b->tile);
        hide_unseen(scores, seen, width);
        const float top = largest_score(scores, width);
        tops[r] = top > softmax[r].max ? top : softmax[r].max;
    }
    const float *scales = job->scaled ? b->value_scales : NULL;
    for (size_t r = 0; r < rows; r++) {
        float *scores = b->scores[r];
        sums[r] = !rounds(job, b->tile) ? weigh(false, scores, scores, scales, width, tops[r], unit)
                  : scales ? weigh(true, b->narrow_weights[r], scores, scales, width, tops[r], unit)
                           : weigh(true, b->narrow_weights[r], scores, NULL, width, tops[r], unit);
    }
    for (size_t r = 0; r < rows; r++) {
        b->shrink[r] = weight_of(softmax[r].max, tops[r], unit);
        softmax[r] = (gander_softmax){tops[r], softmax[r].sum * b->shrink[r] + sums[r]};
    }
}
