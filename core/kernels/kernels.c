#include "kernels.h"

const char *const instruction_set_names[] = {"auto", "portable", "avx2", "avx512", NULL};

const kernel_set *kernels_for(instruction_set instructions)
{
#ifdef __x86_64__
    /* Every processor with AVX2 also has the F16C conversions. */
    if (instructions == INSTRUCTIONS_AVX2 && __builtin_cpu_supports("avx2"))
        return &avx2_kernels;
    if (instructions == INSTRUCTIONS_AVX512 && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        return &avx512_kernels;
#endif
    return instructions == INSTRUCTIONS_PORTABLE ? &portable_kernels : NULL;
}

instruction_set kernels_choose(instruction_set wanted)
{
    if (wanted != INSTRUCTIONS_AUTO)
        return wanted;

    instruction_set best = INSTRUCTIONS_LIMIT - 1;
    while (kernels_for(best) == NULL)
        best--;
    return best;
}
