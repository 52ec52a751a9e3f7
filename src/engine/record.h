/* A sequence in a file, with its owner's notes. docs/formats.md gives the layout.
 *
 * Every later release reads the notes. The rest is used only by the release and the options that
 * wrote it. */
#pragma once

#include "base/buffer.h"
#include "base/status.h"
#include "gander/gander.h"

gander_status gander_record_write(const char *path, const gander_sequence *sequence,
                                  const gander_buffer *notes, gander_error *error);

/* Start with all zeroes. Free `notes` and `tokens`, also when this fails. */
typedef struct {
    gander_buffer notes;
    gander_tokens tokens; /* empty if the rest is of no use here */
} gander_record;

/* With a sequence, also gives it the state, or leaves it empty. Only a fault in the notes fails. */
gander_status gander_record_read(gander_record *record, gander_sequence *sequence,
                                 gander_model *model, const char *path, gander_error *error);
