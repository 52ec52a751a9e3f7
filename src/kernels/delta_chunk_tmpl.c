/* The delta rule, a chunk at a time.
 *
 * With S the state as [keys][values], P[t] the product of the decays up to t, D[t][s] their product
 * over s + 1 to t, and * elementwise:
 *
 *     U = diag(a beta) (V - diag(a P) K S - diag(a) strictlower(D * K K') U)
 *     Y = diag(b) (diag(P) Q S + lower(D * Q K') U)
 *     S = P[last] S + K' diag(D[last]) U
 *
 * K and Q stay as they came, so that bf16 inputs are not rounded again; a and b are their rows'
 * factors. With values across lanes, no product needs a sum across them. */
#include "kernels/delta.h"
#include "kernels/product.h"
#include "kernels/tile.h"

#define UPDATE_ROWS ((size_t)4)
#define SOLVE_VECTORS ((size_t)2 * TILE_VECTORS)

typedef struct {
    delta_rows r;
    bool narrow; /* the large products take bf16 */
    size_t
        size; /* rows of a whole chunk. Triangular work grows with it, and passes over S shrink */
    size_t next, end;                                       /* of the rows to prefetch */
    float since_start[DELTA_CHUNK], since_row[DELTA_CHUNK]; /* P, and a row of D */
} chunk;

/* ---- The state, in blocks of VALUE_BLOCK values that each fit the nearest cache ---- */

typedef struct {
    float *data;
    size_t rows, columns, stride;
} matrix;

/* Fills `to` with `from` or its transpose, and with zeroes where that ends. */
static void copy_matrix(matrix to, matrix from, bool transposes)
{
    for (size_t row = 0; row < to.rows; row += VF_LANES) {
        for (size_t column = 0; column < to.columns; column += VF_LANES) {
            const size_t top = transposes ? column : row, left = transposes ? row : column;
            const size_t width = less_or_zero(from.columns, left);
            vf block[VF_LANES];
            UNROLL
            for (size_t i = 0; i < VF_LANES; i++)
                block[i] = top + i < from.rows && width
                               ? vf_load_n(from.data + (top + i) * from.stride + left, width)
                               : vf_splat(0);
            if (transposes)
                vf_transpose(block);
            UNROLL
            for (size_t i = 0; i < VF_LANES; i++)
                if (row + i < to.rows)
                    vf_store_n(to.data + (row + i) * to.stride + column, block[i],
                               to.columns - column);
        }
    }
}

/* Each two rows of `from`, times their factors if any, become one of words. */
static void pair_rows(float *to, matrix from, const float *factors)
{
    for (size_t row = 0; row < from.rows; row += 2, to += from.stride) {
        const float *low = from.data + row * from.stride, *high = low + from.stride;
        const bool whole = row + 1 < from.rows;
        for (size_t i = 0; i < from.columns; i += VF_LANES) {
            const vf a = vf_load(low + i), b = whole ? vf_load(high + i) : vf_splat(0);
            vf_store(to + i, factors ? vf_bf16_pairs(a * factors[row], b * factors[row + whole])
                                     : vf_bf16_pairs(a, b));
        }
    }
}

static matrix working_block(const delta_rows *r, size_t first)
{
    return (matrix){r->scratch->state + first * r->keys, r->keys,
                    min_size(VALUE_BLOCK, r->values - first), VALUE_BLOCK};
}

/* With no rows when the slots are unset. */
static matrix stored_block(const delta_rows *r, const gander_slots *slots, size_t index,
                           size_t first)
{
    const gander_delta_args *d = r->args;
    const size_t values = min_size(VALUE_BLOCK, r->part.count - first);
    float *data = head_state(r, slots, index);
    if (!data)
        return (matrix){0};
    first += r->part.first;
    return d->keys_first ? (matrix){data + first, d->key_size, values, d->value_size}
                         : (matrix){data + first * d->key_size, values, d->key_size, d->key_size};
}

static void load_state(const chunk *c)
{
    const delta_rows *r = &c->r;
    for (size_t first = 0; first < r->values; first += VALUE_BLOCK) {
        copy_matrix(working_block(r, first),
                    stored_block(r, &r->args->states.in, r->sequence, first), !r->args->keys_first);
        if (c->narrow)
            pair_rows(r->scratch->narrow_state + first * r->keys / 2, working_block(r, first),
                      NULL);
    }
}

static void save_state(const delta_rows *r, const gander_slots *slots, size_t index)
{
    for (size_t first = 0; first < r->values; first += VALUE_BLOCK)
        copy_matrix(stored_block(r, slots, index, first), working_block(r, first),
                    !r->args->keys_first);
}

/* ---- One chunk ---- */

/* Rows lie far apart, where the CPU does not look for them. Asking for one at a time, between
 * products, keeps the requests from queueing. */
static void prefetch_row(chunk *c)
{
    if (c->next >= c->end)
        return;
    const gander_delta_args *d = c->r.args;
    const size_t row = c->next++, head = c->r.head, key_head = key_head_of(d, head);
    prefetch_head(&d->k, row, key_head, d->key_size);
    prefetch_head(&d->q, row, key_head, d->key_size);
    prefetch_head(&d->v, row, head, d->value_size);
    prefetch_head(&d->out, row, head, d->value_size);
    prefetch_head(&d->gate, row, head, d->value_size);
    prefetch_head(&d->g, row, head, 1);
    prefetch_head(&d->beta, row, head, 1);
}

/* out = [K; Q] right */
static void multiply_kq(chunk *c, matrix out, const float *right, size_t right_stride)
{
    const delta_rows *r = &c->r;
    for (size_t row = 0; row < out.rows; row += BAND_ROWS) {
        prefetch_row(c);
        (c->narrow ? multiply_bf16 : multiply_f32)(&(product_args){
            .rows = min_size(BAND_ROWS, out.rows - row),
            .columns = out.columns,
            .steps = c->narrow ? r->keys / 2 : r->keys,
            .a = c->narrow ? r->scratch->narrow_kq + row * r->keys / 2 : r->k + row * r->keys,
            .a_stride = r->keys,
            .b = (const void *[]){right},
            .b_stride = right_stride,
            .c = out.data + row * out.stride,
            .c_stride = out.stride,
        });
    }
}

static void read_state(chunk *c)
{
    const delta_rows *r = &c->r;
    gander_delta_scratch *s = r->scratch;
    const size_t n = r->rows.count, words = c->narrow ? r->keys / 2 : r->keys;
    if (c->narrow) {
        write_floats(s->narrow_kq, GANDER_BFLOAT16, 1, r->k, 2 * n * r->keys);
        pair_rows(s->narrow_k, (matrix){r->k, n, r->keys, r->keys}, NULL);
    }
    const size_t width = round_up(n, HEAD_UNIT);
    copy_matrix((matrix){s->k_across, words, width, width},
                (matrix){c->narrow ? s->narrow_kq : r->k, n, words, words}, true);
    multiply_kq(c, (matrix){s->overlap, 2 * n, width, DELTA_CHUNK}, s->k_across, width);
    for (size_t first = 0; first < r->values; first += VALUE_BLOCK)
        multiply_kq(c,
                    (matrix){s->reads + first, 2 * n, working_block(r, first).columns, r->values},
                    (c->narrow ? s->narrow_state : s->state) + first * words, VALUE_BLOCK);
}

/* Multiplies the overlaps by D and their rows' factors, and leaves D's last row. */
static void weigh_overlaps(chunk *c)
{
    const delta_rows *r = &c->r;
    const size_t n = r->rows.count;
    for (size_t t = 0; t < n; t++) {
        const float decay = r->decay[t], a = r->k_factor[t];
        c->since_start[t] = unless_negligible(t ? c->since_start[t - 1] * decay : decay);
        float *kk = r->scratch->overlap + t * DELTA_CHUNK, *qk = kk + n * DELTA_CHUNK;
        for (size_t s = 0; s <= t; s += VF_LANES) {
            vf d = vf_first_n(vf_load(c->since_row + s) * decay, t - s, 1);
            d = vf_from_bits(vf_to_bits(d) & (0 - (vf_to_bits(NEGLIGIBLE_DECAY - d) >> 31)));
            vf_store(c->since_row + s, d);
            vf_store(kk + s, vf_load(kk + s) * d * (-a * a * r->beta[t]));
            vf_store(qk + s, vf_load(qk + s) * d * r->q_factor[t]);
        }
    }
}

/* Forward substitution: V becomes U. Y shares its loads, and replaces Q S. */
static ALWAYS_INLINE void solve_columns(size_t vectors, const chunk *c, size_t column)
{
    const delta_rows *r = &c->r;
    const size_t n = r->rows.count, stride = r->values;
    float *u = r->v + column, *reads = r->scratch->reads + column;
    for (size_t t = 0; t < n; t++) {
        const float *kk = r->scratch->overlap + t * DELTA_CHUNK, *qk = kk + n * DELTA_CHUNK;
        const float a = r->k_factor[t], p = c->since_start[t];
        float *y = reads + (n + t) * stride;
        vf updates[SOLVE_VECTORS], outputs[SOLVE_VECTORS];
        UNROLL
        for (size_t v = 0; v < vectors; v++) {
            const size_t at = t * stride + v * VF_LANES;
            updates[v] =
                vf_fma(vf_load(reads + at), vf_splat(-a * p), vf_load(u + at)) * (a * r->beta[t]);
            outputs[v] = vf_load(y + v * VF_LANES) * (p * r->q_factor[t]);
        }
        for (size_t s = 0; s < t; s++) {
            UNROLL
            for (size_t v = 0; v < vectors; v++) {
                const vf earlier = vf_in_register(vf_load(u + s * stride + v * VF_LANES));
                updates[v] = vf_fma(vf_splat(kk[s]), earlier, updates[v]);
                outputs[v] = vf_fma(vf_splat(qk[s]), earlier, outputs[v]);
            }
        }
        UNROLL
        for (size_t v = 0; v < vectors; v++) {
            vf_store(u + t * stride + v * VF_LANES, updates[v]);
            vf_store(y + v * VF_LANES, vf_fma(vf_splat(qk[t]), updates[v], outputs[v]));
        }
    }
}

static void solve(chunk *c)
{
    size_t column = 0;
    for (; column + SOLVE_VECTORS * VF_LANES <= c->r.values; column += SOLVE_VECTORS * VF_LANES)
        solve_columns(SOLVE_VECTORS, c, column);
    for (; column < c->r.values; column += VF_LANES)
        solve_columns(1, c, column);
    c->r.out = c->r.scratch->reads + c->r.rows.count * c->r.values;
}

/* K is read down its columns, so it needs no transpose. */
static ALWAYS_INLINE void update_tile(bool narrow, size_t vectors, const chunk *c, size_t key,
                                      size_t column)
{
    const delta_rows *r = &c->r;
    gander_delta_scratch *s = r->scratch;
    const size_t n = r->rows.count, block = column / VALUE_BLOCK * VALUE_BLOCK * r->keys;
    const size_t offset = key * VALUE_BLOCK + column % VALUE_BLOCK;
    float *state = s->state + block + offset;
    float *pairs = s->narrow_state + (block + key * VALUE_BLOCK) / 2 + column % VALUE_BLOCK;
    tile_sums sums;
    EACH_SUM (i, UPDATE_ROWS, v, vectors)
        sums[i][v] = vf_load(state + i * VALUE_BLOCK + v * VF_LANES) * c->since_start[n - 1];
    tile_operands operands = {
        .a = (const uint8_t *)((narrow ? s->narrow_k : r->k) + key),
        .a_row_bytes = STEP_BYTES,
        .a_step_bytes = r->keys * STEP_BYTES,
        .b = (const uint8_t *)(s->carried + column),
        .b_step_bytes = r->values * STEP_BYTES,
        .b_panel_bytes = PANEL_STEP_BYTES,
    };
    tile_multiply(sums, narrow ? DOT_BF16 : DOT_F32, UPDATE_ROWS, vectors, FETCH_NOTHING, &operands,
                  narrow ? div_up(n, 2) : n);
    EACH_SUM (i, UPDATE_ROWS, v, vectors) {
        vf_store(state + i * VALUE_BLOCK + v * VF_LANES, sums[i][v]);
        if (narrow && i % 2)
            vf_store(pairs + i / 2 * VALUE_BLOCK + v * VF_LANES,
                     vf_bf16_pairs(sums[i - 1][v], sums[i][v]));
    }
}

static ALWAYS_INLINE void update_state(bool narrow, chunk *c)
{
    const delta_rows *r = &c->r;
    const matrix u = {r->v, r->rows.count, r->values, r->values};
    if (narrow)
        pair_rows(r->scratch->carried, u, c->since_row);
    for (size_t t = 0; t < u.rows && !narrow; t++)
        for (size_t i = t * u.stride; i < (t + 1) * u.stride; i += VF_LANES)
            vf_store(r->scratch->carried + i, vf_load(u.data + i) * c->since_row[t]);

    for (size_t column = 0, width; column < r->values; column += width) {
        width = column + TILE_COLUMNS <= r->values ? TILE_COLUMNS : VF_LANES;
        for (size_t key = 0; key < r->keys; key += UPDATE_ROWS) {
            if (key % HEAD_UNIT == 0)
                prefetch_row(c);
            if (width == TILE_COLUMNS)
                update_tile(narrow, TILE_VECTORS, c, key, column);
            else
                update_tile(narrow, 1, c, key, column);
        }
    }
}

static void chunkwise(const gander_delta_args *d, size_t sequence, size_t head, gander_range values,
                      gander_delta_scratch *scratch)
{
    const bool narrow = BF16_PASSES == 1 && d->round_to_bf16;
    chunk c = {delta_rows_of(d, sequence, head, values, scratch), narrow,
               narrow ? DELTA_CHUNK : DELTA_CHUNK / 2};
    const gander_range rows = rows_of(&d->batch, sequence);
    size_t checkpoint = checkpoint_from(&d->states, rows.first);
    load_state(&c);
    for (size_t row = rows.first; row < range_end(rows); row = range_end(c.r.rows)) {
        const size_t wanted = checkpoint_row(&d->states, checkpoint);
        const size_t last = min_size(min_size(row + c.size, range_end(rows)) - 1, wanted);
        c.next = last + 1;
        c.end = min_size(c.next + c.size, range_end(rows));
        read_rows(&c.r, (gander_range){row, last + 1 - row});
        read_state(&c);
        weigh_overlaps(&c);
        solve(&c);
        write_rows(&c.r);
        if (narrow)
            update_state(true, &c);
        else
            update_state(false, &c);
        if (last == wanted)
            save_state(&c.r, &d->states.checkpoints, checkpoint++);
    }
    save_state(&c.r, &d->states.out, sequence);
}

void PER_ISA(gander_fill_delta_chunk)(gander_kernels *kernels)
{
    kernels->delta_chunkwise = chunkwise;
}
