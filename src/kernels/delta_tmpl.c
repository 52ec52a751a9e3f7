/* The gated delta rule, a row at a time and a chunk at a time. */
#include "kernels/fill.h"
#include "kernels/product.h"

/* ---- Recurrent ---- */

#define BAND ((size_t)4) /* rows of the state whose sums are in flight together */

/* The band's rows lie `spacing` apart. */
static ALWAYS_INLINE void step_band(float *state, size_t size, size_t spacing, const float *q,
                                    const float *k, const float *v, float decay, float beta,
                                    float *out)
{
    vf sums[BAND], deltas[BAND];
    UNROLL
    for (size_t r = 0; r < BAND; r++)
        sums[r] = vf_splat(0);
    for (size_t i = 0; i < size; i += VF_LANES) {
        UNROLL
        for (size_t r = 0; r < BAND; r++) {
            const float *row = state + r * spacing * size;
            if (MEMORY_STREAMS == 1)
                __builtin_prefetch(row + 2 * BAND * size + i, 1);
            sums[r] = vf_fma(vf_load(row + i), vf_load(k + i), sums[r]);
        }
    }
    UNROLL
    for (size_t r = 0; r < BAND; r++) {
        deltas[r] = vf_splat(beta * (v[r * spacing] - decay * vf_sum(sums[r])));
        sums[r] = vf_splat(0);
    }
    for (size_t i = 0; i < size; i += VF_LANES) {
        vf key = vf_load(k + i), query = vf_load(q + i);
        UNROLL
        for (size_t r = 0; r < BAND; r++) {
            float *row = state + r * spacing * size;
            vf updated = vf_fma(deltas[r], key, vf_load(row + i) * decay);
            vf_store(row + i, updated);
            sums[r] = vf_fma(updated, query, sums[r]);
        }
    }
    UNROLL
    for (size_t r = 0; r < BAND; r++)
        out[r * spacing] = vf_sum(sums[r]);
}

static void delta_recurrent(const gander_delta_args *d)
{
    /* Where several streams read faster than one, each row of a band is its own stream. */
    const size_t bands = d->value_size / BAND, spacing = MEMORY_STREAMS > 1 ? bands : 1;
    /* A slab of the state stays in the nearest cache while every row passes over it. */
    for (size_t slab = 0; slab < bands; slab += HEAD_UNIT / BAND) {
        for (size_t t = 0; t < d->rows; t++) {
            for (size_t band = slab; band < slab + HEAD_UNIT / BAND; band++) {
                size_t v = MEMORY_STREAMS > 1 ? band : band * BAND;
                step_band(d->state + v * d->key_size, d->key_size, spacing, d->q + t * d->stride,
                          d->k + t * d->stride, d->v + t * d->stride + v, d->decay[t], d->beta[t],
                          d->out + t * d->out_stride + v);
            }
        }
    }
}

/* ---- Chunkwise ----
 *
 * With S the state transposed, P[t] the product of the decays up to t, D[t][s] their product over
 * s + 1 to t, and * elementwise:
 *
 *     U = diag(beta) (V - diag(P) K S - strictlower(D * K K') U)
 *     Y = diag(P) Q S + lower(D * Q K') U
 *     S = P[last] S + K' diag(D[last]) U
 */

#define C DELTA_CHUNK
/* Smaller products of decays count as zero, which keeps slow subnormals out of the sums. */
#define NEGLIGIBLE 0x1p-60f

typedef struct {
    size_t rows, key_size, value_size;
    float *state;   /* [key_size][value_size] */
    float *kq;      /* [2 rows][key_size]: K, then Q */
    float *keys;    /* [key_size][C]: K' */
    float *overlap; /* [2 rows][C]: K K', then Q K' */
    float *uy;      /* [2 rows][value_size]: K S and Q S, which become U and Y */
} chunk;

static void transpose(float *to, size_t to_stride, const float *from, size_t rows, size_t columns)
{
    for (size_t first = 0; first < rows; first += HEAD_UNIT)
        for (size_t column = 0; column < columns; column++)
            for (size_t row = first; row < min_size(first + HEAD_UNIT, rows); row++)
                to[column * to_stride + row] = from[row * columns + column];
}

static void copy_row(float *to, const float *from, size_t size)
{
    for (size_t i = 0; i < size; i += VF_LANES)
        vf_store(to + i, vf_load(from + i));
}

static void scale_row(float *row, const float *decays, float factor)
{
    for (size_t s = 0; s < C; s += VF_LANES)
        vf_store(row + s, vf_load(row + s) * vf_load(decays + s) * factor);
}

static void multiply_kq(const chunk *c, float *out, const float *right, size_t columns)
{
    multiply_f32(&(product_args){
        .rows = 2 * c->rows,
        .columns = columns,
        .steps = c->key_size,
        .a = c->kq,
        .a_stride = c->key_size,
        .b = right,
        .b_stride = columns,
        .c = out,
        .c_stride = columns,
    });
}

/* out = diag(keep) out + weights U, over the first `steps` rows of U. */
static void add_updates(const chunk *c, float *out, size_t rows, const float *weights, size_t steps,
                        const float *keep, size_t keep_stride)
{
    multiply_f32(&(product_args){
        .rows = rows,
        .columns = c->value_size,
        .steps = steps,
        .a = weights,
        .a_stride = C,
        .b = c->uy,
        .b_stride = c->value_size,
        .c = out,
        .c_stride = c->value_size,
        .keep = keep,
        .keep_stride = keep_stride,
    });
}

static float decayed(float product, float decay)
{
    product *= decay;
    return product < NEGLIGIBLE ? 0 : product;
}

static void run_chunk(const chunk *c, const gander_delta_args *d, size_t first)
{
    const size_t n = c->rows, keys = c->key_size, values = c->value_size;
    for (size_t t = 0; t < n; t++) {
        copy_row(c->kq + t * keys, d->k + (first + t) * d->stride, keys);
        copy_row(c->kq + (n + t) * keys, d->q + (first + t) * d->stride, keys);
    }
    if (n < C)
        memset(c->keys, 0, keys * C * sizeof(float));
    transpose(c->keys, C, c->kq, n, keys);
    multiply_kq(c, c->overlap, c->keys, C);
    multiply_kq(c, c->uy, c->state, values);

    float since_start[C], since_row[C] = {0}; /* P, and row t of D */
    const float one = 1;
    for (size_t t = 0; t < n; t++) {
        float decay = d->decay[first + t], beta = d->beta[first + t], *u = c->uy + t * values;
        since_start[t] = decayed(t ? since_start[t - 1] : 1, decay);
        for (size_t s = 0; s < C; s++)
            since_row[s] = s == t ? 1 : decayed(since_row[s], decay);
        scale_row(c->overlap + t * C, since_row, -beta);
        scale_row(c->overlap + (n + t) * C, since_row, 1);

        const float *v = d->v + (first + t) * d->stride;
        for (size_t i = 0; i < values; i += VF_LANES)
            vf_store(u + i,
                     vf_fma(vf_load(u + i), vf_splat(-since_start[t]), vf_load(v + i)) * beta);
        add_updates(c, u, 1, c->overlap + t * C, t, &one, 0);
    }

    float *y = c->uy + n * values;
    add_updates(c, y, n, c->overlap + n * C, n, since_start, 1);
    for (size_t t = 0; t < n; t++)
        copy_row(d->out + (first + t) * d->out_stride, y + t * values, values);

    for (size_t i = 0; i < keys; i++)
        scale_row(c->keys + i * C, since_row, 1);
    add_updates(c, c->state, keys, c->keys, n, &since_start[n - 1], 0);
}

static void delta_chunkwise(const gander_delta_args *d)
{
    chunk c = {.key_size = d->key_size, .value_size = d->value_size, .state = d->scratch};
    c.kq = c.state + d->key_size * d->value_size;
    c.keys = c.kq + 2 * C * d->key_size;
    c.overlap = c.keys + d->key_size * C;
    c.uy = c.overlap + 2 * C * C;

    /* With values across lanes, no product needs a sum across them. */
    transpose(c.state, d->value_size, d->state, d->value_size, d->key_size);
    for (size_t first = 0; first < d->rows; first += C) {
        c.rows = min_size(C, d->rows - first);
        run_chunk(&c, d, first);
    }
    transpose(d->state, d->key_size, c.state, d->key_size, d->value_size);
}

void PER_ISA(gander_fill_delta)(gander_kernels *kernels)
{
    kernels->delta_recurrent = delta_recurrent;
    kernels->delta_chunkwise = delta_chunkwise;
}
