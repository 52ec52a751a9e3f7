/* A coarse logit misses by rest . h. The rest is rounding noise in a rotated space, so that sum is
 * close to normal, with a deviation of at most the row's stored error times |h|. This gives each
 * token a bound that it exceeds only by a set chance, on any model.
 *
 * The panels with the highest bounds are refined first. Their exact logits give the least that a
 * token needs to matter, and every other panel whose bound reaches that is refined next. The other
 * tokens keep their coarse logits. Where all may matter, this is the full head. */
#include "engine/shortlist.h"

#include <math.h>
#include <stdlib.h>

#include "base/sums.h"
#include "engine/draw.h"
#include "engine/sampler.h"

#define DEVIATIONS 4.5       /* a bound is exceeded 3.4 times in a million */
#define DRAFT_DEVIATIONS 2.5 /* a wrong draft costs only time */
#define FAINT_SHARE 0.01 /* of the top weight: the most that all unrefined bounds may add up to */
#define FIRST_PANELS ((size_t)4)  /* for each of the top k, so that most of those are found */
#define MOST_RANKED ((size_t)256) /* a larger top-k rules out nothing here */
#define UNIT_PANELS ((size_t)256) /* that a thread takes at a time */

gander_status gander_shortlist_open(gander_shortlist *s, const gander_decoder *decoder,
                                    const gander_kernels *kernels, gander_error *error)
{
    const size_t panels = matrix_panels(&decoder->head.matrix);
    float *memory = malloc((2 * panels + decoder->config.width) * sizeof(float));
    if (!memory)
        return gander_out_of_memory(error);
    *s = (gander_shortlist){decoder, kernels, memory, memory + 2 * panels,
                            (uint32_t *)(memory + panels)};
    return GANDER_OK;
}

void gander_shortlist_close(gander_shortlist *s) { free(s->peaks); }

/* The highest values so far, falling. */
typedef struct {
    size_t size;
    float values[MOST_RANKED];
} ranking;

static void start_ranking(ranking *r, size_t size)
{
    r->size = size;
    for (size_t i = 0; i < size; i++)
        r->values[i] = -INFINITY;
}

static float lowest(const ranking *r) { return r->values[r->size - 1]; }

static void rank(ranking *r, float value)
{
    if (!(value > lowest(r)))
        return;
    size_t at = r->size - 1;
    for (; at && r->values[at - 1] < value; at--)
        r->values[at] = r->values[at - 1];
    r->values[at] = value;
}

typedef struct {
    gander_shortlist *shortlist;
    const gander_linear_op *coarse;
    const gander_sampler *sampler;
    size_t panels; /* that have coarse logits */
    bool raises;   /* a penalty may raise a logit */
    float reach;   /* of a bound above its coarse logit, for an error of 1 */
    ranking exact;
    gander_token best;
} search;

static uint32_t panel_at(const search *s, size_t index)
{
    return s->coarse->panels ? s->coarse->panels[index] : (uint32_t)index;
}

/* What a token's logit is unlikely to exceed. */
static float bound_of(const search *s, gander_token token)
{
    const float *errors = s->shortlist->decoder->head.errors;
    return s->coarse->out.data[token] + (errors ? s->reach * errors[token] : 0);
}

static void find_some_peaks(void *argument, gander_range units, size_t thread)
{
    (void)thread;
    const search *s = argument;
    const gander_shortlist *list = s->shortlist;
    const float *logits = s->coarse->out.data, *errors = list->decoder->head.errors;
    const size_t start = units.first * UNIT_PANELS,
                 end = min_size(range_end(units) * UNIT_PANELS, s->panels);
    const size_t run = s->coarse->panels ? 1 : end - start;
    for (size_t i = start; i < end; i += run) {
        const size_t first = panel_at(s, i) * PANEL_COLUMNS;
        list->kernels->panel_peaks(list->peaks + panel_at(s, i), logits + first,
                                   (errors ? errors : logits) + first, errors ? s->reach : 0, run);
    }
}

static bool may_raise_logits(const gander_sampling *p)
{
    return p->repetition_penalty < 1 || p->presence_penalty < 0 || p->frequency_penalty < 0;
}

static void find_peaks(search *s)
{
    const gander_shortlist *list = s->shortlist;
    const size_t width = list->decoder->config.width;
    list->kernels->layer_norm(list->normed, s->coarse->in.data, width, s->coarse->norm);
    const double deviations = s->coarse->panels ? DRAFT_DEVIATIONS : DEVIATIONS;
    s->reach = (float)(deviations * sqrt(dot_in_double(list->normed, list->normed, width)));
    gander_pool_run(gander_sampler_pool(s->sampler), find_some_peaks, s,
                    div_up(s->panels, UNIT_PANELS));
    if (!s->raises)
        return;
    const gander_pick pick = gander_sampler_ask(s->sampler);
    for (const gander_seen *seen = pick.seen; seen < pick.seen + pick.seen_count; seen++) {
        float *peak = &list->peaks[(size_t)seen->token / PANEL_COLUMNS];
        *peak = fmaxf(*peak, penalised(bound_of(s, seen->token), &pick.settings, seen->uses));
    }
}

/* Returns how many panels have a peak from `least` up to, but short of, `limit`. */
static size_t refine(const search *s, float least, float limit)
{
    gander_shortlist *list = s->shortlist;
    gander_linear_op op = *s->coarse;
    op.matrix = &list->decoder->head.rest;
    op.epilogue = GANDER_ADD;
    op.panels = list->chosen;
    size_t count = 0;
    for (size_t i = 0; i < s->panels; i++) {
        const uint32_t panel = panel_at(s, i);
        if (list->peaks[panel] >= least && !(list->peaks[panel] >= limit))
            list->chosen[count++] = panel;
    }
    op.panel_count = count;
    gander_backend *b = list->decoder->rows.backend;
    if (op.panel_count && list->decoder->head.errors)
        b->linear(b, &op);
    list->refined_panels += op.panel_count;
    return op.panel_count;
}

static void rank_tokens(search *s, size_t chosen)
{
    const gander_shortlist *list = s->shortlist;
    for (size_t i = 0; i < chosen; i++) {
        const size_t first = list->chosen[i] * PANEL_COLUMNS;
        const size_t end = min_size(first + PANEL_COLUMNS, list->decoder->config.vocabulary);
        for (gander_token token = (gander_token)first; (size_t)token < end; token++) {
            if (!s->raises && s->coarse->out.data[token] <= lowest(&s->exact))
                continue;
            const float logit =
                gander_sampler_penalise(s->sampler, token, s->coarse->out.data[token]);
            s->best = logit > s->exact.values[0] ? token : s->best;
            rank(&s->exact, logit);
        }
    }
}

gander_token gander_shortlist_refine(gander_shortlist *list, const gander_linear_op *coarse,
                                     const gander_sampler *sampler, bool greedy)
{
    const gander_sampling settings = gander_sampler_ask(sampler).settings;
    const size_t top_k = greedy || settings.temperature < COLDEST ? 1 : settings.top_k;
    const bool ranks = top_k && top_k <= MOST_RANKED;
    search s = {list, coarse, sampler,
                coarse->panels ? coarse->panel_count : matrix_panels(coarse->matrix),
                may_raise_logits(&settings)};
    list->rows++;
    find_peaks(&s);

    ranking peaks;
    start_ranking(&peaks, min_size(FIRST_PANELS * (ranks ? top_k : 1), MOST_RANKED));
    for (size_t i = 0; i < s.panels; i++)
        rank(&peaks, list->peaks[panel_at(&s, i)]);
    start_ranking(&s.exact, ranks ? top_k : 1);
    rank_tokens(&s, refine(&s, lowest(&peaks), NAN));

    const double faint =
        log(fmax(FAINT_SHARE / (double)list->decoder->config.vocabulary, least_weight(&settings)));
    const float least = fmaxf(s.exact.values[0] + (float)(faint * settings.temperature),
                              ranks ? lowest(&s.exact) : -INFINITY);
    const size_t chosen = refine(&s, least, lowest(&peaks));
    list->floor = fminf(least, lowest(&peaks));
    if (greedy)
        rank_tokens(&s, chosen);
    return s.best;
}

void gander_shortlist_complete(gander_shortlist *list, const gander_linear_op *coarse)
{
    const size_t panels = matrix_panels(coarse->matrix);
    for (size_t panel = 0; panel < panels; panel++) {
        float peak;
        list->kernels->panel_peaks(&peak, coarse->out.data + panel * PANEL_COLUMNS,
                                   list->decoder->head.errors, 0, 1);
        list->peaks[panel] = peak == -INFINITY ? INFINITY : list->peaks[panel];
    }
    refine(&(search){list, coarse, .panels = panels}, -INFINITY, list->floor);
}
