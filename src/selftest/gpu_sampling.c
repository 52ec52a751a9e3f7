/* Checks a GPU's draws against a float64 sampler that sorts. */
#include <stdlib.h>

#include "gpu/launch.h"
#include "selftest/harness.h"

#define SLACK 1e-5 /* of the whole weight, for sums in fp32 */

static int descending(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x < y) - (x > y);
}

static gander_pick draw_pick(harness *h, size_t vocabulary)
{
    gander_pick p = {{.top_p = 1, .repetition_penalty = 1}, random_unit(&h->random)};
    p.settings.temperature = (float)draw(h, 0, 4) / 2;
    p.settings.top_k = draw(h, 0, 1) ? 0 : draw(h, 1, draw(h, 0, 3) ? 50 : 3000);
    p.settings.top_p = draw(h, 0, 1) ? 1 : (float)draw(h, 0, 19) / 20;
    p.settings.min_p = draw(h, 0, 3) ? 0 : 0.1f;
    if (draw(h, 0, 1))
        return p;
    p.settings.repetition_penalty = 2;
    p.settings.presence_penalty = 1.5f;
    p.settings.frequency_penalty = 0.25f;
    p.seen_count = vocabulary / 2;
    gander_seen *seen = gander_test_memory(h, p.seen_count * sizeof *seen);
    for (size_t i = 0; i < p.seen_count; i++)
        seen[i] = (gander_seen){(gander_token)(2 * i), (uint32_t)draw(h, 0, 2)};
    p.seen = seen;
    return p;
}

static double *weigh(harness *h, const float *logits, size_t count, const gander_pick *p)
{
    double *weights = gander_test_memory(h, count * sizeof *weights), top = -INFINITY;
    for (size_t i = 0; i < count; i++)
        weights[i] = logits[i];
    for (const gander_seen *s = p->seen; s && s < p->seen + p->seen_count; s++) {
        weights[s->token] *= weights[s->token] > 0 ? 0.5 : 2;
        weights[s->token] -= s->uses ? 1.5 + 0.25 * s->uses : 0;
    }
    for (size_t i = 0; i < count; i++)
        top = fmax(top, weights[i]);
    for (size_t i = 0; i < count; i++)
        weights[i] = p->settings.temperature > 0 ? exp((weights[i] - top) / p->settings.temperature)
                                                 : weights[i] == top;
    return weights;
}

/* The least weight that the filters keep. */
static double threshold(const double *sorted, size_t count, const gander_sampling *p, double top_p)
{
    const double kth = sorted[p->top_k ? min_size(p->top_k, count) - 1 : count - 1];
    double total = 0, above = sorted[0];
    for (size_t i = 0; i < count && sorted[i] >= kth; i++)
        total += sorted[i];
    size_t last = 0;
    while (last + 1 < count && sorted[last + 1] >= kth && above < top_p * total)
        above += sorted[++last];
    return fmax(sorted[last], p->min_p);
}

/* How far the chance lies outside the token's share of the kept weight. */
static double miss(const double *weights, size_t count, double least, size_t token, double chance)
{
    double before = 0, total = 0;
    for (size_t i = 0; i < count; i++) {
        total += weights[i] >= least ? weights[i] : 0;
        before = i < token ? total : before;
    }
    if (token >= count || weights[token] < least || weights[token] == 0)
        return INFINITY;
    return fmax(0, fmax(before / total - chance, chance - (before + weights[token]) / total));
}

void gander_check_gpu_sampling(harness *h)
{
    const size_t count = draw(h, 1, draw(h, 0, 2) ? 1500 : 20000);
    float *logits = gander_test_floats(h, count, (float)draw(h, 1, 12));
    for (size_t i = 0; i < count; i++) /* so that penalties are exact, and some tie */
        logits[i] = roundf(logits[i] * 256) / 256;
    const gander_pick pick = draw_pick(h, count);
    const double *weights = weigh(h, logits, count, &pick);
    double *sorted = gander_test_copy(h, weights, count * sizeof *weights);
    qsort(sorted, count, sizeof *sorted, descending);
    const bool spoiled = !draw(h, 0, 9);
    if (spoiled)
        logits[draw(h, 0, count - 1)] = draw(h, 0, 1) ? NAN : -INFINITY;

    gander_token token = 0;
    const sample_job job = {gander_gpu_stage_picks(h->gpu, &pick, 1), logits, 0, (unsigned)count};
    gander_gpu_send(h->gpu);
    gander_gpu_copy(h->gpu, &token, gander_gpu_sample(h->gpu, job, 1), sizeof token);
    succeeds(h, GANDER_OK);

    double nearest = spoiled && token == -1 ? 0 : INFINITY;
    for (int side = -1; side <= 1 && !spoiled; side += 2) {
        const double least =
            threshold(sorted, count, &pick.settings, pick.settings.top_p + side * SLACK);
        nearest = fmin(nearest, miss(weights, count, least, (size_t)token,
                                     pick.settings.temperature > 0 ? pick.chance : 0));
    }
    gander_test_close(h, nearest, 0, SLACK);
}
