/* The engine's view of a model and of a sequence. */
#pragma once

#include "engine/budget.h"
#include "engine/sight.h"
#include "engine/voice.h"
#include "models/decoder.h"

struct gander_model {
    gander_model_info info;
    gander_files files;
    gander_weights weights;
    gander_decoder decoder;
    gander_voice voice;
    gander_sight sight;
    gander_budget budget;
    gander_batch batch;
};

struct gander_sequence {
    gander_model *model;
    gander_tokens tokens;
    uint32_t *clock; /* RoPE's counter after each token; an image advances it by its longer side */
    uint32_t *pages;
    size_t clock_capacity, page_count, page_capacity;
    gander_state *state, *snapshot;
    size_t snapshot_length; /* 0: there is none */
};

/* Makes room to write `count` more tokens, and changes nothing that the sequence holds. */
gander_status gander_sequence_reserve(gander_sequence *sequence, size_t count, gander_error *error);

gander_status gander_require_context(const gander_model *model, size_t tokens, gander_error *error);
