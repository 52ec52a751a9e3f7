#include "kernels/fill.h"

void PER_ISA(gander_fill)(gander_kernels *kernels)
{
    kernels->lanes = VF_LANES;
    kernels->multiplies_bf16 = BF16_PASSES == 1;
    PER_ISA(gander_fill_attention)(kernels);
    PER_ISA(gander_fill_attention_ends)(kernels);
    PER_ISA(gander_fill_attention_rows)(kernels);
    PER_ISA(gander_fill_blocks)(kernels);
    PER_ISA(gander_fill_cache_write)(kernels);
    PER_ISA(gander_fill_ceiling)(kernels);
    PER_ISA(gander_fill_conv)(kernels);
    PER_ISA(gander_fill_delta_chunk)(kernels);
    PER_ISA(gander_fill_delta_recurrent)(kernels);
    PER_ISA(gander_fill_delta_rows)(kernels);
    PER_ISA(gander_fill_logits)(kernels);
    PER_ISA(gander_fill_matmul)(kernels);
    PER_ISA(gander_fill_norm)(kernels);
    PER_ISA(gander_fill_pack)(kernels);
    PER_ISA(gander_fill_weights)(kernels);
    PER_ISA(gander_fill_compensate)(kernels);
}
