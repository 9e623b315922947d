#include <inttypes.h>
#include <stdlib.h>

#include "benchmarks.h"
#include "macros.h"
#include "workload.h"

static void print_heading(const report *out)
{
    static const char measured[] = "     time   algbw   busbw #wrong";
    static const char units[] = "     (us)  (GB/s)  (GB/s)";

    report_print(out, "#%74s%31s\n", "out-of-place", "in-place");
    report_print(out, "#%11s%14s%10s%8s%8s%s%s\n", "size", "count", "type", "redop", "root",
                 measured, measured);
    report_print(out, "#%11s%14s%26s%s%32s\n", "(B)", "(elements)", "", units, units);
}

/* Returns -1 after the last size. */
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

static roundel_status time_and_check(report *out, workload *work, int64_t bytes, bool in_place,
                                     measurement *result, roundel_fault *fault)
{
    const settings *chosen = out->chosen;
    cost each;
    int64_t wrong;

    if (workload_refill(work, in_place, fault) != ROUNDEL_OK ||
        timing_repeat(out->group, chosen, MEAN, workload_run, work, &each, fault) != ROUNDEL_OK ||
        workload_check(work, chosen->checks, &wrong, fault) != ROUNDEL_OK)
        return fault->status;
    each.seconds /= chosen->aggregated;
    each.sent_bytes /= chosen->aggregated;
    if (report_gather(out, &each, wrong, result, fault) != ROUNDEL_OK)
        return fault->status;
    report_rate(out, bytes, result);
    return ROUNDEL_OK;
}

/* As in nccl-tests, a size is that of the larger buffer, and a count is that of one part. */
static int64_t bytes_for_each_count(const trial *test)
{
    return (int64_t)test->type->bytes * collective_parts(test->kind, test->ranks);
}

static roundel_status measure_row(report *out, workload *work, const trial *test, int64_t count,
                                  roundel_fault *fault)
{
    const char *reduction = test->reduction ? test->reduction->name : "none";
    int64_t bytes = count * bytes_for_each_count(test);
    measurement apart;
    measurement *in_place = test->kind->works_in_place ? &(measurement){0} : NULL;

    workload_resize(work, count);
    if (time_and_check(out, work, bytes, false, &apart, fault) != ROUNDEL_OK ||
        (in_place && time_and_check(out, work, bytes, true, in_place, fault) != ROUNDEL_OK))
        return fault->status;

    report_print(out, "%12" PRId64 "  %12" PRId64 "  %8s %7s  %6d", bytes, count, test->type->name,
                 reduction, test->root);
    report_print_measurement(out, &apart);
    report_print_measurement(out, in_place);
    report_print(out, "\n");
    report_add_row(out, json_pack("{sI sI ss ss si so so}", "size", (json_int_t)bytes, "count",
                                  (json_int_t)count, "type", test->type->name, "redop", reduction,
                                  "root", test->root, "out_of_place",
                                  report_encode_measurement(out, &apart), "in_place",
                                  report_encode_measurement(out, in_place)));
    return ROUNDEL_OK;
}

/* Describes as many tensors as are in flight together, each with room for the last size. */
static roundel_status describe_tensors(const settings *chosen, const trial *test, model *out,
                                       roundel_fault *fault)
{
    int64_t count = chosen->max_bytes / bytes_for_each_count(test);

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

static roundel_status measure(report *out, const trial *test, roundel_fault *fault)
{
    const settings *chosen = out->chosen;
    workload work = {0};
    model tensors;
    roundel_status status = describe_tensors(chosen, test, &tensors, fault);

    if (status == ROUNDEL_OK)
        status = workload_create(&work, out->group, test, &tensors, false, fault);
    for (int64_t size = chosen->min_bytes; size >= 0 && status == ROUNDEL_OK;
         size = size_after(chosen, size))
        status = measure_row(out, &work, test, size / bytes_for_each_count(test), fault);
    workload_free(&work);
    model_free(&tensors);
    return status;
}

const benchmark sweep_benchmark = {print_heading, measure};
