/* Instruction sets by name. */
#include <string.h>

#include "base/cpu.h"

const char *gander_isa_name(gander_isa isa)
{
    static const char *const names[GANDER_ISA_COUNT] = {
        "scalar",
#if defined(__x86_64__)
        "avx2",
        "avxvnni",
        "avx512",
        "avx512bf16",
#elif defined(__aarch64__)
        "neon",
        "dotprod",
        "i8mm",
#endif
    };
    return names[isa];
}

gander_status gander_isa_choose(gander_isa *isa, const char *name, gander_error *error)
{
    gander_isa best = GANDER_ISA_COUNT - 1;
    while (!gander_cpu_has(best))
        best--;
    for (*isa = 0; *isa <= best; (*isa)++)
        if (name ? !strcmp(name, gander_isa_name(*isa)) && gander_cpu_has(*isa) : *isa == best)
            return GANDER_OK;
    return gander_fail(error, GANDER_BAD_ARGUMENT,
                       "this CPU has no instruction set '%s'; its best is %s", name,
                       gander_isa_name(best));
}
