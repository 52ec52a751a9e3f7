/* The delta rule, a chunk at a time.
 *
 * With S the state as [keys][values], P[t] the product of the decays up to t, D[t][s] their product
 * over s + 1 to t, and * elementwise:
 *
 *     U = diag(beta) (V - diag(P) K S - strictlower(D * K K') U)
 *     Y = diag(P) Q S + lower(D * Q K') U
 *     S = P[last] S + K' diag(D[last]) U
 *
 * With values across lanes, no product needs a sum across them. */
#include "kernels/delta.h"
#include "kernels/product.h"

#define C DELTA_CHUNK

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

static matrix working_state(const delta_rows *r)
{
    return (matrix){r->scratch->state, r->keys, r->values, r->values};
}

/* With no rows when the slots are unset. */
static matrix stored_state(const delta_rows *r, const gander_slots *slots, size_t index)
{
    const gander_delta_args *d = r->args;
    float *data = head_state(r, slots, index);
    const size_t rows = d->keys_first ? d->key_size : d->value_size;
    const size_t columns = d->keys_first ? d->value_size : d->key_size;
    return (matrix){data, data ? rows : 0, columns, columns};
}

static void save_state(const delta_rows *r, const gander_slots *slots, size_t index)
{
    copy_matrix(stored_state(r, slots, index), working_state(r), !r->args->keys_first);
}

static void scale_row(float *row, const float *decays, float factor)
{
    for (size_t s = 0; s < C; s += VF_LANES)
        vf_store(row + s, vf_load(row + s) * vf_load(decays + s) * factor);
}

/* out = [K; Q] right */
static void multiply_kq(const delta_rows *r, float *out, const float *right, size_t columns)
{
    multiply_f32(&(product_args){
        .rows = 2 * r->rows.count,
        .columns = columns,
        .steps = r->args->key_size,
        .a = r->k,
        .a_stride = r->keys,
        .b = (const void *[]){right},
        .b_stride = columns,
        .c = out,
        .c_stride = columns,
    });
}

/* out = diag(keep) out + weights U, over the first `steps` rows of U. */
static void add_updates(const delta_rows *r, float *out, size_t rows, const float *weights,
                        size_t steps, const float *keep, size_t keep_stride)
{
    multiply_f32(&(product_args){
        .rows = rows,
        .columns = r->values,
        .steps = steps,
        .a = weights,
        .a_stride = C,
        .b = (const void *[]){r->v},
        .b_stride = r->values,
        .c = out,
        .c_stride = r->values,
        .keep = keep,
        .keep_stride = keep_stride,
    });
}

/* Rows lie far apart, where the CPU does not look for them. */
static void prefetch_row(const delta_rows *r, size_t row)
{
    const gander_delta_args *d = r->args;
    const size_t key_head = key_head_of(d, r->head);
    const gander_tensor *keyed[] = {&d->k, &d->q}, *valued[] = {&d->v, &d->out, &d->gate};
    for (size_t i = 0; i < COUNT_OF(keyed); i++)
        prefetch_bytes(tensor_at(keyed[i], row, key_head),
                       d->key_size * dtype_bytes(keyed[i]->type));
    for (size_t i = 0; i < COUNT_OF(valued); i++)
        if (valued[i]->data)
            prefetch_bytes(tensor_at(valued[i], row, r->head),
                           d->value_size * dtype_bytes(valued[i]->type));
    __builtin_prefetch(tensor_at(&d->g, row, r->head));
    __builtin_prefetch(tensor_at(&d->beta, row, r->head));
}

/* V becomes U, and Y is left in r->out. */
static void run_chunk(delta_rows *r, size_t end)
{
    gander_delta_scratch *s = r->scratch;
    const size_t n = r->rows.count, values = r->values;
    copy_matrix((matrix){s->k_across, r->keys, C, C}, (matrix){r->k, n, r->keys, r->keys}, true);
    multiply_kq(r, s->overlap, s->k_across, C);
    multiply_kq(r, s->reads, s->state, values);

    float since_start[C], since_row[C] = {0}; /* P, and row t of D */
    const float one = 1;
    for (size_t t = 0; t < n; t++) {
        if (range_end(r->rows) + t < end)
            prefetch_row(r, range_end(r->rows) + t);
        const float decay = r->decay[t], beta = r->beta[t];
        since_start[t] = unless_negligible(t ? since_start[t - 1] * decay : decay);
        for (size_t i = 0; i < C; i++)
            since_row[i] = i == t ? 1 : unless_negligible(since_row[i] * decay);
        scale_row(s->overlap + t * C, since_row, -beta);
        scale_row(s->overlap + (n + t) * C, since_row, 1);

        float *u = r->v + t * values;
        for (size_t i = 0; i < values; i += VF_LANES) {
            const vf read = vf_load(s->reads + t * values + i);
            vf_store(u + i, vf_fma(read, vf_splat(-since_start[t]), vf_load(u + i)) * beta);
        }
        add_updates(r, u, 1, s->overlap + t * C, t, &one, 0);
    }

    r->out = s->reads + n * values;
    add_updates(r, r->out, n, s->overlap + n * C, n, since_start, 1);
    for (size_t i = 0; i < r->keys; i++)
        scale_row(s->k_across + i * C, since_row, 1);
    add_updates(r, s->state, r->args->key_size, s->k_across, n, &since_start[n - 1], 0);
}

static void chunkwise(const gander_delta_args *d, size_t sequence, size_t head,
                      gander_delta_scratch *scratch)
{
    delta_rows r = delta_rows_of(d, sequence, head, scratch);
    const gander_range rows = rows_of(&d->batch, sequence);
    size_t checkpoint = checkpoint_from(&d->states, rows.first);
    copy_matrix(working_state(&r), stored_state(&r, &d->states.in, sequence), !d->keys_first);
    for (size_t row = rows.first; row < range_end(rows); row = range_end(r.rows)) {
        const size_t wanted = checkpoint_row(&d->states, checkpoint);
        const size_t last = min_size(min_size(row + C, range_end(rows)) - 1, wanted);
        read_rows(&r, (gander_range){row, last + 1 - row});
        run_chunk(&r, range_end(rows));
        write_rows(&r);
        if (last == wanted)
            save_state(&r, &d->states.checkpoints, checkpoint++);
    }
    save_state(&r, &d->states.out, sequence);
}

void PER_ISA(gander_fill_delta_chunk)(gander_kernels *kernels)
{
    kernels->delta_chunkwise = chunkwise;
}
