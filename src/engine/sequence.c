#include <stdlib.h>

#include "base/buffer.h"
#include "engine/model.h"
#include "text/bpe.h"

static void copy_state(const gander_sequence *s, gander_state *to, const gander_state *from)
{
    gander_backend *backend = s->model->budget.backend;
    backend->state_copy(backend, to, from);
}

static void copy_hidden(const gander_sequence *s, float *to, const float *from)
{
    for (size_t i = 0; i < hidden_floats(s->model); i++)
        to[i] = from ? from[i] : 0;
}

static void keep_pages(gander_sequence *s, size_t count)
{
    while (s->page_count > count)
        gander_page_drop(&s->model->budget, s->pages[--s->page_count]);
}

static bool make_room(gander_sequence *s, size_t length)
{
    return gander_reserve(&s->tokens.ids, &s->tokens.capacity, length, sizeof(gander_token)) &&
           gander_reserve(&s->clock, &s->clock_capacity, length, sizeof *s->clock) &&
           gander_reserve(&s->pages, &s->page_capacity, div_up(length, PAGE_TOKENS),
                          sizeof *s->pages);
}

gander_status gander_sequence_create(gander_sequence **sequence, gander_model *model,
                                     gander_error *error)
{
    gander_sequence *s = calloc(1, sizeof *s + 2 * hidden_floats(model) * sizeof(float));
    if (!s)
        return gander_out_of_memory(error);
    s->model = model;
    gander_odds_start(&s->odds);
    gander_status status = gander_state_take(&s->state, &model->budget, error);
    if (status)
        free(s);
    else
        *sequence = s;
    return status;
}

bool gander_sequence_assign(gander_sequence *s, const gander_sequence *from)
{
    const size_t length = from->tokens.count, pages = div_up(length, PAGE_TOKENS);
    if (!make_room(s, length))
        return false;
    keep_pages(s, 0);
    s->snapshot_length = 0;
    for (s->tokens.count = 0; s->tokens.count < length; s->tokens.count++) {
        s->tokens.ids[s->tokens.count] = from->tokens.ids[s->tokens.count];
        s->clock[s->tokens.count] = from->clock[s->tokens.count];
    }
    for (; s->page_count < pages; s->page_count++) {
        s->pages[s->page_count] = from->pages[s->page_count];
        gander_page_share(&s->model->budget, s->pages[s->page_count]);
    }
    copy_state(s, s->state, from->state);
    copy_hidden(s, s->hidden, from->hidden);
    return true;
}

gander_status gander_sequence_fork(gander_sequence **copy, const gander_sequence *from,
                                   gander_error *error)
{
    gander_sequence *s;
    TRY(gander_sequence_create(&s, from->model, error));
    if (!gander_sequence_assign(s, from)) {
        gander_sequence_destroy(s);
        return gander_out_of_memory(error);
    }
    *copy = s;
    return GANDER_OK;
}

void gander_sequence_destroy(gander_sequence *s)
{
    if (!s)
        return;
    keep_pages(s, 0);
    gander_state_drop(&s->model->budget, s->state);
    gander_state_drop(&s->model->budget, s->snapshot);
    gander_tokens_free(&s->tokens);
    free(s->clock);
    free(s->pages);
    free(s);
}

size_t gander_sequence_length(const gander_sequence *s) { return s->tokens.count; }

gander_status gander_sequence_snapshot(gander_sequence *s, gander_error *error)
{
    if (!s->snapshot)
        TRY(gander_state_take(&s->snapshot, &s->model->budget, error));
    copy_state(s, s->snapshot, s->state);
    copy_hidden(s, s->hidden + hidden_floats(s->model), s->hidden);
    s->snapshot_length = s->tokens.count;
    return GANDER_OK;
}

size_t gander_sequence_rewind(gander_sequence *s, size_t length)
{
    if (length >= s->tokens.count)
        return s->tokens.count;
    if (length < s->snapshot_length)
        s->snapshot_length = 0;
    if (s->model->info.delta_layers) {
        length = s->snapshot_length;
        copy_state(s, s->state, length ? s->snapshot : NULL);
    }
    copy_hidden(s, s->hidden,
                length && length == s->snapshot_length ? s->hidden + hidden_floats(s->model)
                                                       : NULL);
    keep_pages(s, div_up(length, PAGE_TOKENS));
    return s->tokens.count = length;
}

gander_status gander_sequence_reserve(gander_sequence *s, size_t count, gander_error *error)
{
    const size_t length = s->tokens.count, pages = div_up(length + count, PAGE_TOKENS);
    if (!make_room(s, length + count))
        return gander_out_of_memory(error);
    if (length % PAGE_TOKENS)
        TRY(gander_page_own(&s->pages[length / PAGE_TOKENS], &s->model->budget, error));
    for (; s->page_count < pages; s->page_count++) {
        gander_status status = gander_page_take(&s->pages[s->page_count], &s->model->budget, error);
        if (status) {
            keep_pages(s, div_up(length, PAGE_TOKENS));
            return status;
        }
    }
    return GANDER_OK;
}
