/* The second stage of a split head: exact logits, for just the tokens that a pick could turn on. */
#pragma once

#include "models/decoder.h"

/* Start with all zeroes. */
typedef struct {
    const gander_decoder *decoder;
    const gander_kernels *kernels;
    float *peaks;     /* [panels]: what no token of each is likely to exceed */
    float *normed;    /* [width] */
    uint32_t *chosen; /* [panels] */
    float floor;      /* of the last row: the panels that peak below it are still coarse */
    uint64_t rows, refined_panels;
} gander_shortlist;

gander_status gander_shortlist_open(gander_shortlist *shortlist, const gander_decoder *decoder,
                                    const gander_kernels *kernels, gander_error *error);
void gander_shortlist_close(gander_shortlist *shortlist);

/* Refines a row of coarse logits that `coarse` has made, for `sampler`'s next pick or, if `greedy`,
 * only for the likeliest token. Returns that token, after penalties. A head that is not split needs
 * no refining, but gives the token too. A row of only some panels is a draft's. */
gander_token gander_shortlist_refine(gander_shortlist *shortlist, const gander_linear_op *coarse,
                                     const gander_sampler *sampler, bool greedy);
/* Refines the rest of a split head's row, but for the panels that a mask has since barred whole. */
void gander_shortlist_complete(gander_shortlist *shortlist, const gander_linear_op *coarse);
