/* The chat formats. A message's text never becomes a control token. */
#pragma once

#include "text/tokenizer.h"

#define CHAT_FORMAT_NAMES "chatml, qwen3.5, qwen3.6 or qwen3.8"

typedef enum { CHAT_NONE, CHAT_UNKNOWN, CHAT_CHATML, CHAT_QWEN35 } gander_chat_family;

/* How a template departs from Qwen3.5's. Repackagers and fine-tuners mix these freely. */
typedef struct {
    bool keeps_thoughts;     /* of earlier queries, by default */
    bool may_choose;         /* a chat may ask for the opposite */
    bool json_scalars;       /* a call has true and null, not True and None */
    bool skips_empty_system; /* such a message gets no turn */
    bool verbatim_answers;   /* a think block inside one is not taken for its reasoning */
    gander_effort effort;    /* the default; 0: it has no efforts */
} gander_chat_traits;

typedef struct {
    gander_chat_family family;
    gander_chat_traits traits;
    bool thinks;               /* unless asked not to */
    char default_system[1024]; /* for a conversation that starts with no system message */
} gander_chat_format;

/* Repackagers edit templates, so a family is known by its markers. `jinja` may be NULL. */
void gander_chat_recognise(gander_chat_format *format, const char *jinja);
/* Overrides the family. `name` may be NULL. */
gander_status gander_chat_choose(gander_chat_format *format, const char *name, gander_error *error);

/* What opens the system turn at this effort. May be empty. */
const char *gander_effort_line(gander_effort effort);

/* Appends the tokens that stand for an image or a video. */
typedef struct {
    gander_status (*append)(void *user, gander_tokens *tokens, const gander_media *media,
                            gander_error *error);
    void *user;
} gander_media_reader;

gander_status gander_chat_render(gander_prompt *prompt, const gander_chat_format *format,
                                 const gander_tokenizer *tokenizer, gander_media_reader media,
                                 const gander_chat *chat, gander_error *error);
