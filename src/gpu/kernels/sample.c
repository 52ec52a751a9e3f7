/* Draws a token, by the steps of the CPU's sampler. A block takes one row of logits. Each team
 * keeps the candidates from its run of the vocabulary, in order, where their logits were. */
#include "gpu/kernels/values.h"

#define BATCH 16U /* loads in flight for each lane */

typedef struct {
    float *weights;
    int32_t *ids;
    unsigned first, count; /* the first id of the run */
    float *room;
} candidates;

typedef struct {
    float top, scale; /* a logit x weighs exp((x - top) scale) */
} weighing;

static inline float weight_of(float logit, weighing w) { return expf((logit - w.top) * w.scale); }

static inline void load_batch(float *x, const candidates *c, unsigned first, float past_end)
{
    const float *own = c->weights + first + team_lane();
    if (first + BATCH * TEAM <= c->count) {
        EACH (i, BATCH)
            x[i] = own[i * TEAM];
    } else {
        EACH (i, BATCH)
            x[i] = first + i * TEAM + team_lane() < c->count ? own[i * TEAM] : past_end;
    }
}

static inline float largest(const float *x)
{
    float peak = -FLT_MAX;
    EACH (i, BATCH)
        peak = fmaxf(peak, x[i]);
    return peak;
}

/* The lane's largest logit, or NaN if one is not finite. */
static inline float find_peak(const candidates *c)
{
    float peak = -FLT_MAX, spoiled = 0;
    for (unsigned first = 0; first < c->count; first += BATCH * TEAM) {
        float x[BATCH];
        load_batch(x, c, first, -FLT_MAX);
        peak = fmaxf(peak, largest(x));
        EACH (i, BATCH)
            spoiled = fmaf(x[i], 0, spoiled);
    }
    return peak + spoiled;
}

/* Drops what weighs less than `least`, and returns the team's weight that remains. With `logits`,
 * this is the first pass. */
static inline float keep_from(candidates *c, float least, const weighing *logits)
{
    unsigned kept = 0;
    float total = 0;
    for (unsigned first = 0; first < c->count; first += BATCH * TEAM) {
        float x[BATCH];
        int32_t ids[BATCH];
        load_batch(x, c, first, NAN);
        if (logits && !team_ballot(weight_of(largest(x), *logits) >= least))
            continue;
        EACH (i, BATCH) {
            const unsigned at = first + i * TEAM + team_lane();
            ids[i] = logits || at >= c->count ? (int32_t)(c->first + at) : c->ids[at];
        }
        EACH (i, BATCH) {
            if (first + i * TEAM >= c->count)
                break;
            const float weight = logits ? weight_of(x[i], *logits) : x[i];
            const uint32_t keepers = team_ballot(weight >= least);
            if (weight >= least) {
                const unsigned at = kept + count_bits(keepers & ((1U << team_lane()) - 1));
                total += c->weights[at] = weight;
                c->ids[at] = ids[i];
            }
            kept += count_bits(keepers);
        }
    }
    c->count = kept;
    wave_sync();
    return team_sum(total);
}

/* The highest weight at and above which there are `goal` tokens, or that much weight. Weights lie
 * in [0, 1], where floats are ordered as their bits are. A lane's first is `own`, so that short
 * lists are not read again. */
static inline float cutoff(const candidates *c, float own, unsigned count, float goal,
                           bool by_weight)
{
    uint32_t found = 0;
    for (uint32_t bit = 1U << 29; bit; bit /= 2) {
        const float bar = float_from_bits(found | bit);
        float mass = own < bar ? 0 : by_weight ? own : 1;
        for (unsigned at = TEAM + team_lane(); at < count; at += TEAM)
            mass += c->weights[at] < bar ? 0 : by_weight ? c->weights[at] : 1;
        mass = block_sum(c->room, mass);
        found |= mass >= goal && mass > 0 ? bit : 0;
        if (mass == goal && !by_weight)
            break;
    }
    return float_from_bits(found);
}

static inline float cutoff_among(const candidates *c, float goal, bool by_weight)
{
    return cutoff(c, team_lane() < c->count ? c->weights[team_lane()] : 0, c->count, goal,
                  by_weight);
}

static inline float sum_teams(const candidates *c, float x)
{
    return team_sum(gather_teams(c->room, x, 0));
}

/* Returns the team's weight. */
static inline float filter(candidates *c, const gander_sampling *p, weighing w, float peak)
{
    /* The k highest peaks are k tokens, so nothing below them is among the top k. */
    const float k = (float)p->top_k;
    float least = p->top_k ? cutoff(c, weight_of(peak, w), 0, k, false) : 0;
    float weight = keep_from(c, fmaxf(least, NEGLIGIBLE), &w);
    if (p->top_k)
        weight = keep_from(c, cutoff_among(c, k, false), NULL);
    least = p->min_p;
    if (p->top_p < 1) {
        /* The tokens under this cannot together hold what top-p leaves out. */
        const float total = sum_teams(c, weight), count = sum_teams(c, (float)c->count);
        keep_from(c, fminf(1, (1 - p->top_p) * total / count), NULL);
        least = fmaxf(least, cutoff_among(c, p->top_p * total, true));
    }
    return least > 0 ? keep_from(c, least, NULL) : weight;
}

/* The last lane that has weight and starts at or before the mark, which then counts from it. */
static inline unsigned find_lane(float weight, float *mark)
{
    const float ends = team_running_sum(weight), before = team_read(ends, (team_lane() - 1) % TEAM);
    const float start = team_lane() ? before : 0;
    const uint32_t reached = team_ballot(weight > 0 && start <= *mark);
    const unsigned lane = (unsigned)team_max(reached >> team_lane() & 1 ? (float)team_lane() : 0);
    *mark = fmaxf(*mark - team_read(start, lane), 0);
    return lane;
}

/* Narrows from the block to a team, to a lane's run of the list, to a token. */
static inline void draw(int32_t *token, const candidates *c, float weight, float chance)
{
    const float teams = gather_teams(c->room, weight, 0);
    float mark = chance * team_sum(teams), own = 0;
    if (find_lane(teams, &mark) != team_index())
        return;
    const gander_range run = share_of(c->count, TEAM, team_lane());
    for (size_t at = run.first; at < range_end(run); at++)
        own += c->weights[at];
    if (find_lane(own, &mark) != team_lane())
        return;
    size_t at = run.first;
    while (at + 1 < range_end(run) && (mark -= c->weights[at]) >= 0)
        at++;
    *token = c->ids[at];
}

static inline void sample(const sample_job *job)
{
    const gander_pick pick = job->picks[block_index()];
    const gander_range run = share_of(job->vocabulary, team_count(), team_index());
    float *logits = job->logits + pick.row * job->stride;
    int32_t *token = job->tokens + block_index();
    candidates c = {logits + run.first,
                    job->candidates + (size_t)block_index() * job->vocabulary + run.first,
                    (unsigned)run.first, (unsigned)run.count, (float *)shared_memory()};
    await_inputs();
    for (size_t i = thread_index(); i < pick.seen_count; i += thread_count())
        logits[pick.seen[i].token] =
            penalised(logits[pick.seen[i].token], &pick.settings, pick.seen[i].uses);
    block_sync();

    const float peak = find_peak(&c), top = block_max(c.room, peak);
    if (block_sum(c.room, isnan(peak) ? 1.0f : 0.0f) > 0) {
        if (!thread_index())
            *token = -1;
    } else if (pick.settings.temperature < COLDEST) {
        const weighing only_top = {top, FLT_MAX};
        c.count = team_ballot(peak == top) ? c.count : 0;
        draw(token, &c, keep_from(&c, 1, &only_top), 0);
    } else {
        const weighing w = {top, 1 / pick.settings.temperature};
        draw(token, &c, filter(&c, &pick.settings, w, peak), (float)pick.chance);
    }
}

KERNEL(sample_tokens, sample_job, SAMPLE_THREADS, 64, sample(job))
