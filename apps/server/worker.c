#include "worker.h"

#include <stdlib.h>
#include <time.h>

#define MOMENT_NS 100000000L   /* between looks for a signal, or for a client that has gone */
#define SAVE_AFTER_SECONDS 2.0 /* of idleness */

static void wait_a_moment(pthread_cond_t *condition, worker *w)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += MOMENT_NS;
    until.tv_sec += until.tv_nsec / 1000000000L;
    until.tv_nsec %= 1000000000L;
    pthread_cond_timedwait(condition, &w->lock, &until);
}

static void move_text(text *to, text *from)
{
    if (from->bytes)
        text_append(to, from->data, from->bytes);
    from->bytes = 0;
}

/* ---- On the worker's thread ---- */

static void post(task *t, letter l, const void *contents)
{
    text_append(&t->outbox, (const char *)&l, sizeof l);
    text_append(&t->outbox, contents, l.bytes);
}

static void on_text(void *t, gander_channel channel, const char *piece, size_t bytes)
{
    post(t, (letter){channel, false, bytes}, piece);
}

static void on_token(void *t, gander_channel channel, const gander_score *scores, size_t count)
{
    if (channel == GANDER_ANSWER)
        post(t, (letter){channel, true, count * sizeof *scores}, scores);
}

static bool is_cancelled(void *t) { return ((task *)t)->cancelled; }

void worker_start(worker *w, gander_model *model, const arguments *args)
{
    *w = (worker){model, args->parallel, args->queue, .lock = PTHREAD_MUTEX_INITIALIZER,
                  .work = PTHREAD_COND_INITIALIZER};
}

static void admit(worker *w)
{
    for (task *t; (t = w->waiting) && w->running_count < w->parallel;) {
        w->waiting = t->next;
        w->running[w->running_count++] = t;
        w->metrics.waiting--;
        w->metrics.running++;
        t->started = gander_now();
        metrics_observe(&w->metrics, QUEUE_SECONDS, t->started - t->arrived);
    }
}

static void count_tokens(metrics *m, task *t, double now)
{
    const size_t fresh = t->reply.tokens.count - t->counted;
    if (!fresh)
        return;
    if (!t->counted)
        metrics_observe(m, FIRST_TOKEN_SECONDS, now - t->arrived);
    else
        metrics_observe(m, BETWEEN_TOKENS_SECONDS, now - t->last_token);
    m->reply_tokens += fresh;
    t->counted += fresh;
    t->last_token = now;
}

static void count_request(metrics *m, const task *t, double now)
{
    static const ending endings[] = {[GANDER_FINISH_MAX_TOKENS] = ENDED_LENGTH,
                                     [GANDER_FINISH_CONTEXT] = ENDED_LENGTH,
                                     [GANDER_FINISH_CANCELLED] = ENDED_ABORT};
    const gander_reply *r = &t->reply;
    m->running--;
    m->endings[t->status ? ENDED_ERROR : endings[r->finish]]++;
    m->prompt_tokens += t->prompt.tokens.count;
    m->cached_tokens += r->cached_tokens;
    m->drafted += r->drafted;
    m->accepted += r->accepted;
    metrics_observe(m, WHOLE_SECONDS, now - t->arrived);
    metrics_observe(m, PREFILL_SECONDS, r->prefill_seconds + r->encode_seconds);
    metrics_observe(m, DECODE_SECONDS, r->decode_seconds);
    metrics_observe(m, PROMPT_TOKENS, (double)t->prompt.tokens.count);
    metrics_observe(m, REPLY_TOKENS, (double)r->tokens.count);
    if (r->decode_steps)
        metrics_observe(m, PER_TOKEN_SECONDS, r->decode_seconds / (double)r->decode_steps);
}

static void deliver(worker *w)
{
    const gander_model_info info = gander_model_get_info(w->model);
    const double now = w->idle_since = gander_now();
    size_t kept = 0;
    uint64_t held_bytes = 0;
    for (size_t i = 0; i < w->running_count; i++) {
        task *t = w->running[i];
        count_tokens(&w->metrics, t, now);
        move_text(&t->mail, &t->outbox);
        if ((t->done = !t->job)) {
            count_request(&w->metrics, t, now);
        } else {
            w->running[kept++] = t;
            held_bytes +=
                info.state_bytes + (t->prompt.tokens.count + t->counted) * info.kv_bytes_per_token;
        }
        if (t->done || (t->streams && t->mail.bytes))
            pthread_cond_signal(&t->news);
    }
    w->running_count = kept;
    w->metrics.running_share = fmin(1, (double)held_bytes / (double)info.budget_bytes);
    w->metrics.used_bytes = gander_model_used_bytes(w->model);
}

static void advance(worker *w)
{
    gander_job *jobs[GANDER_MAX_JOBS];
    for (size_t i = 0; i < w->running_count; i++)
        jobs[i] = w->running[i]->job;
    if (!w->closed)
        gander_jobs_advance(jobs, w->running_count);
    for (size_t i = 0; i < w->running_count; i++) {
        task *t = w->running[i];
        if (w->closed || gander_job_is_done(t->job)) {
            t->status = gander_job_finish(t->job, &t->error);
            t->job = NULL;
        }
    }
}

void worker_save(worker *w, bool all)
{
    gander_error error;
    for (bool saved = w->model; saved; saved &= all)
        if (gander_model_save_cache(&saved, w->model, &error))
            fail_with(&error);
}

void worker_turn(worker *w)
{
    pthread_mutex_lock(&w->lock);
    if (!w->running_count && !w->waiting)
        wait_a_moment(&w->work, w);
    admit(w);
    pthread_mutex_unlock(&w->lock);
    if (!w->running_count) {
        if (gander_now() - w->idle_since > SAVE_AFTER_SECONDS)
            worker_save(w, false);
        return;
    }
    advance(w);
    pthread_mutex_lock(&w->lock);
    deliver(w);
    pthread_mutex_unlock(&w->lock);
}

void worker_close(worker *w)
{
    pthread_mutex_lock(&w->lock);
    w->closed = true;
    pthread_mutex_unlock(&w->lock);
    while (w->running_count || worker_metrics(w).waiting)
        worker_turn(w);
}

/* ---- On a connection's thread ---- */

metrics worker_metrics(worker *w)
{
    pthread_mutex_lock(&w->lock);
    const metrics copy = w->metrics;
    pthread_mutex_unlock(&w->lock);
    return copy;
}

void task_listen(task *t, gander_request *request, bool wants_scores)
{
    request->on_text = on_text;
    request->on_token = wants_scores ? on_token : NULL;
    request->cancelled = is_cancelled;
    request->user = t;
}

/* The link that holds a waiting task, or the empty one at the end. */
static task **link_to(worker *w, const task *t)
{
    task **link = &w->waiting;
    while (*link && *link != t)
        link = &(*link)->next;
    return link;
}

bool task_submit(task *t, worker *w)
{
    pthread_mutex_lock(&w->lock);
    const bool fits =
        !w->closed && w->metrics.running + w->metrics.waiting < w->parallel + w->most_waiting;
    if (fits) {
        t->worker = w;
        pthread_cond_init(&t->news, NULL);
        *link_to(w, NULL) = t;
        w->metrics.waiting++;
        pthread_cond_signal(&w->work);
    }
    w->metrics.turned_away += !fits;
    pthread_mutex_unlock(&w->lock);
    return fits;
}

bool task_collect(task *t, text *mail)
{
    pthread_mutex_lock(&t->worker->lock);
    if (!t->done && !(t->streams && t->mail.bytes))
        wait_a_moment(&t->news, t->worker);
    move_text(mail, &t->mail);
    const bool done = t->done;
    pthread_mutex_unlock(&t->worker->lock);
    return done;
}

void task_withdraw(task *t)
{
    worker *w = t->worker;
    t->cancelled = true;
    pthread_mutex_lock(&w->lock);
    task **link = link_to(w, t);
    const bool waited = *link;
    if (waited) {
        *link = t->next;
        w->metrics.waiting--;
        w->metrics.endings[ENDED_ABORT]++;
    }
    while (!waited && !t->done)
        pthread_cond_wait(&t->news, &w->lock);
    pthread_mutex_unlock(&w->lock);
    if (waited)
        gander_job_finish(t->job, NULL);
    t->job = NULL;
    pthread_cond_destroy(&t->news);
    free(t->outbox.data);
    free(t->mail.data);
}
