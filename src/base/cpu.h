/* What this CPU can run. */
#pragma once

#include <stddef.h>

/* Each level includes those before it. */
typedef enum {
    GANDER_ISA_SCALAR,
    GANDER_ISA_AVX2,   /* with FMA */
    GANDER_ISA_AVX512, /* F, BW, DQ, VL and VNNI */
    GANDER_ISA_AVX512BF16,
    GANDER_ISA_COUNT,
} gander_isa;

gander_isa gander_cpu_best_isa(void);
const char *gander_isa_name(gander_isa isa);
void gander_cpu_name(char name[64]);

/* Eases a spinning thread's load on its core. */
static inline void gander_cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
}
