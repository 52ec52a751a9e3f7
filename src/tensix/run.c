/* One call of the conv, the delta rule or both.
 *
 * Each sequence is cut into runs of up to 16 steps, and a run is one descriptor of each kind on
 * each core. A wave of runs goes up together, and the host waits once for its convs and once for
 * its rules. A sequence's runs give each core the same slice, so they keep their order. */
#include <math.h>
#include <string.h>

#include "tensix/admit.h"
#include "tensix/layouts.h"

#define WAVE_RUNS 32
#define WAVE_BYTES ((size_t)256 << 20)
#define RUN_BLOCKS 5 /* x, the conv's output, the gate, the gates and the output */

/* The conv's or the rule's part in a run. */
typedef struct {
    tensix_descriptor d;
    uint32_t step_states[MAX_STEPS];
} stage;

enum { CONV, DELTA, STAGE_COUNT };

typedef struct {
    gander_range rows;
    stage stages[STAGE_COUNT];
} run;

/* What one of the two keeps for the whole call. */
typedef struct {
    const gander_states *states; /* NULL if the call lacks this stage */
    size_t state_bytes;
    uint32_t weights, side;
    uint32_t spare; /* carries a state that the caller does not keep */
} recurrence;

typedef struct {
    gander_tensix *card;
    const gander_conv_args *conv;
    const gander_delta_args *delta;
    gander_error *error;
    recurrence parts[STAGE_COUNT];
    run runs[WAVE_RUNS];
    size_t run_count, wave_bytes;
    uint32_t blocks[5 + WAVE_RUNS * RUN_BLOCKS]; /* of DRAM: the call's own, then the wave's */
    size_t block_count;
} job;

/* ---- Operands ---- */

static gander_status take(uint32_t *address, job *j, size_t bytes)
{
    TRY(gander_tensix_take(address, j->card, bytes, j->error));
    j->blocks[j->block_count++] = *address;
    j->wave_bytes += bytes;
    return GANDER_OK;
}

static void drop_from(job *j, size_t block)
{
    while (j->block_count > block)
        gander_tensix_drop(j->card, j->blocks[--j->block_count]);
}

static size_t matrix_bytes(const tensix_matrix *m)
{
    return round_up(m->rows.count, m->height) * m->columns * sizeof(float);
}

/* Zeroes in the staging memory, so that no spare row is left over from before. */
static gander_status stage_matrix(tensix_matrix *m, job *j, gander_range rows, size_t columns,
                                  size_t height)
{
    *m = (tensix_matrix){NULL, columns, height, rows};
    TRY(gander_tensix_reserve_staging(j->card, matrix_bytes(m), j->error));
    m->data = memset(j->card->staging, 0, matrix_bytes(m));
    return GANDER_OK;
}

static gander_status upload(uint32_t *address, job *j, const tensix_matrix *m)
{
    TRY(take(address, j, matrix_bytes(m)));
    gander_tensix_write_dram(j->card, *address, m->data, (uint32_t)matrix_bytes(m));
    return GANDER_OK;
}

/* A tensor that is unset gives 0, and one on the card stays where it is. */
static gander_status upload_tensor(uint32_t *address, job *j, const gander_tensor *t,
                                   gander_range rows, size_t heads, size_t size, size_t height)
{
    if (!t->data || is_on_card(j->card, t->data)) {
        *address = dram_address(j->card, t->data);
        return GANDER_OK;
    }
    tensix_matrix m;
    TRY(stage_matrix(&m, j, rows, heads * size, height));
    gander_tensix_put_heads(&m, 0, t, (gander_range){0, heads}, size);
    return upload(address, j, &m);
}

static gander_status upload_weights(job *j)
{
    const gander_conv_args *c = j->conv;
    const gander_delta_args *d = j->delta;
    if (c) {
        recurrence *r = &j->parts[CONV];
        *r = (recurrence){&c->windows, window_bytes(c)};
        TRY(upload_tensor(&r->weights, j, &c->weight, (gander_range){0, c->taps}, c->channels, 1,
                          1));
        TRY(upload_tensor(&r->side, j, &c->bias, (gander_range){0, 1}, c->channels, 1, 1));
    }
    if (d)
        j->parts[DELTA] = (recurrence){&d->states, state_floats(d) * sizeof(float)};
    if (!d || !d->norm_weight)
        return GANDER_OK;
    tensix_matrix m;
    TRY(stage_matrix(&m, j, (gander_range){0, 1}, d->value_size, 1));
    for (size_t i = 0; i < d->value_size; i++)
        m.data[i] = d->norm_weight[i] * sqrtf((float)d->value_size);
    return upload(&j->parts[DELTA].weights, j, &m);
}

static gander_status upload_qkv(uint32_t *address, job *j, descriptor *d, gander_range rows)
{
    const gander_delta_args *a = j->delta;
    const gander_range key_heads = {0, a->key_heads}, value_heads = {0, a->value_heads};
    const size_t keys = a->key_heads * a->key_size;
    tensix_matrix m;
    TRY(stage_matrix(&m, j, rows, in_columns(d), height_of(d)));
    gander_tensix_put_heads(&m, 0, &a->q, key_heads, a->key_size);
    gander_tensix_put_heads(&m, keys, &a->k, key_heads, a->key_size);
    gander_tensix_put_heads(&m, 2 * keys, &a->v, value_heads, a->value_size);
    return upload(address, j, &m);
}

static gander_status upload_gates(uint32_t *address, job *j, descriptor *d, gander_range rows)
{
    const size_t floats = gates_bytes(d) / sizeof(float), height = height_of(d);
    tensix_matrix m;
    TRY(stage_matrix(&m, j, (gander_range){0, steps_of(d)}, d->total * floats, 1));
    for (size_t step = 0; step < steps_of(d); step++)
        for (size_t head = d->first; head < d->first + d->count; head++)
            gander_tensix_put_gates(
                m.data + (step * d->total + head) * floats, j->delta, head,
                overlap_of((gander_range){rows.first + step * height, height}, rows),
                is_chunked(d));
    return upload(address, j, &m);
}

static gander_status take_output(job *j, tensix_descriptor *d)
{
    return take(&d->out, j, (size_t)steps_of(d) * span_bytes(d, out_columns(d)));
}

static gander_status upload_run(job *j, run *r)
{
    tensix_descriptor *c = &r->stages[CONV].d, *d = &r->stages[DELTA].d;
    if (j->conv) {
        TRY(upload_tensor(&c->in, j, &j->conv->x, r->rows, c->total, 1, height_of(c)));
        TRY(take_output(j, c));
        d->in = c->out;
    } else {
        TRY(upload_qkv(&d->in, j, d, r->rows));
    }
    if (!j->delta)
        return GANDER_OK;
    TRY(upload_tensor(&d->side, j, &j->delta->gate, r->rows, d->total, d->value_size,
                      height_of(d)));
    TRY(upload_gates(&d->gates, j, d, r->rows));
    return take_output(j, d);
}

static gander_status download_run(job *j, const run *r)
{
    descriptor *d = &r->stages[j->delta ? DELTA : CONV].d;
    const gander_tensor *out = j->delta ? &j->delta->out : &j->conv->out;
    if (!out->data)
        return GANDER_OK;
    tensix_matrix m;
    TRY(stage_matrix(&m, j, r->rows, out_columns(d), height_of(d)));
    gander_tensix_read_dram(j->card, m.data, d->out, (uint32_t)matrix_bytes(&m));
    TRY(gander_tensix_wait(j->card, j->error));
    gander_tensix_get_heads(out, &m, (gander_range){d->first, d->count},
                            j->delta ? d->value_size : 1);
    return GANDER_OK;
}

/* ---- Runs ---- */

static gander_status run_wave(job *j)
{
    for (size_t s = 0; s < STAGE_COUNT; s++) {
        for (const run *r = j->runs; j->parts[s].states && r < j->runs + j->run_count; r++)
            gander_tensix_post(j->card, &r->stages[s].d, r->stages[s].step_states,
                               s == CONV ? TILE : 1);
        TRY(gander_tensix_wait(j->card, j->error));
    }
    for (size_t i = 0; i < j->run_count; i++)
        TRY(download_run(j, &j->runs[i]));
    j->run_count = j->wave_bytes = 0;
    return GANDER_OK;
}

static uint32_t slot_address_on(const job *j, const gander_slots *slots, size_t index)
{
    return dram_address(j->card, slot_at(slots, GANDER_FLOAT32, index));
}

/* A state is only to be had at the end of a step, so a checkpoint within a chunk ends its run. */
static gander_range next_run(const job *j, gander_range left, size_t height)
{
    gander_range rows = {left.first, min_size(left.count, MAX_STEPS * height)};
    for (const recurrence *r = j->parts; r < j->parts + STAGE_COUNT; r++)
        for (size_t i = r->states ? checkpoint_from(r->states, rows.first) : 0;
             r->states && checkpoint_row(r->states, i) < range_end(rows); i++) {
            const size_t count = checkpoint_row(r->states, i) + 1 - rows.first;
            rows.count = count % height ? count : rows.count;
        }
    return rows;
}

static void route_states(stage *s, const job *j, const recurrence *r, size_t sequence,
                         gander_range all, gander_range rows)
{
    const gander_states *states = r->states;
    const uint32_t out = slot_address_on(j, &states->out, sequence), between = out ? out : r->spare;
    s->d.rows = (uint16_t)rows.count;
    s->d.weights = r->weights;
    s->d.side = r->side;
    s->d.state_in = rows.first == all.first ? slot_address_on(j, &states->in, sequence) : between;
    s->d.state_out = range_end(rows) == range_end(all) ? out : between;
    for (size_t i = checkpoint_from(states, rows.first);
         checkpoint_row(states, i) < range_end(rows); i++) {
        s->d.flags |= EXTENDED;
        s->step_states[(checkpoint_row(states, i) - rows.first) / height_of(&s->d)] =
            slot_address_on(j, &states->checkpoints, i);
    }
}

/* A sequence with no rows only takes its slice of the state from `in` to `out`. */
static void pass_states_on(job *j, size_t sequence)
{
    const gander_conv_args *c = j->conv;
    for (size_t s = 0; s < STAGE_COUNT; s++) {
        const recurrence *r = &j->parts[s];
        const uint32_t in = r->states ? slot_address_on(j, &r->states->in, sequence) : 0;
        const uint32_t out = r->states ? slot_address_on(j, &r->states->out, sequence) : 0;
        if (!out || out == in)
            continue;
        const tensix_descriptor d = s == CONV ? gander_tensix_describe_conv(c, false)
                                              : gander_tensix_describe_delta(j->delta, false);
        const uint32_t unit = s == CONV ? 4u : 4u * d.key_size * d.value_size;
        for (uint32_t at = d.first * unit; at < r->state_bytes; at += d.total * unit)
            gander_tensix_post_copy(j->card, out + at, in ? in + at : 0, d.count * unit);
    }
}

static gander_status add_run(job *j, size_t sequence, gander_range all, gander_range rows,
                             bool chunked)
{
    run *r = &j->runs[j->run_count++];
    *r = (run){rows};
    if (j->conv)
        r->stages[CONV].d = gander_tensix_describe_conv(j->conv, chunked);
    if (j->delta)
        r->stages[DELTA].d = gander_tensix_describe_delta(j->delta, chunked);
    for (size_t s = 0; s < STAGE_COUNT; s++)
        if (j->parts[s].states)
            route_states(&r->stages[s], j, &j->parts[s], sequence, all, rows);
    return upload_run(j, r);
}

static gander_status run_job(job *j)
{
    const gander_ragged *batch = j->conv ? &j->conv->batch : &j->delta->batch;
    TRY(upload_weights(j));
    for (recurrence *r = j->parts; r < j->parts + STAGE_COUNT; r++)
        if (r->states && !r->states->out.data && !r->states->out.each)
            TRY(take(&r->spare, j, r->state_bytes));

    const size_t own_blocks = j->block_count;
    for (size_t sequence = 0; sequence < batch->sequences; sequence++) {
        const gander_range all = rows_of(batch, sequence);
        const bool chunked = gander_tensix_chunks(j->delta, all.count);
        if (!all.count)
            pass_states_on(j, sequence);
        for (gander_range left = all; left.count;) {
            const gander_range rows = next_run(j, left, chunked ? TILE : 1);
            TRY(add_run(j, sequence, all, rows, chunked));
            left = (gander_range){range_end(rows), left.count - rows.count};
            if (j->run_count < WAVE_RUNS && j->wave_bytes < WAVE_BYTES)
                continue;
            TRY(run_wave(j));
            drop_from(j, own_blocks);
        }
    }
    return run_wave(j);
}

static gander_status run_call(gander_tensix *card, const gander_conv_args *conv,
                              const gander_delta_args *delta, gander_error *error)
{
    TRY(gander_tensix_admit(card, conv, delta, error));
    job j = {card, conv, delta, error};
    const gander_status status = run_job(&j);
    if (status)
        gander_tensix_wait(card, NULL);
    drop_from(&j, 0);
    return status;
}

gander_status gander_tensix_run(gander_tensix *card, const gander_conv_args *conv,
                                const gander_delta_args *delta, gander_error *error)
{
    RETURN_LOCKED(card, run_call(card, conv, delta, error));
}
