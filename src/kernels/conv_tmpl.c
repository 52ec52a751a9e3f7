/* The depthwise causal convolution of Gated DeltaNet. */
#include "kernels/fill.h"

/* Rows lie far apart, so a band of them is finished before the next, which is fetched meanwhile. */
#define BAND_ROWS ((size_t)8)

static ALWAYS_INLINE void convolve_lanes(size_t taps, const gander_conv_args *args, size_t channel,
                                         gander_range rows)
{
    const size_t stride = args->stride;
    vf weights[MAX_TAPS], inputs[MAX_TAPS];
    for (size_t j = 0; j < taps; j++)
        weights[j] = vf_load(args->weight + j * args->width + channel);
    for (size_t j = 0; j + 1 < taps; j++)
        inputs[j] = vf_load(args->window + j * args->width + channel);

    float *x = args->x + rows.first * stride + channel;
    for (size_t t = 0; t < rows.count; t++, x += stride) {
        if (rows.count == BAND_ROWS)
            __builtin_prefetch(x + BAND_ROWS * stride, 1);
        inputs[taps - 1] = vf_load(x);
        vf sum = weights[0] * inputs[0];
        for (size_t j = 1; j < taps; j++) {
            sum = vf_fma(weights[j], inputs[j], sum);
            inputs[j - 1] = inputs[j];
        }
        vf_store(x, vf_silu(sum));
    }
    for (size_t j = 0; j + 1 < taps; j++)
        vf_store(args->window + j * args->width + channel, inputs[j]);
}

static void conv(const gander_conv_args *args)
{
    if (args->taps < 2 || args->taps > MAX_TAPS)
        __builtin_unreachable();
    const size_t end = args->channels.first + args->channels.count;
    /* In decoding these short runs are all that there is to wait for, so they are asked for at
     * once. */
    for (size_t at = args->channels.first; at < end; at += CACHE_LINE / sizeof(float)) {
        __builtin_prefetch(args->weight + at);
        for (size_t j = 1; j < args->taps; j++) {
            __builtin_prefetch(args->weight + j * args->width + at);
            __builtin_prefetch(args->window + (j - 1) * args->width + at, 1);
        }
    }
    for (size_t row = 0; row < args->rows; row += BAND_ROWS) {
        gander_range band = {row, min_size(BAND_ROWS, args->rows - row)};
        for (size_t channel = args->channels.first; channel < end; channel += VF_LANES) {
            if (args->taps == 4) /* as in every published model: the window stays in registers */
                convolve_lanes(4, args, channel, band);
            else
                convolve_lanes(args->taps, args, channel, band);
        }
    }
}

void PER_ISA(gander_fill_conv)(gander_kernels *kernels) { kernels->conv = conv; }
