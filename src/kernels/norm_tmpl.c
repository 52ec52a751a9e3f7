/* Norms over one head, with the gate or RoPE that follows them. */
#include "kernels/fill.h"

static void l2_norm(float *x, size_t size, float scale)
{
    float factor = scale / sqrtf(sum_of_squares(x, size) + 1e-6f);
    for (size_t i = 0; i < size; i += VF_LANES)
        vf_store(x + i, vf_load(x + i) * factor);
}

static void gated_norm(float *x, const float *gate, size_t size, gander_norm norm)
{
    float factor = inverse_rms(x, size, norm.epsilon);
    for (size_t i = 0; i < size; i += VF_LANES) {
        vf gain = vf_load(norm.weight + i) * vf_silu(vf_load(gate + i));
        vf_store(x + i, vf_load(x + i) * factor * gain);
    }
}

static void turn_head(float *head, const float *x, size_t size, gander_norm norm, gander_rope rope)
{
    float factor = norm.weight ? inverse_rms(x, size, norm.epsilon) : 1;
    for (size_t i = 0; i < size; i += VF_LANES) {
        vf v = vf_load(x + i);
        vf_store(head + i, norm.weight ? v * factor * vf_load(norm.weight + i) : v);
    }
    for (size_t i = 0; i < rope.pairs; i += VF_LANES) {
        size_t n = rope.pairs - i;
        vf low = vf_load_n(head + i, n), high = vf_load_n(head + rope.pairs + i, n);
        vf cos = vf_load_n(rope.cos + i, n), sin = vf_load_n(rope.sin + i, n);
        vf_store_n(head + i, vf_fma(low, cos, -(high * sin)), n);
        vf_store_n(head + rope.pairs + i, vf_fma(high, cos, low * sin), n);
    }
}

void PER_ISA(gander_fill_norm)(gander_kernels *kernels)
{
    kernels->l2_norm = l2_norm;
    kernels->gated_norm = gated_norm;
    kernels->turn_head = turn_head;
}
