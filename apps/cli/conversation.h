/* A model, the messages so far, and the sequence that has read them. */
#pragma once

#include <signal.h>

#include "cli.h"

/* Set by Ctrl-C, once a conversation is open. */
extern volatile sig_atomic_t interrupted;

typedef struct {
    const arguments *args;
    bool goes_on; /* more turns may follow */
    bool unsaved; /* the last turn could not be written to the session */
    gander_model *model;
    gander_sequence *sequence;
    gander_session *saved;
    gander_message *messages; /* their contents are owned, unless they are among the saved */
    size_t count, saved_count;
    gander_media *attached; /* for the next message */
    size_t attached_count;
} conversation;

/* These return an exit status. Close a conversation even when opening it fails. */
int conversation_open(conversation *c, const arguments *args, bool goes_on);
/* Keeps an image's bytes, so that the chat outlives its file. */
int conversation_attach(conversation *c, gander_media media);
/* Prints the reply. A turn that fails is forgotten. */
int conversation_say(conversation *c, const char *message);
/* The session keeps the old messages until the next turn. */
void conversation_clear(conversation *c);
void conversation_close(conversation *c);

/* Takes turns from the terminal until the user leaves. */
int chat(conversation *c);
