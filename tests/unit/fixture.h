/* The fixture, and a random text to read into it. */
#pragma once

#include <stdlib.h>

#include "base/random.h"
#include "engine/model.h"
#include "unit.h"

enum { VOCABULARY = 896, LENGTH = 300, PROMPT = 245 };
typedef float logits_row[VOCABULARY];

static gander_token text[LENGTH];

static inline gander_model *open_fixture(gander_options options)
{
    gander_model *model = NULL;
    assert_ok(gander_model_open(&model, FIXTURE, &options, NULL));
    assert_int_equal(model->info.vocabulary, VOCABULARY);
    return model;
}

static inline gander_sequence *create(gander_model *model)
{
    gander_sequence *sequence = NULL;
    assert_ok(gander_sequence_create(&sequence, model, NULL));
    return sequence;
}

/* The next `count` tokens of the text. */
static inline gander_step_item next(gander_sequence *sequence, size_t count)
{
    return (gander_step_item){sequence, text + gander_sequence_length(sequence), count, count};
}

static inline const float *advance(gander_sequence *sequence, size_t count)
{
    gander_step_item item = next(sequence, count);
    assert_ok(gander_step(sequence->model, &item, 1, NULL));
    return item.logits + (count - 1) * item.logit_stride;
}

static inline void set_up_fixture(void)
{
    uint64_t random = 3;
    for (size_t i = 0; i < LENGTH; i++)
        text[i] = (gander_token)random_between(&random, 0, VOCABULARY - 1);
    setenv("GANDER_CACHE", CACHE, true);
}
