/* The validators of gander/kernels.h, for every back end. They read only their arguments. */
#pragma once

#include "base/status.h"
#include "kernels/operands.h"

/* One of the sets of slots in a gander_states. */
typedef struct {
    const gander_slots *slots;
    size_t count; /* that the call uses; 0 when it is unset */
} used_slots;

enum { SLOTS_IN, SLOTS_OUT, SLOTS_CHECKPOINTS, SLOT_SETS };

static inline used_slots slots_of(const gander_states *states, size_t sequences, size_t set)
{
    const gander_slots *sets[SLOT_SETS] = {&states->in, &states->out, &states->checkpoints};
    const size_t count = set == SLOTS_CHECKPOINTS ? states->checkpoint_count : sequences;
    return (used_slots){sets[set], sets[set]->data || sets[set]->each ? count : 0};
}

gander_status gander_validate_conv(const gander_conv_args *args, gander_error *error);
gander_status gander_validate_delta(const gander_delta_args *args, bool replays,
                                    gander_error *error);
gander_status gander_validate_cache_write(const gander_cache_write_args *args, gander_error *error);
/* With `shapes_only`, no tensor or page is looked at. */
gander_status gander_validate_attention(const gander_attention_args *args, bool shapes_only,
                                        gander_error *error);
