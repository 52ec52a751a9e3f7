/* The engine's view of a model and of a sequence. */
#pragma once

#include "engine/budget.h"
#include "engine/odds.h"
#include "engine/prefix.h"
#include "engine/sampler.h"
#include "engine/shelf.h"
#include "engine/shortlist.h"
#include "engine/sight.h"
#include "engine/voice.h"
#include "models/mtp.h"

struct gander_model {
    gander_model_info info;
    gander_files files;
    uint64_t identity; /* of its weights, once it is needed */
    gander_weights weights;
    gander_decoder decoder;
    gander_voice voice;
    gander_sight sight;
    gander_budget budget;
    gander_prefixes prefixes;
    gander_shelf shelf;
    gander_prompt encoded; /* by the last gander_chat_encode, which holds its images */
    gander_batch batch;
    gander_shortlist shortlist;
    gander_pace pace;
    double row_seconds; /* of a prompt, lately */

    gander_weights mtp_weights; /* these three only if info.mtp */
    gander_mtp mtp;
    uint32_t *likely_panels; /* room for all the head's */
};

struct gander_sequence {
    gander_model *model;
    gander_tokens tokens;
    uint32_t *clock; /* RoPE's counter after each token; an image advances it by its longer side */
    uint32_t *pages;
    size_t clock_capacity, page_count, page_capacity;
    gander_state *state, *snapshot;
    size_t snapshot_length; /* 0: there is none */
    size_t settled;         /* tokens that its conversation's next turn should start with */
    size_t lasting;         /* as in its prompt */
    gander_odds odds;
    float hidden[]; /* for MTP, [2][width]: the last row's, then the snapshot's */
};

/* Makes one hold what another does, sharing its pages. False, with no change, if memory runs out.
 */
bool gander_sequence_assign(gander_sequence *to, const gander_sequence *from);
static inline size_t hidden_floats(const gander_model *model)
{
    return model->info.mtp ? model->info.width : 0;
}

/* Makes room to write `count` more tokens, and changes nothing that the sequence holds. */
gander_status gander_sequence_reserve(gander_sequence *sequence, size_t count, gander_error *error);

gander_status gander_require_context(const gander_model *model, size_t tokens, gander_error *error);
/* Makes the batch of those that can run. Sets each one's status, and returns the first failure. */
gander_status gander_admit_items(gander_model *model, gander_step_item *items, size_t count,
                                 gander_error *error);
/* Enters a token in the batch. Returns RoPE's counter after it. */
uint32_t gander_place_row(gander_model *model, size_t row, gander_token token, uint32_t clock);

static inline bool is_recurrent(const gander_model *model) { return model->info.delta_layers; }

static inline bool picks_on_device(const gander_model *model, const gander_sampler *sampler)
{
    const gander_guide *guide = gander_sampler_guide(sampler);
    return model->budget.backend->pick && !guide->look && !guide->allows;
}

static inline size_t common_length(const gander_tokens *a, const gander_tokens *b)
{
    const size_t most = min_size(a->count, b->count);
    size_t length = 0;
    while (length < most && a->ids[length] == b->ids[length])
        length++;
    return length;
}

/* A gander_part's `calibrate`, for a model's decoder. */
gander_status gander_model_calibrate(void *model, const gander_loader *loader);
