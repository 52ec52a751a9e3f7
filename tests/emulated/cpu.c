/* Linked with --wrap, this makes the CPU claim the emulated instruction sets, and no other. */
#include "base/cpu.h"

bool claim(gander_isa isa) __asm__("__wrap_gander_cpu_has");
bool claim(gander_isa isa) { return isa >= GANDER_ISA_AVX512; }
