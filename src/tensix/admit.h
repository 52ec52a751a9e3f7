/* What a call needs on a card, beyond what every back end asks. */
#pragma once

#include "tensix/card.h"

/* For the whole slice and one row, with no addresses. */
tensix_descriptor gander_tensix_describe_conv(const gander_conv_args *conv, bool chunked);
tensix_descriptor gander_tensix_describe_delta(const gander_delta_args *delta, bool chunked);

/* Refuses all that it can before any descriptor runs, so that a refused call has written nothing.
 * Either of the two may be NULL. */
gander_status gander_tensix_admit(const gander_tensix *card, const gander_conv_args *conv,
                                  const gander_delta_args *delta, gander_error *error);

/* The part of that which reads only heads, sizes and taps, for a sequence of so many rows. */
gander_status gander_tensix_admit_shape(const gander_tensix *card, const gander_conv_args *conv,
                                        const gander_delta_args *delta, size_t rows,
                                        gander_error *error);

static inline size_t window_bytes(const gander_conv_args *conv)
{
    return (conv->taps - 1) * conv->channels * sizeof(float);
}

/* A conv takes the form of the rule after it. */
bool gander_tensix_chunks(const gander_delta_args *delta, size_t rows);
