/* The part of the chunkwise delta rule that carries the state, N, through a sequence's chunks:
 *
 *     U' = (V' - N K' diag(key_gain)) solve'
 *     Y  = diag(query_gain) Q N' + read U
 *     N  = decay N + U' diag(carry) K
 *
 * Transposed like this, the left operands of U and N are in registers, and no row of N needs
 * another. So each of a block's two carriers keeps TILE rows to itself. It hands N and U to a
 * reader, which makes Y off the critical path, while the helpers fetch later chunks.
 *
 * A turn starts at a barrier: its chunk has arrived, and N and the last turn's U have been handed
 * over. Where there is room for only one handover, a second barrier says that it is free.
 */
#include "gpu/kernels/chunk.h"

#define CARRIERS (CHUNK_VALUES / TILE)
#define THREADS (2 * CARRIERS * WAVE + CHUNK_HELPERS)
#define MOST_OPERANDS (GANDER_MAX_HEAD_SIZE / DEPTH)
_Static_assert(CHUNK_VALUES == CHUNK && CHUNK_HELPERS * 8 == CHUNK * CHUNK,
               "a helper copies 8 values");

typedef struct {
    unsigned sequence, head, value; /* the block's first value */
    unsigned first_chunk, chunks;
} place;

typedef struct {
    chunk_record *record;
    uint16_t *k, *q, *v;
    operand *handed,
        *next; /* the lane's part of N's operands, and then U's: this turn's, and the next's */
} stage;

static inline operand *handover_of(const delta_job *job, unsigned turn, const unsigned width)
{
    const unsigned carrier = (turn & (job->stages / 2 - 1)) * CARRIERS + wave_index() % CARRIERS;
    return (operand *)shared_memory() + carrier * ((width + CHUNK) / DEPTH) * WAVE + lane_index();
}

static inline stage stage_of(const delta_job *job, unsigned turn, const unsigned width)
{
    uint8_t *base = (uint8_t *)shared_memory() +
                    job->stages / 2 * (unsigned)chunk_handover_bytes(width) +
                    (turn & (job->stages - 1)) * (unsigned)chunk_stage_bytes(width);
    uint16_t *k = (uint16_t *)(base + sizeof(chunk_record));
    const unsigned keys = CHUNK * (width + GPU_ROW_PADDING);
    return (stage){(chunk_record *)base,
                   k,
                   k + keys,
                   k + 2 * keys,
                   handover_of(job, turn, width),
                   handover_of(job, turn + 1, width)};
}

static inline void free_handover(const delta_job *job)
{
    if (job->stages == 2)
        roles_sync(THREADS);
}

/* ---- Helpers ---- */

#define HELPER_ROWS (CHUNK_HELPERS / STAGE_LANES)

typedef struct {
    const uint16_t *k, *q, *v; /* at the lane's first row of a chunk that starts at row 0 */
    const uint8_t *record;     /* the next */
    unsigned key_row, value_row, values;
} source;

static inline void fetch(source *from, const delta_job *job, unsigned turn, delta_chunk chunk,
                         const unsigned width)
{
    const gander_delta_args *d = &job->args;
    const unsigned pitch = width + GPU_ROW_PADDING, at = thread_index() % CHUNK_HELPERS * 16;
    const stage s = stage_of(job, turn, width);
    EACH (i, CHUNK / HELPER_ROWS) {
        const unsigned row = from->key_row + i * HELPER_ROWS,
                       size = row < chunk.count ? (unsigned)d->key_size : 0;
        copy_row(s.k + row * pitch, from->k + (chunk.first + i * HELPER_ROWS) * d->k.row_stride,
                 size, width);
        copy_row(s.q + row * pitch, from->q + (chunk.first + i * HELPER_ROWS) * d->q.row_stride,
                 size, width);
    }
    copy_row(s.v + from->value_row * CHUNK_PITCH, from->v + chunk.first * d->v.row_stride,
             from->value_row < chunk.count ? from->values : 0, CHUNK_VALUES);
    UNROLL
    for (unsigned done = 0; done < sizeof(chunk_record); done += 16 * CHUNK_HELPERS)
        if (done + at < sizeof(chunk_record))
            copy_start((uint8_t *)s.record + done + at, from->record + done + at, true);
    from->record += d->slice.count * sizeof(chunk_record);
}

static inline delta_chunk chunk_at(const delta_job *job, const place *p, unsigned turn)
{
    return job->chunks[p->first_chunk + least(turn, p->chunks - 1)];
}

static inline void help(const delta_job *job, const place *p, const unsigned width)
{
    const gander_delta_args *d = &job->args;
    const unsigned ahead = job->stages - 1, helper = thread_index() % CHUNK_HELPERS;
    const unsigned key_row = helper / STAGE_LANES, value_row = helper / (CHUNK_VALUES / 8);
    const size_t key_head = key_head_of(d, p->head);
    source from = {(const uint16_t *)tensor_at(&d->k, key_row, key_head),
                   (const uint16_t *)tensor_at(&d->q, key_row, key_head),
                   (const uint16_t *)tensor_at(&d->v, value_row, p->head) + p->value,
                   (const uint8_t *)(job->records + p->first_chunk * d->slice.count +
                                     (p->head - d->slice.first)),
                   key_row,
                   value_row,
                   (unsigned)d->value_size - p->value};
    delta_chunk next = chunk_at(job, p, 0);
    ROLLED
    for (unsigned turn = 0; turn < p->chunks + ahead; turn++) {
        const delta_chunk chunk = next;
        if (turn >= ahead) {
            if (ahead == 1)
                copies_wait(0);
            else
                copies_wait(2);
            roles_sync(THREADS);
        }
        next = chunk_at(job, p, turn + 1);
        if (turn < p->chunks)
            fetch(&from, job, turn, chunk, width);
        copies_commit();
        if (turn >= ahead)
            free_handover(job);
    }
    roles_sync(THREADS);
}

/* ---- Readers ---- */

/* A plain output has a constant type, and no ragged edge across its values. */
static inline void write_rows(const delta_job *job, void *start, unsigned size, delta_chunk chunk,
                              const tile *y, gander_dtype type, const bool plain)
{
    EACH (r, SIDE) {
        EACH (w, SUMS / 2) {
            const unsigned t = r * TILE + row_of(2 * w), at = column_of(2 * w);
            void *row = element_at(start, type, (chunk.first + t) * job->raw.row_stride);
            const float *pair = &y[r].x[2 * w];
            if (t >= chunk.count)
                continue;
            if (!plain)
                store_any_quad(row, type, at, least(size, at + 2),
                               (quad){{pair[0], pair[1], 0, 0}});
            else if (type == GANDER_BFLOAT16)
                *(uint32_t *)((uint16_t *)row + at) = bf16_pair(pair[0], pair[1]);
            else
                *(two_words *)((float *)row + at) =
                    (two_words){{float_to_bits(pair[0]), float_to_bits(pair[1])}};
        }
    }
}

/* What a reader keeps of a chunk until its updates come. */
typedef struct {
    tile y[SIDE];
    operand read[SIDE][CHUNK / DEPTH];
    delta_chunk chunk;
} unfinished;

static inline void begin_rows(unfinished *u, stage s, const unsigned width)
{
    const unsigned pitch = width + GPU_ROW_PADDING;
    operand state[MOST_OPERANDS];
    float gains[SIDE][OWN_ROWS];
    EACH (d, width / DEPTH)
        state[d] = s.handed[d * WAVE];
    EACH_LOWER (r, d)
        u->read[r][d] = *triangle_at(s.record->read, r, d);
    EACH (r, SIDE)
        EACH (own, OWN_ROWS)
            gains[r][own] = s.record->query_gain[r * TILE + own_row(lane_index(), own)];
    u->chunk = s.record->chunk;
    clear_tiles(u->y, SIDE);
    EACH (d, width / DEPTH)
        EACH (r, SIDE)
            multiply(&u->y[r], load_operand(s.q + r * TILE * pitch + d * DEPTH, pitch, LEFT),
                     right_from(state[d]));
    EACH (r, SIDE)
        EACH (i, SUMS)
            u->y[r].x[i] *= gains[r][own_of(i)];
}

static inline void read_out(const delta_job *job, const place *p, const unsigned width)
{
    const gander_dtype type = job->raw.type;
    const unsigned value = p->value + wave_index() % CARRIERS * TILE;
    const unsigned size = (unsigned)less_or_zero(job->args.value_size, value);
    void *start = element_at(tensor_at(&job->raw, 0, p->head), type, value);
    unfinished u;
    memset(&u, 0, sizeof u);
    for (unsigned turn = 0; turn <= p->chunks; turn++) {
        const stage s = stage_of(job, turn, width);
        roles_sync(THREADS);
        if (turn) {
            EACH_LOWER (r, d)
                multiply(&u.y[r], u.read[r][d], right_from(s.handed[(width / DEPTH + d) * WAVE]));
            if (!job->plain_raw)
                write_rows(job, start, size, u.chunk, u.y, type, false);
            else if (type == GANDER_BFLOAT16)
                write_rows(job, start, size, u.chunk, u.y, GANDER_BFLOAT16, true);
            else
                write_rows(job, start, size, u.chunk, u.y, GANDER_FLOAT32, true);
        }
        if (turn < p->chunks) {
            begin_rows(&u, s, width);
            free_handover(job);
        }
    }
}

/* ---- Carriers ---- */

/* -1 outside the state. */
static inline int cell_of(const gander_delta_args *d, unsigned value, unsigned key)
{
    const unsigned keys = (unsigned)d->key_size, values = (unsigned)d->value_size;
    const unsigned cell = value * (d->keys_first ? 1 : keys) + key * (d->keys_first ? values : 1);
    return value < values && key < keys ? (int)cell : -1;
}

static inline void store_state(const tile *n, const gander_delta_args *d, float *state,
                               unsigned value, const unsigned width)
{
    assume_global(state);
    EACH (c, width / TILE) {
        EACH (i, SUMS) {
            const int cell = cell_of(d, value + row_of(i), c * TILE + column_of(i));
            if (cell >= 0)
                state[cell] = n[c].x[i];
        }
    }
}

static inline void load_state(tile *n, const gander_delta_args *d, const float *state,
                              unsigned value, const unsigned width)
{
    EACH (c, width / TILE) {
        EACH (i, SUMS) {
            const int cell = cell_of(d, value + row_of(i), c * TILE + column_of(i));
            n[c].x[i] = state && cell >= 0 ? state[cell] : 0;
        }
    }
}

/* One for each column. */
static inline void load_gains(tile *out, const float *gains)
{
    EACH (c, SIDE) {
        EACH (w, SUMS / 2) {
            const two_words pair = *(const two_words *)(gains + c * TILE + column_of(2 * w));
            EACH (j, 2)
                out[c].x[2 * w + j] = float_from_bits(pair.x[j]);
        }
    }
}

/* U, from the state as an operand. What is needed later is loaded first, to hide its latency. */
static inline void find_updates(tile *updates, const operand *state, stage s, const unsigned width)
{
    const unsigned pitch = width + GPU_ROW_PADDING;
    tile errors[SIDE], gains[SIDE];
    operand values[CHUNK / DEPTH], solve[SIDE][CHUNK / DEPTH];
    EACH (d, CHUNK / DEPTH)
        values[d] = load_operand(s.v + d * DEPTH * CHUNK_PITCH + wave_index() * TILE, CHUNK_PITCH,
                                 RIGHT_TRANSPOSED);
    load_gains(gains, s.record->key_gain);
    EACH_LOWER (c, d)
        solve[c][d] = *triangle_at(s.record->solve, c, d);
    clear_tiles(errors, SIDE);
    clear_tiles(updates, SIDE);
    EACH (d, width / DEPTH)
        EACH (c, SIDE)
            multiply(&errors[c], state[d],
                     load_operand(s.k + c * TILE * pitch + d * DEPTH, pitch, RIGHT));
    EACH (c, SIDE) {
        EACH (i, SUMS) {
            const uint32_t pair =
                values[c / DEPTH_TILES].words[right_word((c % DEPTH_TILES * SUMS + i) / 2)];
            errors[c].x[i] =
                fmaf(-gains[c].x[i], errors[c].x[i], i % 2 ? high_bf16(pair) : low_bf16(pair));
        }
    }
    EACH_LOWER (c, d)
        multiply(&updates[c], left_from(&errors[d * DEPTH_TILES]), solve[c][d]);
}

static inline void hand_over_state(operand *to, operand *state, const tile *n, const unsigned width)
{
    EACH (d, width / DEPTH)
        to[d * WAVE] = state[d] = left_from(&n[d * DEPTH_TILES]);
}

static inline void carry_chunk(tile *n, operand *state, const delta_job *job, stage s,
                               const unsigned width)
{
    const unsigned pitch = width + GPU_ROW_PADDING;
    const float decay = s.record->decay;
    tile updates[SIDE], carries[SIDE];
    load_gains(carries, s.record->carry);
    EACH (c, width / TILE)
        EACH (i, SUMS)
            n[c].x[i] *= decay;
    find_updates(updates, state, s, width);
    free_handover(job);
    EACH (d, CHUNK / DEPTH)
        s.next[(width / DEPTH + d) * WAVE] = left_from(&updates[d * DEPTH_TILES]);
    EACH (c, SIDE)
        EACH (i, SUMS)
            updates[c].x[i] *= carries[c].x[i];
    EACH (d, CHUNK / DEPTH)
        EACH (c, width / TILE)
            multiply(&n[c], left_from(&updates[d * DEPTH_TILES]),
                     load_operand(s.k + d * DEPTH * pitch + c * TILE, pitch, RIGHT_TRANSPOSED));
    hand_over_state(s.next, state, n, width);
}

static inline void carry(const delta_job *job, const place *p, const unsigned width)
{
    const gander_delta_args *d = &job->args;
    const unsigned value = p->value + wave_index() * TILE;
    tile n[GANDER_MAX_HEAD_SIZE / TILE];
    operand state[MOST_OPERANDS];
    load_state(n, d, head_state(d, &d->states.in, p->sequence, p->head), value, width);
    hand_over_state(handover_of(job, 0, width), state, n, width);
    for (unsigned turn = 0; turn <= p->chunks; turn++) {
        const stage s = stage_of(job, turn, width);
        float *kept = NULL;
        roles_sync(THREADS);
        if (turn < p->chunks) {
            const int32_t checkpoint = s.record->chunk.checkpoint;
            carry_chunk(n, state, job, s, width);
            if (checkpoint < 0)
                continue;
            kept = head_state(d, &d->states.checkpoints, (size_t)checkpoint, p->head);
        } else {
            kept = head_state(d, &d->states.out, p->sequence, p->head);
        }
        if (kept)
            store_state(n, d, kept, value, width);
    }
}

static inline void run_chunks(const delta_job *job, const unsigned width)
{
    const gander_delta_args *d = &job->args;
    place p;
    p.sequence = block_index();
    p.value = take_axis(&p.sequence, div_up(d->value_size, CHUNK_VALUES)) * CHUNK_VALUES;
    p.head = (unsigned)d->slice.first + take_axis(&p.sequence, d->slice.count);
    p.first_chunk = job->first_chunks[p.sequence];
    p.chunks = job->first_chunks[p.sequence + 1] - p.first_chunk;
    await_inputs();
    if (!p.chunks)
        return;
    if (wave_index() < CARRIERS)
        carry(job, &p, width);
    else if (wave_index() < 2 * CARRIERS)
        read_out(job, &p, width);
    else
        help(job, &p, width);
}

KERNEL(delta_chunks_128, delta_job, THREADS, 255, run_chunks(job, 128))
KERNEL(delta_chunks_256, delta_job, THREADS, 255, run_chunks(job, 256))
