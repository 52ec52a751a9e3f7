/* Captions to tokens, as SigLIP was trained: lower case, and in version 1 no punctuation. */
#pragma once

#include "text/tokenizer.h"

#define MAX_CAPTION_BYTES ((size_t)1 << 20)

/* Appends the tokens, with no end token. The tokenizer must have been loaded for captions. */
gander_status gander_caption_encode(gander_tokens *tokens, const gander_tokenizer *tokenizer,
                                    const char *text, gander_error *error);
