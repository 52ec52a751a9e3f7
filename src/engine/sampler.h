/* The sampler, apart from any model. */
#pragma once

#include "base/status.h"
#include "gander/gander.h"
#include "kernels/table.h"

/* `kernels` must outlive it. */
gander_status gander_sampler_start(gander_sampler **sampler, const gander_kernels *kernels,
                                   size_t vocabulary, const gander_sampling *sampling,
                                   const gander_token *prompt, size_t count, gander_error *error);
