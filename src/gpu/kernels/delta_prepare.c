/* The part of the chunkwise delta rule that needs no state. A wave takes one chunk of one key head,
 * and makes a chunk_record for each of its value heads. With D the decays between rows,
 * A = I + diag(beta) strictlower(D o K K'). */
#include "gpu/kernels/chunk.h"

#define FORGOTTEN (-128.0f) /* a log decay whose exponential is 0 */

typedef struct {
    tile t[SIDE][SIDE];
} square;

#define EACH_CELL(r, c, i) \
    EACH (r, SIDE)         \
        EACH (c, SIDE)     \
            EACH (i, SUMS)

/* out += left right, where both are lower triangular. With `diagonal`, only such tiles are set. */
static inline void add_product(square *out, const square *left, const square *right, uint16_t *room,
                               const bool diagonal)
{
    wave_sync();
    EACH (r, SIDE)
        EACH (c, SIDE)
            if (DEPTH > TILE || (diagonal ? c == r : c <= r))
                store_tile(room + r * TILE * CHUNK_PITCH + c * TILE, CHUNK_PITCH, &right->t[r][c]);
    wave_sync();
    EACH_LOWER (r, d)
        EACH (c, r + 1)
            if (c / DEPTH_TILES <= d && (!diagonal || c == r))
                multiply(&out->t[r][c], left_from(&left->t[r][d * DEPTH_TILES]),
                         load_operand(room + d * DEPTH * CHUNK_PITCH + c * TILE, CHUNK_PITCH,
                                      RIGHT_TRANSPOSED));
}

/* Its highest bit is the size of the largest diagonal block that does not hold the cell. */
static inline unsigned apart(unsigned r, unsigned c, unsigned i)
{
    return (r ^ c) * TILE + (row_of(i) ^ column_of(i)) % TILE;
}

/* Newton's step X (2I - A X) doubles the diagonal blocks in which X is exact. Masking A to the new
 * blocks leaves X - X E X, with E the part of A that they add. Unmasked, the steps pass through
 * binomial coefficients, which bf16 cannot cancel. `lower` is I - A. */
static inline void invert(square *x, const square *lower, uint16_t *room)
{
    EACH_CELL (r, c, i)
        x->t[r][c].x[i] = !apart(r, c, i) ? 1 : apart(r, c, i) == 1 ? lower->t[r][c].x[i] : 0;
    UNROLL
    for (unsigned exact = 2; exact < CHUNK; exact *= 2) {
        square added, half;
        EACH_CELL (r, c, i) {
            added.t[r][c].x[i] = apart(r, c, i) / exact == 1 ? lower->t[r][c].x[i] : 0;
            half.t[r][c].x[i] = 0;
        }
        add_product(&half, x, &added, room, exact < TILE);
        add_product(x, &half, x, room, exact < TILE);
    }
}

/* The lower tiles of K K' and Q K', and each row's squared lengths. */
static inline void find_overlaps(square *kk, square *qk, row_facts *facts, const uint16_t *k,
                                 const uint16_t *q, const unsigned width)
{
    const unsigned pitch = width + GPU_ROW_PADDING;
    tile qq[SIDE];
    clear_tiles(qq, SIDE);
    EACH_CELL (r, c, i)
        kk->t[r][c].x[i] = qk->t[r][c].x[i] = 0;
    EACH (d, width / DEPTH) {
        operand keys[SIDE];
        EACH (r, SIDE) {
            const unsigned at = r * TILE * pitch + d * DEPTH;
            const operand key = load_operand(k + at, pitch, LEFT),
                          query = load_operand(q + at, pitch, LEFT);
            keys[r] = load_operand(k + at, pitch, RIGHT);
            multiply(&qq[r], query, right_from(query));
            EACH (c, r + 1) {
                multiply(&kk->t[r][c], key, keys[c]);
                multiply(&qk->t[r][c], query, keys[c]);
            }
        }
    }
    EACH (r, SIDE) {
        EACH (i, SUMS) {
            if (row_of(i) == column_of(i)) {
                facts->key[r * TILE + row_of(i)] = kk->t[r][r].x[i];
                facts->query[r * TILE + row_of(i)] = qq[r].x[i];
            }
        }
    }
}

/* Folds in the lengths and the scale, and masks. K K' changes its sign. */
static inline void normalise(square *kk, square *qk, row_facts *facts, const gander_delta_args *d)
{
    wave_sync();
    if (!team_index()) {
        facts->key[team_lane()] = length_factor(d, facts->key[team_lane()]);
        facts->query[team_lane()] = length_factor(d, facts->query[team_lane()]) * d->scale;
    }
    wave_sync();
    EACH_CELL (r, c, i) {
        const unsigned t = r * TILE + row_of(i), s = c * TILE + column_of(i);
        kk->t[r][c].x[i] *= c <= r && t > s ? -facts->key[t] * facts->key[s] : 0;
        qk->t[r][c].x[i] *= c <= r && t >= s ? facts->query[t] * facts->key[s] : 0;
    }
}

/* For the first team, with a lane to each row. Decays are kept in base 2. */
static inline void write_gains(chunk_record *record, row_facts *facts, gates g)
{
    const unsigned t = team_lane();
    const float total =
        team_running_sum(LOG2_E * (g.log_decay < FORGOTTEN ? FORGOTTEN : g.log_decay));
    const float last = team_read(total, CHUNK - 1);
    facts->log_decay[t] = total;
    facts->beta[t] = g.beta;
    record->key_gain[t] = facts->key[t] * fast_exp2(total);
    record->query_gain[t] = facts->query[t] * fast_exp2(total);
    record->carry[t] = facts->key[t] * fast_exp2(last - total);
    if (!t)
        record->decay = fast_exp2(last);
}

static inline void write_triangles(chunk_record *record, square kk, square qk,
                                   const row_facts *facts, uint16_t *room)
{
    square solve;
    EACH_CELL (r, c, i) {
        const unsigned t = r * TILE + row_of(i), s = c * TILE + column_of(i);
        const float exponent = facts->log_decay[t] - facts->log_decay[s];
        const float decay = fast_exp2(c < r || t >= s ? exponent : 0);
        kk.t[r][c].x[i] = c <= r ? kk.t[r][c].x[i] * decay * facts->beta[t] : 0;
        qk.t[r][c].x[i] = c <= r ? qk.t[r][c].x[i] * decay : 0;
    }
    EACH_LOWER (r, d)
        *triangle_at(record->read, r, d) = left_from(&qk.t[r][d * DEPTH_TILES]);
    invert(&solve, &kk, room);
    EACH_CELL (r, c, i)
        solve.t[r][c].x[i] *= facts->beta[c * TILE + column_of(i)];
    EACH_LOWER (r, d)
        *triangle_at(record->solve, r, d) = right_from(left_from(&solve.t[r][d * DEPTH_TILES]));
}

static inline void prepare(const delta_job *job, const unsigned width)
{
    const gander_delta_args *d = &job->args;
    const unsigned pitch = width + GPU_ROW_PADDING,
                   ratio = (unsigned)d->value_heads / (unsigned)d->key_heads;
    unsigned index = block_index();
    const unsigned key_head = take_axis(&index, d->key_heads),
                   head_step = d->interleaved ? (unsigned)d->key_heads : 1;
    const delta_chunk chunk = job->chunks[index];
    const unsigned own =
        chunk.first + least(team_lane(), chunk.count - 1); /* the row whose gates a lane reads */
    uint16_t *k = (uint16_t *)shared_memory(), *q = k + CHUNK * pitch;
    row_facts *facts = (row_facts *)(q + CHUNK * pitch);
    unsigned head = d->interleaved ? key_head : key_head * ratio;
    await_inputs();

    EACH (i, CHUNK * STAGE_LANES / WAVE) {
        const unsigned t = (i * WAVE + thread_index()) / STAGE_LANES,
                       size = t < chunk.count ? (unsigned)d->key_size : 0;
        copy_row(k + t * pitch, plain_at(&d->k, chunk.first + t, key_head, GANDER_BFLOAT16), size,
                 width);
        copy_row(q + t * pitch, plain_at(&d->q, chunk.first + t, key_head, GANDER_BFLOAT16), size,
                 width);
    }
    copies_commit();
    two_words next = load_gates(d, own, head);
    copies_wait(0);
    wave_sync();
    square kk, qk;
    find_overlaps(&kk, &qk, facts, k, q, width);
    normalise(&kk, &qk, facts, d);

    ROLLED
    for (unsigned left = ratio; left--; head += head_step) {
        const gates g = gates_of(d, next, load_decay_rule(d, head));
        if (left)
            next = load_gates(d, own, head + head_step);
        if (head - d->slice.first >= d->slice.count)
            continue;
        chunk_record *record = job->records + index * d->slice.count + (head - d->slice.first);
        wave_sync();
        if (!team_index())
            write_gains(record, facts, team_lane() < chunk.count ? g : (gates){0, 0});
        if (!thread_index())
            record->chunk = chunk;
        wave_sync();
        write_triangles(record, kk, qk, facts, k);
    }
}

KERNEL(delta_prepare_128, delta_job, WAVE, 168, prepare(job, 128))
KERNEL(delta_prepare_256, delta_job, WAVE, 168, prepare(job, 256))
