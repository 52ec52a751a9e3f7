/* Checks of the delta rule. */
#include "ops/runtime.h"
#include "selftest/harness.h"

static size_t state_floats(const gander_delta_args *d)
{
    return d->value_heads * d->value_size * d->key_size;
}

/* Equal keys with beta near 1 make a chunk's triangular system hardest. */
static void draw_rows(harness *h, gander_delta_args *d)
{
    static const double log_decays[] = {0, -0.05, -0.05, -2, -30, -100};
    const size_t rows = d->batch.rows, size = d->key_size;
    const double log_decay = log_decays[draw(h, 0, COUNT_OF(log_decays) - 1)];
    const double range = d->l2_norm ? 3 : 1 / sqrt((double)size);
    const bool repeats = !draw(h, 0, 3), steady = draw(h, 0, 1);
    d->q = gander_test_tensor(h, draw_type(h), rows, d->key_heads, size, range);
    d->k = gander_test_tensor(h, draw_type(h), rows, d->key_heads, size, range);
    d->k.row_stride *= !repeats;
    d->v = gander_test_tensor(h, draw_type(h), rows, d->value_heads, d->value_size, 1);
    d->out = gander_test_tensor(h, draw_type(h), rows, d->value_heads, d->value_size, 0);
    d->g = gander_test_tensor(h, draw_type(h), rows, d->value_heads, 1, 4);
    d->beta = gander_test_tensor(h, draw_type(h), rows, d->value_heads, 1, 4);
    for (size_t row = 0; row < rows; row++) {
        for (size_t head = 0; head < d->value_heads; head++) {
            const double share = fabs(get(&d->beta, row, head, 0)) / 4;
            if (!d->a_log)
                put(&d->g, row, head, 0,
                    steady ? log_decay : log_decay * fabs(get(&d->g, row, head, 0)) / 4);
            if (d->beta_sigmoid == 0)
                put(&d->beta, row, head, 0, repeats ? 1 - share / 100 : share);
        }
    }
}

static gander_delta_args draw_delta(harness *h, gander_delta_form form, size_t edge)
{
    gander_delta_args d = {.batch = gander_test_batch(h, edge), .form = form};
    d.key_size = h->plain && draw(h, 0, 3) ? PLAIN_KEYS : draw_head_size(h);
    d.value_size = draw_head_size(h);
    const size_t most_heads = d.key_size * d.value_size > 2048 ? 1 : 2;
    d.key_heads = draw(h, 1, most_heads);
    d.value_heads = d.key_heads * draw(h, 1, most_heads + 1);
    d.interleaved = draw(h, 0, 1);
    d.keys_first = draw(h, 0, 1);
    d.l2_norm = draw(h, 0, 1);
    d.scale = draw(h, 0, 1) ? 0 : 0.75f;
    if (!draw(h, 0, 2)) {
        d.a_log = gander_test_floats(h, d.value_heads, 3);
        d.dt_bias = draw(h, 0, 3) ? gander_test_floats(h, d.value_heads, 3) : NULL;
        d.beta_sigmoid = draw(h, 0, 3) ? 1 : 1.5f;
    }
    if (!draw(h, 0, 2)) {
        d.norm_weight = gander_test_floats(h, d.value_size, 2);
        d.norm_epsilon = 1e-3f;
    }
    if (!draw(h, 0, 2))
        d.gate = gander_test_tensor(h, draw_type(h), d.batch.rows, d.value_heads, d.value_size, 5);
    draw_rows(h, &d);
    d.states = gander_test_states(h, &d.batch, GANDER_FLOAT32, state_floats(&d));
    return d;
}

/* ---- The float64 recurrence ---- */

static void read_key(double *x, const gander_delta_args *d, const gander_tensor *t, size_t row,
                     size_t head)
{
    const size_t ratio = d->value_heads / d->key_heads;
    double squares = 1e-6;
    for (size_t i = 0; i < d->key_size; i++) {
        x[i] = get(t, row, d->interleaved ? head % d->key_heads : head / ratio, i);
        squares += x[i] * x[i];
    }
    for (size_t i = 0; i < d->key_size && d->l2_norm; i++)
        x[i] /= sqrt(squares);
}

static void step(double *out, double *state, const gander_delta_args *d, size_t row, size_t head)
{
    double q[MAX_HEAD_SIZE], k[MAX_HEAD_SIZE];
    read_key(q, d, &d->q, row, head);
    read_key(k, d, &d->k, row, head);
    double g = get(&d->g, row, head, 0), beta = get(&d->beta, row, head, 0);
    if (d->a_log)
        g = -exp((double)d->a_log[head]) * log1p(exp(g + (d->dt_bias ? d->dt_bias[head] : 0)));
    if (d->beta_sigmoid != 0)
        beta = d->beta_sigmoid / (1 + exp(-beta));
    const double decay = exp(g), scale = d->scale != 0 ? d->scale : 1 / sqrt((double)d->key_size);
    const size_t stride = d->keys_first ? d->value_size : 1;
    for (size_t v = 0; v < d->value_size; v++) {
        double *s = state + (d->keys_first ? v : v * d->key_size), predicted = 0, read = 0;
        for (size_t i = 0; i < d->key_size; i++)
            predicted += (s[i * stride] *= decay) * k[i];
        const double update = beta * (get(&d->v, row, head, v) - predicted);
        for (size_t i = 0; i < d->key_size; i++)
            read += (s[i * stride] += update * k[i]) * q[i];
        out[v] = scale * read;
    }
}

static void compare_output(harness *h, const gander_delta_args *d, const double *out, size_t row,
                           size_t head, double tolerance)
{
    double squares = 0;
    for (size_t v = 0; v < d->value_size; v++)
        squares += out[v] * out[v];
    const double rms = sqrt(squares / (double)d->value_size + d->norm_epsilon);
    for (size_t v = 0; v < d->value_size; v++) {
        double gain = d->norm_weight ? d->norm_weight[v] / rms : 1;
        gain *= d->gate.data ? silu64(get(&d->gate, row, head, v)) : 1;
        const double spread = d->norm_weight ? 1 + fabs(out[v]) / rms : 1; /* the norm errs too */
        gander_test_close(h, get(&d->out, row, head, v), out[v] * gain,
                          tolerance * fabs(gain) * spread +
                              gander_test_rounding(d->out.type, out[v] * gain));
    }
}

static void compare_state(harness *h, const float *got, const double *want, size_t count,
                          double tolerance)
{
    for (size_t i = 0; i < count; i++)
        gander_test_close(h, got[i], want[i], tolerance);
}

static void compare_head(harness *h, const gander_delta_args *d, size_t sequence, size_t head,
                         double *state)
{
    const gander_range rows = rows_of(&d->batch, sequence);
    const size_t cells = d->key_size * d->value_size;
    /* Rounding the operands to bf16 adds errors of that size, whose signs are random. */
    const bool rounds = d->round_to_bf16 && h->kernels.multiplies_bf16;
    const double tolerance = 8 * FLOAT_UNIT * sqrt((double)(d->key_size * (rows.count + 4))) +
                             (rounds ? BF16_UNIT * sqrt((double)rows.count + 4) : 0);
    for (size_t row = rows.first; row < range_end(rows); row++) {
        double out[MAX_HEAD_SIZE];
        step(out, state, d, row, head);
        compare_output(h, d, out, row, head, tolerance);
        for (size_t i = 0; i < d->states.checkpoint_count; i++)
            if ((size_t)d->states.checkpoint_rows[i] == row)
                compare_state(
                    h, (float *)slot_at(&d->states.checkpoints, GANDER_FLOAT32, i) + head * cells,
                    state, cells, tolerance);
    }
    compare_state(h, (float *)slot_at(&d->states.out, GANDER_FLOAT32, sequence) + head * cells,
                  state, cells, tolerance);
}

/* Two slices would spoil each other's heads if they strayed. */
static void run_in_slices(harness *h, gander_delta_args d)
{
    const size_t cut = draw(h, 0, less_or_zero(d.value_heads, 1));
    d.slice = (gander_range){cut, d.value_heads - cut};
    succeeds(h, gander_delta(h->runtime, &d, NULL));
    d.slice = (gander_range){0, cut};
    if (cut)
        succeeds(h, gander_delta(h->runtime, &d, NULL));
}

static void check_form(harness *h, gander_delta_form form)
{
    gander_delta_args d = draw_delta(
        h, form, DELTA_CHUNK / 2 * draw(h, 1, h->gpu && form == GANDER_CHUNKWISE ? 4 : 2));
    d.round_to_bf16 = form == GANDER_CHUNKWISE && (h->gpu || draw(h, 0, 1));
    d.form = h->gpu && d.round_to_bf16 && draw(h, 0, 1) ? GANDER_ANY_FORM : form;
    double *states =
        gander_test_initial(h, &d.states, GANDER_FLOAT32, d.batch.sequences, state_floats(&d));
    run_in_slices(h, d);
    for (size_t i = 0; i < d.batch.sequences * d.value_heads; i++)
        compare_head(h, &d, i / d.value_heads, i % d.value_heads,
                     states + i * d.key_size * d.value_size);
}

void gander_check_recurrent(harness *h) { check_form(h, GANDER_RECURRENT); }
void gander_check_chunkwise(harness *h) { check_form(h, GANDER_CHUNKWISE); }

/* ---- Equal bits ---- */

/* Threads that outnumber the heads take parts of them. */
void gander_check_head_parts(harness *h)
{
    gander_delta_args d = draw_delta(h, GANDER_ANY_FORM, DELTA_CHUNK);
    const size_t floats = state_floats(&d), sequences = d.batch.sequences;
    const size_t outputs = d.batch.rows * d.value_heads * d.value_size;
    d.round_to_bf16 = draw(h, 0, 1);
    d.states =
        (gander_states){.in = {gander_test_floats(h, sequences * floats, 1), sequences, floats}};
    gander_runtime planned = *h->runtime;
    float *results[2];
    for (size_t i = 0; i < COUNT_OF(results); i++) {
        results[i] = gander_test_memory(h, (outputs + sequences * floats) * sizeof(float));
        d.out = gander_dense(results[i], GANDER_FLOAT32, d.value_heads, d.value_size);
        d.states.out = (gander_slots){results[i] + outputs, sequences, floats};
        planned.target.units = i ? draw(h, 2, 64) : 1;
        succeeds(h, gander_delta(&planned, &d, NULL));
    }
    gander_test_same(h, results[0], results[1], (outputs + sequences * floats) * sizeof(float));
}

/* A verify leaves the state alone. Its rows, and a replay to each of them, equal sliced calls of
 * one row. */
void gander_check_rollback(harness *h)
{
    gander_delta_args verify = draw_delta(h, GANDER_ANY_FORM, 5);
    const size_t floats = state_floats(&verify), bytes = floats * sizeof(float);
    const gander_range rows = rows_of(&verify.batch, 0);
    verify.batch.sequences = 1;
    verify.states = (gander_states){.in = {gander_test_floats(h, floats, 1), 1}};
    verify.trace = gander_test_nans(h, verify.batch.rows * verify.value_heads *
                                           trace_floats(&verify) * sizeof(float));

    gander_delta_args single = verify, replay = verify;
    single.trace = NULL;
    single.out = gander_test_tensor(h, verify.out.type, verify.batch.rows, verify.value_heads,
                                    verify.value_size, 0);
    single.states.in.data = gander_test_copy(h, verify.states.in.data, bytes);
    single.states.out = single.states.in;
    replay.states.out = (gander_slots){gander_test_nans(h, bytes), 1};
    succeeds(h, gander_delta(h->runtime, &verify, NULL));

    for (size_t accepted = 0; accepted <= rows.count; accepted++) {
        const int32_t length = (int32_t)accepted, row = (int32_t)(rows.first + accepted);
        replay.batch.lengths = &length;
        succeeds(h, gander_delta_replay(h->runtime, &replay, NULL));
        gander_test_same(h, replay.states.out.data, single.states.out.data, bytes);
        if (accepted == rows.count)
            break;
        const int32_t starts[] = {row, row + 1};
        single.batch.starts = starts;
        run_in_slices(h, single);
        for (size_t head = 0; head < verify.value_heads; head++)
            gander_test_same(h, tensor_at(&single.out, (size_t)row, head),
                             tensor_at(&verify.out, (size_t)row, head),
                             verify.value_size * dtype_bytes(verify.out.type));
    }
}
