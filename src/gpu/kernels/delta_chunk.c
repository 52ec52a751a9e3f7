/* The part of the chunkwise delta rule that carries the state, N, through a sequence's chunks:
 *
 *     U' = (V' - N K' diag(key_gain)) solve'
 *     Y' = N Q' diag(query_gain) + U' read'
 *     N  = decay N + U' diag(carry) K
 *
 * Transposed like this, every left operand is in registers, and no row of N needs another. So each
 * of a block's first waves keeps TILE rows to itself. The others fetch chunks and write outputs. */
#include "gpu/kernels/gates.h"
#include "gpu/kernels/tile.h"

#define SIDE (CHUNK / TILE)
#define CARRIERS (CHUNK_VALUES / TILE * WAVE)
#define HELPERS (ROW_THREADS - CARRIERS)
_Static_assert(CHUNK_VALUES == CHUNK, "values are staged at the chunk's pitch");

typedef struct {
    size_t head, key_head;
    unsigned value; /* the block's first */
    gander_range chunks;
} place;

typedef struct {
    chunk_record *record;
    uint16_t *k, *q, *v;
} stage;

static inline stage stage_of(const delta_job *job, unsigned turn, const unsigned width)
{
    uint8_t *base = (uint8_t *)shared_memory() + CHUNK_OUT_BYTES +
                    (turn & (job->stages - 1)) * (unsigned)chunk_stage_bytes(width);
    uint16_t *k = (uint16_t *)(base + sizeof(chunk_record));
    const unsigned keys = CHUNK * (width + GPU_ROW_PADDING);
    return (stage){(chunk_record *)base, k, k + keys, k + 2 * keys};
}

static inline float *out_of(unsigned turn)
{
    return (float *)shared_memory() + turn % 2 * CHUNK * CHUNK_OUT_PITCH;
}

/* ---- Helpers ---- */

static inline delta_chunk chunk_at(const delta_job *job, const place *p, unsigned turn)
{
    return turn < p->chunks.count ? job->chunks[p->chunks.first + turn] : (delta_chunk){0, 0, -1};
}

static inline void fetch(const delta_job *job, const place *p, unsigned turn, delta_chunk chunk,
                         const unsigned width)
{
    const gander_delta_args *d = &job->args;
    const unsigned helper = thread_index() - CARRIERS, pitch = width + GPU_ROW_PADDING;
    const stage s = stage_of(job, turn, width);
    const chunk_record *record =
        job->records + (p->chunks.first + turn) * d->slice.count + (p->head - d->slice.first);
    for (unsigned at = 16 * helper; chunk.count && at < sizeof *record; at += 16 * HELPERS)
        copy_start((uint8_t *)s.record + at, (const uint8_t *)record + at);
    for (unsigned i = helper / STAGE_LANES; chunk.count && i < 3 * CHUNK;
         i += HELPERS / STAGE_LANES) {
        const unsigned t = i % CHUNK, row = chunk.first + t;
        if (i < 2 * CHUNK) {
            const gander_tensor *from = i < CHUNK ? &d->k : &d->q;
            stage_row(s.k + i * pitch, tensor_at(from, row, p->key_head), from->type, 1,
                      t < chunk.count ? (unsigned)d->key_size : 0, width);
        } else {
            stage_row(s.v + t * CHUNK_PITCH,
                      element_at(tensor_at(&d->v, row, p->head), d->v.type, p->value), d->v.type, 1,
                      t < chunk.count ? least((unsigned)d->value_size - p->value, CHUNK_VALUES) : 0,
                      CHUNK_VALUES);
        }
    }
    copies_commit();
}

static inline void write_out(const delta_job *job, const place *p, unsigned turn, delta_chunk chunk)
{
    const unsigned quads = CHUNK_VALUES / 4;
    for (unsigned i = thread_index() - CARRIERS; i < chunk.count * quads; i += HELPERS)
        store_quad(tensor_at(&job->raw, chunk.first + i / quads, p->head), job->raw.type,
                   p->value + i % quads * 4, (unsigned)job->args.value_size,
                   *(const quad *)(out_of(turn) + i / quads * CHUNK_OUT_PITCH + i % quads * 4));
}

/* ---- Carriers ---- */

static RARE void store_pair(const gander_delta_args *d, float *state, unsigned value, unsigned key,
                            float first, float second)
{
    const size_t stride = d->keys_first ? d->value_size : 1;
    float *cell = state + (d->keys_first ? value : value * d->key_size) + key * stride;
    if (value < d->value_size && key < d->key_size)
        cell[0] = first;
    if (value < d->value_size && key + 1 < d->key_size)
        cell[stride] = second;
}

static inline void store_state(const tile *n, const gander_delta_args *d, float *state,
                               unsigned value, const unsigned width)
{
    EACH(c, width / TILE)
    EACH(w, SUMS / 2)
    store_pair(d, state, value + row_of(2 * w), c * TILE + column_of(2 * w), n[c].x[2 * w],
               n[c].x[2 * w + 1]);
}

static inline void load_state(tile *n, const gander_delta_args *d, const float *state,
                              unsigned value, const unsigned width)
{
    const unsigned keys = (unsigned)d->key_size, values = (unsigned)d->value_size;
    EACH(c, width / TILE)
    {
        EACH(i, SUMS)
        {
            const unsigned v = value + row_of(i), k = c * TILE + column_of(i);
            n[c].x[i] = state && v < values && k < keys
                            ? state[d->keys_first ? k * values + v : v * keys + k]
                            : 0;
        }
    }
}

static inline void scale_columns(tile *t, const float *gains)
{
    EACH(c, SIDE)
    EACH(i, SUMS)
    t[c].x[i] *= gains[c * TILE + column_of(i)];
}

/* out += left lower' */
static inline void add_lower(tile *out, const tile *left, const uint16_t *lower)
{
    EACH(c, SIDE)
    EACH(d, c / DEPTH_TILES + 1)
    multiply(&out[c], left_from(&left[d * DEPTH_TILES]),
             load_operand(lower + c * TILE * CHUNK_PITCH + d * DEPTH, CHUNK_PITCH, RIGHT));
}

static inline void carry(tile *n, stage s, float *out, const unsigned width)
{
    const unsigned pitch = width + GPU_ROW_PADDING, value = wave_index() * TILE;
    tile errors[SIDE], updates[SIDE], y[SIDE];
    clear_tiles(errors, SIDE);
    clear_tiles(updates, SIDE);
    clear_tiles(y, SIDE);
    EACH(d, width / DEPTH)
    {
        const operand state = left_from(&n[d * DEPTH_TILES]);
        EACH(c, SIDE)
        {
            multiply(&errors[c], state,
                     load_operand(s.k + c * TILE * pitch + d * DEPTH, pitch, RIGHT));
            multiply(&y[c], state, load_operand(s.q + c * TILE * pitch + d * DEPTH, pitch, RIGHT));
        }
    }
    EACH(c, SIDE)
    {
        EACH(i, SUMS)
        {
            const unsigned t = c * TILE + column_of(i);
            errors[c].x[i] = fmaf(-s.record->key_gain[t], errors[c].x[i],
                                  float_from_bf16(s.v[t * CHUNK_PITCH + value + row_of(i)]));
        }
    }
    add_lower(updates, errors, s.record->solve[0]);
    scale_columns(y, s.record->query_gain);
    add_lower(y, updates, s.record->read[0]);

    scale_columns(updates, s.record->carry);
    EACH(c, width / TILE)
    EACH(i, SUMS)
    n[c].x[i] *= s.record->decay;
    EACH(d, CHUNK / DEPTH)
    {
        const operand update = left_from(&updates[d * DEPTH_TILES]);
        EACH(c, width / TILE)
        multiply(&n[c], update,
                 load_operand(s.k + d * DEPTH * pitch + c * TILE, pitch, RIGHT_TRANSPOSED));
    }
    EACH(c, SIDE)
    EACH(i, SUMS)
    out[(c * TILE + column_of(i)) * CHUNK_OUT_PITCH + value + row_of(i)] = y[c].x[i];
}

/* ---- Both, with one barrier to a chunk ---- */

static inline void help(const delta_job *job, const place *p, const unsigned width)
{
    const unsigned ahead = job->stages - 1;
    for (unsigned turn = 0; turn < ahead; turn++)
        fetch(job, p, turn, chunk_at(job, p, turn), width);
    delta_chunk done = {0, 0, -1};
    for (unsigned turn = 0; turn <= p->chunks.count; turn++) {
        const delta_chunk coming = chunk_at(job, p, turn + ahead), current = chunk_at(job, p, turn);
        if (ahead == 1)
            copies_wait(0);
        else
            copies_wait(2);
        block_sync();
        fetch(job, p, turn + ahead, coming, width);
        write_out(job, p, turn - 1, done);
        done = current;
    }
}

static inline void run_chunks(const delta_job *job, const unsigned width)
{
    const gander_delta_args *d = &job->args;
    unsigned sequence = block_index();
    place p;
    p.value = take_axis(&sequence, div_up(d->value_size, CHUNK_VALUES)) * CHUNK_VALUES;
    p.head = d->slice.first + take_axis(&sequence, d->slice.count);
    p.key_head = key_head_of(d, p.head);
    p.chunks.first = job->first_chunks[sequence];
    p.chunks.count = job->first_chunks[sequence + 1] - p.chunks.first;
    await_inputs();
    if (!p.chunks.count)
        return;
    if (thread_index() >= CARRIERS) {
        help(job, &p, width);
        return;
    }

    const unsigned value = p.value + wave_index() * TILE;
    tile n[GANDER_MAX_HEAD_SIZE / TILE];
    load_state(n, d, head_state(d, &d->states.in, sequence, p.head), value, width);
    for (unsigned turn = 0; turn <= p.chunks.count; turn++) {
        block_sync();
        float *kept = NULL;
        if (turn < p.chunks.count) {
            const stage s = stage_of(job, turn, width);
            carry(n, s, out_of(turn), width);
            if (s.record->chunk.checkpoint >= 0)
                kept = head_state(d, &d->states.checkpoints, (size_t)s.record->chunk.checkpoint,
                                  p.head);
        } else {
            kept = head_state(d, &d->states.out, sequence, p.head);
        }
        if (kept)
            store_state(n, d, kept, value, width);
    }
}

KERNEL(delta_chunks_128, delta_job, ROW_THREADS, 255, run_chunks(job, 128))
KERNEL(delta_chunks_256, delta_job, ROW_THREADS, 255, run_chunks(job, 256))
