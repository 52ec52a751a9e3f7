/* Text to tokens: added tokens, then NFC, the splitting patterns and BPE. */
#pragma once

#include "format/gguf/file.h"
#include "text/vocabulary.h"

/* Takes over a block of tables, also when it fails. */
gander_status gander_tokenizer_create(gander_tokenizer **tokenizer, gander_region block,
                                      gander_error *error);
/* Parses the file only when its tables at `prepared` are stale. */
gander_status gander_tokenizer_load(gander_tokenizer **tokenizer, const char *path,
                                    const char *prepared, bool captions, gander_error *error);
gander_status gander_tokenizer_load_gguf(gander_tokenizer **tokenizer, const gander_gguf *gguf,
                                         const char *path, const char *prepared,
                                         gander_error *error);
const gander_vocabulary *gander_tokenizer_tables(const gander_tokenizer *tokenizer);

static inline gander_status gander_tokenizer_require(const gander_tokenizer *tokenizer,
                                                     gander_error *error)
{
    return tokenizer ? GANDER_OK
                     : gander_fail(error, GANDER_NOT_FOUND,
                                   "the model has no tokenizer.json; download the whole model");
}

/* The added token with this text, or NO_TOKEN. */
gander_token gander_tokenizer_find(const gander_tokenizer *tokenizer, const char *text);
