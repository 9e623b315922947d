/* Integers accumulated in 128 bits. Fractions are cut towards zero, and a result that its dtype
 * cannot hold becomes the nearest one that it can. */
#include "kernels.h"
#include "loops.h"
#include "macros.h"

typedef __int128_t wide;

/* No vector has lanes this wide, and Clang warns of a request to vectorise that it cannot meet. */
#undef EACH_ELEMENT
#define EACH_ELEMENT(count) for (size_t i = 0; i < (count); i++)

/* Far past every dtype, yet the sum over ROUNDEL_MAX_RANKS of it does not overflow. */
#define CEILING ((wide)1 << 100)

static wide clamp(wide value, wide low, wide high)
{
    return MIN(MAX(value, low), high);
}

static wide multiply(wide a, wide b)
{
    double estimate = (double)a * (double)b;

    if (estimate > (double)CEILING)
        return CEILING;
    return estimate < -(double)CEILING ? -CEILING : a * b;
}

COMBINE_KERNEL(sum, wide, a + b)
COMBINE_KERNEL(min, wide, MIN(a, b))
COMBINE_KERNEL(max, wide, MAX(a, b))
COMBINE_KERNEL(product, wide, multiply(a, b))

static wide scale_one(wide value, int divisor, double factor)
{
    /* A plain average stays clear of doubles, which would lose bits of a large int64. */
    if (factor == 1)
        return value / divisor;

    double scaled = (double)value / divisor * factor;
    return (wide)MIN(MAX(scaled, -(double)CEILING), (double)CEILING);
}

static void scale(void *out, const void *in, size_t count, int divisor, double factor)
{
    typedef wide LOOSE element;

    for (size_t i = 0; i < count; i++)
        ((element *)out)[i] = scale_one(((const element *)in)[i], divisor, factor);
}

#define WIDE_MAP(X)                                                                                \
    X(ROUNDEL_INT8, int8_t, INT8_MIN, INT8_MAX)                                                    \
    X(ROUNDEL_UINT8, uint8_t, 0, UINT8_MAX)                                                        \
    X(ROUNDEL_INT16, int16_t, INT16_MIN, INT16_MAX)                                                \
    X(ROUNDEL_UINT16, uint16_t, 0, UINT16_MAX)                                                     \
    X(ROUNDEL_INT32, int32_t, INT32_MIN, INT32_MAX)                                                \
    X(ROUNDEL_UINT32, uint32_t, 0, UINT32_MAX)                                                     \
    X(ROUNDEL_INT64, int64_t, INT64_MIN, INT64_MAX)                                                \
    X(ROUNDEL_UINT64, uint64_t, 0, UINT64_MAX)

#define CONVERSIONS(dtype, type, low, high)                                                        \
    CONVERT_KERNEL(widen_##type, wide, type, a)                                                    \
    CONVERT_KERNEL(narrow_##type, type, wide, clamp(a, low, high))
WIDE_MAP(CONVERSIONS)

#define ROW(dtype, type, low, high)                                                                \
    [dtype] = {sizeof(wide),  COMBINERS(sum, min, max, product),                                   \
               scale,         widen_##type,                                                        \
               narrow_##type, .sum_pair = NULL},
const kernel_set wide_integer_kernels = {.of = {WIDE_MAP(ROW)}};
