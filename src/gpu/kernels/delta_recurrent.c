/* The delta rule, a row at a time.
 *
 * A block keeps RECURRENT_VALUES rows of a state in registers for the whole call. A lane has
 * squares of 4 values by 4 keys, so that it moves 16 bytes at a time whichever way the state is
 * stored. */
#include "gpu/kernels/gates.h"

#define KEY_LANES 8U
#define KEY_STEP (4 * KEY_LANES)
#define MOST_SQUARES (GANDER_MAX_HEAD_SIZE / KEY_STEP)

/* Constants of a kernel. A plain one has PLAIN_KEYS and no ragged edge, and all is aligned. */
typedef struct {
    unsigned squares;
    bool plain, keys_first;
    gander_dtype type; /* of q, k and v, if plain */
} shape;

typedef struct {
    quad s[4][MOST_SQUARES]; /* [value][square] of keys */
    unsigned value, key;     /* the first of each */
    unsigned head, key_head;
} share;

typedef struct {
    quad k[MOST_SQUARES], update;
    float decay;
} change;

/* A line of a square lies together in memory. It has no size where there is no such line. */
typedef struct {
    unsigned start, at, size;
} line;

static inline bool has_keys_first(const gander_delta_args *d, const shape s)
{
    return s.plain ? s.keys_first : d->keys_first;
}

static inline line line_of(const gander_delta_args *d, const share *m, unsigned square, unsigned j,
                           const shape s)
{
    const unsigned key = m->key + square * KEY_STEP,
                   keys = s.plain ? PLAIN_KEYS : (unsigned)d->key_size;
    const unsigned values = (unsigned)d->value_size;
    if (has_keys_first(d, s))
        return (line){(key + j) * values, m->value, key + j < keys ? values : 0};
    return (line){(m->value + j) * keys, key, m->value + j < values ? keys : 0};
}

static inline void load_state(share *m, const gander_delta_args *d, const float *state,
                              const shape s)
{
    EACH (i, s.squares) {
        quad lines[4];
        EACH (j, 4) {
            const line l = line_of(d, m, i, j, s);
            lines[j] = !state    ? quad_of(0)
                       : s.plain ? *(const quad *)(state + l.start + l.at)
                                 : load_quad(state + l.start, GANDER_FLOAT32, l.at, l.size);
        }
        EACH (v, 4)
            EACH (k, 4)
                m->s[v][i].x[k] = has_keys_first(d, s) ? lines[k].x[v] : lines[v].x[k];
    }
}

static inline void store_state(const share *m, const gander_delta_args *d, float *state,
                               const shape s)
{
    assume_global(state);
    EACH (i, s.squares) {
        EACH (j, 4) {
            const line l = line_of(d, m, i, j, s);
            quad q;
            EACH (e, 4)
                q.x[e] = has_keys_first(d, s) ? m->s[e][i].x[j] : m->s[j][i].x[e];
            if (s.plain)
                *(quad *)(state + l.start + l.at) = q;
            else
                store_quad(state + l.start, GANDER_FLOAT32, l.at, l.size, q);
        }
    }
}

static inline float dot(const quad *a, const quad *b, const unsigned squares)
{
    float sum = 0;
    EACH (i, squares)
        EACH (j, 4)
            sum = fmaf(a[i].x[j], b[i].x[j], sum);
    return lanes_sum(sum, 1, KEY_LANES);
}

static inline void load_head(quad *out, const unsigned count, const gander_tensor *t, size_t row,
                             size_t head, unsigned first, size_t size, const shape s)
{
    if (!s.plain)
        load_quads(out, count, tensor_at(t, row, head), t->type, first, KEY_STEP, (unsigned)size);
    EACH (i, s.plain ? count : 0)
        out[i] = load_plain(element_at(plain_at(t, row, head, s.type), s.type, first), s.type,
                            i * KEY_STEP);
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
        EACH (i, squares)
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
    EACH (i, squares)
        c->k[i] =
            load_any_quad(trace, GANDER_FLOAT32, m->key + i * KEY_STEP, (unsigned)d->key_size);
    c->update =
        load_any_quad(trace + d->key_size, GANDER_FLOAT32, m->value, (unsigned)d->value_size);
    c->decay = trace[d->key_size + d->value_size];
}

static inline void apply(share *m, const change *c, const unsigned squares)
{
    EACH (v, 4)
        EACH (i, squares)
            EACH (j, 4)
                m->s[v][i].x[j] = fmaf(c->update.x[v], c->k[i].x[j], m->s[v][i].x[j] * c->decay);
}

typedef struct {
    quad q[MOST_SQUARES], k[MOST_SQUARES], v;
    two_words gates;
} inputs;

static inline void load_inputs(inputs *in, const gander_delta_args *d, size_t row, const share *m,
                               const shape s)
{
    in->gates = load_gates(d, row, m->head);
    load_head(in->k, s.squares, &d->k, row, m->key_head, m->key, d->key_size, s);
    load_head(in->q, s.squares, &d->q, row, m->key_head, m->key, d->key_size, s);
    load_head(&in->v, 1, &d->v, row, m->head, m->value, d->value_size, s);
}

static inline void step(share *m, const delta_job *job, size_t row, decay_rule rule, const shape s)
{
    const gander_delta_args *d = &job->args;
    inputs in;
    change c;
    quad out;
    load_inputs(&in, d, row, m, s);
    const float k_factor = length_factor(d, dot(in.k, in.k, s.squares));
    const float q_factor = length_factor(d, dot(in.q, in.q, s.squares)) * d->scale;
    const gates g = gates_of(d, in.gates, rule);
    EACH (i, s.squares)
        c.k[i] = scaled(in.k[i], k_factor);
    c.decay = expf(g.log_decay);
    EACH (j, 4)
        c.update.x[j] = g.beta * (in.v.x[j] - c.decay * dot(m->s[j], c.k, s.squares));
    apply(m, &c, s.squares);
    EACH (j, 4)
        out.x[j] = q_factor * dot(m->s[j], in.q, s.squares);
    if (!m->key)
        store_quad(tensor_at(&job->raw, row, m->head), job->raw.type, m->value,
                   (unsigned)d->value_size, out);
    if (d->trace)
        write_trace(&c, d, row, m, s.squares);
}

static inline void recur(const delta_job *job, const shape s, const bool replays)
{
    const gander_delta_args *d = &job->args;
    unsigned sequence = block_index();
    share m;
    m.value = take_axis(&sequence, div_up(d->value_size, RECURRENT_VALUES)) * RECURRENT_VALUES +
              thread_index() / KEY_LANES * 4;
    m.key = thread_index() % KEY_LANES * 4;
    m.head = (unsigned)d->slice.first + take_axis(&sequence, d->slice.count);
    m.key_head = (unsigned)key_head_of(d, m.head);

    /* Indices are sent before a call's first kernel starts, so they need no wait. */
    const gander_range rows = rows_of(&d->batch, sequence);
    const bool chunked =
        job->chunks && job->first_chunks[sequence] < job->first_chunks[sequence + 1];
    const float *first = head_state(d, &d->states.in, sequence, m.head);
    float *last = head_state(d, &d->states.out, sequence, m.head);
    size_t checkpoint = checkpoint_from(&d->states, rows.first);
    if (s.plain && !s.keys_first && first && !chunked)
        EACH (i, 2)
            prefetch(first + m.value * PLAIN_KEYS + (m.key + i * KEY_STEP) * KEY_LANES);
    await_inputs();
    if (chunked)
        return;

    const decay_rule rule = replays ? (decay_rule){0, 0} : load_decay_rule(d, m.head);
    if (first) {
        assume_global(first);
        load_state(&m, d, first, s);
    } else {
        load_state(&m, d, NULL, s);
    }
    for (size_t row = rows.first; row < range_end(rows); row++) {
        if (replays) {
            change c;
            read_trace(&c, d, row, &m, s.squares);
            apply(&m, &c, s.squares);
        } else {
            step(&m, job, row, rule, s);
        }
        if (checkpoint_row(&d->states, checkpoint) == row)
            store_state(&m, d, head_state(d, &d->states.checkpoints, checkpoint++, m.head), s);
    }
    if (last)
        store_state(&m, d, last, s);
}

#define PLAIN(type, keys_first) ((shape){PLAIN_KEYS / KEY_STEP, true, keys_first, type})
#define ANY(keys) ((shape){(keys) / KEY_STEP, false, false, GANDER_FLOAT32})
KERNEL(delta_fp32, delta_job, RECURRENT_THREADS, 168,
       recur(job, PLAIN(GANDER_FLOAT32, false), false))
KERNEL(delta_bf16, delta_job, RECURRENT_THREADS, 168,
       recur(job, PLAIN(GANDER_BFLOAT16, false), false))
KERNEL(delta_fp32_keys_first, delta_job, RECURRENT_THREADS, 168,
       recur(job, PLAIN(GANDER_FLOAT32, true), false))
KERNEL(delta_bf16_keys_first, delta_job, RECURRENT_THREADS, 168,
       recur(job, PLAIN(GANDER_BFLOAT16, true), false))
KERNEL(delta_any_128, delta_job, RECURRENT_THREADS, 255, recur(job, ANY(128), false))
KERNEL(delta_any_256, delta_job, RECURRENT_THREADS, 255, recur(job, ANY(256), false))
KERNEL(delta_replay, delta_job, RECURRENT_THREADS, 255, recur(job, ANY(256), true))
