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
    const reduction_spec *reduction_spec;
    int64_t position;
    /* Integers are averaged or scaled, so they do not wrap. */
    bool saturating;
    /* If set, each member's values, in place of the sample's. */
    const void *const *values;
    /* From reference_hosts(). */
    int hosts;
    int *order;
    int *sizes;
} context;

/* A place in the tree, which is a gap unless it is `filled`. */
typedef struct node {
    number value;
    bool filled;
} node;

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

static uint64_t dense_bits_at(sample sample, int rank, int64_t position)
{
    uint64_t state = sample.seed * 0x10001 + (uint64_t)rank;

    state = random_next(&state) + (uint64_t)position * 2;
    uint64_t bits = random_next(&state);
    int choice = (int)(random_next(&state) >> 40);
    int small = choice % 4 - (is_real(sample.dtype) || is_signed(sample.dtype) ? 2 : 0);

    if (sample.dtype == ROUNDEL_BOOL)
        return sample.value_kind == HOSTILE ? bits & 0x82 : choice % 3 > 0;
    if (sample.value_kind == HOSTILE)
        return hostile_bits(sample.dtype, bits, (uint64_t)choice);
    if (sample.value_kind == EXACT)
        return encode(sample.dtype, (number){small, small});
    if (is_real(sample.dtype))
        return encode(sample.dtype,
                      (number){(double)((int64_t)bits >> (choice % 13)) * 0x1p-58, 0});
    return bits;
}

/* A rank of -1 draws for all. */
static uint64_t draw_for_row(sample sample, int rank, int64_t row)
{
    uint64_t state = ~sample.seed * 0x10001 + (uint64_t)rank;

    state = random_next(&state) + (uint64_t)row;
    return random_next(&state) >> 1;
}

/* Half of a rank's rows are those of all ranks. Some have one element, and that may be -0.0. */
static uint64_t table_bits_at(sample sample, int rank, int64_t position)
{
    int64_t row = position / sample.width;
    uint64_t odds = 2 * (uint64_t)sample.rarity;
    uint64_t own = draw_for_row(sample, rank, row);
    uint64_t kind = own / odds % 4;
    bool is_chosen = own / odds / 4 % (uint64_t)sample.width == (uint64_t)(position % sample.width);

    if ((own % odds != 0 && draw_for_row(sample, -1, row) % odds != 0) || (kind < 2 && !is_chosen))
        return 0;
    return kind == 0 ? encode(sample.dtype, (number){-0.0, 1})
                     : dense_bits_at(sample, rank, position);
}

static uint64_t bits_at(sample sample, int rank, int64_t position)
{
    return (sample.rarity > 0 ? table_bits_at : dense_bits_at)(sample, rank, position);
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
    roundel_reduction reduction = at->reduction_spec->reduction;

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

int reference_left_leaves(int count)
{
    int left = 1;

    while (2 * left < count)
        left *= 2;
    return left;
}

static node tree(const context *at, const node *leaves, int count)
{
    if (count == 1)
        return leaves[0];

    int half = reference_left_leaves(count);
    node left = tree(at, leaves, half);
    node right = tree(at, leaves + half, count - half);

    if (!left.filled || !right.filled)
        return left.filled ? left : right;
    return (node){combine(at, left.value, right.value), true};
}

static int host_of(const reduction_spec *reduction_spec, int member)
{
    return reduction_spec->hosts != NULL ? reduction_spec->hosts[member] : 0;
}

int reference_hosts(const reduction_spec *reduction_spec, int *order, int *sizes)
{
    int hosts = 0;

    for (int listed = 0, lowest = 0; listed < reduction_spec->count; lowest++) {
        int earliest = 0;

        while (host_of(reduction_spec, earliest) != host_of(reduction_spec, lowest))
            earliest++;
        if (earliest < lowest)
            continue;
        sizes[hosts] = 0;
        for (int member = lowest; member < reduction_spec->count; member++) {
            if (host_of(reduction_spec, member) == host_of(reduction_spec, lowest)) {
                order[listed++] = member;
                sizes[hosts]++;
            }
        }
        hosts++;
    }
    return hosts;
}

static number element_of(roundel_dtype dtype, const void *values, int64_t position)
{
    size_t bytes = reference_bytes(dtype);
    uint64_t bits = 0;

    memcpy(&bits, (const char *)values + (size_t)position * bytes, bytes);
    return decode(dtype, bits);
}

static void store(roundel_dtype dtype, void *values, int64_t position, number value)
{
    size_t bytes = reference_bytes(dtype);

    memcpy((char *)values + (size_t)position * bytes, &(uint64_t){encode(dtype, value)}, bytes);
}

double reference_real(roundel_dtype dtype, const void *values, int64_t position)
{
    return element_of(dtype, values, position).real;
}

/* What is left of a value that has travelled, and that may be `growth` times an input. */
static number over_wire(const context *at, number value, double growth)
{
    roundel_dtype wire = at->reduction_spec->wire_dtype;
    double headroom = 1;

    if (wire == 0)
        return value;
    while (wire == ROUNDEL_FLOAT16 && headroom < growth)
        headroom *= 2;

    unsigned bits = reference_to_short_float(wire, value.real / headroom);
    return (number){reference_from_short_float(wire, bits) * headroom, 0};
}

static node leaf(const context *at, int member)
{
    const reduction_spec *reduction_spec = at->reduction_spec;
    roundel_dtype dtype = at->sample.dtype;
    int rank = reduction_spec->ranks != NULL ? reduction_spec->ranks[member] : member;

    if ((reduction_spec->joined != NULL && reduction_spec->joined[member]) ||
        (at->values != NULL && at->values[member] == NULL))
        return (node){.filled = false};

    number given = at->values != NULL ? element_of(dtype, at->values[member], at->position)
                                      : decode(dtype, bits_at(at->sample, rank, at->position));
    return (node){over_wire(at, scale(at, given, 1, reduction_spec->prescale), 1), true};
}

/* `space` has room for two nodes for each member. */
static number reduce_one(const context *at, node *space)
{
    const reduction_spec *reduction_spec = at->reduction_spec;
    node *of_hosts = space + reduction_spec->count;
    const int *next = at->order;
    int divisor = reduction_spec->reduction == ROUNDEL_AVERAGE ? reduction_spec->count : 1;
    double postscale = reduction_spec->postscale != 0 ? fabs(reduction_spec->postscale) : 1;
    int most = 1;

    for (int host = 0; host < at->hosts; host++) {
        for (int i = 0; i < at->sizes[host]; i++)
            space[i] = leaf(at, *next++);
        of_hosts[host] = tree(at, space, at->sizes[host]);
        most = at->sizes[host] > most ? at->sizes[host] : most;
    }
    for (int host = 0; host < at->hosts && at->hosts > 1 && most > 1; host++)
        of_hosts[host].value = over_wire(at, of_hosts[host].value, most);

    number result =
        scale(at, tree(at, of_hosts, at->hosts).value, divisor, reduction_spec->postscale);
    return over_wire(at, result, (double)reduction_spec->count / divisor * postscale);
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

static void reduce_all(void *out, context at, int64_t count)
{
    const reduction_spec *reduction_spec = at.reduction_spec;
    node *space = calloc((size_t)reduction_spec->count, 2 * sizeof(node));

    at.order = calloc((size_t)reduction_spec->count, 2 * sizeof(int));
    if (space == NULL || at.order == NULL)
        abort();
    at.sizes = at.order + reduction_spec->count;
    at.hosts = reference_hosts(reduction_spec, at.order, at.sizes);
    at.saturating = is_factor(reduction_spec->prescale) || is_factor(reduction_spec->postscale) ||
                    reduction_spec->reduction == ROUNDEL_AVERAGE;

    for (int64_t i = 0; i < count; i++, at.position++) {
        number result = reduce_one(&at, space);

        if (at.saturating)
            result.integer = saturate(at.sample.dtype, result.integer);
        store(at.sample.dtype, out, i, result);
    }
    free(at.order);
    free(space);
}

void reference_reduce(void *out, sample sample, const reduction_spec *reduction_spec, int64_t first,
                      int64_t count)
{
    reduce_all(out,
               (context){.sample = sample, .reduction_spec = reduction_spec, .position = first},
               count);
}

void reference_combine(void *out, roundel_dtype dtype, const reduction_spec *reduction_spec,
                       const void *const *values, int64_t count)
{
    reduce_all(out,
               (context){.sample.dtype = dtype, .reduction_spec = reduction_spec, .values = values},
               count);
}

void reference_add_rows(void *out, roundel_dtype dtype, const void *rows, int64_t count,
                        int64_t width)
{
    const reduction_spec sum = {.reduction = ROUNDEL_SUM};
    const context at = {.sample.dtype = dtype, .reduction_spec = &sum};

    for (int64_t column = 0; column < width; column++) {
        number total = element_of(dtype, rows, column);

        for (int64_t row = 1; row < count; row++)
            total = combine(&at, total, element_of(dtype, rows, row * width + column));
        store(dtype, out, column, total);
    }
}
