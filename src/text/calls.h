/* Finds the tool calls in a reply as it is written, and turns their arguments into JSON. */
#pragma once

#include "text/tools.h"

typedef enum { IN_TEXT, IN_NAME, IN_BODY, IN_KEY, IN_VALUE } call_place;

/* Set the first five members, and zero the rest. */
typedef struct {
    const json_t *tools; /* from gander_tools_read */
    bool one_call;       /* nothing after the first is read */
    bool from_thought;   /* calls that end the reply count even inside its think block */
    void (*emit)(void *user, gander_channel channel, const char *text, size_t bytes);
    void *user;

    gander_channel channel;
    call_place place;
    size_t count;          /* of complete calls */
    gander_buffer held;    /* may yet become a tag */
    gander_buffer word;    /* the name, key or value so far */
    gander_buffer doubted; /* calls in the think block, which may be only quoted */
    gander_buffer json;
    const json_t *schema; /* of the tool that is being called */
    unsigned types;       /* that the value may have; 0: any */
    bool has_arguments, streams, after_call;
} gander_calls;

/* Takes whole characters of the reasoning, and then of the answer. */
void gander_calls_write(gander_calls *calls, gander_channel channel, const char *text,
                        size_t bytes);
/* Emits what is held back, and frees it. A call that was cut off stays open unless the model
 * `ended` its turn. False if memory ran out at any time. */
bool gander_calls_finish(gander_calls *calls, bool ended);
