/* The sampler, apart from any model. */
#pragma once

#include "backend/cpu/cpu.h"
#include "base/status.h"
#include "engine/lookup.h"

gander_status gander_sampling_check(const gander_sampling *sampling, gander_error *error);
/* `cpu` must outlive it. */
gander_status gander_sampler_start(gander_sampler **sampler, const gander_cpu *cpu,
                                   size_t vocabulary, const gander_sampling *sampling,
                                   const gander_token *prompt, size_t count, gander_error *error);
size_t gander_sampler_vocabulary(const gander_sampler *sampler);
gander_pool *gander_sampler_pool(const gander_sampler *sampler);
/* For its drafts. It is kept here since a sampler lasts for one reply, whose text only grows. */
gander_lookup *gander_sampler_lookup(const gander_sampler *sampler);

/* What steers a sampler's picks in a step. Any function may be NULL. */
typedef struct {
    /* Sees a whole row of exact logits first, and may change it. */
    void (*look)(void *user, float *logits);
    /* A token is drawn freely, which is quick. Only if it is not allowed is the row masked, and
     * another drawn. */
    bool (*allows)(void *user, gander_token token);
    void (*mask)(void *user, float *logits);
    /* Hears of each pick. False: no draft after it is wanted. */
    bool (*take)(void *user, gander_token token);
    void *user;
} gander_guide;

/* It must outlive the sampler, and may change between picks. */
void gander_sampler_follow(gander_sampler *sampler, const gander_guide *guide);
const gander_guide *gander_sampler_guide(const gander_sampler *sampler);

float gander_sampler_penalise(const gander_sampler *sampler, gander_token token, float logit);

/* The two halves of gander_sampler_pick, for a back end that draws the token in between. */
gander_pick gander_sampler_ask(const gander_sampler *sampler);
void gander_sampler_accept(gander_sampler *sampler, gander_token token);
/* The first half, on the model's threads. After a token that is not accepted, the next draw is
 * independent. */
gander_token gander_sampler_draw(gander_sampler *sampler, const float *logits);
void gander_sampler_refuse(gander_sampler *sampler);
