#include "engine/odds.h"

#include <math.h>

#include "base/size.h"

#define PREDICTED (2 * MATCH_CLASSES) /* the kind of the first prediction */
#define FIRST_PREDICTED_CHANCE 0.7f
#define FIRST_TRIALS 5         /* what a chance counts for before any is seen */
#define MOST_TRIALS 24         /* older ones fade */
#define FORGETTING_RATE 0.001f /* so that what was given up is tried again */
#define FIRST_ROW_COST 0.1f    /* hopeful, so that each depth is tried */
#define LEAST_GAIN 1.06f       /* estimates are noisy, and the best of several is hopeful */
#define PLAIN_EVERY 96         /* steps, to keep the measure of costs true as a context grows */

/* ---- Costs ---- */

/* An interruption makes one sample huge, so a rise is capped. */
static double blend(double known, double sample)
{
    return known > 0 ? known + (fmin(sample, 1.5 * known) - known) / 6 : sample;
}

/* A depth that has not been timed goes on at the rate of the last that has. */
static float step_cost(const gander_pace *pace, size_t drafts)
{
    size_t timed = drafts;
    while (timed && pace->extra[timed] == 0)
        timed--;
    return 1 + (timed ? pace->extra[timed] / (float)timed : FIRST_ROW_COST) * (float)drafts;
}

void gander_pace_step(gander_pace *pace, size_t drafts, double seconds)
{
    pace->since_plain = drafts ? pace->since_plain + 1 : 0;
    if (!drafts)
        pace->plain_seconds = fmin(blend(pace->plain_seconds, seconds), 1.5 * seconds);
    if (!drafts || pace->plain_seconds == 0)
        return;
    const double known = step_cost(pace, drafts);
    const double sample = fmin(seconds / pace->plain_seconds, 1.5 * known);
    for (size_t k = 1; k <= GANDER_MAX_DRAFTS; k++)
        pace->extra[k] *= 1 - FORGETTING_RATE;
    pace->extra[drafts] =
        fmaxf((float)(pace->extra[drafts] > 0 ? blend(known, sample) : sample) - 1, 0.01f);
}

void gander_pace_predict(gander_pace *pace, double seconds)
{
    if (pace->plain_seconds > 0)
        pace->predicting = (float)blend(pace->predicting > 0 ? pace->predicting : FIRST_ROW_COST,
                                        seconds / pace->plain_seconds);
}

/* ---- Chances ---- */

static uint8_t kind_of_match(size_t length, bool contested)
{
    static const size_t shortest[MATCH_CLASSES] = {1, 2, 3, 4, 6, 10, 18, LONGEST_MATCH};
    size_t kind = 0;
    while (kind + 1 < MATCH_CLASSES && length >= shortest[kind + 1])
        kind++;
    return (uint8_t)(kind + (contested ? MATCH_CLASSES : 0));
}

void gander_odds_start(gander_odds *odds)
{
    static const float matches[MATCH_CLASSES] = {0.15f, 0.35f, 0.5f, 0.65f,
                                                 0.75f, 0.85f, 0.9f, 0.95f};
    *odds = (gander_odds){0};
    for (size_t kind = 0; kind < COUNT_OF(odds->chances); kind++)
        odds->chances[kind] = kind >= PREDICTED       ? FIRST_PREDICTED_CHANCE
                              : kind >= MATCH_CLASSES ? 0.6f * matches[kind - MATCH_CLASSES]
                                                      : matches[kind];
}

static void settle(gander_odds *odds, const gander_wager *wager, const gander_token *text,
                   size_t count)
{
    bool right = true;
    for (size_t i = 0; right && i < wager->count && wager->position + i < count; i++) {
        right = text[wager->position + i] == wager->tokens[i];
        const size_t kind = wager->kinds[i];
        if (odds->trials[kind] + FIRST_TRIALS < MOST_TRIALS)
            odds->trials[kind]++;
        odds->chances[kind] +=
            ((float)right - odds->chances[kind]) / (float)(odds->trials[kind] + FIRST_TRIALS);
    }
}

void gander_odds_open(gander_odds *odds, const gander_token *text, size_t count,
                      const gander_match *match, size_t predictions)
{
    settle(odds, &odds->looked_up, text, count);
    settle(odds, &odds->predicted, text, count);
    odds->looked_up = (gander_wager){count, match->count};
    odds->predicted = (gander_wager){count, predictions};
    for (size_t i = 0; i < GANDER_MAX_DRAFTS; i++) {
        odds->looked_up.tokens[i] = match->guesses[i];
        odds->looked_up.kinds[i] = kind_of_match(match->length + i, match->contested && !i);
        odds->predicted.kinds[i] = (uint8_t)(PREDICTED + i);
        float *chance = &odds->chances[PREDICTED + i];
        *chance += fmaxf(FIRST_PREDICTED_CHANCE - *chance, 0) * FORGETTING_RATE;
    }
}

typedef struct {
    size_t drafts;
    float gain; /* tokens for the time of a plain step */
} stake;

static stake best_stake(const gander_odds *odds, const gander_wager *wager, const gander_pace *pace,
                        size_t most)
{
    const float each = wager != &odds->predicted ? 0
                       : pace->predicting > 0    ? pace->predicting
                                                 : FIRST_ROW_COST;
    stake best = {0, LEAST_GAIN};
    if (!pace->company &&
        (pace->since_plain % PLAIN_EVERY == PLAIN_EVERY - 1 || pace->plain_seconds == 0))
        return best;
    float chance = 1, tokens = 1, next = 1;
    for (size_t k = 1; k <= min_size(most, wager->count); k++) {
        /* A deeper prediction is tried only when those before it are right, and is no likelier. */
        next = fminf(odds->chances[wager->kinds[k - 1]], each > 0 ? next : 1);
        tokens += chance *= next;
        const float delay = step_cost(pace, k) - 1 + each * (float)k;
        const float gain = tokens / (1 + delay * (float)(1 + pace->company));
        if (gain > best.gain)
            best = (stake){k, gain};
    }
    return best;
}

gander_wager *gander_odds_choose(gander_odds *odds, size_t *drafts, const gander_pace *pace)
{
    const stake looked_up = best_stake(odds, &odds->looked_up, pace, *drafts),
                predicted = best_stake(odds, &odds->predicted, pace, *drafts);
    const bool predicts = predicted.gain > looked_up.gain;
    *drafts = predicts ? predicted.drafts : looked_up.drafts;
    odds->predicted.count = predicts ? *drafts : 0;
    return predicts ? &odds->predicted : &odds->looked_up;
}
