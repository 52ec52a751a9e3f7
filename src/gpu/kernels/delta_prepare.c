/* The part of the chunkwise delta rule that needs no state. A wave turns one chunk of one head
 * into its chunk_record. With D the decays between rows, A = I + diag(beta) strictlower(D o K K').
 */
#include "gpu/kernels/gates.h"
#include "gpu/kernels/tile.h"

#define SIDE (CHUNK / TILE)
#define FORGOTTEN (-128.0f) /* a log decay whose exponential is 0 */

typedef struct {
    tile t[SIDE][SIDE];
} square;

#define EACH_CELL(r, c, i) \
    EACH(r, SIDE)          \
    EACH(c, SIDE)          \
    EACH(i, SUMS)

static inline void store_square(uint16_t *to, const square *s)
{
    EACH(r, SIDE)
    EACH(c, SIDE)
    store_tile(to + r * TILE * CHUNK_PITCH + c * TILE, CHUNK_PITCH, &s->t[r][c]);
}

/* out += left right, where both are lower triangular. */
static inline void add_product(square *out, const square *left, const square *right, uint16_t *room)
{
    wave_sync();
    store_square(room, right);
    wave_sync();
    EACH(r, SIDE)
    EACH(c, r + 1)
    EACH(d, r / DEPTH_TILES + 1)
    multiply(
        &out->t[r][c], left_from(&left->t[r][d * DEPTH_TILES]),
        load_operand(room + d * DEPTH * CHUNK_PITCH + c * TILE, CHUNK_PITCH, RIGHT_TRANSPOSED));
}

/* Newton's step X (2I - A X) doubles the diagonal blocks in which X is exact. Masking A to the new
 * blocks leaves X - X E X, with E the part of A that they add. Unmasked, the steps pass through
 * binomial coefficients, which bf16 cannot cancel. */
static inline void invert(square *x, const square *lower, uint16_t *room)
{
    EACH_CELL(r, c, i)
    {
        const unsigned apart = (r * TILE + row_of(i)) ^ (c * TILE + column_of(i));
        x->t[r][c].x[i] = !apart ? 1 : apart == 1 ? -lower->t[r][c].x[i] : 0;
    }
    for (unsigned exact = 2; exact < CHUNK; exact *= 2) {
        square added, half;
        EACH_CELL(r, c, i)
        {
            const unsigned apart = (r * TILE + row_of(i)) ^ (c * TILE + column_of(i));
            added.t[r][c].x[i] = apart >= exact && apart < 2 * exact ? -lower->t[r][c].x[i] : 0;
            half.t[r][c].x[i] = 0;
        }
        add_product(&half, x, &added, room);
        add_product(x, &half, x, room);
    }
}

/* The lower tiles of K K' and Q K', and each row's squared lengths. */
static inline void find_overlaps(square *kk, square *qk, row_facts *facts, const uint16_t *k,
                                 const uint16_t *q, const unsigned width)
{
    const unsigned pitch = width + GPU_ROW_PADDING;
    tile qq[SIDE];
    clear_tiles(qq, SIDE);
    EACH_CELL(r, c, i)
    kk->t[r][c].x[i] = qk->t[r][c].x[i] = 0;
    for (unsigned d = 0; d < width; d += DEPTH) {
        operand keys[SIDE];
        EACH(r, SIDE)
        {
            const unsigned at = r * TILE * pitch + d;
            const operand key = load_operand(k + at, pitch, LEFT),
                          query = load_operand(q + at, pitch, LEFT);
            keys[r] = right_from(key);
            multiply(&qq[r], query, right_from(query));
            EACH(c, r + 1)
            {
                multiply(&kk->t[r][c], key, keys[c]);
                multiply(&qk->t[r][c], query, keys[c]);
            }
        }
    }
    EACH(r, SIDE)
    {
        EACH(i, SUMS)
        {
            if (row_of(i) == column_of(i)) {
                facts->key[r * TILE + row_of(i)] = kk->t[r][r].x[i];
                facts->query[r * TILE + row_of(i)] = qq[r].x[i];
            }
        }
    }
}

/* For the first team, with a lane to each row. */
static inline void write_gains(chunk_record *record, row_facts *facts, const gander_delta_args *d,
                               gates g)
{
    const unsigned t = team_lane();
    const float total = team_running_sum(g.log_decay < FORGOTTEN ? FORGOTTEN : g.log_decay);
    const float last = team_read(total, CHUNK - 1);
    facts->log_decay[t] = total;
    facts->beta[t] = g.beta;
    facts->key[t] = length_factor(d, facts->key[t]);
    facts->query[t] = length_factor(d, facts->query[t]) * d->scale;
    record->key_gain[t] = facts->key[t] * expf(total);
    record->query_gain[t] = facts->query[t] * expf(total);
    record->carry[t] = facts->key[t] * expf(last - total);
    if (!t)
        record->decay = expf(last);
}

static inline void prepare(const delta_job *job, const unsigned width)
{
    const gander_delta_args *d = &job->args;
    const unsigned pitch = width + GPU_ROW_PADDING;
    unsigned index = block_index();
    const size_t head = d->slice.first + take_axis(&index, d->slice.count),
                 key_head = key_head_of(d, head);
    const delta_chunk chunk = job->chunks[index];
    chunk_record *record = job->records + block_index();
    uint16_t *k = (uint16_t *)shared_memory(), *q = k + CHUNK * pitch;
    row_facts *facts = (row_facts *)(q + CHUNK * pitch);
    await_inputs();

    for (unsigned t = thread_index() / STAGE_LANES; t < CHUNK; t += WAVE / STAGE_LANES) {
        const unsigned size = t < chunk.count ? (unsigned)d->key_size : 0;
        stage_row(k + t * pitch, tensor_at(&d->k, chunk.first + t, key_head), d->k.type, 1, size,
                  width);
        stage_row(q + t * pitch, tensor_at(&d->q, chunk.first + t, key_head), d->q.type, 1, size,
                  width);
    }
    copies_commit();
    gates g = {0, 0};
    if (thread_index() < chunk.count)
        g = gates_of(d, chunk.first + thread_index(), head);
    copies_wait(0);
    wave_sync();

    square kk, qk, solve;
    find_overlaps(&kk, &qk, facts, k, q, width);
    wave_sync();
    if (!team_index())
        write_gains(record, facts, d, g);
    wave_sync();
    EACH_CELL(r, c, i)
    {
        const unsigned t = r * TILE + row_of(i), s = c * TILE + column_of(i);
        const float gain =
            fast_exp2(LOG2_E * (facts->log_decay[t] - facts->log_decay[s])) * facts->key[s];
        kk.t[r][c].x[i] =
            c <= r && t > s ? kk.t[r][c].x[i] * gain * facts->key[t] * facts->beta[t] : 0;
        qk.t[r][c].x[i] = c <= r && t >= s ? qk.t[r][c].x[i] * gain * facts->query[t] : 0;
    }
    store_square(record->read[0], &qk);
    invert(&solve, &kk, k);
    EACH_CELL(r, c, i)
    solve.t[r][c].x[i] *= facts->beta[c * TILE + column_of(i)];
    store_square(record->solve[0], &solve);
    if (!thread_index())
        record->chunk = chunk;
}

KERNEL(delta_prepare_128, delta_job, WAVE, 168, prepare(job, 128))
KERNEL(delta_prepare_256, delta_job, WAVE, 168, prepare(job, 256))
