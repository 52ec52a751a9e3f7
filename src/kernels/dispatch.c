/* Built for the baseline CPU: even a target's fill function may use that target's instructions. */
#include "kernels/table.h"

typedef void fill_fn(gander_kernels *kernels);
fill_fn gander_fill_scalar, gander_fill_avx2, gander_fill_avxvnni, gander_fill_avx512,
    gander_fill_avx512bf16, gander_fill_neon, gander_fill_dotprod, gander_fill_i8mm;

void gander_kernels_init(gander_kernels *kernels, gander_isa isa)
{
    static fill_fn *const fill[GANDER_ISA_COUNT] = {
        [GANDER_ISA_SCALAR] = gander_fill_scalar,
#if defined(__x86_64__)
        [GANDER_ISA_AVX2] = gander_fill_avx2,
        [GANDER_ISA_AVXVNNI] = gander_fill_avxvnni,
        [GANDER_ISA_AVX512] = gander_fill_avx512,
        [GANDER_ISA_AVX512BF16] = gander_fill_avx512bf16,
#elif defined(__aarch64__)
        [GANDER_ISA_NEON] = gander_fill_neon,
        [GANDER_ISA_DOTPROD] = gander_fill_dotprod,
        [GANDER_ISA_I8MM] = gander_fill_i8mm,
#endif
    };
    kernels->isa = isa;
    kernels->streams_unaided = gander_cpu_is_zen4();
    fill[isa](kernels);
}
