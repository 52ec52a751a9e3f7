/* Passes over a whole vocabulary. */
#include "kernels/fill.h"

static float largest(const float *x, size_t n)
{
    vf peak = vf_splat(-INFINITY), zero_if_finite = vf_splat(0);
    for (size_t i = 0; i < n; i += VF_LANES) {
        vf v = vf_load_n(x + i, n - i);
        peak = vf_max(peak, vf_first_n(v, n - i, -INFINITY));
        zero_if_finite += v * 0.0f;
    }
    return vf_largest(peak) + vf_sum(zero_if_finite);
}

static void panel_peaks(float *peaks, const float *x, const float *spread, float factor,
                        size_t panels)
{
    for (size_t p = 0; p < panels; p++, x += PANEL_COLUMNS, spread += PANEL_COLUMNS) {
        vf peak = vf_splat(-INFINITY);
        UNROLL
        for (size_t i = 0; i < PANEL_COLUMNS; i += VF_LANES)
            peak = vf_max(peak, vf_fma(vf_load(spread + i), vf_splat(factor), vf_load(x + i)));
        peaks[p] = vf_largest(peak);
    }
}

static float exponentiate(float *x, size_t n, float top, float scale)
{
    vf sum = vf_splat(0);
    for (size_t i = 0; i < n; i += VF_LANES) {
        vf weight = vf_exp((vf_load_n(x + i, n - i) - top) * scale);
        vf_store_n(x + i, weight, n - i);
        sum += vf_first_n(weight, n - i, 0);
    }
    return vf_sum(sum);
}

static void add_scaled(float *y, const float *x, float factor, size_t n)
{
    for (size_t i = 0; i < n; i += VF_LANES)
        vf_store_n(y + i,
                   vf_fma(vf_load_n(x + i, n - i), vf_splat(factor), vf_load_n(y + i, n - i)),
                   n - i);
}

void PER_ISA(gander_fill_logits)(gander_kernels *kernels)
{
    kernels->add_scaled = add_scaled;
    kernels->largest = largest;
    kernels->panel_peaks = panel_peaks;
    kernels->exponentiate = exponentiate;
}
