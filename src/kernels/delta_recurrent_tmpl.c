/* The delta rule, a row at a time.
 *
 * Each value runs a recurrence of its own, so a slab of values stays in the nearest cache while the
 * rows pass over it. One sweep reads it with both k and q, since the new state's S q is
 * decay S q + update (k . q). A second, from the cache, writes it. */
#include "kernels/delta.h"

#define STRIP_VECTORS 4
#define STRIP (STRIP_VECTORS * VF_LANES > HEAD_UNIT ? STRIP_VECTORS * VF_LANES : HEAD_UNIT)
#define LEAD_FLOATS 2048
#define UNROLL_LINE _Pragma("GCC unroll 8")

/* A block of the state as it is stored. */
typedef struct {
    gander_range values;
    size_t offset, lines, width, stride;
} slab;

static slab slab_at(const gander_delta_args *d, size_t first)
{
    const size_t count = min_size(d->keys_first ? STRIP : HEAD_UNIT, d->value_size - first);
    if (d->keys_first)
        return (slab){{first, count}, first, d->key_size, count, d->value_size};
    return (slab){{first, count}, first * d->key_size, count, d->key_size, d->key_size};
}

/* Each line's products with k and q. */
static ALWAYS_INLINE void read_lines(size_t width, float *by_k, float *by_q, const float *state,
                                     size_t lines, const float *k, const float *q)
{
    for (size_t first = 0; first < lines; first += VF_LANES) {
        vf k_sums[VF_LANES], q_sums[VF_LANES];
        for (size_t r = 0; r < VF_LANES; r++) {
            const float *line = state + min_size(first + r, lines - 1) * width;
            vf k_sum = vf_splat(0), q_sum = vf_splat(0);
            UNROLL_LINE
            for (size_t i = 0; i < width; i += VF_LANES) {
                const vf s = vf_in_register(vf_load_n(line + i, width - i));
                k_sum = vf_fma(s, vf_load(k + i), k_sum);
                q_sum = vf_fma(s, vf_load(q + i), q_sum);
            }
            k_sums[r] = k_sum;
            q_sums[r] = q_sum;
        }
        vf_store(by_k + first, vf_sums(k_sums));
        vf_store(by_q + first, vf_sums(q_sums));
    }
}

/* Each column's products with k and q. */
static ALWAYS_INLINE void read_columns(size_t width, float *by_k, float *by_q, const float *state,
                                       const slab *s, const float *k, const float *q)
{
    vf k_sums[STRIP / VF_LANES] = {0}, q_sums[STRIP / VF_LANES] = {0};
    for (size_t line = 0; line < s->lines; line++, state += s->stride) {
        UNROLL
        for (size_t i = 0; i < STRIP; i += VF_LANES) {
            const vf x = vf_in_register(i < width ? vf_load_n(state + i, width - i) : vf_splat(0));
            k_sums[i / VF_LANES] = vf_fma(x, vf_splat(k[line]), k_sums[i / VF_LANES]);
            q_sums[i / VF_LANES] = vf_fma(x, vf_splat(q[line]), q_sums[i / VF_LANES]);
        }
    }
    memcpy(by_k, k_sums, sizeof k_sums);
    memcpy(by_q, q_sums, sizeof q_sums);
}

/* to = decay from + down across' */
static ALWAYS_INLINE void add_outer(size_t width, float *to, const float *from, const slab *s,
                                    float decay, const float *down, const float *across,
                                    size_t lead)
{
    const size_t lines = s->lines, stride = s->stride;
    vf held[MAX_HEAD_SIZE / VF_LANES];
    UNROLL_LINE
    for (size_t i = 0; i < width; i += VF_LANES)
        held[i / VF_LANES] = vf_load(across + i);
    for (size_t line = 0; line < lines; line++, to += stride, from += stride) {
        const vf factor = vf_splat(down[line]);
        if (lead) {
            UNROLL_LINE
            for (size_t i = 0; i < width; i += CACHE_LINE / sizeof(float))
                __builtin_prefetch(from + lead + i, 1);
        }
        UNROLL_LINE
        for (size_t i = 0; i < width; i += VF_LANES) {

            const vf kept = vf_load_n(from + i, width - i) * decay;
            vf_store_n(to + i, vf_fma(factor, held[i / VF_LANES], kept), width - i);
        }
    }
}

/* Turns row t's v into its update, and writes its output. */
static void predict(const delta_rows *r, const slab *s, const float *state, size_t t, float k_dot_q)
{
    const float *k = r->k + t * r->keys, *q = r->q + t * r->keys;
    float by_k[STRIP], by_q[STRIP];
    if (r->args->keys_first && s->width == STRIP)
        read_columns(STRIP, by_k, by_q, state, s, k, q);
    else if (r->args->keys_first)
        read_columns(s->width, by_k, by_q, state, s, k, q);
    else if (s->width == 128) /* as in every published model: k and q stay in registers */
        read_lines(128, by_k, by_q, state, s->lines, k, q);
    else
        read_lines(s->width, by_k, by_q, state, s->lines, k, q);

    float *v = r->v + t * r->values + s->values.first;
    float *out = r->out + t * r->values + s->values.first;
    for (size_t i = 0; i < s->values.count; i += VF_LANES) {
        const vf update = (vf_load(v + i) - vf_load(by_k + i) * r->decay[t]) * r->beta[t];
        vf_store(v + i, update);
        vf_store(out + i, vf_fma(update, vf_splat(k_dot_q), vf_load(by_q + i) * r->decay[t]));
    }
}

static void apply(const delta_rows *r, const slab *s, float *to, const float *from, size_t t)
{
    const float *k = r->k + t * r->keys, *update = r->v + t * r->values + s->values.first;
    const size_t lead = t ? 0 : r->args->keys_first ? STRIP : LEAD_FLOATS;
    if (r->args->keys_first && s->width == STRIP)
        add_outer(STRIP, to, from, s, r->decay[t], k, update, lead);
    else if (r->args->keys_first)
        add_outer(s->width, to, from, s, r->decay[t], k, update, lead);
    else if (s->width == 128)
        add_outer(128, to, from, s, r->decay[t], update, k, lead);
    else
        add_outer(s->width, to, from, s, r->decay[t], update, k, lead);
}

static void copy_slab(float *to, const float *from, const slab *s)
{
    for (size_t at = 0; at < s->lines * s->stride; at += s->stride)
        memcpy(to + at, from + at, s->width * sizeof(float));
}

static void scale_row(float *x, size_t size, float factor)
{
    for (size_t i = 0; i < size; i += VF_LANES)
        vf_store(x + i, vf_load(x + i) * factor);
}

static void run_rows(const delta_rows *r, float *to, const float *from, bool replays)
{
    const gander_states *states = &r->args->states;
    const size_t first_checkpoint = checkpoint_from(states, r->rows.first);
    /* A verify keeps no state, so its last row need not be applied. */
    const size_t end = range_end(rows_of(&r->args->batch, r->sequence));
    const bool drops_last =
        to == r->scratch->state && !states->checkpoint_count && r->rows.count > 1;
    float k_dot_q[DELTA_CHUNK];
    for (size_t t = 0; t < r->rows.count && !replays; t++) {
        float *k = r->k + t * r->keys, *q = r->q + t * r->keys;
        scale_row(k, r->keys, r->k_factor[t]);
        scale_row(q, r->keys, r->q_factor[t]);
        k_dot_q[t] = dot(k, q, r->keys);
    }

    for (size_t value = 0; value < r->args->value_size;) {
        const slab s = slab_at(r->args, value);
        for (size_t t = 0, checkpoint = first_checkpoint; t < r->rows.count; t++) {
            const float *before = (t ? to : from) + s.offset;
            if (!replays)
                predict(r, &s, before, t, k_dot_q[t]);
            if (!drops_last || r->rows.first + t + 1 < end)
                apply(r, &s, to + s.offset, before, t);
            if (checkpoint_row(states, checkpoint) == r->rows.first + t)
                copy_slab(head_state(r, &states->checkpoints, checkpoint++) + s.offset,
                          to + s.offset, &s);
        }
        value += s.values.count;
    }
}

static float *trace_at(const delta_rows *r, size_t t)
{
    const gander_delta_args *d = r->args;
    return d->trace + ((r->rows.first + t) * d->value_heads + r->head) * trace_floats(d);
}

static void write_trace(const delta_rows *r)
{
    const size_t keys = r->args->key_size, values = r->args->value_size;
    for (size_t t = 0; t < r->rows.count; t++) {
        float *trace = trace_at(r, t);
        memcpy(trace, r->k + t * r->keys, keys * sizeof(float));
        memcpy(trace + keys, r->v + t * r->values, values * sizeof(float));
        trace[keys + values] = r->decay[t];
    }
}

static void read_trace(delta_rows *r, gander_range rows)
{
    const size_t keys = r->args->key_size, values = r->args->value_size;
    choose_rows(r, rows);
    for (size_t t = 0; t < rows.count; t++) {
        const float *trace = trace_at(r, t);
        read_floats(r->k + t * r->keys, trace, GANDER_FLOAT32, 1, keys);
        read_floats(r->v + t * r->values, trace + keys, GANDER_FLOAT32, 1, values);
        r->decay[t] = trace[keys + values];
    }
}

static void recur(const gander_delta_args *d, size_t sequence, size_t head,
                  gander_delta_scratch *scratch, bool replays)
{
    delta_rows r = delta_rows_of(d, sequence, head, (gander_range){0, d->value_size}, scratch);
    const gander_range rows = rows_of(&d->batch, sequence);
    const size_t bytes = d->key_size * d->value_size * sizeof(float);
    float *to = head_state(&r, &d->states.out, sequence);
    const float *from = head_state(&r, &d->states.in, sequence);
    to = to ? to : scratch->state;
    from = from ? from : memset(to, 0, bytes);
    if (!rows.count && to != from)
        memcpy(to, from, bytes);
    prefetch_bytes(from, min_size(bytes, LEAD_FLOATS * sizeof(float)));

    for (size_t row = rows.first; row < range_end(rows); row += DELTA_CHUNK, from = to) {
        (replays ? read_trace : read_rows)(
            &r, (gander_range){row, min_size(DELTA_CHUNK, range_end(rows) - row)});
        run_rows(&r, to, from, replays);
        if (!replays)
            write_rows(&r);
        if (!replays && d->trace)
            write_trace(&r);
    }
}

static void recurrent(const gander_delta_args *d, size_t sequence, size_t head,
                      gander_delta_scratch *scratch)
{
    recur(d, sequence, head, scratch, false);
}

static void replay(const gander_delta_args *d, size_t sequence, size_t head,
                   gander_delta_scratch *scratch)
{
    recur(d, sequence, head, scratch, true);
}

void PER_ISA(gander_fill_delta_recurrent)(gander_kernels *kernels)
{
    kernels->delta_recurrent = recurrent;
    kernels->delta_replay = replay;
}
