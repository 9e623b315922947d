#include <inttypes.h>

#include "benchmarks.h"
#include "library.h"
#include "workload.h"

typedef struct step_result {
    measurement timing;
    double batches; /* An average step has this many. */
    uint64_t scratch_bytes;
} step_result;

static void print_heading(const report *out)
{
    report_print(out, "#%11s%9s%12s%10s%8s%s%9s%9s\n", "model", "tensors", "count", "type", "redop",
                 "     time   algbw   busbw #wrong", "batches", "scratch");
    report_print(out, "#%32s%18s%s%25s\n", "(elements)", "", "     (us)  (GB/s)  (GB/s)", "(MiB)");
}

static roundel_status time_and_check(report *out, workload *work, int64_t bytes,
                                     step_result *result, roundel_fault *fault)
{
    const settings *chosen = out->chosen;
    roundel_counters counters;
    cost each;
    int64_t wrong;

    if (workload_refill(work, true, fault) != ROUNDEL_OK ||
        timing_repeat(out->group, chosen, MEDIAN, workload_run, work, &each, fault) != ROUNDEL_OK ||
        library_counters(out->group, &counters, fault) != ROUNDEL_OK ||
        workload_check(work, chosen->checks, &wrong, fault) != ROUNDEL_OK ||
        report_gather(out, &each, wrong, &result->timing, fault) != ROUNDEL_OK)
        return fault->status;
    report_rate(out, bytes, &result->timing);
    result->batches = each.batches;
    return from_library(roundel_allreduce(out->group, "bench.scratch", &counters.scratch_bytes,
                                          &result->scratch_bytes, 1, ROUNDEL_UINT64, ROUNDEL_MAX),
                        fault);
}

static roundel_status measure_row(report *out, workload *work, const trial *test,
                                  const model *network, roundel_fault *fault)
{
    int64_t bytes = network->element_count * (int64_t)test->type->bytes;
    step_result result = {0};

    if (time_and_check(out, work, bytes, &result, fault) != ROUNDEL_OK)
        return fault->status;

    report_print(out, "%12s  %7zu  %10" PRId64 "  %8s %7s", out->chosen->model,
                 network->tensor_count, network->element_count, test->type->name,
                 test->reduction->name);
    report_print_measurement(out, &result.timing);
    report_print(out, "  %7.1f  %7.1f\n", result.batches, (double)result.scratch_bytes / 0x1p20);
    report_add_row(out,
                   json_pack("{sI sI sI ss ss so sf sI}", "size", (json_int_t)bytes, "count",
                             (json_int_t)network->element_count, "tensors",
                             (json_int_t)network->tensor_count, "type", test->type->name, "redop",
                             test->reduction->name, "in_place",
                             report_encode_measurement(out, &result.timing), "batches",
                             result.batches, "scratch_bytes", (json_int_t)result.scratch_bytes));
    return ROUNDEL_OK;
}

static roundel_status measure(report *out, const trial *test, roundel_fault *fault)
{
    model network;
    workload work;

    if (!model_build(out->chosen->model, &network))
        return fail_no_memory(fault);

    roundel_status status = workload_create(&work, out->group, test, &network, true, fault);
    if (status == ROUNDEL_OK)
        status = measure_row(out, &work, test, &network, fault);
    workload_free(&work);
    model_free(&network);
    return status;
}

const benchmark step_benchmark = {print_heading, measure};
