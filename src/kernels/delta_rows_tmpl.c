/* The gates and norms on either side of the delta rule. */
#include "kernels/delta.h"

static void read_gates(delta_rows *r)
{
    const gander_delta_args *d = r->args;
    const size_t first = r->rows.first, count = r->rows.count;
    read_floats(r->decay, tensor_at(&d->g, first, r->head), d->g.type, d->g.row_stride, count);
    read_floats(r->beta, tensor_at(&d->beta, first, r->head), d->beta.type, d->beta.row_stride,
                count);
    const decay_gate gate = decay_gate_of(d, r->head);
    for (size_t t = 0; t < count; t++)
        r->decay[t] = decay_from(gate, r->decay[t]);
    for (size_t t = 0; d->beta_sigmoid != 0 && t < count; t += VF_LANES)
        vf_store(r->beta + t, vf_gate(vf_splat(d->beta_sigmoid), vf_load(r->beta + t)));
}

static void find_factors(float *factors, const float *x, const delta_rows *r, float scale)
{
    for (size_t t = 0; t < r->rows.count; t++, x += r->keys)
        factors[t] = r->args->l2_norm ? scale / sqrtf(dot(x, x, r->keys) + 1e-6f) : scale;
}

void read_rows(delta_rows *r, gander_range rows)
{
    const gander_delta_args *d = r->args;
    const size_t key_head = key_head_of(d, r->head);
    choose_rows(r, rows);
    for (size_t t = 0; t < rows.count; t++) {
        read_head(r->k + t * r->keys, &d->k, rows.first + t, key_head, d->key_size);
        read_head(r->q + t * r->keys, &d->q, rows.first + t, key_head, d->key_size);
        read_floats(r->v + t * r->values, part_at(r, &d->v, rows.first + t), d->v.type, 1,
                    r->part.count);
    }
    read_gates(r);
    find_factors(r->k_factor, r->k, r, 1);
    find_factors(r->q_factor, r->q, r, query_scale(d));
}

static void norm_and_gate(float *out, const gander_delta_args *d, size_t row, size_t head)
{
    const size_t size = d->value_size;
    if (d->norm_weight) {
        const float factor = inverse_rms(out, size, d->norm_epsilon);
        for (size_t i = 0; i < size; i += VF_LANES)
            vf_store(out + i, vf_load(out + i) * factor * vf_load_n(d->norm_weight + i, size - i));
    }
    if (d->gate.data) {
        float gate[MAX_HEAD_SIZE];
        read_head(gate, &d->gate, row, head, size);
        for (size_t i = 0; i < size; i += VF_LANES)
            vf_store(out + i, vf_load(out + i) * vf_silu(vf_load(gate + i)));
    }
}

void write_rows(const delta_rows *r)
{
    const gander_delta_args *d = r->args;
    for (size_t t = 0, row = r->rows.first; t < r->rows.count; t++, row++) {
        float *out = r->out + t * r->values;
        if (r->part.count == d->value_size)
            norm_and_gate(out, d, row, r->head);
        write_floats(part_at(r, &d->out, row), d->out.type, 1, out, r->part.count);
    }
}

static void finish(const gander_delta_args *d, size_t sequence, size_t head,
                   gander_delta_scratch *scratch)
{
    const gander_range rows = rows_of(&d->batch, sequence);
    for (size_t row = rows.first; row < range_end(rows); row++) {
        if (row + LEAD_ROWS < range_end(rows)) {
            prefetch_head(&d->out, row + LEAD_ROWS, head, d->value_size);
            prefetch_head(&d->gate, row + LEAD_ROWS, head, d->value_size);
        }
        read_head(scratch->v_out, &d->out, row, head, d->value_size);
        norm_and_gate(scratch->v_out, d, row, head);
        write_head(&d->out, row, head, scratch->v_out, d->value_size);
    }
}

void PER_ISA(gander_fill_delta_rows)(gander_kernels *kernels) { kernels->delta_finish = finish; }
