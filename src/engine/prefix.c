#include "engine/prefix.h"

#include "engine/model.h"
#include "text/bpe.h"

/* A mark costs a step and a copy of the state. These are the tokens since the last mark that each
 * reason for another needs. */
enum { FORK_GAIN = 32, MESSAGE_GAIN = 256, INTERVAL = 2048 };
#define TAIL_TOKENS 64   /* long prompts often differ only in a last question or timestamp */
#define HEADING_TOKENS 4 /* of the reply, just before the stable point */
#define FAVOUR_TURNS 32  /* by which other marks outlast spare ones */
#define KEPT_MARKS 4     /* beyond the target, while the budget itself allows */

static size_t common_length(const gander_tokens *a, const gander_tokens *b)
{
    const size_t most = min_size(a->count, b->count);
    size_t length = 0;
    while (length < most && a->ids[length] == b->ids[length])
        length++;
    return length;
}

static bool is_recurrent(const gander_model *model) { return model->info.delta_layers; }

static void drop_mark(gander_prefixes *p, gander_mark *mark)
{
    gander_sequence_destroy(mark->sequence);
    *mark = p->marks[--p->count];
}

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

/* A new mark supersedes those on the way to it. True if one of them is the same. */
static bool supersede(gander_model *model, const gander_tokens *tokens, mark_kind kind)
{
    gander_prefixes *p = &model->prefixes;
    bool known = false;
    for (size_t i = p->count; i--;) {
        gander_mark *mark = &p->marks[i];
        const gander_tokens *held = &mark->sequence->tokens;
        const size_t common = common_length(held, tokens);
        if (common == tokens->count && (common == held->count || !is_recurrent(model))) {
            *mark = (gander_mark){mark->sequence, kind > mark->kind ? kind : mark->kind, p->turn};
            known = true;
        } else if (common == held->count && !is_recurrent(model)) {
            drop_mark(p, mark);
        } else if (common == held->count && kind == MARK_LATEST && mark->kind == MARK_LATEST) {
            mark->kind = MARK_SPARE;
        }
    }
    return known;
}

static bool is_full(const gander_model *model)
{
    const gander_prefixes *p = &model->prefixes;
    const size_t needed = model->budget.used_bytes + model->budget.state_bytes;
    return p->count == MAX_MARKS || (p->count && needed > model->budget.limit_bytes) ||
           (p->count >= KEPT_MARKS && needed > p->target_bytes);
}

void gander_prefix_mark(const gander_sequence *sequence, mark_kind kind)
{
    gander_model *model = sequence->model;
    gander_prefixes *p = &model->prefixes;
    if (supersede(model, &sequence->tokens, kind))
        return;
    gander_mark mark = {NULL, kind, p->turn};
    while (is_full(model))
        if (!evict_up_to(p, worth(&mark)))
            return;
    if (!gander_sequence_fork(&mark.sequence, sequence, NULL))
        p->marks[p->count++] = mark;
}

/* Keeps what the sequence holds, unless the prompt is the same conversation's next turn. */
static void set_aside(const gander_sequence *s, size_t common)
{
    if (common < min_size(s->settled, s->tokens.count) && s->tokens.count >= FORK_GAIN)
        gander_prefix_mark(s, is_recurrent(s->model) ? MARK_SPARE : MARK_LATEST);
}

gander_reading gander_prefix_resume(gander_sequence *s, const gander_prompt *prompt)
{
    gander_model *model = s->model;
    gander_prefixes *p = &model->prefixes;
    const gander_tokens *wanted = &prompt->tokens;
    gander_reading r = {prompt, common_length(&s->tokens, wanted),
                        .opener = gander_tokenizer_find(model->voice.tokenizer, "<|im_start|>"),
                        .turn = p->turn + 1};
    set_aside(s, r.parting);
    p->turn++;
    size_t length = gander_sequence_rewind(s, min_size(r.parting, wanted->count - 1));
    s->settled = prompt->stable ? prompt->stable : wanted->count;

    gander_mark *best = NULL;
    for (gander_mark *mark = p->marks; mark < p->marks + p->count; mark++) {
        const size_t common = common_length(&mark->sequence->tokens, wanted);
        const size_t usable = min_size(common, wanted->count - 1);
        r.parting = max_size(r.parting, common);
        if (usable > length && (usable == mark->sequence->tokens.count || !is_recurrent(model)))
            best = mark, length = usable;
    }
    if (best && gander_sequence_assign(s, best->sequence)) {
        best->turn = p->turn;
        gander_sequence_rewind(s, length);
    }

    for (size_t at = 1; at < wanted->count && !r.system_end; at++)
        r.system_end = wanted->ids[at] == r.opener ? at : 0;
    return r;
}

static bool forks_at(const gander_reading *r, size_t at, size_t gain)
{
    return gain >= FORK_GAIN && (at == r->parting || at == r->system_end);
}

static bool rests_at(const gander_reading *r, size_t at, size_t gain, size_t left)
{
    return gain >= INTERVAL || (gain >= MESSAGE_GAIN &&
                                (r->prompt->tokens.ids[at] == r->opener || left == TAIL_TOKENS));
}

/* Without a state, any prefix of a mark will do, so the only marks are sequences set aside. */
size_t gander_prefix_next_stop(mark_kind *kind, const gander_reading *r, const gander_sequence *s)
{
    const size_t from = s->tokens.count, stable = r->prompt->stable,
                 count = r->prompt->tokens.count;
    const bool settles = stable > from && stable <= count;
    const size_t end = settles ? stable : count;
    if (!is_recurrent(s->model))
        return 0;
    for (size_t at = from + 1; at + (settles ? HEADING_TOKENS : 0) < end; at++) {
        *kind = forks_at(r, at, at - from) ? MARK_FORK : MARK_SPARE;
        if (*kind == MARK_FORK || rests_at(r, at, at - from, end - at))
            return at;
    }
    *kind = MARK_LATEST;
    return settles ? stable : 0;
}
