/* The one step function: admit each item, plan, run, and hand out the logits. */
#include <math.h>
#include <string.h>

#include "engine/model.h"
#include "engine/sampler.h"
#include "text/bpe.h"

/* What a step gave. */
typedef struct {
    gander_rows logits;
    gander_token picked[GANDER_STEP_ROWS]; /* if the back end picks */
    size_t span, output, pick;             /* the next item's */
    size_t kept[GANDER_STEP_ROWS];         /* rows of each span */
} results;

/* Logits that the caller reads must be exact throughout. Neighbours share a pass over the head. */
static void refine_handed_out(const gander_model *model, const gander_step_item *items,
                              size_t count)
{
    gander_range run = {0};
    for (const gander_step_item *item = items; item < items + count; item++) {
        if (item->status)
            continue;
        if (item->sampler) {
            gander_decoder_refine(&model->decoder, run);
            run = (gander_range){range_end(run) + item->logit_rows, 0};
        } else {
            run.count += item->logit_rows;
        }
    }
    gander_decoder_refine(&model->decoder, run);
}

static void feed_mtp(const gander_model *model, const gander_step_item *items, size_t count)
{
    const float *before[GANDER_STEP_ROWS];
    size_t row = 0;
    for (const gander_step_item *item = items; item < items + count; item++)
        for (size_t i = 0; !item->status && i < item->count; i++, row++)
            before[row] = i ? row_at(model->decoder.hidden, row - 1) : item->sequence->hidden;
    gander_mtp_read(&model->mtp, &model->batch, before);
}

static gander_status run(results *r, const gander_model *model, const gander_step_item *items,
                         size_t count, gander_error *error)
{
    const gander_batch *batch = &model->batch;
    const gander_decoder *d = &model->decoder;
    gander_backend *b = model->budget.backend;
    gander_decoder_run(d, batch);
    refine_handed_out(model, items, count);
    if (model->info.mtp)
        feed_mtp(model, items, count);
    if (batch->pick_count)
        TRY(b->pick(b, r->picked, d->logits, error));
    return b->fetch(b, &r->logits, d->logits,
                    batch->output_count > batch->pick_count ? batch->output_count : 0, error);
}

static bool is_finite(const gander_model *model, const float *logits)
{
    return !isnan(model->files.processors.cpu.kernels.largest(logits, model->info.vocabulary));
}

/* -1 if a logit is not finite. */
static gander_token draw(gander_model *model, gander_sampler *sampler, float *logits, size_t output)
{
    const gander_decoder *d = &model->decoder;
    const gander_guide *guide = gander_sampler_guide(sampler);
    const bool shortlists = d->head.errors && !guide->look;
    const gander_linear_op coarse = {rows_from(d->logits, output, 0),
                                     rows_from(d->rows.x, output, 0), 1, d->final_norm,
                                     &d->head.matrix};
    if (!is_finite(model, logits))
        return -1;
    if (shortlists)
        gander_shortlist_refine(&model->shortlist, &coarse, sampler, false);
    if (guide->look) {
        gander_decoder_refine(d, (gander_range){output, 1});
        guide->look(guide->user, logits);
    }
    const gander_token token = gander_sampler_draw(sampler, logits);
    if (!guide->allows || guide->allows(guide->user, token))
        return token;
    guide->mask(guide->user, logits);
    if (shortlists)
        gander_shortlist_complete(&model->shortlist, &coarse);
    gander_sampler_refuse(sampler);
    return gander_sampler_draw(sampler, logits);
}

/* Each pick is the one that a plain step would make, from the same logits and the same random
 * number. So drafts change no text, sampled or not. False if a logit is not finite. */
static bool hand_out(gander_model *model, gander_step_item *item, results *r)
{
    const size_t first = r->output;
    r->output += item->logit_rows;
    item->logits = item->sampler ? NULL : row_at(r->logits, first);
    item->logit_stride = r->logits.stride;
    if (!item->sampler) {
        for (size_t row = first; row < r->output; row++)
            if (!is_finite(model, row_at(r->logits, row)))
                return false;
        return true;
    }
    const gander_token *drafts = item->tokens + item->count - item->drafts;
    const gander_guide *guide = gander_sampler_guide(item->sampler);
    for (;; item->accepted++) {
        const size_t row = first + item->accepted;
        item->token = picks_on_device(model, item->sampler)
                          ? r->picked[r->pick++]
                          : draw(model, item->sampler, row_at(r->logits, row), row);
        if (item->token < 0)
            return false;
        gander_sampler_accept(item->sampler, item->token);
        if ((guide->take && !guide->take(guide->user, item->token)) ||
            item->accepted == item->drafts || item->token != drafts[item->accepted])
            return true;
    }
}

static gander_status conclude(gander_model *model, gander_step_item *item, results *r,
                              gander_status ran, gander_error *error)
{
    gander_sequence *s = item->sequence;
    const size_t span = r->span++;
    gander_tokens_append(&s->tokens, item->tokens, item->count);
    r->kept[span] = item->accepted = 0;
    if (ran || !hand_out(model, item, r)) {
        gander_sequence_rewind(s, 0);
        return ran ? ran
                   : gander_fail(error, GANDER_NOT_FINITE,
                                 "the model's numbers overflowed; its weights may be damaged, so "
                                 "download it again");
    }
    s->tokens.count -= item->drafts - item->accepted;
    r->kept[span] = item->count - (item->drafts - item->accepted);
    if (model->info.mtp)
        memcpy(
            s->hidden,
            row_at(model->decoder.hidden, model->batch.spans[span].rows.first + r->kept[span] - 1),
            model->info.width * sizeof(float));
    return GANDER_OK;
}

gander_status gander_step(gander_model *model, gander_step_item *items, size_t count,
                          gander_error *error)
{
    const double start = gander_now();
    const gander_batch *batch = &model->batch;
    gander_backend *backend = model->budget.backend;
    gander_status first = gander_admit_items(model, items, count, error);
    if (!batch->rows)
        return first;

    const gander_status planned = backend->plan(backend, batch, first ? NULL : error);
    results r = {0};
    const gander_status ran =
        planned ? planned : run(&r, model, items, count, first ? NULL : error);
    for (gander_step_item *item = items; item < items + count; item++) {
        if (!item->status)
            item->status = planned ? planned : conclude(model, item, &r, ran, first ? NULL : error);
        first = first ? first : item->status;
    }
    if (!ran && backend->keep_rows)
        backend->keep_rows(backend, r.kept);
    if (!first && count == 1 && items->sampler && items->count == items->logit_rows)
        gander_pace_step(&model->pace, items->drafts, gander_now() - start);
    return first;
}
