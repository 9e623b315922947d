/* x86's instructions for float16, at the widest that this instruction set has. */
#ifndef KERNELS_F16C_H
#define KERNELS_F16C_H

#include <immintrin.h>
#include <math.h>

#ifdef __AVX512F__
typedef __m512_u floats;

static inline floats load_halves(const char *from)
{
    return _mm512_cvtph_ps(*(const __m256i_u *)from);
}

static inline void store_halves(char *to, floats values)
{
    *(__m256i_u *)to = _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
}

static inline floats canonical_floats(floats values)
{
    return _mm512_mask_mov_ps(values, _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q),
                              _mm512_set1_ps(NAN));
}
#else
typedef __m256_u floats;

static inline floats load_halves(const char *from)
{
    return _mm256_cvtph_ps(*(const __m128i_u *)from);
}

static inline void store_halves(char *to, floats values)
{
    *(__m128i_u *)to = _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
}

static inline floats canonical_floats(floats values)
{
    return _mm256_blendv_ps(values, _mm256_set1_ps(NAN),
                            _mm256_cmp_ps(values, values, _CMP_UNORD_Q));
}
#endif

enum {
    LANES = sizeof(floats) / sizeof(float),
    HALVES_BYTES = sizeof(floats) / 2
};

#endif
