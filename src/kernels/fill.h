/* Each template enters its own kernels in the table. */
#pragma once

#include "kernels/table.h"
#include "simd/math.h"

void PER_ISA(gander_fill)(gander_kernels *kernels);
void PER_ISA(gander_fill_attention)(gander_kernels *kernels);
void PER_ISA(gander_fill_attention_ends)(gander_kernels *kernels);
void PER_ISA(gander_fill_attention_rows)(gander_kernels *kernels);
void PER_ISA(gander_fill_blocks)(gander_kernels *kernels);
void PER_ISA(gander_fill_cache_write)(gander_kernels *kernels);
void PER_ISA(gander_fill_ceiling)(gander_kernels *kernels);
void PER_ISA(gander_fill_compensate)(gander_kernels *kernels);
void PER_ISA(gander_fill_conv)(gander_kernels *kernels);
void PER_ISA(gander_fill_delta_chunk)(gander_kernels *kernels);
void PER_ISA(gander_fill_delta_recurrent)(gander_kernels *kernels);
void PER_ISA(gander_fill_delta_rows)(gander_kernels *kernels);
void PER_ISA(gander_fill_logits)(gander_kernels *kernels);
void PER_ISA(gander_fill_matmul)(gander_kernels *kernels);
void PER_ISA(gander_fill_norm)(gander_kernels *kernels);
void PER_ISA(gander_fill_pack)(gander_kernels *kernels);
void PER_ISA(gander_fill_weights)(gander_kernels *kernels);
