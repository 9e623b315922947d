/* The sums of two ranks' 16-bit floats for AVX2, where they take longer to compute than to move.
 *
 * AVX2 has no masks, so replacing NaNs would be a quarter of the work. This only looks for them,
 * and stops before the first cache line that has one. */
#ifndef KERNELS_AVX2_PAIRS_H
#define KERNELS_AVX2_PAIRS_H

#include <immintrin.h>
#include <stdbool.h>

#include "f16c.h"
#include "kernels.h"
#include "macros.h"

enum {
    LINE_PARTS = CACHE_LINE / HALVES_BYTES,
    /* NaNs seldom come alone, so this much after one is left to the general kernel. */
    BYTES_AFTER_NAN = 1024
};

typedef struct line_of_sums {
    floats parts[LINE_PARTS];
} line_of_sums;

static inline bool has_nan(line_of_sums sums)
{
    floats unordered = _mm256_or_ps(_mm256_cmp_ps(sums.parts[0], sums.parts[1], _CMP_UNORD_Q),
                                    _mm256_cmp_ps(sums.parts[2], sums.parts[3], _CMP_UNORD_Q));

    return _mm256_movemask_ps(unordered) != 0;
}

/* Two vectors' sums. The even elements go apart from the odd ones, which spares all shuffling. */
static inline void add_bfloats(floats *sums, const char *left, const char *right)
{
    __m256i a = _mm256_loadu_si256((const __m256i_u *)left);
    __m256i b = _mm256_loadu_si256((const __m256i_u *)right);
    __m256i high = _mm256_set1_epi32(~0xffff);

    sums[0] = (floats)_mm256_slli_epi32(a, 16) + (floats)_mm256_slli_epi32(b, 16);
    sums[1] = (floats)(a & high) + (floats)(b & high);
}

/* It rounds up if the dropped bits are more than half, counting an odd result as a little more. */
static inline __m256i round_to_bfloats(const floats *sums)
{
    __m256i even = (__m256i)sums[0];
    __m256i odd = (__m256i)sums[1];
    __m256i one = _mm256_set1_epi16(1);
    __m256i kept = _mm256_blend_epi16(_mm256_srli_epi32(even, 16), odd, 0xaa);
    __m256i dropped = _mm256_blend_epi16(even, _mm256_slli_epi32(odd, 16), 0xaa);
    __m256i less_one = _mm256_subs_epu16(dropped | (kept & one), one);

    return _mm256_add_epi16(kept, _mm256_srli_epi16(less_one, 15));
}

static inline void add_halves(floats *sums, const char *left, const char *right)
{
    sums[0] = load_halves(left) + load_halves(right);
    sums[1] = load_halves(left + HALVES_BYTES) + load_halves(right + HALVES_BYTES);
}

static inline __m256i round_to_halves(const floats *sums)
{
    return _mm256_set_m128i(_mm256_cvtps_ph(sums[1], _MM_FROUND_TO_NEAREST_INT),
                            _mm256_cvtps_ph(sums[0], _MM_FROUND_TO_NEAREST_INT));
}

/* As a pair_kernel, but from byte `at` to `end`. Returns where it stopped. */
static inline __attribute__((always_inline)) size_t sum_lines(roundel_dtype dtype, char *out,
                                                              char *copy, const char *left,
                                                              const char *right, size_t at,
                                                              size_t end, float factor)
{
    bool is_bfloat = dtype == ROUNDEL_BFLOAT16;

    for (; at + CACHE_LINE <= end; at += CACHE_LINE) {
        line_of_sums sums;

        for (size_t i = 0; i < LINE_PARTS; i += 2) {
            size_t place = at + i * HALVES_BYTES;

            (is_bfloat ? add_bfloats : add_halves)(sums.parts + i, left + place, right + place);
        }
        for (size_t i = 0; i < LINE_PARTS && factor != 1; i++)
            sums.parts[i] *= factor;
        if (has_nan(sums))
            break;
        for (size_t i = 0; i < LINE_PARTS; i += 2) {
            size_t place = at + i * HALVES_BYTES;
            __m256i rounded = (is_bfloat ? round_to_bfloats : round_to_halves)(sums.parts + i);

            *(__m256i_u *)(out + place) = rounded;
            if (copy != NULL)
                *(__m256i_u *)(copy + place) = rounded;
        }
    }
    return at;
}

/* `general` is for what sum_lines() leaves. */
static inline __attribute__((always_inline)) void
sum_pair_by_lines(roundel_dtype dtype, pair_kernel *general, char *out, char *copy,
                  const char *left, const char *right, size_t count, double factor)
{
    size_t end = count * sizeof(uint16_t);

    for (size_t at = 0; at < end;) {
        at = factor == 1 ? sum_lines(dtype, out, copy, left, right, at, end, 1)
                         : sum_lines(dtype, out, copy, left, right, at, end, (float)factor);

        size_t bytes = MIN(end - at, BYTES_AFTER_NAN);
        if (bytes > 0)
            general(out + at, copy != NULL ? copy + at : NULL, left + at, right + at,
                    bytes / sizeof(uint16_t), factor);
        at += bytes;
    }
}

#endif
