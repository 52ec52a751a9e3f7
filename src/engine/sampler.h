/* The sampler, apart from any model. */
#pragma once

#include "base/status.h"
#include "kernels/pick.h"
#include "kernels/table.h"

/* `kernels` must outlive it. */
gander_status gander_sampler_start(gander_sampler **sampler, const gander_kernels *kernels,
                                   size_t vocabulary, const gander_sampling *sampling,
                                   const gander_token *prompt, size_t count, gander_error *error);
size_t gander_sampler_vocabulary(const gander_sampler *sampler);

float gander_sampler_penalise(const gander_sampler *sampler, gander_token token, float logit);

/* The two halves of gander_sampler_pick, for a back end that draws the token in between. */
gander_pick gander_sampler_ask(const gander_sampler *sampler);
void gander_sampler_accept(gander_sampler *sampler, gander_token token);
