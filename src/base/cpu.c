#include "base/cpu.h"

#include <stdio.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>

/* The compiler's tests ask both CPUID and, through XGETBV, the operating system. */
gander_isa gander_cpu_best_isa(void)
{
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return GANDER_ISA_SCALAR;
    if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq") ||
        !__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512vnni"))
        return GANDER_ISA_AVX2;
    return __builtin_cpu_supports("avx512bf16") ? GANDER_ISA_AVX512BF16 : GANDER_ISA_AVX512;
}

void gander_cpu_name(char name[64])
{
    unsigned brand[13] = {0};
    for (unsigned leaf = 0, *word = brand; leaf < 3; leaf++, word += 4)
        __get_cpuid(0x80000002 + leaf, word, word + 1, word + 2, word + 3);
    const char *text = (const char *)brand + strspn((const char *)brand, " ");
    size_t length = strlen(text);
    while (length && text[length - 1] == ' ')
        length--;
    snprintf(name, 64, "%.*s", (int)length, text);
}
#else
gander_isa gander_cpu_best_isa(void) { return GANDER_ISA_SCALAR; }
void gander_cpu_name(char name[64]) { snprintf(name, 64, "unknown"); }
#endif

const char *gander_isa_name(gander_isa isa)
{
    static const char *const names[] = {"scalar", "avx2", "avx512", "avx512bf16"};
    return names[isa];
}
