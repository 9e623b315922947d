#include <inttypes.h>
#include <stdlib.h>

#include "benchmarks.h"
#include "clock.h"
#include "workload.h"

typedef struct step_result {
    measurement timing;
    double batches; /* In an average step. */
    uint64_t scratch_bytes;
} step_result;

void step_print_heading(const report *out)
{
    report_print(out, "#%11s%9s%12s%10s%8s%s%9s%9s\n", "model", "tensors", "count", "type", "redop",
                 "     time   algbw   busbw #wrong", "batches", "scratch");
    report_print(out, "#%32s%18s%s%25s\n", "(elements)", "", "     (us)  (GB/s)  (GB/s)", "(MiB)");
}

static int compare_times(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;

    return (difference > 0) - (difference < 0);
}

static roundel_status time_median_step(workload *work, int steps, double *seconds,
                                       roundel_fault *fault)
{
    double *times = calloc((size_t)steps, sizeof *times);
    roundel_status status = ROUNDEL_OK;

    if (!times)
        return fail_no_memory(fault);
    for (int i = 0; i < steps && status == ROUNDEL_OK; i++) {
        double start = clock_now();

        status = workload_run(work, fault);
        times[i] = clock_now() - start;
    }
    qsort(times, (size_t)steps, sizeof *times, compare_times);
    *seconds = (times[(steps - 1) / 2] + times[steps / 2]) / 2;
    free(times);
    return status;
}

static roundel_status read_counters(const report *out, roundel_counters *counters,
                                    roundel_fault *fault)
{
    counters->struct_size = sizeof *counters;
    return from_library(roundel_read_counters(out->group, counters), fault);
}

static roundel_status measure(report *out, workload *work, int64_t bytes, step_result *result,
                              roundel_fault *fault)
{
    const settings *chosen = out->chosen;
    roundel_counters before;
    roundel_counters after;
    double seconds;
    int64_t wrong;

    if (workload_prepare(work, true, chosen->warmups, fault) != ROUNDEL_OK ||
        read_counters(out, &before, fault) != ROUNDEL_OK ||
        time_median_step(work, chosen->iterations, &seconds, fault) != ROUNDEL_OK ||
        read_counters(out, &after, fault) != ROUNDEL_OK ||
        workload_check(work, true, chosen->checks, &wrong, fault) != ROUNDEL_OK ||
        report_gather(out, bytes, seconds, wrong, &result->timing, fault) != ROUNDEL_OK)
        return fault->status;
    result->batches = (double)(after.batches - before.batches) / chosen->iterations;
    return from_library(roundel_allreduce(out->group, "bench.scratch", &after.scratch_bytes,
                                          &result->scratch_bytes, 1, ROUNDEL_UINT64, ROUNDEL_MAX),
                        fault);
}

static roundel_status measure_row(report *out, workload *work, const trial *test,
                                  const model *network, roundel_fault *fault)
{
    int64_t bytes = network->element_count * (int64_t)test->type->bytes;
    step_result result = {0};

    if (measure(out, work, bytes, &result, fault) != ROUNDEL_OK)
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

roundel_status step_measure(report *out, const trial *test, roundel_fault *fault)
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
