#include "pattern.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "collectives.h"
#include "macros.h"

/* Four factors of at most three fit an int8. */
enum {
    LARGEST_FACTOR = 3,
    FACTOR_COUNT = 4
};

/* Multiplications by an odd constant carry low bits up, and the shifts bring high bits down. */
static uint64_t hash(int seed, int rank, int position)
{
    const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t bits = (uint64_t)seed << 32 | ((uint64_t)rank * PATTERN_PERIOD + position + 1);

    for (int round = 0; round < 3; round++) {
        bits *= golden_ratio;
        bits ^= bits >> 32;
    }
    return bits;
}

/* Where the type has room for only `seats` ranks' values, they take turns by position. */
static bool has_seat(const trial *test, int rank, int position, int64_t seats)
{
    return ((int64_t)rank + position) % test->ranks < seats;
}

static int64_t magnitude(const trial *test, int rank, int position, uint64_t random)
{
    int64_t limit = element_exact_limit(test->type);

    switch (test->reduction ? test->reduction->reduction : ROUNDEL_MAX) {
    case ROUNDEL_SUM:
    case ROUNDEL_AVERAGE:
        if (!has_seat(test, rank, position, limit))
            return 0;
        return (int64_t)(random % (uint64_t)(MAX(limit / test->ranks, 1) + 1));
    case ROUNDEL_PRODUCT:
        if (test->type->dtype == ROUNDEL_BOOL)
            return has_seat(test, rank, position, 1) ? (int64_t)(random % 2) : 1;
        return has_seat(test, rank, position, FACTOR_COUNT) ? 1 + (int64_t)(random % LARGEST_FACTOR)
                                                            : 1;
    case ROUNDEL_MIN:
    case ROUNDEL_MAX:
        break;
    }
    return (int64_t)(random % (uint64_t)(limit + 1));
}

double trial_input(const trial *test, int rank, int position)
{
    uint64_t random = hash(test->seed, rank, position);
    int64_t size = magnitude(test, rank, position, random >> 1);

    return (double)(element_is_signed(test->type) && (random & 1) ? -size : size);
}

static bool allocate(const trial *test, pattern *out)
{
    *out = (pattern){
        .type = test->type,
        .values = calloc(PATTERN_PERIOD, sizeof *out->values),
        .elements = calloc(PATTERN_PERIOD, test->type->bytes),
    };
    return out->values && out->elements;
}

static void set(pattern *out, int position, double value)
{
    out->values[position] = value;
    element_store(out->type, value, out->elements + (size_t)position * out->type->bytes);
}

bool pattern_of_inputs(const trial *test, int rank, pattern *out)
{
    if (!allocate(test, out))
        return false;
    for (int position = 0; position < PATTERN_PERIOD; position++)
        set(out, position, trial_input(test, rank, position));
    return true;
}

/* Only an average is inexact. An integer may be rounded either way, and a float twice: once in the
 * reciprocal of the rank count, and once in the product. */
static void allow_for_rounding(pattern *results)
{
    if (element_is_floating(results->type))
        results->relative_slack = 3 / (double)element_exact_limit(results->type);
    else
        results->absolute_slack = nextafter(1, 0);
}

bool pattern_of_results(const trial *test, pattern *out)
{
    if (!allocate(test, out))
        return false;
    for (int position = 0; position < PATTERN_PERIOD; position++)
        set(out, position, test->kind->expect(test, position));
    if (test->reduction && test->reduction->reduction == ROUNDEL_AVERAGE)
        allow_for_rounding(out);
    return true;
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

        /* Written so that a NaN is wrong. */
        wrong += !(error <= values->absolute_slack + values->relative_slack * fabs(expected));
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
