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
 * A turn has two barriers. After the first, its chunk has arrived, and N and the last turn's U have
 * been handed over. After the second, those have been read. */
#include "gpu/kernels/chunk.h"

#define CARRIERS (CHUNK_VALUES / TILE)
#define MOST_OPERANDS (GANDER_MAX_HEAD_SIZE / DEPTH)
_Static_assert(CHUNK_VALUES == CHUNK && CHUNK_HELPERS == CHUNK * STAGE_LANES,
               "helpers take a row each");

typedef struct {
    unsigned sequence, head, value; /* the block's first value */
    unsigned first_chunk, chunks;
} place;

typedef struct {
    chunk_record *record;
    uint16_t *k, *q, *v;
} stage;

static inline stage stage_of(const delta_job *job, unsigned turn, const unsigned width)
{
    uint8_t *base = (uint8_t *)shared_memory() + chunk_handover_bytes(width) +
                    (turn & (job->stages - 1)) * (unsigned)chunk_stage_bytes(width);
    uint16_t *k = (uint16_t *)(base + sizeof(chunk_record));
    const unsigned keys = CHUNK * (width + GPU_ROW_PADDING);
    return (stage){(chunk_record *)base, k, k + keys, k + 2 * keys};
}

/* The lane's part of the operands of N, and then of U. */
static inline operand *handed_over(unsigned index, const unsigned width)
{
    const unsigned first = wave_index() % CARRIERS * ((width + CHUNK) / DEPTH);
    return (operand *)shared_memory() + (first + index) * WAVE + lane_index();
}

/* ---- Helpers ---- */

typedef struct {
    const uint16_t *k, *q, *v; /* at the lane's row of a chunk that starts at row 0 */
    const uint8_t *record;     /* the next */
    unsigned row, values;
} source;

static inline void fetch(source *from, const delta_job *job, unsigned turn, delta_chunk chunk,
                         const unsigned width)
{
    const gander_delta_args *d = &job->args;
    const unsigned pitch = width + GPU_ROW_PADDING, at = thread_index() % CHUNK_HELPERS * 16;
    const bool real = from->row < chunk.count;
    const stage s = stage_of(job, turn, width);
    if (chunk.count) {
        copy_row(s.k + from->row * pitch, from->k + chunk.first * d->k.row_stride,
                 real ? (unsigned)d->key_size : 0, width);
        copy_row(s.q + from->row * pitch, from->q + chunk.first * d->q.row_stride,
                 real ? (unsigned)d->key_size : 0, width);
        copy_row(s.v + from->row * CHUNK_PITCH, from->v + chunk.first * d->v.row_stride,
                 real ? from->values : 0, CHUNK_VALUES);
        UNROLL
        for (unsigned done = 0; done < sizeof(chunk_record); done += 16 * CHUNK_HELPERS)
            if (done + at < sizeof(chunk_record))
                copy_start((uint8_t *)s.record + done + at, from->record + done + at, true);
        from->record += d->slice.count * sizeof(chunk_record);
    }
    copies_commit();
}

static inline delta_chunk chunk_at(const delta_job *job, const place *p, unsigned turn)
{
    return turn < p->chunks ? job->chunks[p->first_chunk + turn] : (delta_chunk){0, 0, -1};
}

static inline void help(const delta_job *job, const place *p, const unsigned width)
{
    const gander_delta_args *d = &job->args;
    const unsigned ahead = job->stages - 1, row = thread_index() % CHUNK_HELPERS / STAGE_LANES;
    const size_t key_head = key_head_of(d, p->head);
    source from = {(const uint16_t *)tensor_at(&d->k, row, key_head),
                   (const uint16_t *)tensor_at(&d->q, row, key_head),
                   (const uint16_t *)tensor_at(&d->v, row, p->head) + p->value,
                   (const uint8_t *)(job->records + p->first_chunk * d->slice.count +
                                     (p->head - d->slice.first)),
                   row,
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
            block_sync();
        }
        next = chunk_at(job, p, turn + 1);
        fetch(&from, job, turn, chunk, width);
        if (turn >= ahead)
            block_sync();
    }
    block_sync();
}

/* ---- Readers ---- */

static inline void write_rows(const delta_job *job, const place *p, delta_chunk chunk,
                              const tile *y)
{
    const gander_tensor *raw = &job->raw;
    const unsigned size = (unsigned)job->args.value_size,
                   value = p->value + wave_index() % CARRIERS * TILE;
    EACH (r, SIDE) {
        EACH (w, SUMS / 2) {
            const unsigned t = r * TILE + row_of(2 * w), at = value + column_of(2 * w);
            const size_t index =
                (chunk.first + t) * raw->row_stride + p->head * raw->head_stride + at;
            const float *pair = &y[r].x[2 * w];
            if (t >= chunk.count || at >= size)
                continue;
            if (!job->plain_raw)
                store_any_quad(element_at(raw->data, raw->type, index), raw->type, 0,
                               least(size - at, 2), (quad){{pair[0], pair[1], 0, 0}});
            else if (raw->type == GANDER_BFLOAT16)
                *(uint32_t *)((uint16_t *)raw->data + index) = bf16_pair(pair[0], pair[1]);
            else
                *(two_words *)((float *)raw->data + index) =
                    (two_words){{float_to_bits(pair[0]), float_to_bits(pair[1])}};
        }
    }
}

static inline void read_out(const delta_job *job, const place *p, const unsigned width)
{
    const unsigned pitch = width + GPU_ROW_PADDING;
    tile y[SIDE], done[SIDE];
    operand read[SIDE][CHUNK / DEPTH];
    delta_chunk chunk = {0, 0, -1};
    clear_tiles(y, SIDE);
    for (unsigned turn = 0; turn <= p->chunks; turn++) {
        const delta_chunk last = chunk;
        const stage s = stage_of(job, turn, width);
        block_sync();
        EACH (r, SIDE)
            done[r] = y[r];
        if (turn)
            EACH_LOWER (r, d)
                multiply(&done[r], read[r][d], right_from(*handed_over(width / DEPTH + d, width)));
        if (turn < p->chunks) {
            clear_tiles(y, SIDE);
            EACH (d, width / DEPTH) {
                const operand state = right_from(*handed_over(d, width));
                EACH (r, SIDE)
                    multiply(&y[r], load_operand(s.q + r * TILE * pitch + d * DEPTH, pitch, LEFT),
                             state);
            }
            EACH_LOWER (r, d)
                read[r][d] = *triangle_at(s.record->read, r, d);
            EACH (r, SIDE)
                EACH (i, SUMS)
                    y[r].x[i] *= s.record->query_gain[r * TILE + row_of(i)];
            chunk = s.record->chunk;
            block_sync();
        }
        write_rows(job, p, last, done);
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

/* U, from the state as an operand. */
static inline void find_updates(tile *updates, const operand *state, stage s, const unsigned width)
{
    const unsigned pitch = width + GPU_ROW_PADDING;
    tile errors[SIDE];
    clear_tiles(errors, SIDE);
    clear_tiles(updates, SIDE);
    EACH (d, width / DEPTH)
        EACH (c, SIDE)
            multiply(&errors[c], state[d],
                     load_operand(s.k + c * TILE * pitch + d * DEPTH, pitch, RIGHT));
    EACH (c, SIDE) {
        EACH (i, SUMS) {
            const unsigned t = c * TILE + column_of(i);
            errors[c].x[i] =
                fmaf(-s.record->key_gain[t], errors[c].x[i],
                     float_from_bf16(s.v[t * CHUNK_PITCH + wave_index() * TILE + row_of(i)]));
        }
    }
    EACH_LOWER (c, d)
        multiply(&updates[c], left_from(&errors[d * DEPTH_TILES]),
                 *triangle_at(s.record->solve, c, d));
}

static inline void hand_over_state(operand *state, const tile *n, const unsigned width)
{
    EACH (d, width / DEPTH)
        *handed_over(d, width) = state[d] = left_from(&n[d * DEPTH_TILES]);
}

static inline void carry_chunk(tile *n, operand *state, stage s, const unsigned width)
{
    const unsigned pitch = width + GPU_ROW_PADDING;
    const float decay = s.record->decay;
    tile updates[SIDE];
    operand plain[CHUNK / DEPTH];
    EACH (c, width / TILE)
        EACH (i, SUMS)
            n[c].x[i] *= decay;
    find_updates(updates, state, s, width);
    EACH (d, CHUNK / DEPTH)
        plain[d] = left_from(&updates[d * DEPTH_TILES]);
    EACH (c, SIDE)
        EACH (i, SUMS)
            updates[c].x[i] *= s.record->carry[c * TILE + column_of(i)];
    EACH (d, CHUNK / DEPTH)
        EACH (c, width / TILE)
            multiply(&n[c], left_from(&updates[d * DEPTH_TILES]),
                     load_operand(s.k + d * DEPTH * pitch + c * TILE, pitch, RIGHT_TRANSPOSED));
    block_sync();
    EACH (d, CHUNK / DEPTH)
        *handed_over(width / DEPTH + d, width) = plain[d];
    hand_over_state(state, n, width);
}

static inline void carry(const delta_job *job, const place *p, const unsigned width)
{
    const gander_delta_args *d = &job->args;
    const unsigned value = p->value + wave_index() * TILE;
    tile n[GANDER_MAX_HEAD_SIZE / TILE];
    operand state[MOST_OPERANDS];
    load_state(n, d, head_state(d, &d->states.in, p->sequence, p->head), value, width);
    hand_over_state(state, n, width);
    for (unsigned turn = 0; turn <= p->chunks; turn++) {
        const stage s = stage_of(job, turn, width);
        float *kept = NULL;
        block_sync();
        if (turn < p->chunks) {
            const int32_t checkpoint = s.record->chunk.checkpoint;
            carry_chunk(n, state, s, width);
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

KERNEL(delta_chunks_128, delta_job, 4 * WAVE + CHUNK_HELPERS, 255, run_chunks(job, 128))
KERNEL(delta_chunks_256, delta_job, 4 * WAVE + CHUNK_HELPERS, 255, run_chunks(job, 256))
