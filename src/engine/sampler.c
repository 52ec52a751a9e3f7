/* What one reply's picks share: the settings, the random numbers, and the tokens to penalise. */
#include "engine/sampler.h"

#include <stdlib.h>

#include "base/random.h"
#include "engine/draw.h"
#include "engine/model.h"

#define WORD_BITS ((size_t)64)

struct gander_sampler {
    gander_sampling settings;
    gander_pool *pool;
    gander_urn *urn;
    gander_lookup *lookup;
    const gander_guide *guide;
    size_t vocabulary, seen_count;
    gander_seen *seen;   /* [seen_count] */
    uint32_t *places;    /* [vocabulary]: of each token that is in `seen` */
    uint64_t was_seen[]; /* a bit for each token */
};

static bool has_seen(const gander_sampler *s, size_t token)
{
    return s->was_seen[token / WORD_BITS] >> token % WORD_BITS & 1;
}

static gander_seen *see(gander_sampler *s, size_t token)
{
    if (!has_seen(s, token)) {
        s->was_seen[token / WORD_BITS] |= (uint64_t)1 << token % WORD_BITS;
        s->places[token] = (uint32_t)s->seen_count;
        s->seen[s->seen_count++] = (gander_seen){(gander_token)token};
    }
    return &s->seen[s->places[token]];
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
    return has_seen(s, (size_t)token)
               ? penalised(logit, &s->settings, s->seen[s->places[token]].uses)
               : logit;
}

static void penalise_block(const void *sampler, float *logits, gander_range tokens)
{
    const gander_sampler *s = sampler;
    _Static_assert(BLOCK_TOKENS % WORD_BITS == 0, "a block starts at a word");
    for (size_t at = 0; at < tokens.count; at += WORD_BITS) {
        for (uint64_t bits = s->was_seen[(tokens.first + at) / WORD_BITS]; bits; bits &= bits - 1) {
            const size_t i = at + (size_t)__builtin_ctzll(bits);
            logits[i] = gander_sampler_penalise(s, (gander_token)(tokens.first + i), logits[i]);
        }
    }
}

void gander_sampler_accept(gander_sampler *s, gander_token token)
{
    random_next(&s->settings.seed);
    see(s, (size_t)token)->uses++;
}

static gander_token draw(gander_sampler *s, const float *logits, gander_pool *pool)
{
    const gander_pick pick = gander_sampler_ask(s);
    const gander_row row = {logits, pool, pick.seen_count ? penalise_block : NULL, s};
    return gander_urn_draw(s->urn, &row, &pick);
}

gander_token gander_sampler_draw(gander_sampler *s, const float *logits)
{
    return draw(s, logits, s->pool);
}

void gander_sampler_refuse(gander_sampler *s) { random_next(&s->settings.seed); }

/* The model's threads may be in a step. */
gander_token gander_sampler_pick(gander_sampler *s, const float *logits)
{
    const gander_token token = draw(s, logits, NULL);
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

gander_status gander_sampler_start(gander_sampler **sampler, const gander_cpu *cpu,
                                   size_t vocabulary, const gander_sampling *sampling,
                                   const gander_token *prompt, size_t count, gander_error *error)
{
    TRY(gander_sampling_check(sampling, error));
    gander_sampler *s = calloc(1, sizeof *s + div_up(vocabulary, WORD_BITS) * sizeof *s->was_seen);
    if (!s)
        return gander_out_of_memory(error);
    *s = (gander_sampler){*sampling,
                          cpu->pool,
                          gander_urn_create(&cpu->kernels, vocabulary),
                          gander_lookup_create(),
                          .vocabulary = vocabulary,
                          .seen = malloc(vocabulary * sizeof *s->seen),
                          .places = malloc(vocabulary * sizeof *s->places)};
    if (!s->urn || !s->lookup || !s->seen || !s->places) {
        gander_sampler_destroy(s);
        return gander_out_of_memory(error);
    }
    for (size_t i = 0; i < count && sampling->repetition_penalty != 1; i++)
        if ((size_t)prompt[i] < vocabulary)
            see(s, (size_t)prompt[i]);
    *sampler = s;
    return GANDER_OK;
}

gander_status gander_sampler_create(gander_sampler **sampler, const gander_model *model,
                                    const gander_sampling *sampling, const gander_token *prompt,
                                    size_t count, gander_error *error)
{
    return gander_sampler_start(sampler, &model->files.processors.cpu, model->info.vocabulary,
                                sampling, prompt, count, error);
}

size_t gander_sampler_vocabulary(const gander_sampler *sampler) { return sampler->vocabulary; }
gander_pool *gander_sampler_pool(const gander_sampler *sampler) { return sampler->pool; }
gander_lookup *gander_sampler_lookup(const gander_sampler *sampler) { return sampler->lookup; }

void gander_sampler_destroy(gander_sampler *s)
{
    if (!s)
        return;
    gander_urn_destroy(s->urn);
    gander_lookup_destroy(s->lookup);
    free(s->seen);
    free(s->places);
    free(s);
}
