/* What the forms of the delta rule share: a few rows of one value head, as floats. */
#pragma once

#include "kernels/convert.h"
#include "kernels/fill.h"

/* Of whole vectors. */
static inline float dot(const float *a, const float *b, size_t size)
{
    vf sum = vf_splat(0);
    for (size_t i = 0; i < size; i += VF_LANES)
        sum = vf_fma(vf_load(a + i), vf_load(b + i), sum);
    return vf_sum(sum);
}

typedef struct {
    const gander_delta_args *args;
    size_t sequence, head;
    gander_range part;   /* of the head's values */
    size_t keys, values; /* the sizes, padded with zeroes to whole HEAD_UNITs */
    gander_range rows;   /* at most DELTA_CHUNK */
    float *k, *q;        /* [rows][keys], one after the other */
    float *v, *out;      /* [rows][values], likewise */
    float decay[DELTA_CHUNK], beta[DELTA_CHUNK];
    float k_factor[DELTA_CHUNK], q_factor[DELTA_CHUNK]; /* the norms and scale, yet to be applied */
    gander_delta_scratch *scratch;
} delta_rows;

static inline delta_rows delta_rows_of(const gander_delta_args *d, size_t sequence, size_t head,
                                       gander_range part, gander_delta_scratch *scratch)
{
    return (delta_rows){d,
                        sequence,
                        head,
                        part,
                        round_up(d->key_size, HEAD_UNIT),
                        round_up(part.count, HEAD_UNIT),
                        .scratch = scratch};
}

static inline void *part_at(const delta_rows *r, const gander_tensor *t, size_t row)
{
    return element_at(tensor_at(t, row, r->head), t->type, r->part.first);
}

/* NULL when the slots are unset. */
static inline float *head_state(const delta_rows *r, const gander_slots *slots, size_t index)
{
    float *slot = slot_at(slots, GANDER_FLOAT32, index);
    return slot ? slot + r->head * r->args->key_size * r->args->value_size : NULL;
}

static inline void choose_rows(delta_rows *r, gander_range rows)
{
    r->rows = rows;
    r->k = r->scratch->kq;
    r->q = r->k + rows.count * r->keys;
    r->v = r->scratch->v_out;
    r->out = r->v + rows.count * r->values;
}

#define read_rows PER_ISA(gander_delta_read_rows)
#define write_rows PER_ISA(gander_delta_write_rows)
/* Chooses these rows, and works out their gates and norms. */
void read_rows(delta_rows *r, gander_range rows);
/* Through the output norm and gate, if the part is the whole head. */
void write_rows(const delta_rows *r);
