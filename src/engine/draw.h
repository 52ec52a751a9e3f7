/* A token from a row of logits: temperature, top-k, top-p and min-p, in the order of transformers.
 * Also the row's log probabilities. No result depends on the number of threads. */
#pragma once

#include "base/pool.h"
#include "kernels/pick.h"
#include "kernels/table.h"

#define BLOCK_TOKENS ((size_t)256)

/* Of the likeliest token's weight: a token with less has no effect on a draw. */
static inline float least_weight(const gander_sampling *s)
{
    return s->top_p < 1 || s->min_p < NEGLIGIBLE ? NEGLIGIBLE : s->min_p;
}

/* Room to draw from rows of one length. */
typedef struct gander_urn gander_urn;

/* NULL if memory runs out. `kernels` must outlive it. */
gander_urn *gander_urn_create(const gander_kernels *kernels, size_t vocabulary);
void gander_urn_destroy(gander_urn *urn);

typedef struct {
    const float *logits; /* minus infinity bars a token, and so does NaN */
    gander_pool *pool;   /* NULL: the caller's thread alone */
    /* Changes a copy of one block, on any thread. May be NULL. */
    void (*adjust)(const void *user, float *logits, gander_range tokens);
    const void *user;
} gander_row;

gander_token gander_urn_draw(gander_urn *urn, const gander_row *row, const gander_pick *pick);
/* Lists the likeliest tokens with their log probabilities. Returns the log of the row's total
 * weight, which turns any other logit into one. */
float gander_urn_score(gander_score *best, size_t count, gander_urn *urn, const gander_row *row);
