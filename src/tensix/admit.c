#include "tensix/admit.h"

#include "kernels/scalars.h"
#include "ops/check.h"
#include "plan/cpu.h"
#include "tensix/layouts.h"

tensix_descriptor gander_tensix_describe_conv(const gander_conv_args *a, bool chunked)
{
    const gander_range slice = slice_or_all(a->slice, a->channels);
    return (tensix_descriptor){
        .phase = chunked ? CONV_CHUNKS : CONV_ROWS,
        .flags = a->linear ? LINEAR : 0,
        .rows = 1,
        .image = IMAGE_WORD,
        .taps = (uint16_t)a->taps,
        .total = (uint32_t)a->channels,
        .first = (uint32_t)slice.first,
        .count = (uint32_t)slice.count,
    };
}

tensix_descriptor gander_tensix_describe_delta(const gander_delta_args *a, bool chunked)
{
    const gander_range slice = slice_or_all(a->slice, a->value_heads);
    return (tensix_descriptor){
        .phase = chunked ? DELTA_CHUNKS : DELTA_ROWS,
        .flags = (uint8_t)((a->interleaved ? INTERLEAVED : 0) | (a->l2_norm ? L2_NORM : 0)),
        .rows = 1,
        .image = IMAGE_WORD,
        .key_size = (uint16_t)a->key_size,
        .value_size = (uint16_t)a->value_size,
        .key_heads = (uint16_t)a->key_heads,
        .total = (uint32_t)a->value_heads,
        .first = (uint32_t)slice.first,
        .count = (uint32_t)slice.count,
        .scale = float_to_bits(query_scale(a)),
        .epsilon = float_to_bits(a->norm_epsilon * (float)a->value_size),
    };
}

bool gander_tensix_chunks(const gander_delta_args *delta, size_t rows)
{
    return gander_plan_delta(delta ? delta : &(gander_delta_args){0}, rows) == GANDER_CHUNKWISE;
}

#define SUPPORT(condition, what)                                                               \
    do {                                                                                       \
        if (!(condition))                                                                      \
            return gander_fail(error, GANDER_UNSUPPORTED, "the Tensix back end has no " what); \
    } while (0)

static gander_status check_states(const gander_tensix *card, const char *name,
                                  const gander_states *states, size_t sequences, size_t bytes,
                                  gander_error *error)
{
    for (size_t set = 0; set < SLOT_SETS; set++) {
        const used_slots used = slots_of(states, sequences, set);
        for (size_t i = 0; i < used.count; i++)
            TRY(gander_tensix_check_memory(card, name, slot_at(used.slots, GANDER_FLOAT32, i),
                                           bytes, error));
    }
    return GANDER_OK;
}

static gander_status check_weights(const gander_tensix *card, const char *name,
                                   const gander_tensor *t, size_t rows, size_t channels,
                                   gander_error *error)
{
    if (!is_on_card(card, t->data))
        return GANDER_OK;
    REQUIRE(t->type == GANDER_FLOAT32 && t->head_stride == 1 &&
                (rows == 1 || t->row_stride == channels),
            "%s must be dense fp32 to be on the card", name);
    return gander_tensix_check_memory(card, name, t->data, rows * channels * sizeof(float), error);
}

static gander_status admit_conv(const gander_tensix *card, const gander_conv_args *a,
                                gander_error *error)
{
    TRY(gander_validate_conv(a, error));
    SUPPORT(a->window_type == GANDER_FLOAT32, "window_type but fp32");
    SUPPORT(window_rows_of(a) == a->taps - 1, "window_rows but taps - 1");
    SUPPORT(!a->channels_first, "channels_first");
    REQUIRE(!is_on_card(card, a->x.data) && !is_on_card(card, a->out.data),
            "x and out must be on the host");
    return GANDER_OK;
}

static gander_status admit_delta(const gander_tensix *card, const gander_delta_args *a,
                                 gander_error *error)
{
    TRY(gander_validate_delta(a, false, error));
    SUPPORT(!a->trace, "trace; roll back with states.checkpoints");
    const void *const tensors[] = {a->q.data,  a->k.data,     a->v.data,    a->out.data,
                                   a->g.data,  a->beta.data,  a->gate.data, a->a_log,
                                   a->dt_bias, a->norm_weight};
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        REQUIRE(!is_on_card(card, tensors[i]), "only the rule's states may be on the card");
    return GANDER_OK;
}

static bool is_part_of(const gander_tensor *part, const gander_tensor *whole, size_t column,
                       size_t size)
{
    return part->data == element_at(whole->data, whole->type, column) &&
           part->type == whole->type && part->row_stride == whole->row_stride &&
           part->head_stride == size;
}

static gander_status check_joined(const gander_conv_args *c, const gander_delta_args *d,
                                  gander_error *error)
{
    const size_t keys = d->key_heads * d->key_size;
    REQUIRE(c->out.data && c->out.head_stride == 1 &&
                c->channels == 2 * keys + d->value_heads * d->value_size &&
                is_part_of(&d->q, &c->out, 0, d->key_size) &&
                is_part_of(&d->k, &c->out, keys, d->key_size) &&
                is_part_of(&d->v, &c->out, 2 * keys, d->value_size),
            "the conv's out must be the rule's q | k | v");
    REQUIRE(!c->slice.count, "a conv before the rule may have no slice");
    bool same = c->batch.sequences == d->batch.sequences;
    for (size_t s = 0; same && s < c->batch.sequences; s++)
        same = rows_of(&c->batch, s).first == rows_of(&d->batch, s).first &&
               rows_of(&c->batch, s).count == rows_of(&d->batch, s).count;
    REQUIRE(same, "the conv and the rule must have the same batch");
    return GANDER_OK;
}

static gander_status check_longest_run(const gander_tensix *card, tensix_descriptor d, size_t rows,
                                       gander_error *error)
{
    d.rows = (uint16_t)min_size(max_size(rows, 1), MAX_STEPS * height_of(&d));
    return gander_tensix_check(card, &d, error);
}

gander_status gander_tensix_admit_shape(const gander_tensix *card, const gander_conv_args *conv,
                                        const gander_delta_args *delta, size_t rows,
                                        gander_error *error)
{
    const bool chunked = gander_tensix_chunks(delta, rows);
    if (delta)
        TRY(check_longest_run(card, gander_tensix_describe_delta(delta, chunked), rows, error));
    return conv ? check_longest_run(card, gander_tensix_describe_conv(conv, chunked), rows, error)
                : GANDER_OK;
}

gander_status gander_tensix_admit(const gander_tensix *card, const gander_conv_args *conv,
                                  const gander_delta_args *delta, gander_error *error)
{
    REQUIRE(conv || delta, "conv or delta must be set");
    if (conv)
        TRY(admit_conv(card, conv, error));
    if (delta)
        TRY(admit_delta(card, delta, error));
    if (conv && delta)
        TRY(check_joined(conv, delta, error));

    const gander_ragged *batch = conv ? &conv->batch : &delta->batch;
    for (size_t s = 0; s < batch->sequences; s++)
        TRY(gander_tensix_admit_shape(card, conv, delta, rows_of(batch, s).count, error));
    if (delta)
        TRY(check_states(card, "states", &delta->states, batch->sequences,
                         state_floats(delta) * sizeof(float), error));
    if (!conv)
        return GANDER_OK;
    TRY(check_weights(card, "weight", &conv->weight, conv->taps, conv->channels, error));
    TRY(check_weights(card, "bias", &conv->bias, 1, conv->channels, error));
    return check_states(card, "windows", &conv->windows, batch->sequences, window_bytes(conv),
                        error);
}
