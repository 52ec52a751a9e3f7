/* Attention. A block takes a tile of one K/V head's queries over one segment of their keys, and
 * each wave keeps the open softmaxes of `stack` tiles of them in registers.
 *
 * The head size, the stack and the matrix instruction choose the kernel. The plan's other fields
 * are read as it runs. */
#include "gpu/kernels/attention_out.h"
#include "gpu/kernels/tile.h"

#define STEP_TILES (GPU_STEP_KEYS / TILE)
#define SCORE_PITCH (GPU_STEP_KEYS + GPU_ROW_PADDING)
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
    unsigned sequence, kv_head, segment, group;
    unsigned first_row, rows, keys;
    unsigned first_query, end_query;
    unsigned first_key, end_key;
} work;

typedef struct {
    float top, sum; /* the sum is of this lane's columns */
    unsigned first_key, end_key;
} open_row;

typedef struct {
    tile values[MOST_STACK][GANDER_MAX_HEAD_SIZE / TILE];
    open_row rows[MOST_STACK][OWN_ROWS];
    operand queries[MOST_STACK][HELD_WIDTH / DEPTH];
} wave_state;

static inline gander_range seen_by(const gander_attention_args *a, const work *w, unsigned first,
                                   unsigned end)
{
    const unsigned row = first / w->group;
    return keys_seen(a, w->keys, w->rows, (gander_range){row, (end - 1) / w->group + 1 - row});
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
    w->group = (unsigned)a->heads / (unsigned)a->cache.heads;
    const gander_range rows = rows_of(&a->batch, w->sequence);
    w->first_row = (unsigned)rows.first;
    w->rows = (unsigned)rows.count;
    w->keys = (unsigned)keys_of(&a->cache, w->sequence);
    w->end_query = least(w->first_query + tile_queries, w->rows * w->group);
    if (w->first_query >= w->end_query)
        return false;
    const gander_range seen = seen_by(a, w, w->first_query, w->end_query);
    const gander_range tiles =
        share_of(((unsigned)seen.count + tile_keys - 1) / tile_keys, a->plan.segments, w->segment);
    w->first_key = (unsigned)(seen.first + tiles.first * tile_keys);
    w->end_key = (unsigned)min_size(seen.first + range_end(tiles) * tile_keys, range_end(seen));
    return true;
}

static inline unsigned head_of(const work *w, unsigned query)
{
    return w->kv_head * w->group + query % w->group;
}

/* ---- Into shared memory ---- */

static inline void stage_queries(uint16_t *to, const gander_attention_args *a, const work *w,
                                 const shape s)
{
    for (unsigned i = thread_index() / STAGE_LANES; i < a->plan.tile_queries;
         i += thread_count() / STAGE_LANES) {
        const unsigned query = w->first_query + i;
        stage_row(to + i * s.pitch,
                  tensor_at(&a->q, w->first_row + query / w->group, head_of(w, query)), a->q.type,
                  1, query < w->end_query ? (unsigned)a->cache.head_size : 0, s.width);
    }
}

static inline const void *slot_address(const gander_attention_args *a, const gander_paged *p,
                                       unsigned page, unsigned slot, unsigned head)
{
    if (a->plan.address_bits == 64)
        return paged_at(p, a->cache.type, page, slot, head);
    const uint32_t index = page * (uint32_t)p->page_stride + slot * (uint32_t)p->token_stride +
                           head * (uint32_t)p->head_stride;
    return (const uint8_t *)p->data + index * (uint32_t)dtype_bytes(a->cache.type);
}

static inline float slot_scale(const gander_paged *scales, unsigned page, unsigned slot,
                               unsigned head)
{
    return scales->data ? *(const float *)paged_at(scales, GANDER_FLOAT32, page, slot, head) : 1;
}

/* A tile of keys, of values, or of both. Slots past the end become zeroes, and are not read. */
static inline void stage_tile(uint16_t *keys, uint16_t *values, const gander_attention_args *a,
                              const work *w, unsigned first, const shape s)
{
    const gander_cache *c = &a->cache;
    for (unsigned i = thread_index() / STAGE_LANES; i < a->plan.tile_keys;
         i += thread_count() / STAGE_LANES) {
        const bool real = first + i < w->end_key;
        unsigned index = real ? first + i : first, slot = index;
        if (c->table)
            slot = take_axis(&index, c->page_tokens);
        const unsigned page = (unsigned)page_of(c, w->sequence, index);
        const unsigned size = real ? (unsigned)c->head_size : 0;
        if (keys)
            stage_row(keys + i * s.pitch, slot_address(a, &c->keys, page, slot, w->kv_head),
                      c->type, slot_scale(&c->key_scales, page, slot, w->kv_head), size, s.width);
        if (values)
            stage_row(values + i * s.pitch, slot_address(a, &c->values, page, slot, w->kv_head),
                      c->type, slot_scale(&c->value_scales, page, slot, w->kv_head), size, s.width);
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

static inline void make_logits(tile *scores, const open_row *rows, const gander_attention_args *a,
                               const work *w, unsigned stacked, unsigned key, const bool biased,
                               const shape s)
{
    bool edge = biased;
    EACH(own, OWN_ROWS)
    edge |= key < rows[own].first_key || key + GPU_STEP_KEYS > rows[own].end_key;
    EACH(c, biased ? 0 : STEP_TILES)
    EACH(i, SUMS)
    scores[c].x[i] *= LOG2_E * a->scale;
    if (!edge)
        return;
    EACH(c, STEP_TILES)
    {
        EACH(i, SUMS)
        {
            const unsigned at = key + c * TILE + column_of(i),
                           query = query_of(w, stacked, own_of(i), s);
            if (at < rows[own_of(i)].first_key || at >= rows[own_of(i)].end_key)
                scores[c].x[i] = -INFINITY;
            else if (biased && query < w->end_query)
                scores[c].x[i] = biased_logit(a, scores[c].x[i], query / w->group,
                                              head_of(w, query), (int)(at + w->rows - w->keys));
        }
    }
}

/* Turns logits into weights. */
static inline void weigh(tile *scores, open_row *rows, tile *values, const shape s)
{
    float top[OWN_ROWS];
    bool passed = false;
    EACH(own, OWN_ROWS)
    top[own] = rows[own].top;
    EACH(c, STEP_TILES)
    EACH(i, SUMS)
    top[own_of(i)] = fmaxf(top[own_of(i)], scores[c].x[i]);
    EACH(own, OWN_ROWS)
    passed |= top[own] - rows[own].top > HEADROOM;
    if (wave_any(passed)) {
        float fade[OWN_ROWS];
        EACH(own, OWN_ROWS)
        {
            top[own] = row_max(top[own]);
            fade[own] = fast_exp2(rows[own].top - top[own]);
            rows[own].top = top[own];
            rows[own].sum *= fade[own];
        }
        EACH(c, s.width / TILE)
        EACH(i, SUMS)
        values[c].x[i] *= fade[own_of(i)];
    }
    EACH(c, STEP_TILES)
    EACH(i, SUMS)
    rows[own_of(i)].sum += scores[c].x[i] = fast_exp2(scores[c].x[i] - rows[own_of(i)].top);
}

/* Through `room` if there is any, and otherwise in registers. */
static inline void make_operands(operand *weights, const tile *scores, uint16_t *room)
{
    EACH(d, GPU_STEP_KEYS / DEPTH)
    weights[d] = left_from(&scores[d * DEPTH_TILES]);
    if (!room)
        return;
    wave_sync();
    EACH(c, STEP_TILES)
    store_tile(room + c * TILE, SCORE_PITCH, &scores[c]);
    wave_sync();
    EACH(d, GPU_STEP_KEYS / DEPTH)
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

static inline void attend_step(wave_state *m, const view *v, const gander_attention_args *a,
                               const work *w, unsigned key, const shape s)
{
    tile scores[MOST_STACK][STEP_TILES];
    EACH(t, s.stack)
    clear_tiles(scores[t], STEP_TILES);
    EACH(d, s.width / DEPTH)
    {
        operand queries[MOST_STACK];
        EACH(t, s.stack)
        queries[t] = holds_queries(s) ? m->queries[t][d] : load_query(v, t, d, s);
        EACH(c, STEP_TILES)
        {
            const operand keys =
                load_operand(v->keys + c * TILE * s.pitch + d * DEPTH, s.pitch, RIGHT);
            EACH(t, s.stack)
            multiply(&scores[t][c], queries[t], keys);
        }
    }

    operand weights[MOST_STACK][GPU_STEP_KEYS / DEPTH];
    EACH(t, s.stack)
    {
        if (is_biased(a))
            make_logits(scores[t], m->rows[t], a, w, t, key, true, s);
        else
            make_logits(scores[t], m->rows[t], a, w, t, key, false, s);
        weigh(scores[t], m->rows[t], m->values[t], s);
        make_operands(weights[t], scores[t], v->weights);
    }

    EACH(d, GPU_STEP_KEYS / DEPTH)
    {
        EACH(c, s.width / TILE)
        {
            const operand values =
                load_operand(v->values + d * DEPTH * s.pitch + c * TILE, s.pitch, RIGHT_TRANSPOSED);
            EACH(t, s.stack)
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

static RARE void write_half(const attention_job *job, const float *room, unsigned half_width,
                            unsigned first_column, unsigned segment)
{
    const gander_attention_args *a = &job->args;
    const unsigned lanes = WAVE / 8; /* to a row */
    for (unsigned r = lane_index() / lanes; r < TILE; r += 8) {
        const float *sums = room + r * (half_width + 4);
        const row_note note = *(const row_note *)(sums + half_width);
        for (unsigned at = lane_index() % lanes * 4;
             note.real && at < half_width && first_column + at < a->cache.head_size;
             at += 4 * lanes) {
            const quad values = *(const quad *)(sums + at);
            if (a->plan.segments > 1)
                *(quad *)(partial_at(job, note.row, note.head, segment) + 4 + first_column + at) =
                    values;
            else
                write_output(a, note.row, note.head, first_column + at,
                             scaled(values, note.factor));
        }
    }
}

static inline row_note close_row(const attention_job *job, const work *w, open_row open,
                                 unsigned query)
{
    row_note note = {0, w->first_row + query / w->group, head_of(w, query), query < w->end_query};
    const float sum = row_sum(open.sum);
    if (!note.real || column_of(0))
        return note;
    if (job->args.plan.segments > 1)
        *(quad *)partial_at(job, note.row, note.head, w->segment) = (quad){{open.top, sum, 0, 0}};
    else
        note.factor = closing_factor(&job->args, open.top, sum, note.head);
    return note;
}

/* Sums pass through the room that the queries had, half at a time, to be written along rows. */
static inline void finish(const wave_state *m, const view *v, const attention_job *job,
                          const work *w, const shape s)
{
    const unsigned half = s.width / 2, pitch = half + 4;
    EACH(t, s.stack)
    {
        float *room = (float *)(v->queries + t * TILE * s.pitch);
        EACH(own, OWN_ROWS)
        {
            const row_note note = close_row(job, w, m->rows[t][own], query_of(w, t, own, s));
            if (!column_of(0))
                *(row_note *)(room + own_row(lane_index(), own) * pitch + half) = note;
        }
        EACH(part, 2)
        {
            wave_sync();
            EACH(c, s.width / TILE)
            {
                EACH(i, SUMS)
                {
                    const unsigned column = c * TILE + column_of(i) - part * half;
                    if (column < half)
                        room[row_of(i) * pitch + column] = m->values[t][c].x[i];
                }
            }
            wave_sync();
            write_half(job, room, half, part * half, w->segment);
        }
    }
}

static inline void open_rows(wave_state *m, const gander_attention_args *a, const work *w,
                             const shape s)
{
    EACH(t, s.stack)
    {
        clear_tiles(m->values[t], s.width / TILE);
        EACH(own, OWN_ROWS)
        {
            const unsigned query = least(query_of(w, t, own, s), w->end_query - 1);
            const gander_range seen = seen_by(a, w, query, query + 1);
            m->rows[t][own] =
                (open_row){NO_LOGIT, 0, (unsigned)seen.first, (unsigned)range_end(seen)};
        }
    }
}

static inline void attend(const attention_job *job, const unsigned size, const unsigned stack)
{
    const unsigned width = (size + DEPTH - 1) / DEPTH * DEPTH;
    const shape s = {width, width + GPU_ROW_PADDING, stack};
    const gander_attention_args *a = &job->args;
    const unsigned tile_keys = (unsigned)a->plan.tile_keys, buffer = tile_keys * s.pitch;
    const bool keys_ahead = a->plan.key_buffers == 2, values_ahead = a->plan.value_buffers == 2;
    uint16_t *queries = (uint16_t *)shared_memory(),
             *keys = queries + a->plan.tile_queries * s.pitch;
    uint16_t *values = keys + a->plan.key_buffers * buffer,
             *weights = values + a->plan.value_buffers * buffer;
    const unsigned wave_query = wave_index() * stack * TILE;
    view v = {queries + wave_query * s.pitch,
              a->plan.scores == GANDER_SCORES_LOCAL ? weights + wave_query * SCORE_PITCH : NULL};
    work w;
    const bool has_work = find_work(&w, job);
    await_inputs();
    if (!has_work)
        return;

    if (w.first_key < w.end_key) {
        stage_tile(keys, values, a, &w, w.first_key, s);
        stage_queries(queries, a, &w, s);
    }
    wave_state m;
    open_rows(&m, a, &w, s);
    const unsigned first = w.first_query + wave_query,
                   end = least(first + stack * TILE, w.end_query);
    const gander_range seen = first < end ? seen_by(a, &w, first, end) : (gander_range){0, 0};

    for (unsigned key = w.first_key, turn = 0; key < w.end_key; key += tile_keys, turn ^= buffer) {
        const bool more = key + tile_keys < w.end_key;
        copies_commit();
        copies_wait(0);
        block_sync();
        if (more && (keys_ahead || values_ahead))
            stage_tile(keys_ahead ? keys + (turn ^ buffer) : NULL,
                       values_ahead ? values + (turn ^ buffer) : NULL, a, &w, key + tile_keys, s);
        if (holds_queries(s) && key == w.first_key)
            EACH(t, stack)
        EACH(d, width / DEPTH)
        m.queries[t][d] = load_query(&v, t, d, s);
        for (unsigned i = 0; i < tile_keys && key + i < range_end(seen); i += GPU_STEP_KEYS) {
            v.keys = keys + (keys_ahead ? turn : 0) + i * s.pitch;
            v.values = values + (values_ahead ? turn : 0) + i * s.pitch;
            attend_step(&m, &v, a, &w, key + i, s);
        }
        if (more && !(keys_ahead && values_ahead)) {
            block_sync();
            stage_tile(keys_ahead ? NULL : keys, values_ahead ? NULL : values, a, &w,
                       key + tile_keys, s);
        }
    }
    wave_sync();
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
