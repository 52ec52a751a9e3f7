/* Linked with --wrap, this makes the CPU claim every instruction set. */
#include "base/cpu.h"

gander_isa claim_all(void) __asm__("__wrap_gander_cpu_best_isa");
gander_isa claim_all(void) { return GANDER_ISA_AVX512BF16; }
