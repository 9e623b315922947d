#include "reference.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef __int128_t whole;

/* A value on its way through a reduction. Its dtype says which field holds it. */
typedef struct number {
    double real;
    whole integer;
} number;

typedef struct context {
    sample sample;
    const recipe *recipe;
    int64_t position;
    /* Integers are averaged or scaled, so they do not wrap. */
    bool saturating;
} context;

uint64_t random_next(uint64_t *state)
{
    /* SplitMix64. */
    uint64_t bits = *state += 0x9e3779b97f4a7c15U;

    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

size_t reference_bytes(roundel_dtype dtype)
{
#define BYTES(constant, value, name, bytes) [constant] = (bytes),
    static const size_t sizes[] = {ROUNDEL_DTYPE_MAP(BYTES)};

    return sizes[dtype];
}

static bool is_real(roundel_dtype dtype)
{
    return dtype >= ROUNDEL_FLOAT16 && dtype <= ROUNDEL_FLOAT64;
}

static bool is_signed(roundel_dtype dtype)
{
    return dtype == ROUNDEL_INT8 || dtype == ROUNDEL_INT16 || dtype == ROUNDEL_INT32 ||
           dtype == ROUNDEL_INT64;
}

static int fraction_bits(roundel_dtype dtype)
{
    static const int bits[] = {10, 7, 23, 52};

    return bits[dtype - ROUNDEL_FLOAT16];
}

double reference_from_short_float(roundel_dtype dtype, unsigned bits)
{
    int fraction = fraction_bits(dtype);
    int bias = (1 << (14 - fraction)) - 1;
    int exponent = (int)(bits & 0x7fff) >> fraction;
    int digits = (int)bits & ((1 << fraction) - 1);
    double magnitude = exponent == 0 ? ldexp(digits, 1 - bias - fraction)
                                     : ldexp(digits + (1 << fraction), exponent - bias - fraction);

    if (exponent == 2 * bias + 1)
        magnitude = digits == 0 ? INFINITY : NAN;
    return bits & 0x8000 ? -magnitude : magnitude;
}

unsigned reference_to_short_float(roundel_dtype dtype, double value)
{
    int fraction = fraction_bits(dtype);
    int bias = (1 << (14 - fraction)) - 1;
    unsigned infinity = (unsigned)(2 * bias + 1) << fraction;
    unsigned sign = signbit(value) ? 0x8000 : 0;

    if (isnan(value))
        return infinity | 1U << (fraction - 1);
    if (fabs(value) >= ldexp(1, bias + 1))
        return sign | infinity;

    /* Digits that round up to the next power of two carry into the exponent, as they should. */
    int exponent = fabs(value) < ldexp(1, 1 - bias) ? 1 - bias : ilogb(value);
    unsigned digits = (unsigned)nearbyint(ldexp(fabs(value), fraction - exponent));
    return sign | (((unsigned)(exponent + bias - 1) << fraction) + digits);
}

static uint64_t encode(roundel_dtype dtype, number value)
{
    uint64_t bits = 0;

    if (dtype == ROUNDEL_FLOAT64)
        memcpy(&bits, &(double){isnan(value.real) ? NAN : value.real}, sizeof(double));
    else if (dtype == ROUNDEL_FLOAT32)
        memcpy(&bits, &(float){isnan(value.real) ? NAN : (float)value.real}, sizeof(float));
    else if (is_real(dtype))
        bits = reference_to_short_float(dtype, value.real);
    else
        bits = (uint64_t)value.integer;
    return bits;
}

static number decode(roundel_dtype dtype, uint64_t bits)
{
    int unused = 64 - 8 * (int)reference_bytes(dtype);
    number value = {0};
    float single;

    memcpy(&single, &bits, sizeof single);
    if (dtype == ROUNDEL_FLOAT64)
        memcpy(&value.real, &bits, sizeof(double));
    else if (dtype == ROUNDEL_FLOAT32)
        value.real = single;
    else if (is_real(dtype))
        value.real = reference_from_short_float(dtype, bits & 0xffff);
    else if (is_signed(dtype))
        value.integer = (int64_t)(bits << unused) >> unused;
    else
        value.integer = bits << unused >> unused;
    return value;
}

static uint64_t hostile_bits(roundel_dtype dtype, uint64_t bits, uint64_t choice)
{
    uint64_t sign = (uint64_t)1 << (8 * reference_bytes(dtype) - 1);
    uint64_t fraction = is_real(dtype) ? ((uint64_t)1 << fraction_bits(dtype)) - 1 : 1;
    uint64_t exponent = (sign - 1) & ~fraction;
    const uint64_t kinds[] = {bits & sign, bits & (sign | fraction), (bits & sign) | exponent,
                              bits | exponent};

    return choice % 16 < 4 ? kinds[choice % 16] : bits;
}

static uint64_t bits_at(sample sample, int rank, int64_t position)
{
    uint64_t state = sample.seed * 0x10001 + (uint64_t)rank;

    state = random_next(&state) + (uint64_t)position * 2;
    uint64_t bits = random_next(&state);
    int choice = (int)(random_next(&state) >> 40);
    int small = choice % 4 - (is_real(sample.dtype) || is_signed(sample.dtype) ? 2 : 0);

    if (sample.dtype == ROUNDEL_BOOL)
        return sample.flavour == HOSTILE ? bits & 0x82 : choice % 3 > 0;
    if (sample.flavour == HOSTILE)
        return hostile_bits(sample.dtype, bits, (uint64_t)choice);
    if (sample.flavour == EXACT)
        return encode(sample.dtype, (number){small, small});
    if (is_real(sample.dtype))
        return encode(sample.dtype,
                      (number){(double)((int64_t)bits >> (choice % 13)) * 0x1p-58, 0});
    return bits;
}

void reference_fill(void *out, sample sample, int rank, int64_t first, int64_t count)
{
    size_t bytes = reference_bytes(sample.dtype);

    for (int64_t i = 0; i < count; i++)
        memcpy((char *)out + (size_t)i * bytes, &(uint64_t){bits_at(sample, rank, first + i)},
               bytes);
}

/* A double holds the sum, product or quotient of two floats closely enough that rounding it to
 * float gives what float arithmetic would. */
static double rounded(const context *at, double value)
{
    return at->sample.dtype == ROUNDEL_FLOAT64 ? value : (float)value;
}

static whole limited(double value)
{
    return (whole)fmin(fmax(value, -0x1p100), 0x1p100);
}

static number scale(const context *at, number value, int divisor, double factor)
{
    if (factor == 0)
        factor = 1;
    value.real = rounded(at, rounded(at, value.real / divisor) * rounded(at, factor));
    value.integer =
        factor == 1 ? value.integer / divisor : limited((double)value.integer / divisor * factor);
    return value;
}

static whole multiply(const context *at, whole a, whole b)
{
    double estimate = (double)a * (double)b;

    if (!at->saturating)
        return (whole)((__uint128_t)a * (__uint128_t)b & UINT64_MAX);
    return fabs(estimate) > 0x1p100 ? limited(estimate) : a * b;
}

static number combine(const context *at, number a, number b)
{
    roundel_reduction reduction = at->recipe->reduction;

    if (at->sample.dtype == ROUNDEL_BOOL) {
        bool any = reduction == ROUNDEL_SUM || reduction == ROUNDEL_MAX;

        return (number){0, any ? a.integer || b.integer : a.integer && b.integer};
    }
    if (isnan(a.real) || isnan(b.real))
        return (number){NAN, 0};
    if (reduction == ROUNDEL_MIN)
        return b.real < a.real || b.integer < a.integer ? b : a;
    if (reduction == ROUNDEL_MAX)
        return b.real > a.real || b.integer > a.integer ? b : a;
    if (reduction == ROUNDEL_PRODUCT)
        return (number){rounded(at, a.real * b.real), multiply(at, a.integer, b.integer)};
    return (number){rounded(at, a.real + b.real), a.integer + b.integer};
}

/* The left subtree is the largest power of two that leaves something for the right. */
static number tree(const context *at, const number *values, int count)
{
    int left = 1;

    if (count == 1)
        return values[0];
    while (2 * left < count)
        left *= 2;
    return combine(at, tree(at, values, left), tree(at, values + left, count - left));
}

static int host_of(const recipe *recipe, int member)
{
    return recipe->hosts != NULL ? recipe->hosts[member] : 0;
}

/* `space` has room for two numbers and a flag for each member. */
static number reduce_one(const context *at, number *space)
{
    const recipe *recipe = at->recipe;
    number *of_hosts = space + recipe->count;
    bool *counted = memset(of_hosts + recipe->count, 0, (size_t)recipe->count);
    int hosts = 0;

    for (int lowest = 0; lowest < recipe->count; lowest++) {
        int locals = 0;

        for (int i = lowest; i < recipe->count && (locals > 0 || !counted[lowest]); i++) {
            if (host_of(recipe, i) != host_of(recipe, lowest))
                continue;
            uint64_t bits = bits_at(at->sample, recipe->ranks ? recipe->ranks[i] : i, at->position);
            space[locals++] = scale(at, decode(at->sample.dtype, bits), 1, recipe->prescale);
            counted[i] = true;
        }
        if (locals > 0)
            of_hosts[hosts++] = tree(at, space, locals);
    }
    return scale(at, tree(at, of_hosts, hosts),
                 recipe->reduction == ROUNDEL_AVERAGE ? recipe->count : 1, recipe->postscale);
}

static whole saturate(roundel_dtype dtype, whole value)
{
    int bits = 8 * (int)reference_bytes(dtype) - is_signed(dtype);
    whole high = ((whole)1 << bits) - 1;
    whole low = is_signed(dtype) ? -high - 1 : 0;

    if (value < low)
        return low;
    return value > high ? high : value;
}

static bool is_factor(double factor)
{
    return factor != 0 && factor != 1;
}

void reference_reduce(void *out, sample sample, const recipe *recipe, int64_t first, int64_t count)
{
    size_t bytes = reference_bytes(sample.dtype);
    number *space = calloc((size_t)recipe->count, 3 * sizeof(number));
    context at = {sample, recipe, first,
                  is_factor(recipe->prescale) || is_factor(recipe->postscale) ||
                      recipe->reduction == ROUNDEL_AVERAGE};

    if (space == NULL)
        abort();
    for (int64_t i = 0; i < count; i++, at.position++) {
        number result = reduce_one(&at, space);

        if (at.saturating)
            result.integer = saturate(sample.dtype, result.integer);
        memcpy((char *)out + (size_t)i * bytes, &(uint64_t){encode(sample.dtype, result)}, bytes);
    }
    free(space);
}
