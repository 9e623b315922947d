#include "elements.h"

#include <float.h>
#include <limits.h>
#include <math.h>

#include "macros.h"

#define TYPE_ENTRY(constant, value, name, bytes) {constant, name, bytes},
static const element_type types[] = {ROUNDEL_DTYPE_MAP(TYPE_ENTRY)};

#define REDUCTION_ENTRY(constant, value, name) {constant, name},
static const element_reduction reductions[] = {ROUNDEL_REDUCTION_MAP(REDUCTION_ENTRY)};

/* X(dtype, C type) */
#define NATIVE_TYPE_MAP(X)                                                                         \
    X(ROUNDEL_INT8, int8_t)                                                                        \
    X(ROUNDEL_UINT8, uint8_t)                                                                      \
    X(ROUNDEL_INT16, int16_t)                                                                      \
    X(ROUNDEL_UINT16, uint16_t)                                                                    \
    X(ROUNDEL_INT32, int32_t)                                                                      \
    X(ROUNDEL_UINT32, uint32_t)                                                                    \
    X(ROUNDEL_INT64, int64_t)                                                                      \
    X(ROUNDEL_UINT64, uint64_t)                                                                    \
    X(ROUNDEL_FLOAT32, float)                                                                      \
    X(ROUNDEL_FLOAT64, double)                                                                     \
    X(ROUNDEL_BOOL, uint8_t)

enum {
    SHORT_FLOAT_SIGN = 0x8000
};

const element_type *element_type_at(size_t index)
{
    return index < COUNT_OF(types) ? &types[index] : NULL;
}

const element_reduction *element_reduction_at(size_t index)
{
    return index < COUNT_OF(reductions) ? &reductions[index] : NULL;
}

const element_type *element_type_of(roundel_dtype dtype)
{
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].dtype == dtype)
            return &types[i];
    return NULL;
}

/* Returns 0 for a type that is not floating. */
static int fraction_bits(const element_type *type)
{
    switch (type->dtype) {
    case ROUNDEL_FLOAT16:
        return 10;
    case ROUNDEL_BFLOAT16:
        return 7;
    case ROUNDEL_FLOAT32:
        return FLT_MANT_DIG - 1;
    case ROUNDEL_FLOAT64:
        return DBL_MANT_DIG - 1;
    default:
        return 0;
    }
}

bool element_is_floating(const element_type *type)
{
    return fraction_bits(type) > 0;
}

bool element_is_signed(const element_type *type)
{
    return element_is_floating(type) || type->dtype == ROUNDEL_INT8 ||
           type->dtype == ROUNDEL_INT16 || type->dtype == ROUNDEL_INT32 ||
           type->dtype == ROUNDEL_INT64;
}

int64_t element_exact_limit(const element_type *type)
{
    int bits = (int)type->bytes * CHAR_BIT - element_is_signed(type);

    if (type->dtype == ROUNDEL_BOOL)
        bits = 1;
    if (element_is_floating(type))
        bits = fraction_bits(type) + 1;
    return (INT64_C(1) << MIN(bits, DBL_MANT_DIG)) - 1;
}

/* float16 and bfloat16 differ only in how they split 15 bits between exponent and fraction. */
static int short_float_bias(int fraction)
{
    return (1 << (14 - fraction)) - 1;
}

static uint16_t encode_short_float(double value, int fraction)
{
    int bits = signbit(value) ? SHORT_FLOAT_SIGN : 0;

    if (value != 0) {
        int exponent = ilogb(value);

        bits |= (exponent + short_float_bias(fraction)) << fraction;
        bits |= (int)ldexp(fabs(value), fraction - exponent) - (1 << fraction);
    }
    return (uint16_t)bits;
}

/* Infinities and NaNs come out as numbers beyond the type's range, which are wrong all the same. */
static double decode_short_float(uint16_t bits, int fraction)
{
    int exponent = (bits & ~SHORT_FLOAT_SIGN) >> fraction;
    int significand = (bits & ((1 << fraction) - 1)) | (exponent > 0 ? 1 << fraction : 0);
    double size = ldexp(significand, MAX(exponent, 1) - short_float_bias(fraction) - fraction);

    return bits & SHORT_FLOAT_SIGN ? -size : size;
}

void element_store(const element_type *type, double value, void *element)
{
#define STORE(dtype, native)                                                                       \
    case dtype:                                                                                    \
        *(native *)element = (native)value;                                                        \
        break;

    switch (type->dtype) {
        NATIVE_TYPE_MAP(STORE)
    default:
        *(uint16_t *)element = encode_short_float(value, fraction_bits(type));
    }
}

double element_load(const element_type *type, const void *element)
{
#define LOAD(dtype, native)                                                                        \
    case dtype:                                                                                    \
        return (double)*(const native *)element;

    switch (type->dtype) {
        NATIVE_TYPE_MAP(LOAD)
    default:
        break;
    }
    return decode_short_float(*(const uint16_t *)element, fraction_bits(type));
}
