/* Penalties, temperature, top-k, top-p and min-p, in the order of transformers. Nothing is sorted,
 * and blocks of the vocabulary that hold no candidate are passed over. */
#include "engine/sampler.h"

#include <stdlib.h>

#include "base/bits.h"
#include "base/random.h"
#include "engine/model.h"

#define BLOCK ((size_t)256)

struct gander_sampler {
    const gander_kernels *kernels;
    gander_sampling settings;
    size_t vocabulary, blocks, seen_count, count;
    float *scores;     /* [vocabulary]: penalised logits, then the candidates' weights */
    float *peaks;      /* [blocks] */
    gander_token *ids; /* [count]: the candidates */
    gander_seen *seen; /* [seen_count] */
    uint32_t *places;  /* [vocabulary]: 0 if unseen, else 1 + its place in `seen` */
    const gander_guide *guide;
};

static gander_seen *see(gander_sampler *s, gander_token token)
{
    if (!s->places[token]) {
        s->seen[s->seen_count++] = (gander_seen){token};
        s->places[token] = (uint32_t)s->seen_count;
    }
    return &s->seen[s->places[token] - 1];
}

gander_pick gander_sampler_ask(const gander_sampler *s)
{
    const gander_sampling *p = &s->settings;
    const bool penalises =
        p->repetition_penalty != 1 || p->presence_penalty != 0 || p->frequency_penalty != 0;
    return (gander_pick){*p, random_unit(&(uint64_t){p->seed}), s->seen,
                         penalises ? s->seen_count : 0};
}

float gander_sampler_penalise(const gander_sampler *s, gander_token token, float logit)
{
    const uint32_t place = s->places[token];
    return place ? penalised(logit, &s->settings, s->seen[place - 1].uses) : logit;
}

void gander_sampler_accept(gander_sampler *s, gander_token token)
{
    random_next(&s->settings.seed);
    see(s, token)->uses++;
}

/* The highest weight at and above which there are `goal` tokens, or that much weight. Positive
 * floats are ordered as their bits are, so it is found a byte at a time. */
static float cutoff(const float *weights, size_t count, double goal, bool by_weight)
{
    uint32_t found = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
        double mass[256] = {0};
        for (size_t i = 0; i < count; i++) {
            uint32_t digits = (float_to_bits(weights[i]) ^ found) >> shift;
            if (digits < 256)
                mass[digits] += by_weight ? weights[i] : 1;
        }
        uint32_t digit = 255;
        for (; digit && (mass[digit] < goal || mass[digit] == 0); digit--)
            goal -= mass[digit];
        found |= digit << shift;
    }
    return float_from_bits(found);
}

/* Returns the weight that remains. */
static double keep_from(gander_sampler *s, float least)
{
    size_t kept = 0;
    double total = 0;
    for (size_t i = 0; i < s->count; i++) {
        if (s->scores[i] < least)
            continue;
        total += s->scores[kept] = s->scores[i];
        s->ids[kept++] = s->ids[i];
    }
    s->count = kept;
    return total;
}

static size_t block_size(const gander_sampler *s, size_t block)
{
    return min_size(BLOCK, s->vocabulary - block * BLOCK);
}

static void gather_candidates(gander_sampler *s, float top)
{
    const float scale = 1 / s->settings.temperature;
    s->kernels->exponentiate(s->peaks, s->blocks, top, scale);
    /* The k highest peaks are k tokens, so nothing below them is among the top k. */
    float least =
        s->settings.top_k ? cutoff(s->peaks, s->blocks, (double)s->settings.top_k, false) : 0;
    least = fmaxf(least, NEGLIGIBLE);
    size_t count = 0;
    for (size_t block = 0; block < s->blocks; block++) {
        if (s->peaks[block] < least)
            continue;
        const size_t first = block * BLOCK, end = first + block_size(s, block);
        s->kernels->exponentiate(s->scores + first, end - first, top, scale);
        for (size_t id = first; id < end; id++) {
            float weight = s->scores[count] = s->scores[id];
            s->ids[count] = (gander_token)id;
            count += weight >= least;
        }
    }
    s->count = count;
}

static gander_token draw(gander_sampler *s, float top, double chance)
{
    const gander_sampling *p = &s->settings;
    gather_candidates(s, top);
    double total =
        keep_from(s, p->top_k ? cutoff(s->scores, s->count, (double)p->top_k, false) : 0);
    float least = p->min_p;
    if (p->top_p < 1) {
        /* The tokens under this cannot together hold what top-p leaves out. */
        keep_from(s, fminf(1, (float)((1 - p->top_p) * total / (double)s->count)));
        least = fmaxf(least, cutoff(s->scores, s->count, p->top_p * total, true));
    }
    double mark = keep_from(s, least) * chance;
    size_t i = 0;
    while (i + 1 < s->count && (mark -= s->scores[i]) >= 0)
        i++;
    return s->ids[i];
}

gander_token gander_sampler_draw(gander_sampler *s, const float *logits)
{
    memcpy(s->scores, logits, s->vocabulary * sizeof(float));
    const gander_pick pick = gander_sampler_ask(s);
    for (const gander_seen *seen = pick.seen; seen < pick.seen + pick.seen_count; seen++)
        s->scores[seen->token] = penalised(logits[seen->token], &s->settings, seen->uses);
    size_t best = 0;
    for (size_t block = 0; block < s->blocks; block++) {
        s->peaks[block] = s->kernels->largest(s->scores + block * BLOCK, block_size(s, block));
        best = s->peaks[block] > s->peaks[best] ? block : best;
    }
    const float top = s->peaks[best];
    gander_token token = (gander_token)(best * BLOCK);
    if (s->settings.temperature >= COLDEST && !isnan(top))
        token = draw(s, top, pick.chance);
    else
        while (s->scores[token] < top)
            token++;
    return token;
}

void gander_sampler_refuse(gander_sampler *s) { random_next(&s->settings.seed); }

gander_token gander_sampler_pick(gander_sampler *s, const float *logits)
{
    const gander_token token = gander_sampler_draw(s, logits);
    gander_sampler_accept(s, token);
    return token;
}

void gander_sampler_follow(gander_sampler *s, const gander_guide *guide) { s->guide = guide; }

const gander_guide *gander_sampler_guide(const gander_sampler *s)
{
    static const gander_guide none;
    return s->guide ? s->guide : &none;
}

gander_status gander_sampling_check(const gander_sampling *p, gander_error *error)
{
    const struct {
        const char *name;
        float value, least, most;
    } ranges[] = {
        {"temperature", p->temperature, 0, 100},
        {"top-p", p->top_p, 0, 1},
        {"min-p", p->min_p, 0, 1},
        {"the repetition penalty", p->repetition_penalty, 0.01f, 100},
        {"the presence penalty", p->presence_penalty, -100, 100},
        {"the frequency penalty", p->frequency_penalty, -100, 100},
    };
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        if (!(ranges[i].value >= ranges[i].least && ranges[i].value <= ranges[i].most))
            return gander_fail(error, GANDER_BAD_ARGUMENT, "%s is %g; give a value from %g to %g",
                               ranges[i].name, ranges[i].value, ranges[i].least, ranges[i].most);
    return GANDER_OK;
}

gander_status gander_sampler_start(gander_sampler **sampler, const gander_kernels *kernels,
                                   size_t vocabulary, const gander_sampling *sampling,
                                   const gander_token *prompt, size_t count, gander_error *error)
{
    TRY(gander_sampling_check(sampling, error));
    size_t blocks = div_up(vocabulary, BLOCK);
    gander_sampler *s = calloc(1, sizeof *s + (5 * vocabulary + blocks) * sizeof(float));
    if (!s)
        return gander_out_of_memory(error);
    *s = (gander_sampler){kernels, *sampling, vocabulary, blocks, .scores = (float *)(s + 1)};
    s->peaks = s->scores + vocabulary;
    s->ids = (gander_token *)(s->peaks + blocks);
    s->seen = (gander_seen *)(s->ids + vocabulary);
    s->places = (uint32_t *)(s->seen + vocabulary);
    for (size_t i = 0; i < count && sampling->repetition_penalty != 1; i++)
        if ((size_t)prompt[i] < vocabulary)
            see(s, prompt[i]);
    *sampler = s;
    return GANDER_OK;
}

gander_status gander_sampler_create(gander_sampler **sampler, const gander_model *model,
                                    const gander_sampling *sampling, const gander_token *prompt,
                                    size_t count, gander_error *error)
{
    return gander_sampler_start(sampler, &model->files.processors.cpu.kernels,
                                model->info.vocabulary, sampling, prompt, count, error);
}

size_t gander_sampler_vocabulary(const gander_sampler *sampler) { return sampler->vocabulary; }

void gander_sampler_destroy(gander_sampler *sampler) { free(sampler); }
