/* One step for many jobs. Each that writes gets its rows, and prompts share the rest, shortest
 * first. */
#include <math.h>

#include "engine/job.h"

/* Prompts are cut at whole chunks of the delta rule, so that a reply is the same in any company. */
#define CUT_ROWS ((size_t)64)
#define PATIENCE_SECONDS 0.4 /* that writers wait for a step, unless CUT_ROWS take longer */

typedef struct {
    gander_job *const *line;
    size_t line_count;
    gander_job *readers[GANDER_MAX_JOBS], *jobs[GANDER_MAX_JOBS];
    gander_step_item items[GANDER_MAX_JOBS];
    size_t reader_count, count, rows;
} roster;

/* ---- Memory ---- */

static size_t place_of(const roster *r, const gander_job *job)
{
    size_t place = 0;
    while (r->line[place] != job)
        place++;
    return place;
}

/* The last in line give up their memory to this job. With none left, it waits for an earlier one
 * to end. */
static void find_memory(const roster *r, gander_job *job)
{
    const size_t place = place_of(r, job);
    for (size_t last = r->line_count - 1; last > place; last--) {
        if (r->line[last]->sequence) {
            gander_job_make_way(r->line[last]);
            r->line[last]->starved_at = last;
            return;
        }
    }
    job->starved_at = place;
    if (!place)
        gander_job_fail(job, GANDER_NO_MEMORY);
}

static void note_failure(const roster *r, gander_job *job, gander_status status)
{
    if (status == GANDER_NO_MEMORY)
        find_memory(r, job);
    else
        gander_job_fail(job, status);
}

/* ---- Choosing rows ---- */

static void add_item(roster *r, gander_job *job, gander_step_item item)
{
    r->rows += item.count;
    r->jobs[r->count] = job;
    r->items[r->count++] = item;
}

static void add_writer(roster *r, gander_job *job, size_t writers)
{
    const size_t limit = job->request.max_tokens;
    const size_t most = min_size(limit ? limit - job->reply->tokens.count - 1 : GANDER_MAX_DRAFTS,
                                 GANDER_STEP_ROWS / 2 / writers - 1);
    job->rows[0] = job->text.ids[job->text.count - 1];
    const size_t drafts = gander_draft(job->rows, most, job->sequence, job->sampler);
    add_item(r, job,
             (gander_step_item){job->sequence, job->rows, 1 + drafts, 1 + drafts,
                                .sampler = job->sampler, .drafts = drafts});
}

static size_t unread(const gander_job *job) { return job->text.count - job_length(job); }

static void list_reader(roster *r, gander_job *job)
{
    size_t at = r->reader_count++;
    for (; at && unread(r->readers[at - 1]) > unread(job); at--)
        r->readers[at] = r->readers[at - 1];
    r->readers[at] = job;
}

/* A job waits for another that is about to read the same tokens, and starts from its mark. */
static bool follows_another(const roster *r, size_t index)
{
    const gander_job *job = r->readers[index];
    for (size_t i = 0; i < index; i++) {
        gander_job *leader = r->readers[i];
        const size_t common = common_length(&leader->prompt->tokens, &job->prompt->tokens);
        if (leader->sequence->settled &&
            common >= max_size(job_length(job), job_length(leader)) + FORK_GAIN) {
            gander_job_part_at(
                leader,
                min_size(common, leader->prompt->stable ? leader->prompt->stable : common - 1));
            return true;
        }
    }
    return false;
}

/* In equal steps, since a short last one would read all the weights for little work. A few last
 * rows would also be taken one by one, and round differently. */
static size_t cut(size_t left, size_t room)
{
    if (left <= room)
        return left;
    room = room / CUT_ROWS * CUT_ROWS;
    const size_t count = room ? round_up(div_up(left, div_up(left, room)), CUT_ROWS) : 0;
    return count && left - count <= GANDER_EXACT_ROWS ? count - CUT_ROWS : count;
}

static size_t reading_room(const roster *r, const gander_model *model)
{
    const size_t room = GANDER_STEP_ROWS - r->rows;
    if (!r->count)
        return room;
    const double patient = model->row_seconds > 0 ? PATIENCE_SECONDS / model->row_seconds : 0;
    return min_size(room,
                    max_size(CUT_ROWS + GANDER_EXACT_ROWS, (size_t)fmin(patient, (double)room)));
}

/* The first among its next tokens that the tower has yet to encode. */
static gander_scene *unseen_scene(gander_job *job, size_t count)
{
    for (size_t at = job_length(job); count--; at++) {
        gander_scene *scene = gander_sight_find(&job->model->sight, job->text.ids[at]);
        if (scene && scene->frames)
            return scene;
    }
    return NULL;
}

static void watch(gander_job *job, gander_scene *scene)
{
    const double start = gander_now();
    const gander_status status = gander_scene_encode(scene, &job->model->sight, true, &job->error);
    job->reply->encode_seconds += job->first_picked > 0 ? 0 : gander_now() - start;
    if (status)
        gander_job_fail(job, status);
}

static void add_readers(roster *r, size_t room)
{
    bool waits[GANDER_MAX_JOBS];
    for (size_t i = 0; i < r->reader_count; i++)
        waits[i] = follows_another(r, i);
    for (size_t i = 0; i < r->reader_count; i++) {
        gander_job *job = r->readers[i];
        const size_t at = job_length(job), count = waits[i] ? 0 : cut(job->stop - at, room);
        const bool picks = at + count == job->text.count;
        gander_scene *scene = unseen_scene(job, count);
        if (scene) { /* a block of the tower takes the place of the other prompts' rows */
            watch(job, scene);
            return;
        }
        if (count)
            add_item(r, job,
                     (gander_step_item){job->sequence, job->text.ids + at, count, picks,
                                        .sampler = picks ? job->sampler : NULL});
        room -= count;
    }
}

/* ---- The step ---- */

static bool is_ready(gander_job *job, size_t place)
{
    if (job->request.cancelled && job->request.cancelled(job->request.user))
        gander_speech_end(&job->speech, GANDER_FINISH_CANCELLED);
    if (place < job->starved_at)
        job->starved_at = 0;
    return !gander_job_is_done(job) && !job->starved_at;
}

static void run(roster *r, gander_model *model, size_t writers)
{
    gander_error error;
    const double start = gander_now();
    const gander_status first = gander_step(model, r->items, r->count, &error);
    if (!first && r->count > writers && r->rows >= CUT_ROWS)
        model->row_seconds = (gander_now() - start) / (double)r->rows;
    for (size_t i = 0; i < r->count; i++)
        if (!r->items[i].status)
            gander_job_note(r->jobs[i], &r->items[i]);
    for (size_t i = 0; i < r->count; i++) {
        gander_job *job = r->jobs[i];
        /* A step words only its first kind of failure. The rest are met again in the next. */
        if (r->items[i].status && job->sequence &&
            (r->items[i].status == first || !job_length(job))) {
            job->error = error;
            note_failure(r, job, r->items[i].status);
        }
    }
}

void gander_jobs_advance(gander_job *const *jobs, size_t count)
{
    roster r;
    r.line = jobs;
    r.line_count = min_size(count, GANDER_MAX_JOBS);
    r.reader_count = r.count = r.rows = 0;
    gander_job *writers[GANDER_MAX_JOBS];
    size_t writer_count = 0;
    for (size_t place = 0; place < r.line_count; place++) {
        gander_job *job = jobs[place];
        if (!is_ready(job, place))
            continue;
        const gander_status status = job_writes(job) ? GANDER_OK : gander_job_catch_up(job);
        if (status)
            note_failure(&r, job, status);
        else if (job_writes(job))
            writers[writer_count++] = job;
        else
            list_reader(&r, job);
    }
    if (!writer_count && !r.reader_count)
        return;

    gander_model *model = jobs[0]->model;
    model->pace.company = less_or_zero(writer_count, 1);
    for (size_t i = 0; i < writer_count; i++)
        add_writer(&r, writers[i], writer_count);
    model->pace.company = 0;
    add_readers(&r, reading_room(&r, model));
    if (r.count)
        run(&r, model, writer_count);
}
