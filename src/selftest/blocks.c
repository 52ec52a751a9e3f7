/* Checks of the products with GGUF's blocks, and of adding rows up. */
#include "selftest/harness.h"

typedef struct {
    gander_matrix matrix;
    double *weights; /* [outputs][inputs] */
    double *slack;   /* likewise: by how much storing its factors may move each */
} blocks;

static double level_of(gander_coding c, uint8_t code)
{
    static const int curve[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                1,    13,   25,  38,  53,  69,  89,  113};
    return c.curved ? curve[code] : code - (1 << (c.bits - 1));
}

/* Factors are below 1, so one that is an int8 moves by at most a 250th. With `extreme`, each output
 * has its lowest or its highest code throughout, and factors that are stored exactly. */
static blocks draw_blocks(harness *h, size_t inputs, size_t outputs, bool extreme)
{
    static const gander_coding codings[] = {{2, 16, false, true}, {3, 16},       {4, 32},
                                            {4, 32, false, true}, {4, 32, true}, {5, 32},
                                            {5, 32, false, true}};
    const gander_coding c = codings[draw(h, 0, COUNT_OF(codings) - 1)];
    blocks b = {{gander_format_of_blocks(c, inputs), outputs},
                gander_test_memory(h, outputs * inputs * sizeof(double)),
                gander_test_memory(h, outputs * inputs * sizeof(double))};
    b.matrix.panels = gander_test_memory(h, matrix_bytes(&b.matrix));
    const size_t spans = inputs / c.span, top = (1U << c.bits) - 1;
    uint8_t *codes = gander_test_memory(h, inputs);
    float *scales = gander_test_floats(h, outputs * spans, 1),
          *offsets = gander_test_floats(h, outputs * spans, c.shifted && !extreme ? 1.0f : 0.0f);
    for (size_t n = 0; n < outputs; n++, scales += spans, offsets += spans) {
        for (size_t i = 0; i < inputs; i++) {
            codes[i] = (uint8_t)(extreme ? n % 2 * top : draw(h, 0, top));
            const double level = level_of(c, codes[i]);
            scales[i / c.span] = extreme ? 1 : scales[i / c.span];
            b.weights[n * inputs + i] = scales[i / c.span] * level + offsets[i / c.span];
            b.slack[n * inputs + i] = c.shifted ? (fabs(level) + 1) / 250 : fabs(level) / 2048;
        }
        h->kernels.pack_blocks(&b.matrix, n, codes, scales, offsets);
    }
    return b;
}

/* Each row has one value that is not zero, and so shows a column of weights with no rounding. */
static void check_columns(harness *h, const blocks *b)
{
    const gander_format *f = &b->matrix.format;
    const size_t k = f->inputs, rows = draw(h, 1, 40),
                 stride = matrix_panels(&b->matrix) * PANEL_COLUMNS;
    float *x = gander_test_memory(h, rows * k * sizeof(float));
    const size_t first = draw(h, 0, k - 1);
    for (size_t r = 0; r < rows; r++)
        x[r * k + (first + r) % k] = r % 2 ? -3 : 3;
    const float *got =
        gander_test_multiply(h, &b->matrix, gander_test_pack_rows(h, f, rows, x, (gander_norm){0}),
                             rows, GANDER_STORE, NULL);
    for (size_t r = 0; r < rows; r++) {
        for (size_t n = 0, i = (first + r) % k; n < stride; n++) {
            const bool real = n < b->matrix.outputs;
            gander_test_close(h, got[r * stride + n],
                              real ? x[r * k + i] * b->weights[n * k + i] : 0,
                              real ? 3.01 * b->slack[n * k + i] + 1e-6 : 0);
        }
    }
}

/* Activations of at most 1 round to steps of at most 1/31, with independent errors. */
static void check_sums(harness *h, const blocks *b, const float *x, size_t rows, bool extreme)
{
    const gander_matrix *m = &b->matrix;
    const size_t k = m->format.inputs, stride = matrix_panels(m) * PANEL_COLUMNS;
    const uint8_t *packed = gander_test_pack_rows(h, &m->format, rows, x, (gander_norm){0});
    const float *got = gander_test_multiply(h, m, packed, rows, GANDER_STORE, NULL);
    for (size_t r = 0; r < rows; r++) {
        for (size_t n = 0; n < m->outputs; n++) {
            double want = 0, variance = 0;
            for (size_t i = 0; i < k; i++) {
                want += x[r * k + i] * b->weights[n * k + i];
                variance += pow(b->weights[n * k + i] / 31, 2) / 12 + pow(b->slack[n * k + i], 2);
            }
            gander_test_close(h, got[r * stride + n], want,
                              extreme ? fabs(want) / 32 : 6 * sqrt(variance));
        }
    }
    const size_t row = draw(h, 0, rows - 1);
    const uint8_t *alone = packed + row * h->kernels.row_bytes(&m->format);
    gander_test_same(h, gander_test_multiply(h, m, alone, 1, GANDER_STORE, NULL),
                     got + row * stride, stride * sizeof(float));
    gander_test_epilogues(h, m, packed, rows, got);
}

void gander_check_blocks(harness *h)
{
    const size_t k = BLOCK_RUN + draw(h, 0, 18) * BLOCK_RUN,
                 rows = draw(h, 0, 7) ? draw(h, 1, draw(h, 0, 1) ? 6 : 20) : draw(h, 65, 70);
    const blocks b = draw_blocks(h, k, draw(h, 1, 100), false);
    float *x = gander_test_floats(h, rows * k, 1);
    check_columns(h, &b);
    check_sums(h, &b, x, rows, false);
    x[draw(h, 0, BLOCK_RUN - 1) + k - BLOCK_RUN] = draw(h, 0, 1) ? NAN : INFINITY;
    const uint8_t *packed = gander_test_pack_rows(h, &b.matrix.format, 1, x, (gander_norm){0});
    gander_test_close(
        h, isfinite(*gander_test_multiply(h, &b.matrix, packed, 1, GANDER_STORE, NULL)), 0, 0);

    /* These drive every short sum to its bound, and an overflow would miss by far. */
    const size_t period = (size_t)1 << draw(h, 0, 5), filled = draw(h, 1, period);
    for (size_t i = 0; i < rows * k; i++)
        x[i] = i % period >= filled ? 0.0f : i / k % 2 ? -1.0f : 1.0f;
    const blocks full = draw_blocks(h, k, 2, true);
    check_sums(h, &full, x, rows, true);
}

void gander_check_add_scaled(harness *h)
{
    const size_t count = draw(h, 1, 70);
    const float *x = gander_test_floats(h, count + 1, 1), *before = gander_test_floats(h, count, 1);
    float *y = gander_test_copy(h, before, count * sizeof(float));
    h->kernels.add_scaled(y, x + 1, *x, count);
    for (size_t i = 0; i < count; i++)
        gander_test_close(h, y[i], before[i] + (double)*x * x[i + 1], 4 * FLOAT_UNIT);
}
