/* Every instruction set against the reference. It needs no test library, so that it can also be
 * cross-compiled. It prints one line for each set: "passed" or "skipped". */
#include <fenv.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "half.h"
#include "kernels/float_mode.h"
#include "kernels/reducer.h"
#include "macros.h"
#include "reference.h"

enum {
    MAX_OPERANDS = 13,
    /* Several blocks of the widest type and one of the narrowest, and no multiple of any vector. */
    LONGEST = 2177
};

typedef enum second_sink {
    SINK_NONE,
    SINK_CACHED,
    SINK_UNCACHED
} second_sink;

static bool differs(const char *what, const void *got, const void *wanted, size_t bytes)
{
    if (memcmp(got, wanted, bytes) == 0)
        return false;
    printf("%s differs from the reference\n", what);
    return true;
}

/* Sets the modes that frameworks and numerical libraries leave behind. */
static void disturb_float_mode(void)
{
    fesetround(FE_UPWARD);
#ifdef __x86_64__
    float_mode_set(float_mode_get() | 0x8040);
#else
    float_mode_set(float_mode_get() | 1 << 24);
#endif
}

static bool check_reduction(const kernel_set *kernels, sample sample,
                            const reduction_spec *reduction_spec, size_t count, second_sink second)
{
    static char inputs[MAX_OPERANDS][LONGEST * 8 + 8];
    static char copy[LONGEST * 8 + 8];
    static char wanted[LONGEST * 8];
    op_params params = {.dtype = sample.dtype,
                        .reduction = reduction_spec->reduction,
                        .prescale = reduction_spec->prescale,
                        .postscale = reduction_spec->postscale};
    reducer reducer;
    size_t bytes = count * reference_bytes(sample.dtype);
    operand operands[MAX_OPERANDS];
    char what[128];

    reducer_init(&reducer, kernels, &params, &(team){.size = reduction_spec->count});
    for (int i = 0; i < reduction_spec->count; i++) {
        reference_fill(inputs[i] + i % 8, sample, i, 0, (int64_t)count);
        operands[i] = (operand){inputs[i] + i % 8, FORM_RAW};
    }
    reference_reduce(wanted, sample, reduction_spec, 0, (int64_t)count);

    /* In place over one of the operands, and into a second place. */
    char *in_place = (char *)operands[sample.seed % (uint64_t)reduction_spec->count].data;
    sinks sinks = {{in_place, copy + 3},
                   1 + (second == SINK_CACHED),
                   {copy + 3},
                   second == SINK_UNCACHED,
                   NULL};
    memset(copy, 0, sizeof copy);
    disturb_float_mode();
    uint64_t disturbed = float_mode_get();
    reducer_run(&reducer, operands, reduction_spec->count, FORM_FINAL, &sinks, count);
    bool restored = float_mode_get() == disturbed;
    fesetenv(FE_DFL_ENV);

    (void)snprintf(what, sizeof what, "the %s of %d times %zu %s (value_kind %d, scales %g and %g)",
                   reduction_name(reduction_spec->reduction), reduction_spec->count, count,
                   dtype_name(sample.dtype), sample.value_kind, reduction_spec->prescale,
                   reduction_spec->postscale);
    return restored && !differs(what, sinks.cached[0], wanted, bytes) &&
           (second == SINK_NONE || !differs(what, copy + 3, wanted, bytes));
}

static bool check_reductions(const kernel_set *kernels)
{
    static const double scales[][2] = {{1, 1}, {0.3, 1}, {1, -2.5}, {1e-3, 7}};
    uint64_t random = 1;
    bool passed = true;

    for (roundel_dtype dtype = ROUNDEL_INT8; dtype <= ROUNDEL_BOOL; dtype++) {
        for (int i = 0; i < (ROUNDEL_PRODUCT + 1) * (int)COUNT_OF(scales) * 4; i++) {
            const double *scale = scales[i / 4 % (int)COUNT_OF(scales)];
            sample sample = {dtype, i % 2 ? HOSTILE : MIXED, .seed = random_next(&random)};
            reduction_spec reduction_spec = {
                .reduction = (roundel_reduction)(i / 4 / (int)COUNT_OF(scales)),
                .prescale = scale[0],
                .postscale = scale[1],
                .count = 3 + (int)(random_next(&random) % (MAX_OPERANDS - 2))};
            size_t count = i % 4 < 2 ? LONGEST : 1 + random_next(&random) % 70;

            if (dtype == ROUNDEL_BOOL &&
                (scale != scales[0] || reduction_spec.reduction == ROUNDEL_AVERAGE))
                continue;
            passed &= check_reduction(kernels, sample, &reduction_spec, count, SINK_UNCACHED);
            /* Two operands have kernels of their own. */
            reduction_spec.count = 2;
            for (second_sink second = SINK_NONE; second <= SINK_UNCACHED; second++)
                passed &= check_reduction(kernels, sample, &reduction_spec, count, second);
        }
    }
    return passed;
}

/* Every value that the type has, and the floats on and around the midpoint above each. */
static bool check_conversions(const kernel_set *kernels, roundel_dtype dtype)
{
    enum {
        VALUES = 1 << 16,
        NEARBY = 4
    };
    static uint16_t shorts[VALUES * NEARBY];
    static uint16_t wanted[VALUES * NEARBY];
    static float floats[VALUES * NEARBY];
    const arithmetic *math = &kernels->of[dtype];
    size_t count = 0;

    for (unsigned bits = 0; bits < VALUES; bits++)
        shorts[bits] = (uint16_t)bits;
    math->widen(floats, shorts, VALUES);
    for (unsigned bits = 0; bits < VALUES; bits++) {
        float exact = (float)reference_from_short_float(dtype, bits);

        if (isnan(exact) ? !isnan(floats[bits]) : differs("widening", &floats[bits], &exact, 4))
            return false;
    }

    uint32_t half_step = dtype == ROUNDEL_FLOAT16 ? 1 << 12 : 1 << 15;
    for (unsigned bits = 0; bits < VALUES; bits++) {
        double value = reference_from_short_float(dtype, bits);
        double next = reference_from_short_float(dtype, bits + 1);
        uint32_t middle =
            isinf(next) ? bits_of((float)value) + half_step : bits_of((float)((value + next) / 2));

        floats[count++] = isnan(value) ? NAN : (float)value;
        for (uint32_t nearby = middle - 1; isfinite(value) && nearby <= middle + 1; nearby++)
            floats[count++] = float_of(nearby);
    }
    for (size_t i = 0; i < count; i++)
        wanted[i] = (uint16_t)reference_to_short_float(dtype, floats[i]);
    math->narrow(shorts, floats, count);
    return !differs("narrowing", shorts, wanted, count * sizeof *shorts);
}

/* Every value beside others near and far, which gives ties, overflows and NaNs that stand alone.
 * The sum that is wanted goes through the conversions that are checked above. */
static bool check_pairs(const kernel_set *kernels, roundel_dtype dtype)
{
    enum {
        VALUES = 1 << 16
    };
    static const unsigned distances[] = {0, 1, 3, 0x81, 0x3ff, 0x2c00, 0x8000, 0x8001, 0x8402};
    static const float factors[] = {1, 0.5F, -0.3F};
    static uint16_t left[VALUES], right[VALUES], wanted[VALUES], copy[VALUES];
    static float sums[VALUES], addends[VALUES];
    const arithmetic *math = &kernels->of[dtype];

    for (size_t i = 0; i < COUNT_OF(distances) * COUNT_OF(factors); i++) {
        float factor = factors[i % COUNT_OF(factors)];

        for (unsigned bits = 0; bits < VALUES; bits++) {
            left[bits] = (uint16_t)(bits + 5 * i);
            right[bits] = (uint16_t)(left[bits] + distances[i / COUNT_OF(factors)]);
        }
        math->widen(sums, left, VALUES);
        math->widen(addends, right, VALUES);
        for (unsigned bits = 0; bits < VALUES; bits++) {
            float sum = (sums[bits] + addends[bits]) * factor;

            sums[bits] = isnan(sum) ? NAN : sum;
        }
        math->narrow(wanted, sums, VALUES);
        math->sum_pair(left, copy, left, right, VALUES, factor);
        if (differs("a pair's sum", left, wanted, sizeof wanted) ||
            differs("its copy", copy, wanted, sizeof wanted))
            return false;
    }
    return true;
}

int main(void)
{
    int failures = 0;

    for (instruction_set each = INSTRUCTIONS_PORTABLE; each < INSTRUCTIONS_LIMIT; each++) {
        const kernel_set *kernels = kernels_for(each);

        if (kernels == NULL) {
            printf("%s skipped\n", instruction_set_names[each]);
            continue;
        }
        bool passed = check_reductions(kernels) && check_conversions(kernels, ROUNDEL_FLOAT16) &&
                      check_conversions(kernels, ROUNDEL_BFLOAT16) &&
                      check_pairs(kernels, ROUNDEL_FLOAT16) &&
                      check_pairs(kernels, ROUNDEL_BFLOAT16);
        printf("%s %s\n", instruction_set_names[each], passed ? "passed" : "failed");
        failures += !passed;
    }
    return failures;
}
