/* The depthwise causal convolution of Gated DeltaNet. Inputs pass through a ring of float rows,
 * whose latest rows are the window. */
#include "kernels/convert.h"
#include "kernels/fill.h"

typedef struct {
    const gander_conv_args *args;
    gander_range channels;
    gander_conv_scratch *scratch;
    size_t window_rows, ring_mask;
    size_t next; /* counts inputs, from the window's oldest */
} convolution;

static float *input_row(const convolution *c, size_t age)
{
    return c->scratch->ring[(c->next - age) & c->ring_mask];
}

static void read_channels(float *to, const convolution *c, const gander_tensor *t, size_t row)
{
    read_floats(to, tensor_at(t, row, c->channels.first), t->type, t->head_stride,
                c->channels.count);
}

static void write_channels(const convolution *c, const gander_tensor *t, size_t row,
                           const float *from)
{
    write_floats(tensor_at(t, row, c->channels.first), t->type, t->head_stride, from,
                 c->channels.count);
}

/* For an x whose rows are adjacent: reads up to HEAD_UNIT of them, and transposes them. */
static void read_band(const convolution *c, gander_range rows)
{
    const gander_tensor *x = &c->args->x;
    for (size_t first = 0; first < round_up(c->channels.count, HEAD_UNIT); first += VF_LANES) {
        float runs[VF_LANES][HEAD_UNIT];
        for (size_t i = 0; i < VF_LANES; i++) {
            const uint8_t *run = tensor_at(
                x, rows.first, c->channels.first + min_size(first + i, c->channels.count - 1));
            __builtin_prefetch(run + 2 * CACHE_LINE, 0, 2);
            read_floats(runs[i], run, x->type, 1, rows.count);
        }
        for (size_t t = 0; t < rows.count; t += VF_LANES) {
            vf block[VF_LANES];
            for (size_t i = 0; i < VF_LANES; i++)
                block[i] = vf_load(runs[i] + t);
            vf_transpose(block);
            for (size_t i = 0; i < VF_LANES; i++)
                vf_store(input_row(c, 0 - t - i) + first, block[i]);
        }
    }
}

static gander_tensor window_at(const convolution *c, const gander_slots *slots, size_t index)
{
    const gander_conv_args *a = c->args;
    return (gander_tensor){slot_at(slots, a->window_type, index), a->window_type,
                           a->channels_first ? 1 : a->channels,
                           a->channels_first ? c->window_rows : 1};
}

static void save_window(const convolution *c, const gander_slots *slots, size_t index)
{
    const gander_tensor window = window_at(c, slots, index);
    for (size_t j = 0; window.data && j < c->window_rows; j++)
        write_channels(c, &window, j, input_row(c, c->window_rows - j));
}

static ALWAYS_INLINE void filter(size_t taps, const convolution *c)
{
    gander_conv_scratch *s = c->scratch;
    const bool linear = c->args->linear;
    const float *inputs[GANDER_MAX_TAPS];
    for (size_t j = 0; j < taps; j++)
        inputs[j] = input_row(c, taps - j);
    for (size_t i = 0, count = round_up(c->channels.count, HEAD_UNIT); i < count; i += VF_LANES) {
        vf sum = vf_load(s->bias + i);
        for (size_t j = 0; j < taps; j++)
            sum = vf_fma(vf_load(s->weights[j] + i), vf_load(inputs[j] + i), sum);
        vf_store(s->out + i, linear ? sum : vf_silu(sum));
    }
}

static ALWAYS_INLINE void prefetch_channels(const convolution *c, const gander_tensor *t,
                                            size_t row)
{
    if (t->head_stride == 1)
        prefetch_head(t, row, c->channels.first, c->channels.count);
}

static void load_filter(convolution *c, size_t sequence)
{
    const gander_conv_args *a = c->args;
    const size_t bytes = round_up(c->channels.count, HEAD_UNIT) * sizeof(float);
    const gander_tensor window = window_at(c, &a->windows.in, sequence);
    /* In decoding these short runs are all that there is to wait for, so all are asked for at once.
     */
    for (size_t j = 0; j < a->taps; j++) {
        prefetch_channels(c, &a->weight, j);
        prefetch_channels(c, &window, min_size(j, c->window_rows - 1));
    }
    for (size_t j = 0; j < a->taps; j++)
        read_channels(c->scratch->weights[j], c, &a->weight, j);
    if (a->bias.data)
        read_channels(c->scratch->bias, c, &a->bias, 0);
    else
        memset(c->scratch->bias, 0, bytes);
    for (; c->next < c->window_rows; c->next++) {
        if (window.data)
            read_channels(input_row(c, 0), c, &window, c->next);
        else
            memset(input_row(c, 0), 0, bytes);
    }
}

static void conv(const gander_conv_args *a, size_t sequence, gander_range channels,
                 gander_conv_scratch *scratch)
{
    convolution c = {a, channels, scratch, window_rows_of(a), 1};
    const gander_range rows = rows_of(&a->batch, sequence);
    const bool in_bands = a->x.row_stride == 1 && rows.count > 1;
    while (c.ring_mask < c.window_rows + (in_bands ? HEAD_UNIT - 1 : 0))
        c.ring_mask = 2 * c.ring_mask + 1;
    load_filter(&c, sequence);

    size_t checkpoint = checkpoint_from(&a->windows, rows.first);
    for (size_t row = rows.first; row < range_end(rows); row++) {
        if (row + LEAD_ROWS < range_end(rows)) {
            prefetch_channels(&c, &a->x, row + LEAD_ROWS);
            if (a->out.data != a->x.data)
                prefetch_channels(&c, &a->out, row + LEAD_ROWS);
        }
        if (!in_bands)
            read_channels(input_row(&c, 0), &c, &a->x, row);
        else if ((row - rows.first) % HEAD_UNIT == 0)
            read_band(&c, (gander_range){row, min_size(HEAD_UNIT, range_end(rows) - row)});
        c.next++;
        if (a->out.data) {
            if (a->taps == 4) /* as in every published model */
                filter(4, &c);
            else
                filter(a->taps, &c);
            write_channels(&c, &a->out, row, scratch->out);
        }
        if (checkpoint_row(&a->windows, checkpoint) == row)
            save_window(&c, &a->windows.checkpoints, checkpoint++);
    }
    save_window(&c, &a->windows.out, sequence);
}

void PER_ISA(gander_fill_conv)(gander_kernels *kernels) { kernels->conv = conv; }
