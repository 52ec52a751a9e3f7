/* A head's norm and RoPE. */
#include "kernels/fill.h"

static void turn_head(float *head, size_t size, gander_norm norm, gander_rope rope)
{
    const float factor = norm.weight ? inverse_rms(head, size, norm.epsilon) : 1;
    for (size_t i = 0; norm.weight && i < size; i += VF_LANES) {
        size_t n = size - i;
        vf_store_n(head + i, vf_load_n(head + i, n) * factor * vf_load_n(norm.weight + i, n), n);
    }
    for (size_t i = 0; i < rope.pairs; i += VF_LANES) {
        size_t n = rope.pairs - i;
        vf low = vf_load_n(head + i, n), high = vf_load_n(head + rope.pairs + i, n);
        vf cos = vf_load_n(rope.cos + i, n), sin = vf_load_n(rope.sin + i, n);
        vf_store_n(head + i, vf_fma(low, cos, -(high * sin)), n);
        vf_store_n(head + rope.pairs + i, vf_fma(high, cos, low * sin), n);
    }
}

void PER_ISA(gander_fill_norm)(gander_kernels *kernels) { kernels->turn_head = turn_head; }
