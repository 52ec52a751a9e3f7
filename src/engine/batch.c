/* Admitting a step's items to the model's batch. */
#include "engine/model.h"
#include "engine/sampler.h"

gander_status gander_require_context(const gander_model *model, size_t tokens, gander_error *error)
{
    if (tokens <= model->info.context)
        return GANDER_OK;
    size_t most = model->decoder.config.context;
    return gander_fail(error, GANDER_CONTEXT_FULL,
                       "the prompt is %zu tokens, longer than the context of %zu; shorten it%s",
                       tokens, model->info.context, tokens <= most ? ", or raise --context" : "");
}

static gander_status validate(const gander_model *model, const gander_step_item *item,
                              gander_error *error)
{
    const gander_batch *batch = &model->batch;
    if (!item->sequence || item->sequence->model != model)
        return gander_fail(error, GANDER_BAD_ARGUMENT, "a step needs sequences of its own model");
    for (size_t i = 0; i < batch->span_count; i++)
        if (batch->spans[i].state == item->sequence->state)
            return gander_fail(error, GANDER_BAD_ARGUMENT, "a sequence may be in a step only once");
    if (!item->count || item->count > GANDER_STEP_ROWS - batch->rows)
        return gander_fail(error, GANDER_BAD_ARGUMENT,
                           "a step takes at least 1 token of each sequence, and at most %d in all",
                           GANDER_STEP_ROWS);
    if (item->logit_rows > item->count)
        return gander_fail(error, GANDER_BAD_ARGUMENT, "%zu tokens cannot give %zu rows of logits",
                           item->count, item->logit_rows);
    REQUIRE(!item->drafts || (item->sampler && model->budget.backend->keep_rows &&
                              item->count <= GANDER_EXACT_ROWS),
            "drafts need a sampler, a CPU, and at most %d tokens of their sequence",
            GANDER_EXACT_ROWS);
    REQUIRE(!item->sampler || (item->logit_rows && item->logit_rows - 1 == item->drafts &&
                               gander_sampler_vocabulary(item->sampler) == model->info.vocabulary),
            "a sampler needs one row of logits, and one more for each draft, from its own model");
    return gander_require_context(model, item->sequence->tokens.count + item->count, error);
}

/* Encodes the images among the tokens. */
static gander_status know_tokens(gander_model *model, const gander_step_item *item,
                                 gander_error *error)
{
    for (size_t i = 0; i < item->count; i++) {
        gander_scene *scene = gander_sight_find(&model->sight, item->tokens[i]);
        REQUIRE(scene || (size_t)item->tokens[i] < model->info.vocabulary,
                "token %d is outside the model's vocabulary of %zu; check that the tokenizer is "
                "this model's",
                item->tokens[i], model->info.vocabulary);
        if (scene && scene->frames)
            TRY(gander_scene_encode(scene, &model->sight, false, error));
    }
    return GANDER_OK;
}

/* Text advances all three axes together. An image's rows keep the time, and add their place in it.
 */
uint32_t gander_place_row(gander_model *model, size_t at, gander_token token, uint32_t clock)
{
    gander_batch *batch = &model->batch;
    uint32_t *position = batch->positions[at];
    const gander_scene *scene = gander_sight_find(&model->sight, token);
    position[0] = position[1] = position[2] = clock;
    batch->tokens[at] = token;
    batch->embeddings[at] = NULL;
    if (!scene)
        return clock + 1;
    const size_t row = (size_t)(token - scene->id.first_token),
                 cell = row % (scene->id.height * scene->id.width);
    batch->embeddings[at] = scene->rows + row * model->info.width;
    position[1] += (uint32_t)(cell / scene->id.width);
    position[2] += (uint32_t)(cell % scene->id.width);
    return cell + 1 < scene->id.height * scene->id.width
               ? clock
               : clock + (uint32_t)max_size(scene->id.height, scene->id.width);
}

static gander_status admit(gander_model *model, gander_step_item *item, gander_error *error)
{
    TRY(validate(model, item, error));
    TRY(know_tokens(model, item, error));
    gander_sequence *s = item->sequence;
    TRY(gander_sequence_reserve(s, item->count, error));

    gander_batch *batch = &model->batch;
    if (item->sampler && picks_on_device(model, item->sampler)) {
        batch->picks[batch->pick_count] = gander_sampler_ask(item->sampler);
        batch->picks[batch->pick_count++].row = batch->output_count;
    }
    batch->spans[batch->span_count++] = (gander_span){
        {batch->rows, item->count}, s->tokens.count, s->state, s->pages, item->drafts > 0};
    for (size_t i = 0, at = s->tokens.count; i < item->count; i++, at++, batch->rows++) {
        if (i + item->logit_rows >= item->count)
            batch->outputs[batch->output_count++] = (uint32_t)batch->rows;
        s->clock[at] =
            gander_place_row(model, batch->rows, item->tokens[i], at ? s->clock[at - 1] : 0);
    }
    return GANDER_OK;
}

gander_status gander_admit_items(gander_model *model, gander_step_item *items, size_t count,
                                 gander_error *error)
{
    gander_batch *batch = &model->batch;
    gander_status first = GANDER_OK;
    batch->rows = batch->span_count = batch->output_count = batch->pick_count = 0;
    for (gander_step_item *item = items; item < items + count; item++) {
        item->status = admit(model, item, first ? NULL : error);
        first = first ? first : item->status;
    }
    return first;
}
