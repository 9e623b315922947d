#include "pattern.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "macros.h"

/* Four factors of at most three fit an int8. */
enum {
    LARGEST_FACTOR = 3,
    FACTOR_COUNT = 4
};

/* Multiplications by an odd constant carry low bits up, and the shifts bring high bits down. */
uint64_t pattern_hash(uint64_t bits)
{
    const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);

    for (int round = 0; round < 3; round++) {
        bits *= golden_ratio;
        bits ^= bits >> 32;
    }
    return bits;
}

bool trial_reduces_by(const trial *test, roundel_reduction reduction)
{
    return test->reduction && test->reduction->reduction == reduction;
}

/* Every whole number up to this one survives both the type and the wire. */
static int64_t exact_limit(const trial *test)
{
    int64_t limit = element_exact_limit(test->type);

    return test->wire ? MIN(limit, element_exact_limit(test->wire)) : limit;
}

/* Where the type has room for only `capacity` ranks' values, they take turns by position. */
static bool contributes(const trial *test, int rank, int position, int64_t capacity)
{
    return ((int64_t)rank + position) % test->ranks < capacity;
}

static int64_t magnitude(const trial *test, int rank, int position, uint64_t random)
{
    int64_t limit = exact_limit(test);

    switch (test->reduction ? test->reduction->reduction : ROUNDEL_MAX) {
    case ROUNDEL_SUM:
    case ROUNDEL_AVERAGE:
        if (!contributes(test, rank, position, limit))
            return 0;
        return (int64_t)(random % (uint64_t)(MAX(limit / test->ranks, 1) + 1));
    case ROUNDEL_PRODUCT:
        if (test->type->dtype == ROUNDEL_BOOL)
            return contributes(test, rank, position, 1) ? (int64_t)(random % 2) : 1;
        return contributes(test, rank, position, FACTOR_COUNT)
                   ? 1 + (int64_t)(random % LARGEST_FACTOR)
                   : 1;
    default:
        return (int64_t)(random % (uint64_t)(limit + 1));
    }
}

double trial_input(const trial *test, int rank, int position)
{
    uint64_t place = (uint64_t)rank * PATTERN_PERIOD + position + 1;
    uint64_t random = pattern_hash((uint64_t)test->seed << 32 | place);
    int64_t size = magnitude(test, rank, position, random >> 1);
    /* With random signs the ranks would be nearly orthogonal, and a sum could pass for Adasum. */
    bool has_sign = element_is_signed(test->type) && !trial_reduces_by(test, ROUNDEL_ADASUM);

    return (double)(has_sign && (random & 1) ? -size : size);
}

bool pattern_create(pattern *out, const element_type *type)
{
    *out = (pattern){
        .type = type,
        .values = calloc(PATTERN_PERIOD, sizeof *out->values),
        .elements = calloc(PATTERN_PERIOD, type->bytes),
    };
    return out->values && out->elements;
}

static void set(pattern *out, int position, double value)
{
    out->values[position] = value;
    element_store(out->type, value, out->elements + (size_t)position * out->type->bytes);
}

void pattern_set_inputs(pattern *out, const trial *test, int rank)
{
    for (int position = 0; position < PATTERN_PERIOD; position++)
        set(out, position, trial_input(test, rank, position));
}

static double combine(roundel_reduction reduction, double left, double right)
{
    switch (reduction) {
    case ROUNDEL_MIN:
        return fmin(left, right);
    case ROUNDEL_MAX:
        return fmax(left, right);
    case ROUNDEL_PRODUCT:
        return left * right;
    default:
        return left + right;
    }
}

/* Only an average is inexact. An integer may be rounded either way, and a float twice: once in the
 * reciprocal of the rank count, and once in the product. */
static void allow_for_rounding(pattern *results, const trial *test)
{
    if (element_is_floating(results->type))
        results->relative_tolerance = 3 / (double)exact_limit(test);
    else
        results->absolute_tolerance = nextafter(1, 0);
}

/* A step is 1/127 of the largest sum. Inputs are off by half of one in all, and the hosts' sums and
 * the result by less than one each. */
static void allow_for_int8(pattern *results, const trial *test)
{
    double step = (double)MAX(exact_limit(test), test->ranks) / INT8_MAX;

    results->absolute_tolerance =
        2.6 * step / (trial_reduces_by(test, ROUNDEL_AVERAGE) ? test->ranks : 1);
}

void pattern_set_reduced(pattern *out, const trial *test)
{
    roundel_reduction reduction = test->reduction->reduction;

    for (int position = 0; position < PATTERN_PERIOD; position++) {
        double result = trial_input(test, 0, position);

        for (int rank = 1; rank < test->ranks; rank++)
            result = combine(reduction, result, trial_input(test, rank, position));
        set(out, position, reduction == ROUNDEL_AVERAGE ? result / test->ranks : result);
    }
    if (test->wire && test->wire->dtype == ROUNDEL_INT8)
        allow_for_int8(out, test);
    else if (reduction == ROUNDEL_AVERAGE)
        allow_for_rounding(out, test);
}

void pattern_free(pattern *values)
{
    free(values->values);
    free(values->elements);
}

void pattern_fill(const pattern *values, int64_t position, void *buffer, int64_t count)
{
    size_t bytes = values->type->bytes;

    for (int64_t done = 0, part; done < count; done += part) {
        int64_t phase = (position + done) % PATTERN_PERIOD;

        part = MIN(count - done, PATTERN_PERIOD - phase);
        memcpy((char *)buffer + done * bytes, values->elements + phase * bytes, part * bytes);
    }
}

static int64_t count_wrong_in_period(const pattern *values, int64_t phase, const char *elements,
                                     int64_t count)
{
    size_t bytes = values->type->bytes;
    int64_t wrong = 0;

    if (memcmp(elements, values->elements + phase * bytes, count * bytes) == 0)
        return 0;
    for (int64_t i = 0; i < count; i++) {
        double expected = values->values[phase + i];
        double error = fabs(element_load(values->type, elements + i * bytes) - expected);

        /* The comparison is negated so that a NaN counts as wrong. */
        wrong +=
            !(error <= values->absolute_tolerance + values->relative_tolerance * fabs(expected));
    }
    return wrong;
}

int64_t pattern_count_wrong(const pattern *values, int64_t position, const void *buffer,
                            int64_t count)
{
    int64_t wrong = 0;

    for (int64_t done = 0, part; done < count; done += part) {
        int64_t phase = (position + done) % PATTERN_PERIOD;

        part = MIN(count - done, PATTERN_PERIOD - phase);
        wrong += count_wrong_in_period(values, phase,
                                       (const char *)buffer + done * values->type->bytes, part);
    }
    return wrong;
}
