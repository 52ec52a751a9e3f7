/* One draw of a token, for whichever processor holds the logits. */
#pragma once

#include "gander/gander.h"

#define NEGLIGIBLE 1e-13f /* of the likeliest token's weight */
#define COLDEST 1e-6f     /* below this temperature, the likeliest token is taken */

typedef struct {
    gander_token token;
    uint32_t uses; /* in the reply */
} gander_seen;

typedef struct {
    gander_sampling settings;
    double chance; /* in [0, 1): how far through the candidates' weight the token lies */
    const gander_seen *seen;
    size_t seen_count; /* 0 when there is no penalty */
    size_t row;        /* of the logits */
} gander_pick;

static inline float penalised(float logit, const gander_sampling *s, uint32_t uses)
{
    logit = logit > 0 ? logit / s->repetition_penalty : logit * s->repetition_penalty;
    return uses ? logit - (s->presence_penalty + s->frequency_penalty * (float)uses) : logit;
}
