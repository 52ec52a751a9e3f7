/* The chat formats. A message's text never becomes a control token. */
#pragma once

#include "text/tokenizer.h"

typedef enum { CHAT_NONE, CHAT_UNKNOWN, CHAT_CHATML, CHAT_QWEN35 } gander_chat_family;

typedef struct {
    gander_chat_family family;
    bool thinks;               /* unless asked not to */
    char default_system[1024]; /* for a conversation that starts with no system message */
} gander_chat_format;

/* Repackagers edit templates, so a family is known by its markers. `jinja` may be NULL. */
void gander_chat_recognise(gander_chat_format *format, const char *jinja);
/* Overrides the family. `name` may be NULL. */
gander_status gander_chat_choose(gander_chat_format *format, const char *name, gander_error *error);

/* Appends the tokens that stand for an image or a video. */
typedef struct {
    gander_status (*append)(void *user, gander_tokens *tokens, const gander_media *media,
                            gander_error *error);
    void *user;
} gander_media_reader;

gander_status gander_chat_render(gander_prompt *prompt, const gander_chat_format *format,
                                 const gander_tokenizer *tokenizer, gander_media_reader media,
                                 const gander_chat *chat, gander_error *error);
