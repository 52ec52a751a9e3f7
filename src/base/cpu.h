/* What this CPU can run. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/status.h"

/* From the slowest to the fastest. */
typedef enum {
    GANDER_ISA_SCALAR,
#if defined(__x86_64__)
    GANDER_ISA_AVX2, /* with FMA and F16C */
    GANDER_ISA_AVXVNNI,
    GANDER_ISA_AVX512, /* F, BW, DQ, VL and VNNI */
    GANDER_ISA_AVX512BF16,
#elif defined(__aarch64__)
    GANDER_ISA_NEON,
    GANDER_ISA_DOTPROD,
    GANDER_ISA_I8MM,
#endif
    GANDER_ISA_COUNT,
} gander_isa;

bool gander_cpu_has(gander_isa isa);
bool gander_cpu_is_amd(void);
bool gander_cpu_is_zen4(void);
void gander_cpu_name(char name[64]);
/* Of one core's second level. */
size_t gander_cpu_cache_bytes(void);

const char *gander_isa_name(gander_isa isa);
/* With no name, the best that this CPU has. */
gander_status gander_isa_choose(gander_isa *isa, const char *name, gander_error *error);

/* Eases a spinning thread's load on its core. */
static inline void gander_cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* "yield" takes no time on most cores */
#endif
}
