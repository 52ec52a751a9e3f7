/* Checks of RoPE, and of the softmax over logits. */
#include "selftest/harness.h"

void gander_check_heads(harness *h)
{
    const size_t size = draw_head_size(h), pairs = draw(h, 0, size / 2);
    const float *x = gander_test_floats(h, size, 3);
    const gander_norm norm = {draw(h, 0, 1) ? gander_test_floats(h, size, 2) : NULL, 0.125f};
    const float *turns = gander_test_floats(h, 2 * pairs, 1);
    const gander_rope rope = {turns, turns + pairs, pairs};
    float *got = gander_test_copy(h, x, size * sizeof *x);
    if (h->gpu)
        gander_gpu_rope(h->gpu, &(rope_job){.k = {got},
                                            .k_norm = norm,
                                            .rows = 1,
                                            .k_heads = 1,
                                            (unsigned)size,
                                            (unsigned)pairs,
                                            turns,
                                            .period = 1});
    else
        h->kernels.turn_head(got, size, norm, rope);
    succeeds(h, GANDER_OK);

    const double squares = squares64(x, size);
    for (size_t i = 0; i < size; i++) {
        double want = normed64(x, i, size, squares, norm);
        if (i < pairs)
            want = want * rope.cos[i] - normed64(x, i + pairs, size, squares, norm) * rope.sin[i];
        else if (i < 2 * pairs)
            want = want * rope.cos[i - pairs] +
                   normed64(x, i - pairs, size, squares, norm) * rope.sin[i - pairs];
        gander_test_close(h, got[i], want, 64 * FLOAT_UNIT);
    }
}

void gander_check_logits(harness *h)
{
    const size_t n = draw(h, 1, draw(h, 0, 1) ? 33 : 1000);
    float *x = gander_test_floats(h, n, 40), top = -INFINITY;
    for (size_t i = 0; i < n; i++)
        top = fmaxf(top, x[i] -= 50);
    gander_test_close(h, h->kernels.largest(x, n), top, 0);

    float *weights = gander_test_copy(h, x, n * sizeof *x);
    double got = h->kernels.exponentiate(weights, n, top, 2), sum = 0;
    for (size_t i = 0; i < n; i++) {
        float exponent = 2 * (x[i] - top);
        double want = exp((double)exponent);
        gander_test_close(h, weights[i], want, 8 * FLOAT_UNIT * want + 2e-38);
        sum += want;
    }
    gander_test_close(h, got, sum, (8 + (double)n) * FLOAT_UNIT * sum);

    const size_t panels = n / PANEL_COLUMNS;
    const float *spread = gander_test_floats(h, n, 10);
    float *peaks = gander_test_memory(h, panels * sizeof(float));
    h->kernels.panel_peaks(peaks, x, spread, 3, panels);
    for (size_t p = 0; p < panels; p++) {
        double peak = -INFINITY;
        for (size_t i = p * PANEL_COLUMNS; i < (p + 1) * PANEL_COLUMNS; i++)
            peak = fmax(peak, x[i] + 3.0 * spread[i]);
        gander_test_close(h, peaks[p], peak, 256 * FLOAT_UNIT);
    }

    x[draw(h, 0, n - 1)] = draw(h, 0, 1) ? NAN : -INFINITY;
    gander_test_close(h, isnan(h->kernels.largest(x, n)) != 0, 1, 0);
}
