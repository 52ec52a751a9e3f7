/* Where the rows of a matrix come from. */
#pragma once

#include "models/loader.h"

/* One part of a stack, of one expert. */
typedef struct {
    const gander_stored_tensor *tensor; /* NULL: seeded values */
    const gander_stored_tensor *scales; /* of FP8 */
    size_t first_row;
    size_t scale_rows, scale_columns; /* that share one */
} gander_row_source;

typedef struct {
    gander_loader *loader;
    const gander_stack *stack;
    size_t parts, expert_outputs, outputs;
    gander_row_source *sources; /* [experts][parts]; free it */
    gander_coding coding;       /* that holds every part's codes; no bits: there is none */
    _Atomic(const gander_stored_tensor *) not_finite;
} gander_stack_reader;

/* Finds and checks the tensors. Set the first two members, and zero the rest. */
void gander_stack_find(gander_stack_reader *reader);
/* These are false for padding, and for values that are not finite. Any thread may call them. */
bool gander_stack_read(void *reader, float *values, size_t output);
bool gander_stack_read_codes(gander_stack_reader *reader, uint8_t *codes, float *scales,
                             float *offsets, size_t output);
/* Lets go of the pages that have been read. */
void gander_stack_evict(const gander_stack_reader *reader);
