#include "base/cpu.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool gander_cpu_is_amd(void)
{
#if defined(__x86_64__)
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

bool gander_cpu_is_zen4(void)
{
#if defined(__x86_64__)
    return __builtin_cpu_is("amdfam19h") && __builtin_cpu_supports("avx512f");
#else
    return false;
#endif
}

#if defined(__x86_64__)
#include <cpuid.h>

/* The compiler's tests ask both CPUID and, through XGETBV, the operating system. Older compilers
 * have none for AVX-VNNI. */
bool gander_cpu_has(gander_isa isa)
{
    unsigned a = 0, b, c, d;
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                        __builtin_cpu_supports("avx512vnni");
    switch (isa) {
    case GANDER_ISA_AVX2:
        return avx2;
    case GANDER_ISA_AVXVNNI:
        return avx2 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a & bit_AVXVNNI;
    case GANDER_ISA_AVX512:
        return avx512;
    case GANDER_ISA_AVX512BF16:
        return avx512 && __builtin_cpu_supports("avx512bf16");
    default:
        return true;
    }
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
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>

bool gander_cpu_has(gander_isa isa)
{
    int has = 0;
    const char *name =
        isa == GANDER_ISA_I8MM ? "hw.optional.arm.FEAT_I8MM" : "hw.optional.arm.FEAT_DotProd";
    return isa <= GANDER_ISA_NEON ||
           (!sysctlbyname(name, &has, &(size_t){sizeof has}, NULL, 0) && has);
}

void gander_cpu_name(char name[64])
{
    if (sysctlbyname("machdep.cpu.brand_string", name, &(size_t){64}, NULL, 0))
        snprintf(name, 64, "Arm");
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

bool gander_cpu_has(gander_isa isa)
{
    const bool dotprod = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
    return isa <= GANDER_ISA_NEON ||
           (dotprod && (isa == GANDER_ISA_DOTPROD || getauxval(AT_HWCAP2) & HWCAP2_I8MM));
}

void gander_cpu_name(char name[64]) { snprintf(name, 64, "Arm"); }
#else
bool gander_cpu_has(gander_isa isa) { return isa == GANDER_ISA_SCALAR; }
void gander_cpu_name(char name[64]) { snprintf(name, 64, "unknown"); }
#endif

size_t gander_cpu_cache_bytes(void)
{
#if defined(_SC_LEVEL2_CACHE_SIZE)
    const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    if (bytes > 0)
        return (size_t)bytes;
#endif
    return (size_t)1 << 20;
}
