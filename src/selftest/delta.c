/* Checks of the kernels of Gated DeltaNet. */
#include "selftest/harness.h"

void gander_check_conv(harness *h)
{
    const size_t taps = draw(h, 0, 1) ? 4 : draw(h, 2, MAX_TAPS), rows = draw(h, 1, 20);
    const size_t width = HEAD_UNIT * draw(h, 1, 5), past = (taps - 1) * width;
    const size_t first = HEAD_UNIT * draw(h, 0, width / HEAD_UNIT - 1);
    const float *inputs = gander_test_floats(h, past + rows * width, 2); /* the window, then x */
    gander_conv_args args = {
        .x = gander_test_copy(h, inputs + past, rows * width * sizeof(float)),
        .weight = gander_test_floats(h, taps * width, 1),
        .window = gander_test_copy(h, inputs, past * sizeof(float)),
        .rows = rows,
        .stride = width,
        .width = width,
        .taps = taps,
        .channels = {first, width - first},
    };
    h->kernels.conv(&args);
    for (size_t at = 0; at < rows * width; at++) {
        double sum = 0;
        for (size_t j = 0; j < taps; j++)
            sum += (double)args.weight[j * width + at % width] * inputs[at + j * width];
        gander_test_close(h, args.x[at], at % width < first ? inputs[past + at] : silu64(sum),
                          16 * (double)taps * FLOAT_UNIT);
    }
    for (size_t at = 0; at < past; at++)
        gander_test_close(h, args.window[at], inputs[at % width < first ? at : rows * width + at],
                          0);
}

static gander_delta_args draw_delta(harness *h, size_t most_rows)
{
    static const float log_decays[] = {0, -0.05f, -0.05f, -2, -30, -100};
    gander_delta_args d = {.rows = draw(h, 1, most_rows), .key_size = draw_head_size(h)};
    d.out_stride = d.value_size = draw_head_size(h);
    d.stride = 2 * d.key_size + d.value_size;
    float *qkv = gander_test_floats(h, d.rows * d.stride, 1);
    float *decay = gander_test_floats(h, d.rows, 1), *beta = gander_test_floats(h, d.rows, 1);
    float log_decay = log_decays[draw(h, 0, COUNT_OF(log_decays) - 1)];
    bool repeats = !draw(h, 0, 3); /* equal keys make the chunk's triangular system hardest */
    for (size_t t = 0; t < d.rows; t++) {
        float *q = qkv + t * d.stride, *k = q + d.key_size;
        float q_length = (float)sqrt(squares64(q, d.key_size));
        float k_length = (float)sqrt(squares64(k, d.key_size));
        for (size_t i = 0; i < d.key_size; i++) {
            q[i] /= q_length;
            k[i] = repeats && t ? qkv[d.key_size + i] : k[i] / k_length;
        }
        decay[t] = expf(log_decay * fabsf(decay[t]));
        beta[t] = fabsf(beta[t]);
    }
    d.q = qkv;
    d.k = qkv + d.key_size;
    d.v = qkv + 2 * d.key_size;
    d.decay = decay;
    d.beta = beta;
    d.state = gander_test_floats(h, d.value_size * d.key_size, 1);
    d.out = gander_test_floats(h, d.rows * d.value_size, 1);
    d.scratch = gander_test_floats(h, DELTA_SCRATCH, 1e30f);
    return d;
}

/* Each row of the state runs a recurrence of its own. */
static void compare_delta(harness *h, const gander_delta_args *d, const float *initial)
{
    const double tolerance = 8 * FLOAT_UNIT * sqrt((double)(d->key_size * (d->rows + 4)));
    for (size_t v = 0; v < d->value_size; v++) {
        double s[MAX_HEAD_SIZE];
        for (size_t i = 0; i < d->key_size; i++)
            s[i] = initial[v * d->key_size + i];
        for (size_t t = 0; t < d->rows; t++) {
            const float *q = d->q + t * d->stride, *k = d->k + t * d->stride;
            double predicted = 0, out = 0;
            for (size_t i = 0; i < d->key_size; i++)
                predicted += (s[i] *= d->decay[t]) * k[i];
            for (size_t i = 0; i < d->key_size; i++)
                out += (s[i] += d->beta[t] * (d->v[t * d->stride + v] - predicted) * k[i]) * q[i];
            gander_test_close(h, d->out[t * d->out_stride + v], out, tolerance);
        }
        for (size_t i = 0; i < d->key_size; i++)
            gander_test_close(h, d->state[v * d->key_size + i], s[i], tolerance);
    }
}

void gander_check_recurrent(harness *h)
{
    const gander_delta_args d = draw_delta(h, 16);
    const size_t state_bytes = d.value_size * d.key_size * sizeof(float);
    gander_delta_args one = d;
    one.state = gander_test_copy(h, d.state, state_bytes);
    h->kernels.delta_recurrent(&d);
    compare_delta(h, &d, one.state);

    one.out = gander_test_floats(h, d.value_size, 1);
    one.rows = 1;
    for (size_t t = 0; t < d.rows; t++, one.decay++, one.beta++) {
        one.q = d.q + t * d.stride;
        one.k = d.k + t * d.stride;
        one.v = d.v + t * d.stride;
        h->kernels.delta_recurrent(&one);
        gander_test_same(h, one.out, d.out + t * d.out_stride, d.value_size * sizeof(float));
    }
    gander_test_same(h, one.state, d.state, state_bytes);
}

void gander_check_chunkwise(harness *h)
{
    const gander_delta_args d = draw_delta(h, 3 * DELTA_CHUNK + 1);
    const float *initial = gander_test_copy(h, d.state, d.value_size * d.key_size * sizeof(float));
    h->kernels.delta_chunkwise(&d);
    compare_delta(h, &d, initial);
}

void gander_check_norms(harness *h)
{
    const size_t size = draw_head_size(h);
    const float *x = gander_test_floats(h, size, draw(h, 0, 1) ? 10 : 1e-3f);
    const float *gate = gander_test_floats(h, size, 10);
    const gander_norm norm = {gander_test_floats(h, size, 2), 1e-6f};
    float *unit = gander_test_copy(h, x, size * sizeof *x),
          *gated = gander_test_copy(h, x, size * sizeof *x);
    h->kernels.l2_norm(unit, size, 0.5f);
    h->kernels.gated_norm(gated, gate, size, norm);

    const double squares = squares64(x, size), share = FLOAT_UNIT * (16 + sqrt((double)size));
    for (size_t i = 0; i < size; i++) {
        double want = 0.5 * x[i] / sqrt(squares + 1e-6);
        gander_test_close(h, unit[i], want, share * fabs(want));
        want = normed64(x, i, size, squares, norm) * silu64(gate[i]);
        gander_test_close(h, gated[i], want, share * fabs(want));
    }
}
