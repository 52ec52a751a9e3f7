/* Drafts, from whichever promises more: a match in the text, or the MTP layer. */
#include <string.h>

#include "engine/model.h"
#include "engine/sampler.h"

#define FREQUENT_TOKENS ((size_t)32768) /* a BPE vocabulary starts with its commonest */
#define RECENT_TOKENS ((size_t)1024)

/* Of the head's panels, those that a prediction scores. */
static size_t list_likely_panels(const gander_sequence *s)
{
    const size_t panels = matrix_panels(&s->model->decoder.head.matrix);
    uint32_t *list = s->model->likely_panels;
    memset(list, 0, panels * sizeof *list);
    for (size_t at = less_or_zero(s->tokens.count, RECENT_TOKENS); at <= s->tokens.count; at++)
        if (s->tokens.ids[at] >= 0)
            list[(size_t)s->tokens.ids[at] / PANEL_COLUMNS] = true;
    size_t count = 0;
    for (size_t panel = 0; panel < panels; panel++)
        if (list[panel] || panel < FREQUENT_TOKENS / PANEL_COLUMNS)
            list[count++] = (uint32_t)panel;
    return count;
}

/* Each guess is a row of its own, in slots that verifying then writes again. Returns how many were
 * made. */
static size_t predict(gander_token *guesses, size_t count, const gander_sequence *s,
                      const gander_sampler *sampler)
{
    gander_model *m = s->model;
    const gander_decoder *d = &m->decoder;
    gander_backend *b = d->rows.backend;
    gander_batch *batch = &m->batch;
    const size_t length = s->tokens.count;
    const gander_linear_op coarse = {d->logits,
                                     m->mtp.rows.x,
                                     1,
                                     m->mtp.final_norm,
                                     &d->head.matrix,
                                     .panels = m->likely_panels,
                                     .panel_count = list_likely_panels(s)};
    for (size_t i = 0; i < count; i++) {
        const double start = gander_now();
        batch->rows = batch->span_count = 1;
        batch->spans[0] = (gander_span){{0, 1}, length + i, s->state, s->pages};
        gander_place_row(m, 0, i ? guesses[i - 1] : s->tokens.ids[length],
                         (length ? s->clock[length - 1] : 0) + (uint32_t)i);
        if (b->plan(b, batch, NULL))
            return i;
        gander_mtp_predict(&m->mtp, batch, (const float *[]){i ? d->hidden.data : s->hidden});
        b->linear(b, &coarse);
        guesses[i] = gander_shortlist_refine(&m->shortlist, &coarse, sampler, true);
        gander_pace_predict(&m->pace, gander_now() - start);
    }
    return count;
}

static bool may_draft(const gander_token *tokens, const gander_sequence *s,
                      const gander_sampler *sampler)
{
    const gander_model *m = s->model;
    return m->files.options.speculate != GANDER_SPECULATE_OFF && m->budget.backend->keep_rows &&
           (size_t)tokens[0] < m->info.vocabulary && sampler &&
           gander_sampler_vocabulary(sampler) == m->info.vocabulary;
}

size_t gander_draft(gander_token *tokens, size_t most, gander_sequence *s,
                    const gander_sampler *sampler)
{
    gander_model *m = s->model;
    const size_t length = s->tokens.count + 1;
    most = min_size(min_size(most, GANDER_MAX_DRAFTS), less_or_zero(m->info.context, length));
    /* Short of memory, a plain step may still fit. */
    if (!may_draft(tokens, s, sampler) || gander_sequence_reserve(s, 1 + most, NULL))
        return 0;

    s->tokens.ids[length - 1] = tokens[0];
    const gander_match match =
        gander_look_up(gander_sampler_lookup(sampler), s->tokens.ids, length);
    gander_odds *odds = &s->odds;
    gander_odds_open(odds, s->tokens.ids, length, &match, m->info.mtp ? GANDER_MAX_DRAFTS : 0);
    const size_t fixed = (size_t)m->files.options.speculate;
    size_t count = fixed ? min_size(fixed, most) : most;
    gander_wager *wager = !fixed        ? gander_odds_choose(odds, &count, &m->pace)
                          : m->info.mtp ? &odds->predicted
                                        : &odds->looked_up;
    if (wager == &odds->predicted)
        wager->count = predict(wager->tokens, count, s, sampler);

    /* A sequence holds no token that ends a turn, and an image's rows cannot be picked. */
    count = min_size(count, wager->count);
    for (size_t i = 0; i < count; i++)
        if ((tokens[1 + i] = wager->tokens[i]) < 0 ||
            gander_end_tokens_have(&m->voice.ends, tokens[1 + i]))
            return i;
    return count;
}
