/* The delta rule, a row at a time, and the norm and gate that follow either form.
 *
 * A team keeps TEAM_VALUES rows of a state in registers for the whole call. A lane has squares of
 * 4 values by 4 keys, so that it moves 16 bytes at a time whichever way the state is stored. */
#include "gpu/kernels/gates.h"

#define KEY_LANES 8U
#define KEY_STEP (4 * KEY_LANES)
#define MOST_SQUARES (GANDER_MAX_HEAD_SIZE / KEY_STEP)

typedef struct {
    quad s[4][MOST_SQUARES]; /* [value][square] of keys */
    unsigned value, key;     /* the first of each */
    size_t head;
} share;

typedef struct {
    quad k[MOST_SQUARES], update;
    float decay;
} change;

/* A line of a square lies together in memory. It has no size where there is no such line. */
typedef struct {
    unsigned start, at, size;
} line;

static inline line line_of(const gander_delta_args *d, const share *m, unsigned square, unsigned j)
{
    const unsigned key = m->key + square * KEY_STEP, keys = (unsigned)d->key_size;
    const unsigned values = (unsigned)d->value_size;
    if (d->keys_first)
        return (line){(key + j) * values, m->value, key + j < keys ? values : 0};
    return (line){(m->value + j) * keys, key, m->value + j < values ? keys : 0};
}

static inline void transpose_squares(share *m, const unsigned squares)
{
    EACH(i, squares)
    {
        EACH(v, 4)
        {
            EACH(k, v)
            {
                const float other = m->s[k][i].x[v];
                m->s[k][i].x[v] = m->s[v][i].x[k];
                m->s[v][i].x[k] = other;
            }
        }
    }
}

static inline bool has_whole_lines(const gander_delta_args *d, const float *state)
{
    return in_quads(state, GANDER_FLOAT32, (unsigned)(d->keys_first ? d->value_size : d->key_size));
}

static inline void load_state(share *m, const gander_delta_args *d, const float *state,
                              const unsigned squares)
{
    const bool whole = has_whole_lines(d, state);
    EACH(i, squares)
    {
        EACH(j, 4)
        {
            const line l = line_of(d, m, i, j);
            m->s[j][i] = quad_of(0);
            if (whole && state && l.at < l.size)
                m->s[j][i] = *(const quad *)(state + l.start + l.at);
        }
    }
    if (state && !whole) {
        EACH(i, squares)
        {
            EACH(j, 4)
            {
                const line l = line_of(d, m, i, j);
                m->s[j][i] = load_any_quad(state + l.start, GANDER_FLOAT32, l.at, l.size);
            }
        }
    }
    if (d->keys_first)
        transpose_squares(m, squares);
}

static inline void store_state(const share *m, const gander_delta_args *d, float *state,
                               const unsigned squares)
{
    const bool whole = has_whole_lines(d, state);
    EACH(i, squares)
    {
        EACH(j, 4)
        {
            const line l = line_of(d, m, i, j);
            quad q;
            EACH(e, 4)
            q.x[e] = d->keys_first ? m->s[e][i].x[j] : m->s[j][i].x[e];
            if (!whole)
                store_any_quad(state + l.start, GANDER_FLOAT32, l.at, l.size, q);
            else if (l.at < l.size)
                *(quad *)(state + l.start + l.at) = q;
        }
    }
}

static inline float dot(const quad *a, const quad *b, const unsigned squares)
{
    float sum = 0;
    EACH(i, squares)
    EACH(j, 4)
    sum = fmaf(a[i].x[j], b[i].x[j], sum);
    return lanes_sum(sum, 1, KEY_LANES);
}

static inline void load_key(quad *out, const gander_delta_args *d, const gander_tensor *t,
                            size_t row, const share *m, const unsigned squares)
{
    load_quads(out, squares, tensor_at(t, row, key_head_of(d, m->head)), t->type, m->key, KEY_STEP,
               (unsigned)d->key_size);
}

/* A trace is k, then the update, then the decay. */
static inline float *trace_at(const gander_delta_args *d, size_t row, size_t head)
{
    return d->trace + (row * d->value_heads + head) * trace_floats(d);
}

static inline void write_trace(const change *c, const gander_delta_args *d, size_t row,
                               const share *m, const unsigned squares)
{
    float *trace = trace_at(d, row, m->head);
    if (!m->value) {
        EACH(i, squares)
        store_any_quad(trace, GANDER_FLOAT32, m->key + i * KEY_STEP, (unsigned)d->key_size,
                       c->k[i]);
    }
    if (!m->key)
        store_any_quad(trace + d->key_size, GANDER_FLOAT32, m->value, (unsigned)d->value_size,
                       c->update);
    if (!m->value && !m->key)
        trace[d->key_size + d->value_size] = c->decay;
}

static inline void read_trace(change *c, const gander_delta_args *d, size_t row, const share *m,
                              const unsigned squares)
{
    const float *trace = trace_at(d, row, m->head);
    EACH(i, squares)
    c->k[i] = load_any_quad(trace, GANDER_FLOAT32, m->key + i * KEY_STEP, (unsigned)d->key_size);
    c->update =
        load_any_quad(trace + d->key_size, GANDER_FLOAT32, m->value, (unsigned)d->value_size);
    c->decay = trace[d->key_size + d->value_size];
}

static inline void apply(share *m, const change *c, const unsigned squares)
{
    EACH(v, 4)
    EACH(i, squares)
    EACH(j, 4)
    m->s[v][i].x[j] = fmaf(c->update.x[v], c->k[i].x[j], m->s[v][i].x[j] * c->decay);
}

static inline void step(share *m, const delta_job *job, size_t row, const unsigned squares)
{
    const gander_delta_args *d = &job->args;
    change c;
    quad q[MOST_SQUARES], out;
    load_key(c.k, d, &d->k, row, m, squares);
    load_key(q, d, &d->q, row, m, squares);
    const quad v =
        load_quad(tensor_at(&d->v, row, m->head), d->v.type, m->value, (unsigned)d->value_size);
    const gates g = gates_of(d, row, m->head);
    const float k_factor = length_factor(d, dot(c.k, c.k, squares));
    const float q_factor = length_factor(d, dot(q, q, squares)) * d->scale;
    EACH(i, squares)
    c.k[i] = scaled(c.k[i], k_factor);
    c.decay = expf(g.log_decay);
    EACH(j, 4)
    c.update.x[j] = g.beta * (v.x[j] - c.decay * dot(m->s[j], c.k, squares));
    apply(m, &c, squares);
    EACH(j, 4)
    out.x[j] = q_factor * dot(m->s[j], q, squares);
    if (!m->key)
        store_quad(tensor_at(&job->raw, row, m->head), job->raw.type, m->value,
                   (unsigned)d->value_size, out);
    if (d->trace)
        write_trace(&c, d, row, m, squares);
}

static inline void recur(const delta_job *job, const unsigned squares, const bool replays)
{
    const gander_delta_args *d = &job->args;
    const unsigned block_values = RECURRENT_THREADS / TEAM * TEAM_VALUES;
    unsigned sequence = block_index();
    share m;
    m.value = take_axis(&sequence, div_up(d->value_size, block_values)) * block_values +
              thread_index() / KEY_LANES * 4;
    m.key = thread_index() % KEY_LANES * 4;
    m.head = d->slice.first + take_axis(&sequence, d->slice.count);

    /* Indices are sent before a call's first kernel starts, so they need no wait. */
    const gander_range rows = rows_of(&d->batch, sequence);
    const bool chunked =
        job->chunks && job->first_chunks[sequence] < job->first_chunks[sequence + 1];
    const float *first = head_state(d, &d->states.in, sequence, m.head);
    float *last = head_state(d, &d->states.out, sequence, m.head);
    if (first && !chunked && !d->keys_first && m.value + 3 < d->value_size)
        for (size_t at = m.key * KEY_LANES; at < 4 * d->key_size; at += KEY_STEP * KEY_LANES)
            prefetch(first + m.value * d->key_size + at);
    await_inputs();
    if (chunked)
        return;

    load_state(&m, d, first, squares);
    size_t checkpoint = checkpoint_from(&d->states, rows.first);
    for (size_t row = rows.first; row < range_end(rows); row++) {
        if (replays) {
            change c;
            read_trace(&c, d, row, &m, squares);
            apply(&m, &c, squares);
        } else {
            step(&m, job, row, squares);
        }
        if (checkpoint_row(&d->states, checkpoint) == row)
            store_state(&m, d, head_state(d, &d->states.checkpoints, checkpoint++, m.head),
                        squares);
    }
    if (last)
        store_state(&m, d, last, squares);
}

KERNEL(delta_recurrent_128, delta_job, RECURRENT_THREADS, 168, recur(job, 128 / KEY_STEP, false))
KERNEL(delta_recurrent_256, delta_job, RECURRENT_THREADS, 255, recur(job, MOST_SQUARES, false))
KERNEL(delta_replay, delta_job, RECURRENT_THREADS, 255, recur(job, MOST_SQUARES, true))

/* A team takes one head of one row. */
static inline void norm_and_gate(const delta_job *job)
{
    const gander_delta_args *d = &job->args;
    const unsigned size = (unsigned)d->value_size, at = 4 * team_lane(), step = 4 * TEAM;
    unsigned row = (unsigned)(grid_thread() / TEAM);
    const size_t head = d->slice.first + take_axis(&row, d->slice.count);
    const bool taken = sequence_of(&d->batch, row) < d->batch.sequences;
    await_inputs();
    if (!taken)
        return;
    quad x[2], weight[2], gate[2];
    load_quads(x, 2, tensor_at(&job->raw, row, head), GANDER_FLOAT32, at, step, size);
    load_quads(weight, 2, d->norm_weight, GANDER_FLOAT32, at, step, d->norm_weight ? size : 0);
    load_quads(gate, 2, d->gate.data ? tensor_at(&d->gate, row, head) : NULL, d->gate.type, at,
               step, d->gate.data ? size : 0);
    const float squares = lanes_sum(dot(x, x, 2), KEY_LANES, TEAM);
    const float factor = 1 / sqrtf(squares / (float)size + d->norm_epsilon);
    EACH(i, 2)
    {
        EACH(j, 4)
        {
            x[i].x[j] *= d->norm_weight ? factor * weight[i].x[j] : 1;
            x[i].x[j] *= d->gate.data ? silu(gate[i].x[j]) : 1;
        }
        store_quad(tensor_at(&d->out, row, head), d->out.type, at + i * step, size, x[i]);
    }
}

KERNEL(delta_finish, delta_job, ROW_THREADS, 48, norm_and_gate(job))
