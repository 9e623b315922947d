#include <inttypes.h>
#include <stdlib.h>

#include "benchmarks.h"
#include "clock.h"
#include "macros.h"
#include "workload.h"

void sweep_print_heading(const report *out)
{
    static const char measured[] = "     time   algbw   busbw #wrong";
    static const char units[] = "     (us)  (GB/s)  (GB/s)";

    report_print(out, "#%74s%31s\n", "out-of-place", "in-place");
    report_print(out, "#%11s%14s%10s%8s%8s%s%s\n", "size", "count", "type", "redop", "root",
                 measured, measured);
    report_print(out, "#%11s%14s%26s%s%32s\n", "(B)", "(elements)", "", units, units);
}

/* Negative after the last size. */
static int64_t size_after(const settings *chosen, int64_t size)
{
    int64_t next = size + chosen->step_bytes;

    if (chosen->step_factor > 1) {
        if (size > chosen->max_bytes / chosen->step_factor)
            return -1;
        next = MAX(size * chosen->step_factor, 1);
    }
    return next <= chosen->max_bytes ? next : -1;
}

static roundel_status measure(report *out, workload *work, int64_t bytes, bool in_place,
                              measurement *result, roundel_fault *fault)
{
    const settings *chosen = out->chosen;
    int64_t wrong;

    if (workload_prepare(work, in_place, chosen->warmups, fault) != ROUNDEL_OK)
        return fault->status;

    double start = clock_now();
    for (int i = 0; i < chosen->iterations; i++)
        if (workload_run(work, fault) != ROUNDEL_OK)
            return fault->status;
    double seconds = (clock_now() - start) / chosen->iterations / chosen->aggregated;

    if (workload_check(work, in_place, chosen->checks, &wrong, fault) != ROUNDEL_OK)
        return fault->status;
    return report_gather(out, bytes, seconds, wrong, result, fault);
}

static roundel_status measure_row(report *out, workload *work, const trial *test, int64_t count,
                                  roundel_fault *fault)
{
    const char *reduction = test->reduction ? test->reduction->name : "none";
    int64_t bytes = count * (int64_t)test->type->bytes;
    measurement apart;
    measurement in_place;

    workload_resize(work, count);
    if (measure(out, work, bytes, false, &apart, fault) != ROUNDEL_OK ||
        measure(out, work, bytes, true, &in_place, fault) != ROUNDEL_OK)
        return fault->status;

    report_print(out, "%12" PRId64 "  %12" PRId64 "  %8s %7s  %6d", bytes, count, test->type->name,
                 reduction, test->root);
    report_print_measurement(out, &apart);
    report_print_measurement(out, &in_place);
    report_print(out, "\n");
    report_add_row(out, json_pack("{sI sI ss ss si so so}", "size", (json_int_t)bytes, "count",
                                  (json_int_t)count, "type", test->type->name, "redop", reduction,
                                  "root", test->root, "out_of_place",
                                  report_encode_measurement(out, &apart), "in_place",
                                  report_encode_measurement(out, &in_place)));
    return ROUNDEL_OK;
}

/* As many tensors as are in flight together, each with room for the last size. */
static roundel_status describe_tensors(const settings *chosen, const trial *test, model *out,
                                       roundel_fault *fault)
{
    int64_t count = chosen->max_bytes / (int64_t)test->type->bytes;

    *out = (model){.tensor_count = (size_t)chosen->aggregated};
    out->tensors = calloc(out->tensor_count, sizeof *out->tensors);
    if (!out->tensors || count > INT64_MAX / chosen->aggregated)
        return fail_no_memory(fault);
    out->element_count = count * chosen->aggregated;
    for (int i = 0; i < chosen->aggregated; i++) {
        snprintf(out->tensors[i].name, sizeof out->tensors[i].name, "bench.%d", i);
        out->tensors[i].count = count;
    }
    return ROUNDEL_OK;
}

roundel_status sweep_measure(report *out, const trial *test, roundel_fault *fault)
{
    const settings *chosen = out->chosen;
    workload work = {0};
    model tensors;
    roundel_status status = describe_tensors(chosen, test, &tensors, fault);

    if (status == ROUNDEL_OK)
        status = workload_create(&work, out->group, test, &tensors, false, fault);
    for (int64_t size = chosen->min_bytes; size >= 0 && status == ROUNDEL_OK;
         size = size_after(chosen, size))
        status = measure_row(out, &work, test, size / (int64_t)test->type->bytes, fault);
    workload_free(&work);
    model_free(&tensors);
    return status;
}
