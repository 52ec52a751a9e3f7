/* The causal convolution. A block takes TEAM channels of one sequence, and passes its rows through
 * a ring, so that the output may overwrite the input. */
#include "gpu/kernels/functions.h"
#include "gpu/kernels/values.h"

#define TEAMS (ROW_THREADS / TEAM)
#define TEAM_ROWS 8U
#define PASS_ROWS (TEAMS * TEAM_ROWS)
_Static_assert(PASS_ROWS + GANDER_MAX_WINDOW_ROWS <= CONV_RING, "the ring holds a pass's history");

/* Positions start at the oldest row of the first window. */
static inline float *ring_at(unsigned position)
{
    return (float *)shared_memory() + position % CONV_RING * TEAM + team_lane();
}

static inline size_t window_index(const gander_conv_args *a, unsigned row, size_t channel)
{
    return a->channels_first ? channel * a->window_rows + row : row * a->channels + channel;
}

static inline void save_window(const gander_conv_args *a, void *window, size_t channel,
                               unsigned rows_done)
{
    for (unsigned j = team_index(); window && j < a->window_rows; j += TEAMS)
        store_value(window, a->window_type, window_index(a, j, channel), *ring_at(rows_done + j));
}

static inline void load_pass(const gander_conv_args *a, gander_range rows, size_t channel,
                             unsigned done, const gander_dtype type)
{
    float x[TEAM_ROWS];
    EACH (i, TEAM_ROWS) {
        const unsigned row = done + i * TEAMS + team_index();
        const size_t index = (rows.first + row) * a->x.row_stride + channel * a->x.head_stride;
        x[i] = row < rows.count ? load_value(a->x.data, type, index) : 0;
    }
    EACH (i, TEAM_ROWS)
        *ring_at((unsigned)a->window_rows + done + i * TEAMS + team_index()) = x[i];
}

/* The weights come newest first. */
static inline void write_pass(const gander_conv_args *a, gander_range rows, size_t channel,
                              unsigned done, const float *weights, float bias)
{
    const unsigned end = least(done + PASS_ROWS, (unsigned)rows.count);
    for (unsigned row = done + team_index(); row < end; row += TEAMS) {
        float sum = bias;
        EACH (j, GANDER_MAX_TAPS)
            if (j < a->taps)
                sum = fmaf(weights[j], *ring_at((unsigned)a->window_rows + row - j), sum);
        store_value(a->out.data, a->out.type,
                    (rows.first + row) * a->out.row_stride + channel * a->out.head_stride,
                    a->linear ? sum : silu(sum));
    }
}

static inline void convolve(const gander_conv_args *a)
{
    unsigned sequence = block_index();
    const size_t channel =
        a->slice.first + take_axis(&sequence, div_up(a->slice.count, TEAM)) * TEAM + team_lane();
    const bool active = channel < range_end(a->slice);
    await_inputs();
    const gander_range rows = rows_of(&a->batch, sequence);
    const void *window = slot_at(&a->windows.in, a->window_type, sequence);
    float weights[GANDER_MAX_TAPS];
    EACH (j, GANDER_MAX_TAPS)
        weights[j] = active && j < a->taps ? tensor_value(&a->weight, a->taps - 1 - j, channel) : 0;
    const float bias = active && a->bias.data ? tensor_value(&a->bias, 0, channel) : 0;
    for (unsigned j = team_index(); active && j < a->window_rows; j += TEAMS)
        *ring_at(j) = window ? load_value(window, a->window_type, window_index(a, j, channel)) : 0;

    size_t checkpoint = checkpoint_from(&a->windows, rows.first);
    for (unsigned done = 0; done < rows.count; done += PASS_ROWS) {
        /* A constant type lets all the loads of a pass start together. */
        if (active && a->x.type == GANDER_FLOAT32)
            load_pass(a, rows, channel, done, GANDER_FLOAT32);
        else if (active && a->x.type == GANDER_BFLOAT16)
            load_pass(a, rows, channel, done, GANDER_BFLOAT16);
        else if (active)
            load_pass(a, rows, channel, done, a->x.type);
        block_sync();
        if (active && a->out.data)
            write_pass(a, rows, channel, done, weights, bias);
        const size_t end = rows.first + min_size(done + PASS_ROWS, rows.count);
        for (size_t row; active && (row = checkpoint_row(&a->windows, checkpoint)) < end;
             checkpoint++)
            save_window(a, slot_at(&a->windows.checkpoints, a->window_type, checkpoint), channel,
                        (unsigned)(row + 1 - rows.first));
        block_sync();
    }
    if (active)
        save_window(a, slot_at(&a->windows.out, a->window_type, sequence), channel,
                    (unsigned)rows.count);
}

KERNEL(conv, gander_conv_args, ROW_THREADS, 64, convolve(job))
