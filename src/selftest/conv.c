/* Checks of the convolution. */
#include "selftest/harness.h"

static gander_conv_args draw_conv(harness *h, size_t edge)
{
    gander_conv_args a = {.batch = gander_test_batch(h, edge)};
    a.channels = draw(h, 1, draw(h, 0, 7) ? 70 : 1100);
    a.taps = draw(h, 0, 1) ? 4 : draw(h, 2, GANDER_MAX_TAPS);
    a.window_rows = a.taps - 1 + (draw(h, 0, 1) ? 0 : draw(h, 1, 10));
    a.linear = !draw(h, 0, 3);
    a.channels_first = draw(h, 0, 1);
    if (h->plain && draw(h, 0, 3))
        a = (gander_conv_args){a.batch, round_up(a.channels, 8), 4, .linear = a.linear,
                               .window_rows = 3};
    a.window_type = draw_type(h);
    a.x = gander_test_tensor(h, a.window_type, a.batch.rows, a.channels, 1, 2);
    a.out =
        draw(h, 0, 1) ? a.x : gander_test_tensor(h, draw_type(h), a.batch.rows, a.channels, 1, 0);
    a.weight = gander_test_tensor(h, draw_type(h), a.taps, a.channels, 1, 1);
    if (draw(h, 0, 1))
        a.bias = gander_test_tensor(h, draw_type(h), 1, a.channels, 1, 1);
    a.windows = gander_test_states(h, &a.batch, a.window_type, a.window_rows * a.channels);
    return a;
}

static size_t window_index(const gander_conv_args *a, size_t row, size_t channel)
{
    return a->channels_first ? channel * a->window_rows + row : row * a->channels + channel;
}

static void compare_window(harness *h, const gander_conv_args *a, const void *got, size_t channel,
                           const double *want)
{
    for (size_t j = 0; j < a->window_rows; j++) {
        const void *p = element_at(got, a->window_type, window_index(a, j, channel));
        gander_test_close(h, gander_test_value(a->window_type, p), want[j], 0);
    }
}

static void compare_channel(harness *h, const gander_conv_args *a, size_t sequence, size_t channel,
                            const double *initial, const double *x)
{
    double window[GANDER_MAX_WINDOW_ROWS + 1] = {0};
    for (size_t j = 0; j < a->window_rows; j++)
        window[j] = initial[window_index(a, j, channel)];
    const gander_range rows = rows_of(&a->batch, sequence);
    for (size_t row = rows.first; row < range_end(rows); row++) {
        window[a->window_rows] = x[row * a->channels + channel];
        double sum = a->bias.data ? get(&a->bias, 0, channel, 0) : 0;
        for (size_t j = 0; j < a->taps && j <= a->window_rows; j++)
            sum += get(&a->weight, a->taps - 1 - j, channel, 0) * window[a->window_rows - j];
        const double want = a->linear ? sum : silu64(sum);
        gander_test_close(h, get(&a->out, row, channel, 0), want,
                          16 * (double)a->taps * FLOAT_UNIT +
                              gander_test_rounding(a->out.type, want));
        memmove(window, window + 1, a->window_rows * sizeof *window);
        for (size_t i = 0; i < a->windows.checkpoint_count; i++)
            if ((size_t)a->windows.checkpoint_rows[i] == row)
                compare_window(h, a, slot_at(&a->windows.checkpoints, a->window_type, i), channel,
                               window);
    }
    compare_window(h, a, slot_at(&a->windows.out, a->window_type, sequence), channel, window);
}

/* Two slices would spoil each other's channels if they strayed. */
static void run_in_slices(harness *h, gander_conv_args a)
{
    const size_t unit = h->plain ? 4 : 1,
                 cut = draw(h, 0, less_or_zero(a.channels, 1)) / unit * unit;
    a.slice = (gander_range){cut, a.channels - cut};
    succeeds(h, gander_conv(h->runtime, &a, NULL));
    a.slice = (gander_range){0, cut};
    if (cut)
        succeeds(h, gander_conv(h->runtime, &a, NULL));
}

void gander_check_conv(harness *h)
{
    gander_conv_args a = draw_conv(h, h->gpu && !draw(h, 0, 2) ? 128 : 8);
    const size_t elements = a.window_rows * a.channels;
    const double *initial =
        gander_test_initial(h, &a.windows, a.window_type, a.batch.sequences, elements);
    double *x = gander_test_memory(h, a.batch.rows * a.channels * sizeof *x);
    for (size_t i = 0; i < a.batch.rows * a.channels; i++)
        x[i] = get(&a.x, i / a.channels, i % a.channels, 0);

    run_in_slices(h, a);
    for (size_t s = 0; s < a.batch.sequences; s++)
        for (size_t channel = 0; channel < a.channels; channel++)
            compare_channel(h, &a, s, channel, initial + s * elements, x);
}

/* A verify leaves the window alone. Its rows, and a roll to each, equal sliced calls of one row. */
void gander_check_conv_rollback(harness *h)
{
    gander_conv_args verify = draw_conv(h, 8);
    const gander_range rows = rows_of(&verify.batch, 0);
    const size_t elements = verify.window_rows * verify.channels,
                 bytes = elements * dtype_bytes(verify.window_type);
    const gander_slots first = gander_test_slots(h, verify.window_type, 1, elements);
    verify.batch.sequences = 1;
    verify.windows = (gander_states){first};
    verify.out = gander_test_tensor(h, verify.out.type, verify.batch.rows, verify.channels, 1, 0);

    gander_conv_args single = verify, roll = verify;
    single.out = gander_test_tensor(h, verify.out.type, verify.batch.rows, verify.channels, 1, 0);
    single.windows.in = single.windows.out =
        (gander_slots){gander_test_copy(h, slot_at(&first, verify.window_type, 0), bytes), 1};
    roll.out.data = NULL;
    roll.windows.out = (gander_slots){gander_test_nans(h, bytes), 1};
    succeeds(h, gander_conv(h->runtime, &verify, NULL));
    for (size_t row = rows.first; row < range_end(rows); row++) {
        const int32_t starts[] = {(int32_t)row, (int32_t)row + 1},
                      accepted = (int32_t)(row + 1 - rows.first);
        single.batch.starts = starts;
        roll.batch.lengths = &accepted;
        run_in_slices(h, single);
        succeeds(h, gander_conv(h->runtime, &roll, NULL));
        gander_test_same(h, roll.windows.out.data, single.windows.out.data, bytes);
        for (size_t channel = 0; channel < verify.channels; channel++)
            gander_test_close(h, get(&single.out, row, channel, 0),
                              get(&verify.out, row, channel, 0), 0);
    }
}
