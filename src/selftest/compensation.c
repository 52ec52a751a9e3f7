/* The check of rounding that compensates. */
#include "selftest/harness.h"

enum { SAMPLES = 24 };

/* With U the feedback, U' D U must be the damped moments, for the D that matches their diagonal. */
static void check_feedback(harness *h, gander_triangle u, const float *x, double damping)
{
    double *pivots = gander_test_memory(h, u.size * sizeof(double));
    double mean = 0;
    for (size_t s = 0; s < SAMPLES; s++)
        mean += squares64(x + s * u.stride, u.size) / (double)u.size;
    for (size_t i = 0; i < u.size; i++) {
        const size_t columns[] = {i, draw(h, i, u.size - 1)};
        for (size_t c = 0; c < COUNT_OF(columns); c++) {
            const size_t j = columns[c];
            double left = i == j ? damping * mean : 0;
            for (size_t s = 0; s < SAMPLES; s++)
                left += (double)x[s * u.stride + i] * x[s * u.stride + j];
            for (size_t k = 0; k < i; k++)
                left -= pivots[k] * u.data[k * u.stride + i] * u.data[k * u.stride + j];
            pivots[i] = c ? pivots[i] : left;
            gander_test_close(h, pivots[i] * u.data[i * u.stride + j], left,
                              4 * (double)u.size * FLOAT_UNIT * mean);
        }
    }
}

/* Of the products with the samples. */
static double squared_error(harness *h, const gander_matrix *m, const float *weights,
                            const float *x, size_t stride)
{
    const size_t k = m->format.inputs;
    float *held = gander_test_memory(h, k * sizeof(float));
    double sum = 0;
    for (size_t n = 0; n < PANEL_COLUMNS; n++) {
        h->kernels.unpack_weights(held, m, n, GANDER_STORE);
        for (size_t s = 0; s < SAMPLES; s++) {
            double error = 0;
            for (size_t i = 0; i < k; i++)
                error += ((double)held[i] - weights[n * k + i]) * x[s * stride + i];
            sum += error * error;
        }
    }
    return sum;
}

/* The samples span few directions, so most of the error can be moved out of them. */
void gander_check_compensation(harness *h)
{
    const size_t k = draw(h, 2, 3) * ROTATION_BLOCK, stride = k + draw(h, 0, 1) * HEAD_UNIT;
    const gander_format format = gander_format_of(
        (gander_type)draw(h, GANDER_TYPE_Q5, GANDER_TYPE_Q4), k, draw(h, 1, 3) * ROTATION_BLOCK);
    const float damping = 0.05f, *x = gander_test_floats(h, SAMPLES * stride, 1),
                *weights = gander_test_floats(h, PANEL_COLUMNS * k, 1);
    float *rotated = gander_test_memory(h, SAMPLES * stride * sizeof(float));
    for (size_t s = 0; s < SAMPLES; s++)
        h->kernels.rotate(rotated + s * stride, &format, x + s * stride, false);
    const gander_triangle feedback = {gander_test_memory(h, k * stride * sizeof(float)), k, stride};
    for (size_t band = 0; band < k / TRIANGLE_BAND; band++) {
        h->kernels.add_moments(feedback, band, rotated, 5);
        h->kernels.add_moments(feedback, band, rotated + 5 * stride, SAMPLES - 5);
    }
    h->kernels.find_feedback(feedback, damping);
    check_feedback(h, feedback, rotated, damping);

    gander_matrix plain = {format, PANEL_COLUMNS}, compensated = plain;
    plain.panels = gander_test_memory(h, matrix_bytes(&plain));
    compensated.panels = gander_test_memory(h, matrix_bytes(&plain));
    float *across = gander_test_nans(h, 2 * k * PANEL_COLUMNS * sizeof(float));
    for (size_t n = 0; n < PANEL_COLUMNS; n++) {
        h->kernels.pack_weights(&plain, n, weights + n * k);
        h->kernels.rotate(rotated, &format, weights + n * k, true);
        for (size_t i = 0; i < k; i++)
            across[i * PANEL_COLUMNS + n] = rotated[i];
    }
    h->kernels.pack_compensated(&compensated, 0, 0, across, feedback);
    gander_test_close(h, squared_error(h, &compensated, weights, x, stride), 0,
                      squared_error(h, &plain, weights, x, stride) / 3);
}
