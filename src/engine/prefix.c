#include "engine/prefix.h"

#include <stdlib.h>

#include "engine/model.h"
#include "text/bpe.h"

/* The tokens since the last mark that each reason for a spare one needs. */
enum { MESSAGE_GAIN = 256, INTERVAL = 2048 };
#define WIDEST_GAP ((size_t)8192)
#define TAIL_TOKENS 64   /* long prompts often differ only in a last question or timestamp */
#define HEADING_TOKENS 4 /* of the reply, just before the stable point */
#define FAVOUR_TURNS 32  /* by which other marks outlast spare ones */
#define KEPT_MARKS 4     /* beyond the target, while the budget itself allows */
#define DOUBTFUL_MARKS ((size_t)10) /* that are kept by default, however few the pages */

static void drop_mark(gander_prefixes *p, gander_mark *mark)
{
    gander_sequence_destroy(mark->sequence);
    *mark = p->marks[--p->count];
}

static void renew(gander_mark *mark, const gander_prefixes *p)
{
    mark->turn = p->turn;
    mark->left_behind = false;
}

/* Returns the most that any mark has in common with the tokens. */
static size_t compare_marks(gander_prefixes *p, const gander_tokens *tokens)
{
    size_t most = 0;
    for (gander_mark *mark = p->marks; mark < p->marks + p->count; mark++) {
        mark->common = common_length(&mark->sequence->tokens, tokens);
        most = max_size(most, mark->common);
    }
    return most;
}

static gander_token opener_of(const gander_model *model)
{
    return gander_tokenizer_find(model->voice.tokenizer, "<|im_start|>");
}

/* Where a message starts that has `before` others before it; 0 if there is none. */
static size_t message_start(const gander_tokens *tokens, gander_token opener, size_t before)
{
    for (size_t at = 1; at < tokens->count; at++)
        if (tokens->ids[at] == opener && !--before)
            return at;
    return 0;
}

/* ---- Making way ---- */

static uint64_t worth(const gander_mark *mark)
{
    return mark->turn + (mark->kind == MARK_SPARE ? 0 : FAVOUR_TURNS);
}

/* Drops the mark of least worth, unless that is above `most`. */
static bool evict_up_to(gander_prefixes *p, uint64_t most)
{
    gander_mark *least = p->marks;
    for (gander_mark *mark = p->marks; mark < p->marks + p->count; mark++)
        least = worth(mark) < worth(least) ? mark : least;
    if (!p->count || worth(least) > most)
        return false;
    drop_mark(p, least);
    return true;
}

bool gander_prefix_evict(void *model)
{
    return evict_up_to(&((gander_model *)model)->prefixes, UINT64_MAX);
}

void gander_prefix_forget(gander_model *model, uint64_t turn)
{
    gander_prefixes *p = &model->prefixes;
    for (size_t i = p->count; i--;)
        if (p->marks[i].turn >= turn)
            drop_mark(p, &p->marks[i]);
}

/* Whether a sequence's conversation has moved beyond a mark. */
static bool is_passed(const gander_mark *mark, const gander_sequence *s, mark_kind kind)
{
    const gander_sequence *held = mark->sequence;
    if (!is_recurrent(s->model))
        return mark->common == held->tokens.count;
    if (mark->kind == MARK_REPLY)
        return (kind == MARK_REPLY || kind == MARK_LATEST) && mark->common >= held->settled;
    /* It holds think blocks that a later query has dropped. */
    return mark->kind == MARK_SPARE && mark->common < held->tokens.count && held->lasting &&
           mark->common >= held->lasting && s->lasting > held->lasting;
}

/* A new mark supersedes those on the way to it. True if one of them is the same.
 *
 * Prompts that part only after a first query are taken for one conversation, which was edited or
 * has dropped its think blocks. That may be wrong, so only a short branch counts as left behind. */
static bool supersede(const gander_sequence *s, mark_kind kind)
{
    gander_prefixes *p = &s->model->prefixes;
    const size_t query_end = message_start(&s->tokens, opener_of(s->model), 2);
    bool known = false;
    for (size_t i = p->count; i--;) {
        gander_mark *mark = &p->marks[i];
        const size_t common = mark->common, beyond = mark->sequence->tokens.count - common;
        if (common == s->tokens.count && (!beyond || !is_recurrent(s->model))) {
            mark->kind = kind > mark->kind ? kind : mark->kind;
            renew(mark, p);
            known = true;
        } else if (is_passed(mark, s, kind)) {
            drop_mark(p, mark);
        } else if (!beyond && common == s->lasting) {
            renew(mark, p);
        } else if (kind == MARK_LATEST && mark->kind == MARK_LATEST) {
            mark->kind = beyond ? MARK_LATEST : MARK_SPARE;
            mark->left_behind |= query_end && common > query_end && beyond < INTERVAL;
        }
    }
    return known;
}

static int by_falling_length(const void *a, const void *b)
{
    const size_t first = (*(gander_mark *const *)a)->sequence->tokens.count,
                 second = (*(gander_mark *const *)b)->sequence->tokens.count;
    return (first < second) - (first > second);
}

/* Spare marks on the way to a sequence grow sparser with their distance. A gap is no longer than
 * what follows it, so a change within it at most doubles what has to be read again. */
static void thin_out(const gander_sequence *s)
{
    gander_prefixes *p = &s->model->prefixes;
    gander_mark *path[MAX_MARKS];
    bool crowded[MAX_MARKS] = {0};
    size_t count = 0;
    for (gander_mark *mark = p->marks; mark < p->marks + p->count; mark++)
        if (mark->common == mark->sequence->tokens.count)
            path[count++] = mark;
    qsort((void *)path, count, sizeof(void *), by_falling_length);
    for (size_t i = 0, above = s->tokens.count; i < count; i++) {
        const size_t below = i + 1 < count ? path[i + 1]->sequence->tokens.count : 0;
        if (path[i]->kind == MARK_SPARE &&
            above - below <= min_size(s->tokens.count - above, WIDEST_GAP))
            crowded[path[i] - p->marks] = true;
        else
            above = path[i]->sequence->tokens.count;
    }
    for (size_t i = p->count; i--;)
        if (crowded[i])
            drop_mark(p, &p->marks[i]);
}

/* Few spare marks are ever used, and fewer that were left behind. Unless the user chose a budget,
 * their states take no more than the pages do, and those that were used longest ago go. */
static void limit_doubtful(gander_model *model, size_t coming)
{
    gander_prefixes *p = &model->prefixes;
    const gander_budget *budget = &model->budget;
    while (is_recurrent(model) && !model->files.options.budget_bytes) {
        const size_t page_bytes = budget->used_bytes - budget->states * budget->state_bytes;
        gander_mark *oldest = NULL;
        size_t count = coming;
        for (gander_mark *mark = p->marks; mark < p->marks + p->count; mark++) {
            if (mark->kind != MARK_SPARE && !mark->left_behind)
                continue;
            oldest = oldest && oldest->turn <= mark->turn ? oldest : mark;
            count++;
        }
        if (!oldest || count <= max_size(DOUBTFUL_MARKS, page_bytes / budget->state_bytes))
            return;
        drop_mark(p, oldest);
    }
}

static bool is_full(const gander_model *model, size_t more_bytes)
{
    const gander_prefixes *p = &model->prefixes;
    const size_t needed = model->budget.used_bytes + more_bytes;
    return p->count == MAX_MARKS || (p->count && needed > model->budget.limit_bytes) ||
           (p->count >= KEPT_MARKS && needed > p->target_bytes);
}

/* False if the mark is not worth its room, or is there already. */
static bool make_room(const gander_sequence *s, mark_kind kind, size_t more_bytes)
{
    gander_prefixes *p = &s->model->prefixes;
    compare_marks(p, &s->tokens);
    if (supersede(s, kind))
        return false;
    thin_out(s);
    limit_doubtful(s->model, kind == MARK_SPARE);
    while (is_full(s->model, more_bytes))
        if (!evict_up_to(p, worth(&(gander_mark){NULL, kind, p->turn})))
            return false;
    return true;
}

/* ---- Marking ---- */

static void add_mark(gander_sequence *s, mark_kind kind)
{
    gander_prefixes *p = &s->model->prefixes;
    p->marks[p->count++] = (gander_mark){s, kind, p->turn};
    p->made++;
}

void gander_prefix_mark(const gander_sequence *s, mark_kind kind)
{
    gander_sequence *copy;
    if (make_room(s, kind, s->model->budget.state_bytes) && !gander_sequence_fork(&copy, s, NULL)) {
        copy->lasting = s->lasting;
        add_mark(copy, kind);
    }
}

void gander_prefix_adopt(gander_sequence *s, mark_kind kind)
{
    if (make_room(s, kind, 0))
        add_mark(s, kind);
    else
        gander_sequence_destroy(s);
}

/* ---- Resuming ---- */

static size_t usable_length(const gander_model *model, size_t common, const gander_tokens *held,
                            const gander_tokens *wanted)
{
    const size_t usable = min_size(common, wanted->count - 1);
    return usable == held->count || !is_recurrent(model) ? usable : 0;
}

size_t gander_prefix_usable(const gander_model *model, const gander_tokens *held,
                            const gander_tokens *wanted)
{
    return usable_length(model, common_length(held, wanted), held, wanted);
}

/* Of the marks as compared to a prompt, the one that stands for most of it, if that is more than
 * *length. */
static gander_mark *best_mark(size_t *length, gander_model *model, const gander_tokens *wanted)
{
    gander_prefixes *p = &model->prefixes;
    gander_mark *best = NULL;
    for (gander_mark *mark = p->marks; mark < p->marks + p->count; mark++) {
        const size_t usable = usable_length(model, mark->common, &mark->sequence->tokens, wanted);
        if (usable > *length)
            best = mark, *length = usable;
    }
    return best;
}

bool gander_prefix_holds_more(const gander_sequence *s, const gander_tokens *wanted)
{
    compare_marks(&s->model->prefixes, wanted);
    return best_mark(&(size_t){s->tokens.count}, s->model, wanted);
}

/* Keeps what the sequence holds, unless the prompt is the same conversation's next turn. */
static void set_aside(const gander_sequence *s, size_t common)
{
    if (common < min_size(s->settled, s->tokens.count) && s->tokens.count >= FORK_GAIN)
        gander_prefix_mark(s, is_recurrent(s->model) ? MARK_SPARE : MARK_LATEST);
}

/* The sequence is rewound only at the end, since a mark or a file may replace its state. */
static void take_up(gander_sequence *s, size_t common, const gander_tokens *wanted)
{
    gander_model *model = s->model;
    size_t own = usable_length(model, common, &s->tokens, wanted);
    if (s->snapshot_length <= min_size(common, wanted->count - 1))
        own = max_size(own, s->snapshot_length);
    size_t length = own;
    gander_mark *best = best_mark(&length, model, wanted);
    if (gander_shelf_fetch(s, wanted, length)) {
        length = own = gander_prefix_usable(model, &s->tokens, wanted);
        compare_marks(&model->prefixes, wanted);
        best = best_mark(&length, model, wanted);
    }
    const bool assigned = best && gander_sequence_assign(s, best->sequence);
    if (assigned)
        renew(best, &model->prefixes);
    gander_sequence_rewind(s, assigned ? length : own);
}

gander_reading gander_prefix_resume(gander_sequence *s, const gander_prompt *prompt)
{
    gander_prefixes *p = &s->model->prefixes;
    const gander_tokens *wanted = &prompt->tokens;
    const size_t common = common_length(&s->tokens, wanted);
    set_aside(s, common);
    p->turn++;
    s->settled = prompt->stable ? prompt->stable : wanted->count;
    s->lasting = prompt->lasting;
    const size_t parting = max_size(common, compare_marks(p, wanted));
    take_up(s, common, wanted);
    const gander_token opener = opener_of(s->model);
    return (gander_reading){prompt, parting, message_start(wanted, opener, 1), opener, p->turn};
}

/* ---- Stops ---- */

static bool forks_at(const gander_reading *r, size_t at, size_t gain)
{
    return gain >= FORK_GAIN && (at == r->parting || at == r->system_end);
}

/* Not just before a fork, which would then be left without a mark of its own. */
static bool rests_at(const gander_reading *r, size_t at, size_t gain, size_t left)
{
    if (r->system_end - at < FORK_GAIN || r->parting - at < FORK_GAIN)
        return false;
    return gain >= INTERVAL || (gain >= MESSAGE_GAIN &&
                                (r->prompt->tokens.ids[at] == r->opener || left == TAIL_TOKENS));
}

size_t gander_prefix_next_stop(mark_kind *kind, const gander_reading *r, const gander_sequence *s)
{
    const size_t from = s->tokens.count, stable = r->prompt->stable,
                 count = r->prompt->tokens.count;
    const bool settles = stable > from && stable <= count;
    const size_t end = settles ? stable : count;
    if (!is_recurrent(s->model))
        return 0;
    for (size_t at = from + 1; at + (settles ? HEADING_TOKENS : 0) < end; at++) {
        *kind = forks_at(r, at, at - from) ? MARK_FORK
                : at == r->prompt->lasting ? MARK_LATEST
                                           : MARK_SPARE;
        if (*kind != MARK_SPARE || rests_at(r, at, at - from, end - at))
            return at;
    }
    *kind = MARK_LATEST;
    return settles ? stable : 0;
}
