/* How a model talks: its tokenizer, chat format, end tokens and recommended sampling. */
#pragma once

#include "format/config.h"
#include "format/source.h"
#include "text/chat.h"

typedef struct {
    gander_tokenizer *tokenizer; /* NULL when the model has none */
    gander_chat_format chat;
    gander_end_tokens ends;
    gander_sampling sampling[2]; /* without thinking, and with */
} gander_voice;

/* With no source, gives the defaults for the architecture. Close it even when this fails. */
gander_status gander_voice_open(gander_voice *voice, gander_source *source,
                                const gander_config *config, const gander_options *options,
                                gander_error *error);
void gander_voice_close(gander_voice *voice);
