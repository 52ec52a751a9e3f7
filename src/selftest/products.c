/* Checks of packing and of the products with weights. */
#include "selftest/harness.h"

static gander_format draw_format(harness *h, gander_type type, size_t inputs)
{
    return gander_format_of(type, inputs, draw(h, 0, 3) ? MAX_SCALE_WIDTH : ROTATION_BLOCK);
}

static gander_matrix pack_matrix(harness *h, gander_format format, size_t outputs,
                                 const float *weights)
{
    gander_matrix m = {format, outputs, NULL};
    m.panels = gander_test_memory(h, matrix_bytes(&m));
    for (size_t n = 0; n < outputs; n++)
        h->kernels.pack_weights(&m, n, weights + n * format.inputs);
    return m;
}

uint8_t *gander_test_pack_rows(harness *h, const gander_format *f, size_t rows, const float *x,
                               gander_norm norm)
{
    uint8_t *packed = gander_test_memory(h, rows * h->kernels.row_bytes(f));
    for (size_t r = 0; r < rows; r++)
        h->kernels.pack_row(packed + r * h->kernels.row_bytes(f), f, x + r * f->inputs, norm,
                            GANDER_LINEAR);
    return packed;
}

float *gander_test_multiply(harness *h, const gander_matrix *m, const uint8_t *packed, size_t rows,
                            gander_epilogue epilogue, const float *before)
{
    size_t stride = matrix_panels(m) * PANEL_COLUMNS, bytes = rows * stride * sizeof(float);
    float *out = before ? gander_test_copy(h, before, bytes) : gander_test_memory(h, bytes);
    uint8_t *room = m->format.type > GANDER_TYPE_BF16
                        ? gander_test_nans(h, matmul_room_bytes(m->format.inputs))
                        : NULL;
    h->kernels.matmul(
        &(gander_matmul_args){m, {0, matrix_panels(m)}, packed, rows, epilogue, out, stride, room});
    return out;
}

/* Rounding moves a vector by a share of its length: at most 2^-8 in bf16, and in q8 about 1/100,
 * since rotated values fill a quarter of the range or more. */
static double rounding_share(gander_type type)
{
    return type == GANDER_TYPE_BF16 ? BF16_UNIT : 0.0125;
}

static gander_type draw_coded_type(harness *h)
{
    return (gander_type)draw(h, GANDER_TYPE_Q5, GANDER_TYPE_Q3);
}

/* What a matrix holds, as [outputs][inputs]. */
static float *unpack_matrix(harness *h, const gander_matrix *m)
{
    const gander_format *f = &m->format;
    float *weights = gander_test_memory(h, (m->outputs * f->inputs + f->depth) * sizeof(float));
    for (size_t n = 0; n < m->outputs; n++) {
        h->kernels.unpack_weights(weights + n * f->inputs, m, n, GANDER_STORE);
        for (size_t i = 0; f->gains && i < f->inputs; i++)
            weights[n * f->inputs + i] *= f->gains[i];
    }
    return weights;
}

static void check_same_on_scalar(harness *h, const gander_matrix *m, const float *weights)
{
    gander_kernels own = h->kernels;
    gander_kernels_init(&h->kernels, GANDER_ISA_SCALAR);
    gander_test_same(h, m->panels, pack_matrix(h, m->format, m->outputs, weights).panels,
                     matrix_bytes(m));
    h->kernels = own;
}

void gander_check_weights(harness *h)
{
    gander_format format = draw_format(h, (gander_type)draw(h, 0, 1), draw(h, 1, 700));
    size_t outputs = draw(h, 1, 70);
    float *weights = gander_test_floats(h, outputs * format.inputs, 1);
    weights[draw(h, 0, format.inputs - 1)] *= 100;
    gander_matrix m = pack_matrix(h, format, outputs, weights);

    /* In q8 the padding is rounded too, and adds its own error. */
    const double padding = format.rotated ? (double)format.depth / (double)format.inputs : 1;
    float *row = gander_test_floats(h, format.depth, 1);
    for (size_t n = 0; n < outputs; n++) {
        const float *want = weights + n * format.inputs;
        h->kernels.unpack_weights(row, &m, n, GANDER_STORE);
        for (size_t i = 0; i < format.inputs; i++)
            row[i] -= want[i];
        gander_test_close(h, sqrt(squares64(row, format.depth)), 0,
                          rounding_share(format.type) *
                              sqrt(padding * squares64(want, format.inputs)));
    }

    check_same_on_scalar(h, &m, weights);
}

/* Over a matrix, the squared error is within a tenth of the least that so many levels can give a
 * normal distribution (Max, 1960). Each row's is at right angles to it, up to its scales' rounding.
 */
void gander_check_codes(harness *h)
{
    static const double least[] = {
        [GANDER_TYPE_Q5] = 0.002505, [GANDER_TYPE_Q4] = 0.009501, [GANDER_TYPE_Q3] = 0.03455};
    const gander_type type = draw_coded_type(h);
    const size_t k = draw(h, 4, 11) * ROTATION_BLOCK, outputs = draw(h, 120, 150);
    float *weights = gander_test_floats(h, outputs * k, draw(h, 0, 1) ? 1 : 1e25f);
    memset(weights, 0, k * sizeof(float));
    const gander_matrix m = pack_matrix(h, draw_format(h, type, k), outputs, weights);
    float *errors = unpack_matrix(h, &m);
    for (size_t n = 0; n < outputs; n++) {
        double along = 0;
        for (size_t i = n * k; i < (n + 1) * k; i++)
            along += (double)(errors[i] -= weights[i]) * weights[i];
        gander_test_close(h, along, 0, BF16_UNIT * squares64(weights + n * k, k));
    }
    const double distortion = least[type] / (1 - least[type]);
    gander_test_close(h, squares64(errors, outputs * k) / squares64(weights, outputs * k), 0,
                      1.1 * distortion);

    float *sum = gander_test_copy(h, weights + k, k * sizeof(float));
    h->kernels.unpack_weights(sum, &m, 1, GANDER_ADD);
    for (size_t i = 0; i < k; i++)
        gander_test_close(h, sum[i], 2.0 * weights[k + i] + errors[k + i],
                          4 * FLOAT_UNIT * (fabsf(weights[k + i]) + fabsf(errors[k + i])));
    check_same_on_scalar(h, &m, weights);
}

void gander_test_epilogues(harness *h, const gander_matrix *m, const uint8_t *packed, size_t rows,
                           const float *plain)
{
    const size_t stride = matrix_panels(m) * PANEL_COLUMNS, half = PANEL_COLUMNS / 2;
    const float *before = gander_test_floats(h, rows * stride, 1);
    const float *added = gander_test_multiply(h, m, packed, rows, GANDER_ADD, before);
    const float *gated = gander_test_multiply(h, m, packed, rows, GANDER_SWIGLU, NULL);
    for (size_t r = 0; r < rows; r++) {
        for (size_t n = 0, at = r * stride; n < stride; n++, at++)
            gander_test_close(h, added[at], before[at] + plain[at], 0);
        for (size_t n = 0; n < stride / 2; n++) {
            const float *pair = plain + r * stride + n / half * PANEL_COLUMNS + n % half;
            double want = silu64(pair[0]) * pair[half];
            gander_test_close(h, gated[r * stride + n], want, 16 * FLOAT_UNIT * fabs(want) + 1e-30);
        }
    }
}

static void check_product(harness *h, gander_type type)
{
    gander_format format = draw_format(h, type, draw(h, 64, 1100));
    if (type != GANDER_TYPE_BF16 && draw(h, 0, 1)) {
        float *gains = gander_test_floats(h, format.depth, 0.25f);
        for (size_t i = 0; i < format.depth; i++)
            gains[i] += 2;
        format.gains = gains;
    }
    const size_t k = format.inputs, outputs = draw(h, 1, 130);
    const size_t rows = draw(h, 1, draw(h, 0, 3) ? 14 : 110);
    const float *weights = gander_test_floats(h, outputs * k, 1),
                *x = gander_test_floats(h, rows * k, 2);
    gander_norm norm = {draw(h, 0, 1) ? gander_test_floats(h, k, 1) : NULL, 0.25f};
    gander_matrix m = pack_matrix(h, format, outputs, weights);
    if (type_is_coded(type)) /* their own rounding would hide any fault */
        weights = unpack_matrix(h, &m);
    const uint8_t *packed = gander_test_pack_rows(h, &format, rows, x, norm);
    const float *got = gander_test_multiply(h, &m, packed, rows, GANDER_STORE, NULL);

    const size_t stride = matrix_panels(&m) * PANEL_COLUMNS;
    double *input = gander_test_memory(h, k * sizeof *input);
    for (size_t r = 0; r < rows; r++) {
        double squares = squares64(x + r * k, k), length = 0;
        for (size_t i = 0; i < k; i++) {
            input[i] = normed64(x + r * k, i, k, squares, norm);
            length += input[i] * input[i];
        }
        for (size_t n = 0; n < stride; n++) {
            double want = 0;
            for (size_t i = 0; i < k && n < outputs; i++)
                want += input[i] * weights[n * k + i];
            /* Rounding errors are independent, and the weights' variance is a third. */
            double deviation = rounding_share(type) * sqrt(length / 3);
            gander_test_close(h, got[r * stride + n], want, n < outputs ? 7 * deviation : 0);
        }
    }

    size_t row = draw(h, 0, rows - 1);
    const float *alone = gander_test_multiply(h, &m, packed + row * h->kernels.row_bytes(&format),
                                              1, GANDER_STORE, NULL);
    gander_test_same(h, alone, got + row * stride, stride * sizeof(float));
    gander_test_epilogues(h, &m, packed, rows, got);

    float *spoiled = gander_test_copy(h, x, k * sizeof(float));
    spoiled[draw(h, 0, k - 1)] = draw(h, 0, 1) ? NAN : INFINITY;
    packed = gander_test_pack_rows(h, &format, 1, spoiled, norm);
    gander_test_close(h, isfinite(*gander_test_multiply(h, &m, packed, 1, GANDER_STORE, NULL)), 0,
                      0);
}

/* Through a bf16 identity matrix with a bias, which shows each packed value. */
void gander_check_fusions(harness *h)
{
    const size_t k = draw(h, 2, 150);
    const gander_activation activation = (gander_activation)draw(h, GANDER_LINEAR, GANDER_GELU_ERF);
    const gander_norm norm = {gander_test_floats(h, k, 4), 1e-6f, gander_test_floats(h, k, 2)};
    float *x = gander_test_floats(h, k, 1),
          *identity = gander_test_memory(h, k * k * sizeof(float));
    double mean = 0, variance = 0;
    for (size_t i = 0; i < k; i++) {
        identity[i * k + i] = 1;
        mean += (x[i] += i % 2 ? 5.0f : 2.0f) / (double)k;
    }
    for (size_t i = 0; i < k; i++)
        variance += (x[i] - mean) * (x[i] - mean) / (double)k;

    gander_matrix m =
        pack_matrix(h, gander_format_of(GANDER_TYPE_BF16, k, ROTATION_BLOCK), k, identity);
    m.bias = gander_test_floats(h, round_up(k, PANEL_COLUMNS), 1);
    uint8_t *packed = gander_test_memory(h, h->kernels.row_bytes(&m.format));
    memset(packed, 0xff, h->kernels.row_bytes(&m.format)); /* NaN, unless the writer pads */
    h->kernels.pack_row(packed, &m.format, x, norm, activation);
    const float *got = gander_test_multiply(h, &m, packed, 1, GANDER_STORE, NULL);
    float *normed = gander_test_floats(h, k, 1);
    h->kernels.layer_norm(normed, x, k, norm);

    const double slack = 512 * FLOAT_UNIT, share = h->kernels.multiplies_bf16 ? BF16_UNIT : 0;
    for (size_t i = 0; i < k; i++) {
        double y = (x[i] - mean) / sqrt(variance + norm.epsilon) * norm.weight[i] + norm.bias[i];
        gander_test_close(h, normed[i], y, slack);
        y = activated64(y, activation);
        gander_test_close(h, got[i], y + m.bias[i], slack + share * fabs(y));
    }
}

void gander_check_q8(harness *h) { check_product(h, GANDER_TYPE_Q8); }
void gander_check_coded_product(harness *h) { check_product(h, draw_coded_type(h)); }
void gander_check_bf16(harness *h) { check_product(h, GANDER_TYPE_BF16); }

/* Unrotated rows of equal magnitudes, against themselves and their negatives, drive every partial
 * sum to its bound. An overflow would miss by far more than rounding does. */
void gander_check_q8_extremes(harness *h)
{
    enum { ROWS = 8, K = MAX_SCALE_WIDTH };
    gander_format format = gander_format_of(GANDER_TYPE_Q8, K, K);
    format.rotated = false;
    float *x = gander_test_memory(h, sizeof(float[ROWS][K]));
    for (size_t r = 0; r < ROWS; r += 2) {
        size_t period = (size_t)1 << draw(h, 1, 6), filled = draw(h, 1, period),
               flips = draw(h, 0, 3);
        for (size_t i = 0; i < K; i++) {
            x[r * K + i] = i % period >= filled ? 0.0f : i & flips ? -1.0f : 1.0f;
            x[(r + 1) * K + i] = -x[r * K + i];
        }
    }
    gander_matrix m = pack_matrix(h, format, ROWS, x);
    const uint8_t *packed = gander_test_pack_rows(h, &format, ROWS, x, (gander_norm){0});
    const float *got = gander_test_multiply(h, &m, packed, ROWS, GANDER_STORE, NULL);
    for (size_t r = 0; r < ROWS; r++) {
        for (size_t n = 0; n < ROWS; n++) {
            double want = 0;
            for (size_t i = 0; i < K; i++)
                want += x[r * K + i] * x[n * K + i];
            /* Each side's codes are 32 or more, so they are off by at most 1/64. */
            gander_test_close(h, got[r * PANEL_COLUMNS + n], want, fabs(want) / 32);
        }
    }
}
