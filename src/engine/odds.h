/* How many drafts are worth verifying. Their chances and their costs are learnt while running. */
#pragma once

#include "engine/lookup.h"

#define MATCH_CLASSES ((size_t)8) /* by length; there are as many again for contested ones */
#define GUESS_KINDS (2 * MATCH_CLASSES + GANDER_MAX_DRAFTS)

/* What steps of one sequence take here, in plain steps. Start with all zeroes. */
typedef struct {
    double plain_seconds;
    size_t since_plain;
    float extra[GANDER_MAX_DRAFTS + 1]; /* for verifying so many drafts; 0: not yet known */
    float predicting;                   /* for each draft of the MTP layer; likewise */
    size_t company; /* other sequences in the next step, which drafts would keep waiting too */
} gander_pace;

void gander_pace_step(gander_pace *pace, size_t drafts, double seconds);
void gander_pace_predict(gander_pace *pace, double seconds);

/* Guesses, whether they are verified or not, which the text will later judge. */
typedef struct {
    size_t position, count;
    gander_token tokens[GANDER_MAX_DRAFTS];
    uint8_t kinds[GANDER_MAX_DRAFTS];
} gander_wager;

/* One sequence's record. */
typedef struct {
    /* That a guess of each kind is right, if those before it are. */
    float chances[GUESS_KINDS];
    uint8_t trials[GUESS_KINDS]; /* behind each chance */
    gander_wager looked_up, predicted;
} gander_odds;

void gander_odds_start(gander_odds *odds);
/* Learns from the open wagers, and opens new ones on what follows `text`: the match's guesses, and
 * `predictions` whose tokens the caller fills in. */
void gander_odds_open(gander_odds *odds, const gander_token *text, size_t count,
                      const gander_match *match, size_t predictions);

/* The wager that promises more. Lowers *drafts to how many of its guesses are worth verifying, and
 * the count of predictions to those that must be made. */
gander_wager *gander_odds_choose(gander_odds *odds, size_t *drafts, const gander_pace *pace);
