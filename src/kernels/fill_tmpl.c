#include "kernels/fill.h"

void PER_ISA(gander_fill)(gander_kernels *kernels)
{
    PER_ISA(gander_fill_attention)(kernels);
    PER_ISA(gander_fill_ceiling)(kernels);
    PER_ISA(gander_fill_conv)(kernels);
    PER_ISA(gander_fill_delta)(kernels);
    PER_ISA(gander_fill_logits)(kernels);
    PER_ISA(gander_fill_matmul)(kernels);
    PER_ISA(gander_fill_norm)(kernels);
    PER_ISA(gander_fill_pack)(kernels);
}
