#include "settings.h"

#include <inttypes.h>

#include "macros.h"
#include "names.h"

enum {
    DEFAULT_BYTES = 32 << 20,
    DEFAULT_STEP_BYTES = 1 << 20,
    DEFAULT_SMALL_BYTES = 1 << 10,
    DEFAULT_LARGE_BYTES = 1 << 30,
    UNSET = -1
};

settings settings_by_default(void)
{
    return (settings){
        .type = element_type_of(ROUNDEL_FLOAT32),
        .reduction = element_reduction_at(ROUNDEL_SUM),
        .min_bytes = UNSET,
        .max_bytes = UNSET,
        .step_bytes = DEFAULT_STEP_BYTES,
        .step_factor = 1,
        .table = {.rows = 1000000, .width = 64, .lookups = 20000, .exponent = 1.1},
        .small_bytes = DEFAULT_SMALL_BYTES,
        .large_bytes = DEFAULT_LARGE_BYTES,
        .iterations = 20,
        .warmups = 5,
        .checks = 1,
        .aggregated = 1,
    };
}

static roundel_status complete_subject(settings *out, roundel_fault *fault)
{
    const collective *allreduce = collective_at(0);

    if (!out->model && !out->subject)
        return fail(fault, ROUNDEL_ERROR_INVALID, "nothing to time: expected --model, or one of %s",
                    names_join(subject_name).string);
    if (out->model && out->subject && out->kind != allreduce)
        return fail(fault, ROUNDEL_ERROR_INVALID, "%s does not go with --model", out->subject);
    if (out->model) {
        out->mode = MODE_STEP;
        out->subject = allreduce->name;
    }
    if (out->mode == MODE_STEP || out->mode == MODE_PRIORITY)
        out->kind = allreduce;
    return ROUNDEL_OK;
}

/* Returns a flag that does not go with the benchmark, or NULL. As in nccl-tests, any collective
 * takes -o and -r, so that one script can run them all. */
static const char *inapplicable_flag(const settings *chosen)
{
    benchmark_mode mode = chosen->mode;

    if (chosen->given.for_sweep && mode != MODE_SWEEP)
        return chosen->given.for_sweep;
    if (chosen->given.for_tensors && mode != MODE_SWEEP && mode != MODE_STEP)
        return chosen->given.for_tensors;
    if (chosen->given.for_sparse && mode != MODE_SPARSE)
        return chosen->given.for_sparse;
    if (chosen->given.for_priority && mode != MODE_PRIORITY)
        return chosen->given.for_priority;
    if (chosen->wire && !collective_reduces(chosen->kind))
        return "--wire";
    return chosen->is_ordered && mode == MODE_PRIORITY ? "--ordered" : NULL;
}

static roundel_status complete_sizes(settings *out, roundel_fault *fault)
{
    if (out->max_bytes == UNSET)
        out->max_bytes = MAX(out->min_bytes, DEFAULT_BYTES);
    if (out->min_bytes == UNSET)
        out->min_bytes = MIN(out->max_bytes, DEFAULT_BYTES);
    if (out->min_bytes > out->max_bytes)
        return fail(fault, ROUNDEL_ERROR_INVALID, "-b %" PRId64 " is more than -e %" PRId64,
                    out->min_bytes, out->max_bytes);
    return ROUNDEL_OK;
}

roundel_status settings_complete(settings *out, roundel_fault *fault)
{
    if (complete_subject(out, fault) != ROUNDEL_OK)
        return fault->status;
    if (inapplicable_flag(out))
        return fail(fault, ROUNDEL_ERROR_INVALID, "%s does not go with %s", inapplicable_flag(out),
                    out->model ? "--model" : out->subject);
    return complete_sizes(out, fault);
}

roundel_status settings_check_ranks(const settings *chosen, int ranks, roundel_fault *fault)
{
    if (chosen->kind && chosen->kind->has_root && chosen->root >= ranks)
        return fail(fault, ROUNDEL_ERROR_INVALID, "-r %d: the last rank of this job is %d",
                    chosen->root, ranks - 1);
    return ROUNDEL_OK;
}
