/* The prefix cache. A recurrent state cannot run backwards, so the model keeps marks: copies of
 * sequences as they stood at points where a later prompt is likely to part from them. Marks share
 * their pages, and give their memory back when a sequence needs it. */
#pragma once

#include "gander/gander.h"

#define MAX_MARKS 1024

typedef enum {
    MARK_SPARE,  /* on the way through a prompt */
    MARK_REPLY,  /* after a reply that the next prompt may repeat */
    MARK_LATEST, /* where a conversation's next turn will start */
    MARK_FORK,   /* where prompts are known, or very likely, to part */
} mark_kind;

typedef struct {
    gander_sequence *sequence;
    mark_kind kind;
    uint64_t turn;    /* when it was last made or used */
    bool shelved;     /* it was offered to the cache folder */
    bool left_behind; /* its conversation seems to have gone another way */
    size_t common;    /* with the tokens that the marks were last compared to */
} gander_mark;

typedef struct {
    gander_mark marks[MAX_MARKS];
    size_t count;
    uint64_t turn, made;
    size_t target_bytes; /* marks make way for new ones once the budget's use passes this */
} gander_prefixes;

/* A mark costs a step and a copy of the state. A fork is worth one after so many tokens. */
#define FORK_GAIN ((size_t)32)

/* A prompt that is being read. */
typedef struct {
    const gander_prompt *prompt;
    size_t parting;      /* from the nearest prompt that was read before */
    size_t system_end;   /* where its second message starts; 0 if it has none */
    gander_token opener; /* of a message */
    uint64_t turn;
} gander_reading;

/* Gives the sequence as much of the prompt as it or any mark holds, short of the last token, whose
 * logits are needed. */
gander_reading gander_prefix_resume(gander_sequence *sequence, const gander_prompt *prompt);
bool gander_prefix_holds_more(const gander_sequence *sequence, const gander_tokens *wanted);
/* Where the sequence should next stop for a mark. 0 if nowhere, as in a model with no state, where
 * any prefix of a later mark will do. */
size_t gander_prefix_next_stop(mark_kind *kind, const gander_reading *reading,
                               const gander_sequence *sequence);
/* With no memory for a mark, a later prompt is only slower. */
void gander_prefix_mark(const gander_sequence *sequence, mark_kind kind);
/* Makes a mark of the sequence itself, or else destroys it. */
void gander_prefix_adopt(gander_sequence *sequence, mark_kind kind);

/* How much of a prompt a sequence with these tokens can stand for. */
size_t gander_prefix_usable(const gander_model *model, const gander_tokens *held,
                            const gander_tokens *wanted);

/* Drops the marks that were made or used in a turn or after it. */
void gander_prefix_forget(gander_model *model, uint64_t turn);
/* Drops the least valuable mark, if there is one. A gander_budget's `reclaim`. */
bool gander_prefix_evict(void *model);
