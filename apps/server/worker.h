/* The one thread that runs the model, and the queue that connections' threads feed it through. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "metrics.h"

typedef struct worker worker;

/* A piece of a reply. Its text, or its gander_scores, follow it in the mail. */
typedef struct {
    gander_channel channel;
    bool scores;
    size_t bytes;
} letter;

typedef struct task {
    gander_job *job;
    gander_prompt prompt;
    gander_reply reply; /* these three belong to the worker until it is done */
    gander_status status;
    gander_error error;
    bool streams;
    atomic_bool cancelled;

    worker *worker;
    text outbox; /* the worker's own */
    size_t counted;
    double arrived, started, last_token;

    pthread_cond_t news; /* these are under the worker's lock */
    text mail;
    bool done;
    struct task *next;
} task;

struct worker {
    gander_model *model;
    size_t parallel, most_waiting;
    task *running[GANDER_MAX_JOBS];
    size_t running_count;
    double idle_since;

    pthread_mutex_t lock;
    pthread_cond_t work;
    task *waiting; /* the first has waited longest */
    bool closed;
    metrics metrics;
};

void worker_start(worker *w, gander_model *model, const arguments *args);
/* Takes one step, or waits a moment for work. */
void worker_turn(worker *w);
/* Cancels every task, and takes no more. */
void worker_close(worker *w);
/* Writes to the cache folder: one prompt, or all. */
void worker_save(worker *w, bool all);
metrics worker_metrics(worker *w);

/* Points the request's callbacks at the task. */
void task_listen(task *t, gander_request *request, bool wants_scores);
/* False if the queue is full; then the job is still the caller's. */
bool task_submit(task *t, worker *w);
/* Waits a moment for mail, and appends it. True once no more will come. */
bool task_collect(task *t, text *mail);
/* Cancels a submitted task unless it is done, and waits until the worker has let go of it. */
void task_withdraw(task *t);
