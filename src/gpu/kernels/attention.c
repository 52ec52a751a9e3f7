/* Attention. A block takes a tile of one K/V head's queries over one segment of their keys, and
 * each wave keeps the open softmaxes of `stack` tiles of them in registers.
 *
 * The head size, the stack and the matrix instruction choose the kernel. The plan's other fields
 * are read as it runs. */
#include "gpu/kernels/attention_out.h"
#include "gpu/kernels/attention_stage.h"
#include "gpu/kernels/tile.h"

#define STEP_TILES (GPU_STEP_KEYS / TILE)
#define SCORE_PITCH (GPU_STEP_KEYS + GPU_ROW_PADDING)
#define MOST_STACK 2U
#define HELD_WIDTH 160U /* of queries that fit the registers beside their sums */
/* A row's top is raised only when a logit passes it by this much, which saves most rescaling. */
#define HEADROOM 8.0f

typedef struct {
    float top, sum; /* the sum is of this lane's columns */
    unsigned first_key, keys;
} open_row;

typedef struct {
    tile values[MOST_STACK][GANDER_MAX_HEAD_SIZE / TILE];
    open_row rows[MOST_STACK][OWN_ROWS];
    unsigned first_plain, end_plain; /* keys that need no mask or bias */
    operand queries[MOST_STACK][HELD_WIDTH / DEPTH];
} wave_state;

/* ---- One step of the softmax ---- */

static inline unsigned query_of(const work *w, unsigned stacked, unsigned own, const shape s)
{
    return w->first_query + (wave_index() * s.stack + stacked) * TILE + own_row(lane_index(), own);
}

/* `ahead` counts from the sequence's first new key. */
static RARE float biased_logit(const gander_attention_args *a, float score, unsigned row,
                               unsigned head, int ahead)
{
    score *= a->scale;
    if (a->softcap != 0)
        score = a->softcap * hyperbolic_tangent(score / a->softcap);
    if (a->alibi_slopes)
        score = fmaf(a->alibi_slopes[head], (float)ahead, score);
    if (a->qq_bias.data && ahead >= 0)
        score += tensor_value(&a->qq_bias, row, (size_t)ahead);
    return LOG2_E * score;
}

#define EACH_SCORE(t, c, i)  \
    EACH (t, s.stack)        \
        EACH (c, STEP_TILES) \
            EACH (i, SUMS)

typedef tile step_scores[MOST_STACK][STEP_TILES];

static inline bool sees(const open_row *row, unsigned key)
{
    return key - row->first_key < row->keys;
}

static inline void make_logits(step_scores scores, const wave_state *m, const attention_job *job,
                               const work *w, unsigned key, const shape s)
{
    const gander_attention_args *a = &job->args;
    const float gain = is_biased(a) ? 1 : LOG2_E * a->scale;
    EACH_SCORE (t, c, i)
        scores[t][c].x[i] *= gain;
    if (key >= m->first_plain && key + GPU_STEP_KEYS <= m->end_plain)
        return;
    EACH_SCORE (t, c, i)
        if (!sees(&m->rows[t][own_of(i)], key + c * TILE + column_of(i)))
            scores[t][c].x[i] = -INFINITY;
    if (!is_biased(a))
        return;
    EACH_SCORE (t, c, i) {
        const unsigned at = key + c * TILE + column_of(i), query = query_of(w, t, own_of(i), s);
        const query_place place = place_of(job, w, query);
        if (sees(&m->rows[t][own_of(i)], at) && query < w->end_query)
            scores[t][c].x[i] = biased_logit(a, scores[t][c].x[i], place.row, place.head,
                                             (int)(at + w->rows - w->keys));
    }
}

static inline void raise_tops(wave_state *m, float top[MOST_STACK][OWN_ROWS], const shape s)
{
    EACH (t, s.stack) {
        float fade[OWN_ROWS];
        EACH (own, OWN_ROWS) {
            open_row *row = &m->rows[t][own];
            const float raised = fmaxf(row->top, row_max(top[t][own]));
            fade[own] = fast_exp2(row->top - raised);
            row->top = raised;
            row->sum *= fade[own];
        }
        EACH (c, s.width / TILE)
            EACH (i, SUMS)
                m->values[t][c].x[i] *= fade[own_of(i)];
    }
}

/* Turns logits into weights. */
static inline void weigh(step_scores scores, wave_state *m, const shape s)
{
    float top[MOST_STACK][OWN_ROWS], excess = 0;
    EACH (t, s.stack)
        EACH (own, OWN_ROWS)
            top[t][own] = -INFINITY;
    EACH_SCORE (t, c, i)
        top[t][own_of(i)] = fmaxf(top[t][own_of(i)], scores[t][c].x[i]);
    EACH (t, s.stack)
        EACH (own, OWN_ROWS)
            excess = fmaxf(excess, top[t][own] - m->rows[t][own].top);
    if (wave_any(excess > HEADROOM))
        raise_tops(m, top, s);
    EACH_SCORE (t, c, i) {
        open_row *row = &m->rows[t][own_of(i)];
        row->sum += scores[t][c].x[i] = fast_exp2(scores[t][c].x[i] - row->top);
    }
}

/* For a plan whose scores are local. */
static inline void pass_through(operand *weights, const tile *scores, uint16_t *room)
{
    wave_sync();
    EACH (c, STEP_TILES)
        store_tile(room + c * TILE, SCORE_PITCH, &scores[c]);
    wave_sync();
    EACH (d, GPU_STEP_KEYS / DEPTH)
        weights[d] = load_operand(room + d * DEPTH, SCORE_PITCH, LEFT);
}

/* A wave's parts of shared memory. */
typedef struct {
    uint16_t *queries, *weights;
    const uint16_t *keys, *values;
} view;

static inline bool holds_queries(const shape s) { return s.stack * s.width <= HELD_WIDTH; }

static inline operand load_query(const view *v, unsigned stacked, unsigned d, const shape s)
{
    return load_operand(v->queries + stacked * TILE * s.pitch + d * DEPTH, s.pitch, LEFT);
}

static inline void attend_step(wave_state *m, const view *v, const attention_job *job,
                               const work *w, unsigned key, const shape s)
{
    step_scores scores;
    EACH (t, s.stack)
        clear_tiles(scores[t], STEP_TILES);
    EACH (d, s.width / DEPTH) {
        operand queries[MOST_STACK];
        EACH (t, s.stack)
            queries[t] = holds_queries(s) ? m->queries[t][d] : load_query(v, t, d, s);
        EACH (c, STEP_TILES) {
            const operand keys =
                load_operand(v->keys + c * TILE * s.pitch + d * DEPTH, s.pitch, RIGHT);
            EACH (t, s.stack)
                multiply(&scores[t][c], queries[t], keys);
        }
    }

    make_logits(scores, m, job, w, key, s);
    weigh(scores, m, s);
    operand weights[MOST_STACK][GPU_STEP_KEYS / DEPTH];
    EACH (t, s.stack)
        EACH (d, GPU_STEP_KEYS / DEPTH)
            weights[t][d] = left_from(&scores[t][d * DEPTH_TILES]);
    if (job->args.plan.scores == GANDER_SCORES_LOCAL)
        EACH (t, s.stack)
            pass_through(weights[t], scores[t], v->weights);

    EACH (d, GPU_STEP_KEYS / DEPTH) {
        EACH (c, s.width / TILE) {
            const operand values =
                load_operand(v->values + d * DEPTH * s.pitch + c * TILE, s.pitch, RIGHT_TRANSPOSED);
            EACH (t, s.stack)
                multiply(&m->values[t][c], weights[t][d], values);
        }
    }
}

/* ---- The ends ---- */

/* What follows half a row of sums, where its query lay. */
typedef struct {
    float factor;
    unsigned row, head, real;
} row_note;

static inline row_note close_row(const attention_job *job, const work *w, open_row open,
                                 unsigned query)
{
    const query_place at = place_of(job, w, query);
    row_note note = {0, w->first_row + at.row, at.head, query < w->end_query};
    const float sum = row_sum(open.sum);
    if (note.real && job->args.plan.segments == 1)
        note.factor = closing_factor(&job->args, open.top, sum, note.head);
    else if (note.real && !column_of(0))
        *(quad *)partial_at(job, note.row, note.head, w->segment) = (quad){{open.top, sum, 0, 0}};
    return note;
}

/* A segment's sums, or a plain output, go straight from the registers. */
static inline void write_row(const attention_job *job, const work *w, const tile *values,
                             unsigned own, row_note note, const bool partial, const shape s)
{
    float *sums = partial ? partial_at(job, note.row, note.head, w->segment) + 4 : NULL;
    uint16_t *out = (uint16_t *)plain_at(&job->args.out, note.row, note.head, GANDER_BFLOAT16);
    const unsigned size = note.real ? (unsigned)job->args.cache.head_size : 0;
    EACH (c, s.width / TILE) {
        EACH (i, SUMS) {
            const unsigned column = c * TILE + column_of(i);
            if (i % 2 || own_of(i) != own || column >= size)
                continue;
            const float *x = &values[c].x[i];
            if (partial)
                *(two_words *)(sums + column) =
                    (two_words){{float_to_bits(x[0]), float_to_bits(x[1])}};
            else
                *(uint32_t *)(out + column) = bf16_pair(x[0] * note.factor, x[1] * note.factor);
        }
    }
}

/* Any other passes through the room that the queries had, half at a time, to go along its rows. */
static inline void write_tile(const attention_job *job, const tile *values, const row_note *notes,
                              float *room, const shape s)
{
    const unsigned half = s.width / 2, pitch = half + 4, quads = half / 4;
    wave_sync();
    EACH (own, OWN_ROWS)
        if (!column_of(0))
            *(row_note *)(room + own_row(lane_index(), own) * pitch + half) = notes[own];
    ROLLED
    for (unsigned first = 0; first < s.width; first += half) {
        EACH (c, s.width / TILE)
            EACH (i, SUMS)
                if (c * TILE + column_of(i) - first < half)
                    room[row_of(i) * pitch + c * TILE + column_of(i) - first] = values[c].x[i];
        wave_sync();
        ROLLED
        for (unsigned i = lane_index(); i < TILE * quads; i += WAVE) {
            const float *sums = room + i / quads * pitch;
            const row_note note = *(const row_note *)(sums + half);
            if (note.real)
                write_output(&job->args, note.row, note.head, first + i % quads * 4,
                             scaled(*(const quad *)(sums + i % quads * 4), note.factor));
        }
        wave_sync();
    }
}

static inline void finish(const wave_state *m, const view *v, const attention_job *job,
                          const work *w, const shape s)
{
    EACH (t, s.stack) {
        row_note notes[OWN_ROWS];
        EACH (own, OWN_ROWS) {
            notes[own] = close_row(job, w, m->rows[t][own], query_of(w, t, own, s));
            if (notes[own].real && job->args.plan.segments > 1)
                write_row(job, w, m->values[t], own, notes[own], true, s);
            else if (notes[own].real && job->plain_out)
                write_row(job, w, m->values[t], own, notes[own], false, s);
        }
        if (job->args.plan.segments == 1 && !job->plain_out)
            write_tile(job, m->values[t], notes, (float *)(v->queries + t * TILE * s.pitch), s);
    }
}

/* Returns the end of the keys that the wave sees. */
static inline unsigned open_rows(wave_state *m, const attention_job *job, const work *w,
                                 const shape s)
{
    m->first_plain = 0;
    m->end_plain = is_biased(&job->args) ? 0 : UINT32_MAX;
    EACH (t, s.stack) {
        clear_tiles(m->values[t], s.width / TILE);
        EACH (own, OWN_ROWS) {
            const unsigned query = least(query_of(w, t, own, s), w->end_query - 1);
            const gander_range seen = seen_by(job, w, query, query + 1);
            m->rows[t][own] = (open_row){NO_LOGIT, 0, (unsigned)seen.first, (unsigned)seen.count};
            m->first_plain = (unsigned)max_size(m->first_plain, seen.first);
            m->end_plain = least(m->end_plain, (unsigned)range_end(seen));
        }
    }
    const unsigned first = w->first_query + wave_index() * s.stack * TILE;
    const unsigned end = least(first + s.stack * TILE, w->end_query);
    return first < end ? (unsigned)range_end(seen_by(job, w, first, end)) : 0;
}

static inline void hold_queries(wave_state *m, const view *v, const shape s)
{
    EACH (t, s.stack)
        EACH (d, holds_queries(s) ? s.width / DEPTH : 0)
            m->queries[t][d] = load_query(v, t, d, s);
}

static inline void attend_tile(wave_state *m, view v, const attention_job *job, const work *w,
                               unsigned first, unsigned end, const shape s)
{
    if (first == w->first_key)
        hold_queries(m, &v, s);
    for (unsigned key = first; key < end; key += GPU_STEP_KEYS) {
        attend_step(m, &v, job, w, key, s);
        v.keys += GPU_STEP_KEYS * s.pitch;
        v.values += GPU_STEP_KEYS * s.pitch;
    }
}

/* A tile is staged during the one before it where it has two buffers, and otherwise after it. */
static inline void attend_segment(wave_state *m, view v, tile_room room, const attention_job *job,
                                  const work *w, unsigned end_seen, const shape s)
{
    const unsigned tile_keys = (unsigned)job->args.plan.tile_keys, buffer = tile_keys * s.pitch;
    const bool two_keys = job->args.plan.key_buffers == 2,
               two_values = job->args.plan.value_buffers == 2;
    for (unsigned next = w->first_key, spare = 0; next < w->end_key + tile_keys;
         next += tile_keys, spare ^= buffer) {
        const bool starts = next == w->first_key, more = next < w->end_key;
        if (!starts) {
            copies_commit();
            copies_wait(0);
            block_sync();
        }
        if (more && (two_keys || two_values))
            stage_tile((tile_room){room.keys + spare, room.values + spare, two_keys, two_values},
                       job, w, next, s);
        v.keys = room.keys + (two_keys ? spare ^ buffer : 0);
        v.values = room.values + (two_values ? spare ^ buffer : 0);
        if (starts)
            stage_queries((uint16_t *)shared_memory(), job, w, s);
        attend_tile(m, v, job, w, next - tile_keys, starts ? 0 : least(next, end_seen), s);
        if (more && !(two_keys && two_values)) {
            block_sync();
            stage_tile((tile_room){room.keys, room.values, !two_keys, !two_values}, job, w, next,
                       s);
        }
    }
}

static inline void attend(const attention_job *job, const unsigned size, const unsigned stack)
{
    const unsigned width = (size + DEPTH - 1) / DEPTH * DEPTH;
    const shape s = {width, width + GPU_ROW_PADDING, stack};
    const gander_plan *plan = &job->args.plan;
    const unsigned buffer = (unsigned)plan->tile_keys * s.pitch,
                   wave_query = wave_index() * stack * TILE;
    uint16_t *queries = (uint16_t *)shared_memory(),
             *keys = queries + (unsigned)plan->tile_queries * s.pitch;
    uint16_t *values = keys + (unsigned)plan->key_buffers * buffer,
             *weights = values + (unsigned)plan->value_buffers * buffer;
    const view v = {queries + wave_query * s.pitch, weights + wave_query * SCORE_PITCH};
    work w;
    if (!find_work(&w, job)) {
        await_inputs();
        return;
    }
    wave_state m;
    const unsigned end_seen = open_rows(&m, job, &w, s);
    if (plan->segments > 1)
        prefetch_start(job, &w);
    await_inputs();
    if (w.first_key < w.end_key)
        attend_segment(&m, v, (tile_room){keys, values}, job, &w, end_seen, s);
    finish(&m, &v, job, &w, s);
}

KERNEL(attention_64x1, attention_job, GPU_MOST_THREADS, 168, attend(job, 64, 1))
KERNEL(attention_80x1, attention_job, GPU_MOST_THREADS, 168, attend(job, 80, 1))
KERNEL(attention_128x1, attention_job, GPU_MOST_THREADS, 255, attend(job, 128, 1))
KERNEL(attention_256x1, attention_job, GPU_MOST_THREADS, 255, attend(job, 256, 1))
#if TILE == 16
KERNEL(attention_64x2, attention_job, GPU_MOST_THREADS, 255, attend(job, 64, 2))
KERNEL(attention_80x2, attention_job, GPU_MOST_THREADS, 255, attend(job, 80, 2))
KERNEL(attention_128x2, attention_job, GPU_MOST_THREADS, 255, attend(job, 128, 2))
#endif
