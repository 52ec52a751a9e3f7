/* Validates the calls of Gated DeltaNet. */
#include <math.h>

#include "ops/buffers.h"
#include "ops/check.h"

/* ---- States ---- */

typedef struct {
    const char *name;
    const gander_slots *slots;
    size_t count; /* 0 when unset */
    bool written;
} slot_set;

typedef struct {
    const char *names[5]; /* in, out, checkpoints, checkpoint_rows and checkpoint_count */
    gander_dtype type;
    size_t elements; /* of one state */
} state_kind;

#define STATE_NAMES(field)                                                         \
    {                                                                              \
        field ".in", field ".out", field ".checkpoints", field ".checkpoint_rows", \
            field ".checkpoint_count"                                              \
    }

static bool is_chosen(const slot_set *set) { return set->slots->indices || set->slots->each; }

static buffer slot_buffer(const slot_set *set, size_t index, const state_kind *kind)
{
    const uintptr_t start = (uintptr_t)slot_at(set->slots, kind->type, index);
    return (buffer){set->name, set->written, start,
                    start + kind->elements * dtype_bytes(kind->type)};
}

/* Also checks the slots against the call's other buffers. */
static gander_status check_slots(const slot_set *set, const state_kind *kind,
                                 const buffer_list *others, gander_error *error)
{
    const gander_slots *s = set->slots;
    const char *name = set->name;
    REQUIRE(!is_chosen(set) || set->count <= GANDER_MAX_CHOSEN_SLOTS,
            "%s chooses %zu slots; the limit is %d", name, set->count, GANDER_MAX_CHOSEN_SLOTS);
    if (!s->each) {
        REQUIRE(s->count >= (s->indices ? 1 : set->count),
                "%s.count is %zu, too few for %zu states", name, s->count, set->count);
        REQUIRE(s->count == 1 || s->stride >= kind->elements,
                "%s.stride is %zu, but a state has %zu elements", name, s->stride, kind->elements);
        buffer_list pool;
        pool.count = 0;
        TRY(gander_add_buffer(&pool, name, BUFFER_READ, s->data, kind->type,
                              (axis[MAX_AXES]){{1, 1}, {kind->elements, 1}, {s->count, s->stride}},
                              error));
    }
    for (size_t i = 0; i < set->count; i++) {
        if (s->each)
            REQUIRE(s->each[i] && (uintptr_t)s->each[i] % dtype_bytes(kind->type) == 0,
                    "%s.each[%zu] is not set, or not aligned", name, i);
        else if (s->indices)
            REQUIRE((size_t)s->indices[i] < s->count,
                    "%s.indices[%zu] is %d, outside the %zu slots", name, i, s->indices[i],
                    s->count);
        const buffer slot = slot_buffer(set, i, kind);
        for (const buffer *b = others->items; b < others->items + others->count; b++)
            REQUIRE(!(slot.written || b->written) || !gander_buffers_overlap(&slot, b),
                    "%s overlaps %s", name, b->name);
    }
    return GANDER_OK;
}

/* The slots of `b` that may touch `slot`: any, if they are chosen, and else the few beside it. */
static gander_range slots_near(const slot_set *b, const buffer *slot, const state_kind *kind)
{
    const size_t stride = b->slots->stride * dtype_bytes(kind->type);
    if (is_chosen(b) || b->count < 2)
        return (gander_range){0, b->count};
    const size_t first = less_or_zero(slot->start, (uintptr_t)b->slots->data) / stride;
    return overlap_of((gander_range){first, 2}, (gander_range){0, b->count});
}

/* `a` is written. With `in_place`, slots of the same index may be the very same memory. */
static gander_status check_apart(const slot_set *a, const slot_set *b, bool in_place,
                                 const state_kind *kind, gander_error *error)
{
    for (size_t i = 0; i < a->count; i++) {
        const buffer mine = slot_buffer(a, i, kind);
        const gander_range near = slots_near(b, &mine, kind);
        for (size_t j = near.first; j < range_end(near); j++) {
            const buffer other = slot_buffer(b, j, kind);
            REQUIRE(other.end <= mine.start || mine.end <= other.start ||
                        (in_place && i == j && mine.start == other.start),
                    "%s[%zu] overlaps %s[%zu]", a->name, i, b->name, j);
        }
    }
    return GANDER_OK;
}

static gander_status check_checkpoints(const gander_states *states, const gander_ragged *batch,
                                       const state_kind *kind, gander_error *error)
{
    for (size_t i = 0, s = 0; i < states->checkpoint_count; i++) {
        const size_t row = checkpoint_row(states, i);
        while (s < batch->sequences && row >= range_end(rows_of(batch, s)))
            s++;
        REQUIRE(s < batch->sequences && row >= rows_of(batch, s).first &&
                    (!i || row > checkpoint_row(states, i - 1)),
                "%s[%zu] is %d; they must rise, and be rows of the batch", kind->names[3], i,
                (int)row);
    }
    return GANDER_OK;
}

/* Comes last, since it checks the states against every other buffer. */
static gander_status check_states(buffer_list *list, const gander_states *states,
                                  const gander_ragged *batch, const state_kind *kind,
                                  gander_error *error)
{
    const size_t checkpoints = states->checkpoint_count;
    REQUIRE_WITHIN(kind->names[4], checkpoints, 0, batch->rows);
    slot_set sets[SLOT_SETS];
    for (size_t i = 0; i < SLOT_SETS; i++) {
        const used_slots used = slots_of(states, batch->sequences, i);
        sets[i] = (slot_set){kind->names[i], used.slots, used.count, i != SLOTS_IN};
        TRY(add_words(list, sets[i].name, used.slots->indices, used.count, error));
    }
    REQUIRE(sets[SLOTS_CHECKPOINTS].count == checkpoints, "%s is not set",
            sets[SLOTS_CHECKPOINTS].name);
    TRY(add_words(list, kind->names[3], states->checkpoint_rows, checkpoints, error));
    TRY(check_checkpoints(states, batch, kind, error));
    TRY(gander_check_overlaps(list, error));
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        if (sets[i].count)
            TRY(check_slots(&sets[i], kind, list, error));
        for (size_t j = 0; sets[i].written && j <= i; j++)
            TRY(check_apart(&sets[i], &sets[j], i == j || i == SLOTS_OUT, kind, error));
    }
    return GANDER_OK;
}

static gander_status check_slice(gander_range slice, size_t all, const char *what,
                                 gander_error *error)
{
    REQUIRE(slice.count ? slice.count <= all && slice.first <= all - slice.count : !slice.first,
            "slice is %zu %s from number %zu, but there are %zu", slice.count, what, slice.first,
            all);
    return GANDER_OK;
}

/* ---- The calls ---- */

gander_status gander_validate_conv(const gander_conv_args *a, gander_error *error)
{
    buffer_list list;
    list.count = 0;
    TRY(gander_add_batch(&list, &a->batch, error));
    REQUIRE_WITHIN("channels", a->channels, 1, INT32_MAX);
    REQUIRE_WITHIN("taps", a->taps, 2, GANDER_MAX_TAPS);
    REQUIRE_WITHIN("window_rows", window_rows_of(a), a->taps - 1, GANDER_MAX_WINDOW_ROWS);
    REQUIRE((size_t)a->window_type < GANDER_DTYPE_COUNT, "window_type is not a gander_dtype");
    TRY(check_slice(a->slice, a->channels, "channels", error));

    const size_t rows = a->batch.rows, width = a->channels;
    const bool in_place = a->out.data == a->x.data && a->out.type == a->x.type &&
                          a->out.row_stride == a->x.row_stride &&
                          a->out.head_stride == a->x.head_stride;
    TRY(add_tensor(&list, "x", in_place ? BUFFER_WRITTEN : BUFFER_READ, &a->x, rows, width, 1,
                   error));
    if (!in_place)
        TRY(add_tensor(&list, "out", BUFFER_WRITTEN | BUFFER_OPTIONAL, &a->out, rows, width, 1,
                       error));
    TRY(add_tensor(&list, "weight", BUFFER_READ, &a->weight, a->taps, width, 1, error));
    TRY(add_tensor(&list, "bias", BUFFER_OPTIONAL, &a->bias, 1, width, 1, error));
    const state_kind kind = {STATE_NAMES("windows"), a->window_type, window_rows_of(a) * width};
    return check_states(&list, &a->windows, &a->batch, &kind, error);
}

static gander_status add_delta_tensors(buffer_list *list, const gander_delta_args *d,
                                       gander_error *error)
{
    const size_t rows = d->batch.rows, heads = d->value_heads, size = d->value_size;
    TRY(add_tensor(list, "q", BUFFER_READ, &d->q, rows, d->key_heads, d->key_size, error));
    TRY(add_tensor(list, "k", BUFFER_READ, &d->k, rows, d->key_heads, d->key_size, error));
    TRY(add_tensor(list, "v", BUFFER_READ, &d->v, rows, heads, size, error));
    TRY(add_tensor(list, "out", BUFFER_WRITTEN, &d->out, rows, heads, size, error));
    TRY(add_tensor(list, "g", BUFFER_READ, &d->g, rows, heads, 1, error));
    TRY(add_tensor(list, "beta", BUFFER_READ, &d->beta, rows, heads, 1, error));
    TRY(add_tensor(list, "gate", BUFFER_OPTIONAL, &d->gate, rows, heads, size, error));
    TRY(add_words(list, "a_log", d->a_log, heads, error));
    TRY(add_words(list, "dt_bias", d->dt_bias, heads, error));
    return add_words(list, "norm_weight", d->norm_weight, size, error);
}

gander_status gander_validate_delta(const gander_delta_args *d, bool replays, gander_error *error)
{
    buffer_list list;
    list.count = 0;
    TRY(gander_add_batch(&list, &d->batch, error));
    REQUIRE_WITHIN("key_heads", d->key_heads, 1, GANDER_MAX_HEADS);
    REQUIRE_WITHIN("value_heads", d->value_heads, 1, GANDER_MAX_HEADS);
    REQUIRE(d->value_heads % d->key_heads == 0,
            "value_heads (%zu) must be a multiple of key_heads (%zu)", d->value_heads,
            d->key_heads);
    REQUIRE_WITHIN("key_size", d->key_size, 1, GANDER_MAX_HEAD_SIZE);
    REQUIRE_WITHIN("value_size", d->value_size, 1, GANDER_MAX_HEAD_SIZE);
    TRY(check_slice(d->slice, d->value_heads, "value heads", error));
    REQUIRE((size_t)d->form <= GANDER_CHUNKWISE, "form is not a gander_delta_form");
    REQUIRE(!d->trace || d->form != GANDER_CHUNKWISE, "trace needs the recurrent form");
    REQUIRE(d->a_log || !d->dt_bias, "dt_bias needs a_log");
    REQUIRE(isfinite(d->scale), "scale is not finite");
    REQUIRE(isfinite(d->beta_sigmoid), "beta_sigmoid is not finite");
    REQUIRE(d->norm_epsilon >= 0, "norm_epsilon must not be negative");

    const gander_tensor trace =
        gander_dense(d->trace, GANDER_FLOAT32, d->value_heads, trace_floats(d));
    TRY(add_tensor(&list, "trace", replays ? BUFFER_READ : BUFFER_WRITTEN | BUFFER_OPTIONAL, &trace,
                   d->batch.rows, d->value_heads, trace_floats(d), error));
    if (!replays)
        TRY(add_delta_tensors(&list, d, error));
    const state_kind kind = {STATE_NAMES("states"), GANDER_FLOAT32,
                             d->value_heads * d->value_size * d->key_size};
    return check_states(&list, &d->states, &d->batch, &kind, error);
}
