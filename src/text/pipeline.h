/* The steps of tokenizer.json around its vocabulary: normaliser, splitters and decoder. */
#pragma once

#include "text/vocabulary.h"

/* Sets `nfc`, `splits` and `patterns`, and refuses any step that they cannot express. */
gander_status gander_pipeline_read(vocabulary_header *header, const json_t *root, const char *name,
                                   gander_error *error);
