/* The convolution that Qwen3.5 has: four taps, with channels that lie together. It gives the bits
 * of the general kernel. A thread takes a quad of channels over CONV_RUN rows, and reads the three
 * before them too. All of a pass is read before any is written, so it may work in place. */
#include "gpu/kernels/functions.h"
#include "gpu/kernels/values.h"

#define HISTORY 3U

typedef struct {
    quad taps[HISTORY + 1], bias;
} filter;

static inline quad load_channels(const gander_tensor *t, size_t row, size_t channel)
{
    if (t->head_stride == 1)
        return load_quad(tensor_at(t, row, channel), t->type, 0, 4);
    uint32_t bits[4];
    quad q;
    EACH (j, 4)
        bits[j] = tensor_bits(t, row, channel + j);
    EACH (j, 4)
        q.x[j] = decode(bits[j], t->type);
    return q;
}

static inline quad filtered(const filter *f, const quad *x, bool linear)
{
    quad sum = f->bias;
    EACH (j, 4) {
        EACH (tap, HISTORY + 1)
            sum.x[j] = fmaf(f->taps[HISTORY - tap].x[j], x[HISTORY - tap].x[j], sum.x[j]);
        sum.x[j] = linear ? sum.x[j] : silu(sum.x[j]);
    }
    return sum;
}

static inline void convolve(const conv_job *job, const gander_dtype type)
{
    const gander_conv_args *a = &job->args;
    const unsigned across = thread_count() / job->row_lanes, lane = thread_index() % across;
    const unsigned pass = job->row_lanes * CONV_RUN, run = thread_index() / across * CONV_RUN;
    unsigned sequence = block_index();
    const size_t wanted =
        a->slice.first +
        4 * (take_axis(&sequence, ((unsigned)a->slice.count / 4 + across - 1) / across) * across +
             lane);
    const bool active = wanted < range_end(a->slice);
    const size_t channel = active ? wanted : a->slice.first;
    const gander_range rows = rows_of(&a->batch, sequence);
    const void *first = slot_at(&a->windows.in, type, sequence),
               *in = element_at(plain_at(&a->x, rows.first, 0, type), type, channel);
    void *last = slot_at(&a->windows.out, type, sequence),
         *out = element_at(plain_at(&a->out, rows.first, 0, type), type, channel);
    quad *carried = (quad *)shared_memory() + lane * HISTORY;
    EACH (i, HISTORY)
        if (first && !run)
            prefetch(element_at(first, type, i * a->channels + channel));
    await_inputs();

    quad x[HISTORY + CONV_RUN];
    EACH (i, HISTORY)
        x[i] = first && !run ? load_plain(first, type, i * a->channels + channel) : quad_of(0);
    filter f;
    for (unsigned at = run, count = (unsigned)rows.count;; at += pass) {
        EACH (i, HISTORY + CONV_RUN)
            if ((run || i >= HISTORY) && at + i - HISTORY < count)
                x[i] = load_plain(in, type, (at + i - HISTORY) * a->x.row_stride);
        if (at == run) {
            EACH (tap, HISTORY + 1)
                f.taps[tap] = load_channels(&a->weight, tap, channel);
            f.bias = a->bias.data ? load_channels(&a->bias, 0, channel) : quad_of(0);
        }
        block_sync();

        const unsigned left = count - at; /* it wraps for a thread past the end */
        for (unsigned done = 0; active && at <= count && done < least(left, CONV_RUN); done++) {
            store_plain(out, type, (at + done) * a->out.row_stride, filtered(&f, x, a->linear));
            EACH (i, HISTORY + CONV_RUN - 1)
                x[i] = x[i + 1];
        }
        EACH (i, HISTORY) {
            if (active && last && (count ? left - 1 < CONV_RUN : !run))
                store_plain(last, type, i * a->channels + channel, x[i]);
            if (run + CONV_RUN == pass)
                carried[i] = x[i];
        }
        if (at - run + pass >= count)
            return;
        block_sync();
        EACH (i, HISTORY)
            x[i] = carried[i];
    }
}

KERNEL(conv_4_fp32, conv_job, ROW_THREADS, 128, convolve(job, GANDER_FLOAT32))
KERNEL(conv_4_bf16, conv_job, ROW_THREADS, 128, convolve(job, GANDER_BFLOAT16))
