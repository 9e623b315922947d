/* The build compiles this file once for each instruction set, and names the result KERNEL_SET. */
#include <math.h>

#include "half.h"
#include "int8.h"
#include "kernels.h"
#include "loops.h"

/* Integers. Sums and products wrap round, so the unsigned loops serve both signs. */

#define INTEGER_KERNELS(bits)                                                                      \
    COMBINE_KERNEL(sum_##bits, uint##bits##_t, a + b)                                              \
    COMBINE_KERNEL(product_##bits, uint##bits##_t, 1U * a * b)                                     \
    COMBINE_KERNEL(min_int##bits, int##bits##_t, b < a ? b : a)                                    \
    COMBINE_KERNEL(max_int##bits, int##bits##_t, b > a ? b : a)                                    \
    COMBINE_KERNEL(min_uint##bits, uint##bits##_t, b < a ? b : a)                                  \
    COMBINE_KERNEL(max_uint##bits, uint##bits##_t, b > a ? b : a)

INTEGER_KERNELS(8)
INTEGER_KERNELS(16)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)

COMBINE_KERNEL(either, uint8_t, (a | b) != 0)
COMBINE_KERNEL(both, uint8_t, (a != 0) & (b != 0))

/* Floating point. Which NaN an instruction returns depends on the processor and on the order in
 * which the compiler put the operands, so every NaN is replaced by the same one. */

#define FLOAT_KERNELS(type)                                                                        \
    static inline type canonical_##type(type value)                                                \
    {                                                                                              \
        return isnan(value) ? (type)NAN : value;                                                   \
    }                                                                                              \
    static inline type ordered_##type(type a, type b, type value)                                  \
    {                                                                                              \
        return isunordered(a, b) ? (type)NAN : value;                                              \
    }                                                                                              \
    COMBINE_KERNEL(sum_##type, type, canonical_##type(a + b))                                      \
    COMBINE_KERNEL(product_##type, type, canonical_##type((a) * (b)))                              \
    COMBINE_KERNEL(min_##type, type, ordered_##type(a, b, b < a ? b : a))                          \
    COMBINE_KERNEL(max_##type, type, ordered_##type(a, b, b > a ? b : a))                          \
    PAIR_KERNEL(sum_pair_##type, type, type, canonical_##type((a + b) * factor))                   \
    static void sum_and_refill_##type(void *out, void *message, const void *input,                 \
                                      const void *next, size_t count, double factor)               \
    {                                                                                              \
        typedef type LOOSE element;                                                                \
        EACH_ELEMENT (count) {                                                                     \
            type sum = ((element *)message)[i] + ((const element *)input)[i];                      \
            ((element *)message)[i] = ((const element *)next)[i];                                  \
            ((element *)out)[i] = canonical_##type(sum * (type)factor);                            \
        }                                                                                          \
    }                                                                                              \
    static void scale_##type(void *out, const void *in, size_t count, int divisor, double factor)  \
    {                                                                                              \
        typedef type LOOSE element;                                                                \
        element *to = out;                                                                         \
        const element *from = in;                                                                  \
        if (divisor == 1) {                                                                        \
            EACH_ELEMENT (count)                                                                   \
                to[i] = canonical_##type(from[i] * (type)factor);                                  \
        } else {                                                                                   \
            EACH_ELEMENT (count)                                                                   \
                to[i] = canonical_##type(from[i] / (type)divisor * (type)factor);                  \
        }                                                                                          \
    }

FLOAT_KERNELS(float)
FLOAT_KERNELS(double)

CONVERT_KERNEL(widen_bfloat, float, uint16_t, bfloat_to_float(a))
CONVERT_KERNEL(narrow_bfloat, uint16_t, float, float_to_bfloat(a))
CONVERT_KERNEL(widen_half_in_software, float, uint16_t, half_to_float(a))
CONVERT_KERNEL(narrow_half_in_software, uint16_t, float, float_to_half(a))

static inline uint32_t sum_bfloats(uint32_t a, uint32_t b, float factor)
{
    float sum = (float_of(a) + float_of(b)) * factor;

    return isnan(sum) ? (uint32_t)BFLOAT_NAN << 16
                      : bits_of(sum) + 0x7fff + (bits_of(sum) >> 16 & 1);
}

/* Two to a word, which spares all shuffling between lanes. */
PAIR_KERNEL(sum_bfloats_in_twos, uint32_t, float,
            (sum_bfloats(a & 0xffff0000, b & 0xffff0000, factor) & 0xffff0000) |
                sum_bfloats(a << 16, b << 16, factor) >> 16)
PAIR_KERNEL(sum_bfloats_singly, uint16_t, float,
            sum_bfloats((uint32_t)a << 16, (uint32_t)b << 16, factor) >> 16)
PAIR_KERNEL(sum_pair_half_in_software, uint16_t, float,
            float_to_half((half_to_float(a) + half_to_float(b)) * factor))

static inline void *beyond(void *place, size_t bytes)
{
    return place != NULL ? (char *)place + bytes : NULL;
}

static void sum_any_bfloats(void *out, void *copy, const void *left, const void *right,
                            size_t count, double factor)
{
    size_t even = count / 2 * sizeof(uint32_t);

    sum_bfloats_in_twos(out, copy, left, right, count / 2, factor);
    sum_bfloats_singly((char *)out + even, beyond(copy, even), (const char *)left + even,
                       (const char *)right + even, count % 2, factor);
}

#ifdef __F16C__
#include "f16c.h"

static void widen_half(void *out, const void *in, size_t count)
{
    char *to = out;
    const char *from = in;

    for (; count >= LANES; count -= LANES, to += sizeof(floats), from += HALVES_BYTES)
        *(floats *)to = load_halves(from);
    widen_half_in_software(to, from, count);
}

static void narrow_half(void *out, const void *in, size_t count)
{
    char *to = out;
    const char *from = in;

    for (; count >= LANES; count -= LANES, to += HALVES_BYTES, from += sizeof(floats))
        store_halves(to, *(const floats *)from);
    narrow_half_in_software(to, from, count);
}

static void sum_any_halves(void *out, void *copy, const void *left, const void *right, size_t count,
                           double factor)
{
    const char *a = left;
    const char *b = right;
    size_t at = 0;

    for (; count >= LANES; count -= LANES, at += HALVES_BYTES) {
        floats sums = canonical_floats((load_halves(a + at) + load_halves(b + at)) * (float)factor);

        store_halves((char *)out + at, sums);
        if (copy != NULL)
            store_halves((char *)copy + at, sums);
    }
    sum_pair_half_in_software((char *)out + at, beyond(copy, at), a + at, b + at, count, factor);
}
#else
#define widen_half widen_half_in_software
#define narrow_half narrow_half_in_software
#define sum_any_halves sum_pair_half_in_software
#endif

#if defined(__AVX2__) && defined(__F16C__) && !defined(__AVX512F__)
#include "avx2_pairs.h"

static void sum_pair_half(void *out, void *copy, const void *left, const void *right, size_t count,
                          double factor)
{
    sum_pair_by_lines(ROUNDEL_FLOAT16, sum_any_halves, out, copy, left, right, count, factor);
}

static void sum_pair_bfloat(void *out, void *copy, const void *left, const void *right,
                            size_t count, double factor)
{
    sum_pair_by_lines(ROUNDEL_BFLOAT16, sum_any_bfloats, out, copy, left, right, count, factor);
}
#else
#define sum_pair_half sum_any_halves
#define sum_pair_bfloat sum_any_bfloats
#endif

static void sum_blocks(void *out, const void *left, const void *right, size_t count)
{
    sum_float(out, left, right, count * INT8_BLOCK);
}

static void scale_blocks(void *out, const void *in, size_t count, int divisor, double factor)
{
    scale_float(out, in, count * INT8_BLOCK, divisor, factor);
}

#define INTEGER(sign, bits)                                                                        \
    .accumulator_bytes = (bits) / 8,                                                               \
    .combine = COMBINERS(sum_##bits, min_##sign##bits, max_##sign##bits, product_##bits)

#define FLOAT(type, stored)                                                                        \
    .accumulator_bytes = sizeof(type), .scale = scale_##type, .sum_pair = sum_pair_##stored,       \
    .combine = COMBINERS(sum_##type, min_##type, max_##type, product_##type)

const kernel_set KERNEL_SET = {
    .int8 = {{.accumulator_bytes = INT8_BLOCK * sizeof(float),
              .combine = {[ROUNDEL_SUM] = sum_blocks, [ROUNDEL_AVERAGE] = sum_blocks},
              .scale = scale_blocks},
             decode_blocks,
             round_blocks,
             feed_back_blocks,
             dither_blocks},
    .of =
        {
            [ROUNDEL_INT8] = {INTEGER(int, 8)},
            [ROUNDEL_UINT8] = {INTEGER(uint, 8)},
            [ROUNDEL_INT16] = {INTEGER(int, 16)},
            [ROUNDEL_UINT16] = {INTEGER(uint, 16)},
            [ROUNDEL_INT32] = {INTEGER(int, 32)},
            [ROUNDEL_UINT32] = {INTEGER(uint, 32)},
            [ROUNDEL_INT64] = {INTEGER(int, 64)},
            [ROUNDEL_UINT64] = {INTEGER(uint, 64)},
            [ROUNDEL_FLOAT16] = {FLOAT(float, half), .widen = widen_half, .narrow = narrow_half},
            [ROUNDEL_BFLOAT16] = {FLOAT(float, bfloat), .widen = widen_bfloat,
                                  .narrow = narrow_bfloat},
            [ROUNDEL_FLOAT32] = {FLOAT(float, float), .sum_and_refill = sum_and_refill_float},
            [ROUNDEL_FLOAT64] = {FLOAT(double, double), .sum_and_refill = sum_and_refill_double},
            [ROUNDEL_BOOL] = {.accumulator_bytes = 1,
                              .combine = COMBINERS(either, both, either, both)},
        },
};
