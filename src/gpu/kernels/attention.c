/* Attention. A block takes a tile of one K/V head's queries over one segment of their keys, and
 * each wave keeps the open softmaxes of `stack` tiles of them in registers.
 *
 * The head size, the stack and the matrix instruction choose the kernel. The plan's other fields
 * are read as it runs. */
#include "gpu/kernels/attention_out.h"
#include "gpu/kernels/stage.h"
#include "gpu/kernels/tile.h"

#define STEP_TILES (GPU_STEP_KEYS / TILE)
#define SCORE_PITCH (GPU_STEP_KEYS + GPU_ROW_PADDING)
#define PREFETCHED_KEYS 64U
#define MOST_STACK 2U
#define HELD_WIDTH 160U /* of queries that fit the registers beside their sums */
/* A row's top is raised only when a logit passes it by this much, which saves most rescaling. */
#define HEADROOM 8.0f

/* Constants of a kernel. */
typedef struct {
    unsigned width, pitch, stack;
} shape;

/* Queries count through the group's heads, and then the sequence's rows. */
typedef struct {
    unsigned sequence, kv_head, segment;
    unsigned first_row, rows, keys;
    unsigned first_query, end_query;
    unsigned first_key, end_key;
} work;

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

static inline gander_range seen_by(const attention_job *job, const work *w, unsigned first,
                                   unsigned end)
{
    const unsigned row = quotient(first, job->by_group);
    return keys_seen(&job->args, w->keys, w->rows,
                     (gander_range){row, quotient(end - 1, job->by_group) + 1 - row});
}

/* False if the block has no queries. Late tiles see the most keys, so they start first. */
static inline bool find_work(work *w, const attention_job *job)
{
    const gander_attention_args *a = &job->args;
    const unsigned tile_queries = (unsigned)a->plan.tile_queries,
                   tile_keys = (unsigned)a->plan.tile_keys;
    w->sequence = block_index();
    w->kv_head = take_axis(&w->sequence, a->cache.heads);
    w->first_query =
        (job->query_tiles - 1 - take_axis(&w->sequence, job->query_tiles)) * tile_queries;
    w->segment = take_axis(&w->sequence, a->plan.segments);
    const gander_range rows = rows_of(&a->batch, w->sequence);
    w->first_row = (unsigned)rows.first;
    w->rows = (unsigned)rows.count;
    w->keys = (unsigned)keys_of(&a->cache, w->sequence);
    w->end_query = least(w->first_query + tile_queries, w->rows * job->group);
    if (w->first_query >= w->end_query)
        return false;
    const gander_range seen = seen_by(job, w, w->first_query, w->end_query);
    const unsigned tiles = seen.count ? quotient((unsigned)seen.count - 1, job->by_tile) + 1 : 0;
    const unsigned each = quotient(tiles, job->by_segments),
                   longer = tiles - each * (unsigned)a->plan.segments;
    w->first_key =
        (unsigned)seen.first + (w->segment * each + least(w->segment, longer)) * tile_keys;
    w->end_key =
        least(w->first_key + (each + (w->segment < longer)) * tile_keys, (unsigned)range_end(seen));
    return true;
}

/* The row counts within the sequence. */
typedef struct {
    unsigned row, head;
} query_place;

static inline query_place place_of(const attention_job *job, const work *w, unsigned query)
{
    const unsigned row = quotient(query, job->by_group);
    return (query_place){row, (w->kv_head - row) * job->group + query};
}

/* ---- Into shared memory ---- */

static inline void stage_queries(uint16_t *to, const attention_job *job, const work *w,
                                 const shape s)
{
    const gander_attention_args *a = &job->args;
    for (unsigned i = thread_index() / STAGE_LANES; i < (unsigned)a->plan.tile_queries;
         i += thread_count() / STAGE_LANES) {
        const query_place at = place_of(job, w, w->first_query + i);
        const void *from = tensor_at(&a->q, w->first_row + at.row, at.head);
        const unsigned size = w->first_query + i < w->end_query ? (unsigned)a->cache.head_size : 0;
        if (job->copies_queries || !size)
            copy_row(to + i * s.pitch, job->copies_queries ? from : NULL, size, s.width);
        else
            convert_row(to + i * s.pitch, from, a->q.type, 1, size, s.width);
    }
}

/* Slots past the end become zeroes, and are not read. */
typedef struct {
    unsigned page, slot, size;
} slot;

static inline slot slot_of(const attention_job *job, const work *w, unsigned key)
{
    const gander_cache *c = &job->args.cache;
    const unsigned nearest = least(key, w->end_key - 1), index = quotient(nearest, job->by_page);
    return (slot){(unsigned)page_of(c, w->sequence, index),
                  nearest - index * (unsigned)c->page_tokens,
                  key < w->end_key ? (unsigned)c->head_size : 0};
}

/* A tile's keys, or its values. */
typedef struct {
    uint16_t *to;
    const gander_paged *from, *scales;
    unsigned first;
} half_tile;

#define EACH_ROW(i, together)                                                                 \
    ROLLED                                                                                    \
    for (unsigned i = thread_index() / STAGE_LANES; (i) < (unsigned)job->args.plan.tile_keys; \
         (i) += (together) * (thread_count() / STAGE_LANES))

static inline const void *row_address(half_tile h, const attention_job *job, const work *w, slot at,
                                      gander_dtype type)
{
    const gander_paged *p = h.from;
    if (job->args.plan.address_bits == 64)
        return paged_at(p, type, at.page, at.slot, w->kv_head);
    return element_at(p->data, type,
                      at.page * (uint32_t)p->page_stride + at.slot * (uint32_t)p->token_stride +
                          w->kv_head * (uint32_t)p->head_stride);
}

static inline float row_scale(half_tile h, const work *w, slot at)
{
    return h.scales->data
               ? *(const float *)paged_at(h.scales, GANDER_FLOAT32, at.page, at.slot, w->kv_head)
               : 1;
}

/* A tile within one page needs no address but its first. */
static inline void copy_run(half_tile h, const attention_job *job, const work *w, slot start,
                            const shape s)
{
    const size_t step = thread_count() / STAGE_LANES * h.from->token_stride;
    const unsigned real = w->end_key - h.first;
    start.slot += thread_index() / STAGE_LANES;
    const uint16_t *from = (const uint16_t *)row_address(h, job, w, start, GANDER_BFLOAT16);
    EACH_ROW (i, 1) {
        copy_row(h.to + i * s.pitch, from, i < real ? start.size : 0, s.width);
        from += step;
    }
}

static inline void widen_rows(half_tile h, const attention_job *job, const work *w, const shape s)
{
    const unsigned together = s.width > 128 ? 2 : 4, step = thread_count() / STAGE_LANES;
    EACH_ROW (i, together) {
        slot slots[4];
        fp8_row rows[4];
        EACH (r, together)
            slots[r] = slot_of(job, w, h.first + i + r * step);
        EACH (r, together) {
            rows[r].scale = row_scale(h, w, slots[r]);
            load_fp8_row(&rows[r], row_address(h, job, w, slots[r], GANDER_FLOAT8), slots[r].size,
                         s.width);
        }
        EACH (r, together)
            if (i + r * step < (unsigned)job->args.plan.tile_keys)
                store_fp8_row(h.to + (i + r * step) * s.pitch, &rows[r], s.width);
    }
}

static inline void gather_rows(half_tile h, const attention_job *job, const work *w, const shape s)
{
    const gander_dtype type = job->args.cache.type;
    slot next = slot_of(job, w, h.first + thread_index() / STAGE_LANES);
    EACH_ROW (i, 1) {
        const slot at = next;
        const void *from = row_address(h, job, w, at, type);
        next = slot_of(job, w, h.first + i + thread_count() / STAGE_LANES);
        if (job->whole_cache)
            copy_row(h.to + i * s.pitch, from, at.size, s.width);
        else
            convert_row(h.to + i * s.pitch, from, type, row_scale(h, w, at), at.size, s.width);
    }
}

/* Where a tile's keys and values go. Either may be left out. */
typedef struct {
    uint16_t *keys, *values;
    bool has_keys, has_values;
} tile_room;

static inline void stage_tile(tile_room to, const attention_job *job, const work *w, unsigned first,
                              const shape s)
{
    const gander_cache *c = &job->args.cache;
    const half_tile keys = {to.keys, &c->keys, &c->key_scales, first},
                    values = {to.values, &c->values, &c->value_scales, first};
    const slot start = slot_of(job, w, first);
    const unsigned count = least((unsigned)job->args.plan.tile_keys, w->end_key - first);
    if (job->whole_cache && c->type == GANDER_BFLOAT16 &&
        start.slot + count <= (unsigned)c->page_tokens) {
        if (to.has_keys)
            copy_run(keys, job, w, start, s);
        if (to.has_values)
            copy_run(values, job, w, start, s);
        return;
    }
    ROLLED
    for (unsigned half = !to.has_keys; half <= to.has_values; half++) {
        if (job->whole_cache && c->type == GANDER_FLOAT8)
            widen_rows(half ? values : keys, job, w, s);
        else
            gather_rows(half ? values : keys, job, w, s);
    }
}

/* A hint is safe while the kernel ahead is still writing. A segment is short, so its start counts.
 */
static inline void prefetch_start(const attention_job *job, const work *w)
{
    const gander_cache *c = &job->args.cache;
    const unsigned end = least(w->first_key + PREFETCHED_KEYS, w->end_key),
                   bytes = (unsigned)(c->head_size * dtype_bytes(c->type));
    ROLLED
    for (unsigned key = w->first_key + thread_index(); key < end; key += thread_count()) {
        const slot at = slot_of(job, w, key);
        ROLLED
        for (unsigned line = 0; line < bytes; line += 128) {
            prefetch((const uint8_t *)paged_at(&c->keys, c->type, at.page, at.slot, w->kv_head) +
                     line);
            prefetch((const uint8_t *)paged_at(&c->values, c->type, at.page, at.slot, w->kv_head) +
                     line);
        }
    }
}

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

static inline void attend(const attention_job *job, const unsigned size, const unsigned stack)
{
    const unsigned width = (size + DEPTH - 1) / DEPTH * DEPTH;
    const shape s = {width, width + GPU_ROW_PADDING, stack};
    const gander_plan *plan = &job->args.plan;
    const unsigned tile_keys = (unsigned)plan->tile_keys, buffer = tile_keys * s.pitch;
    const bool two_keys = plan->key_buffers == 2, two_values = plan->value_buffers == 2;
    uint16_t *queries = (uint16_t *)shared_memory(),
             *keys = queries + (unsigned)plan->tile_queries * s.pitch;
    uint16_t *values = keys + (two_keys ? 2 : 1) * buffer,
             *weights = values + (two_values ? 2 : 1) * buffer;
    const unsigned wave_query = wave_index() * stack * TILE;
    view v = {queries + wave_query * s.pitch, weights + wave_query * SCORE_PITCH};
    work w;
    wave_state m;
    const bool has_work = find_work(&w, job);
    const unsigned end_seen = has_work ? open_rows(&m, job, &w, s) : 0;
    if (has_work && plan->segments > 1)
        prefetch_start(job, &w);
    await_inputs();
    if (!has_work)
        return;

    /* A tile is staged during the one before it where it has two buffers, and otherwise after it.
     */
    unsigned turn = buffer;
    for (unsigned next = w.first_key; next < w.end_key + tile_keys && w.first_key < w.end_key;
         next += tile_keys, turn ^= buffer) {
        const bool starts = next == w.first_key, more = next < w.end_key;
        if (!starts) {
            copies_commit();
            copies_wait(0);
            block_sync();
        }
        if (more && (two_keys || two_values))
            stage_tile(
                (tile_room){keys + (turn ^ buffer), values + (turn ^ buffer), two_keys, two_values},
                job, &w, next, s);
        if (starts)
            stage_queries(queries, job, &w, s);
        if (next == w.first_key + tile_keys)
            hold_queries(&m, &v, s);
        v.keys = keys + (two_keys ? turn : 0);
        v.values = values + (two_values ? turn : 0);
        for (unsigned at = next - tile_keys, end = starts ? 0 : least(next, end_seen); at < end;
             at += GPU_STEP_KEYS) {
            attend_step(&m, &v, job, &w, at, s);
            v.keys += GPU_STEP_KEYS * s.pitch;
            v.values += GPU_STEP_KEYS * s.pitch;
        }
        if (more && !(two_keys && two_values)) {
            block_sync();
            stage_tile((tile_room){keys, values, !two_keys, !two_values}, job, &w, next, s);
        }
    }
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
