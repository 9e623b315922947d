#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "benchmarks.h"
#include "clock.h"
#include "library.h"
#include "macros.h"
#include "workload.h"

enum {
    HIGH_PRIORITY = 1
};

typedef struct scenario {
    const char *name;
    bool is_beside;
    int priority;
} scenario;

static const scenario scenarios[] = {
    {"alone", false, HIGH_PRIORITY},
    {"beside", true, HIGH_PRIORITY},
    {"beside", true, 0},
};

typedef struct priority_test {
    report *out;
    workload small;
    workload large;
    int64_t small_bytes;
    int64_t large_bytes;
    double large_seconds_alone;
    double *latencies; /* There is one for each iteration. */
} priority_test;

typedef struct sample {
    double small_seconds;
    double large_seconds;
    bool overtook;
} sample;

static void print_heading(const report *out)
{
    report_print(out, "#%7s%9s%9s%9s%9s%9s%7s\n", "case", "priority", "median", "worst", "overtook",
                 "large", "#wrong");
    report_print(out, "#%25s%9s%18s\n", "(us)", "(us)", "(us)");
}

static void pause_for(double seconds)
{
    double whole;
    double fraction = modf(seconds, &whole);

    nanosleep(&(struct timespec){(time_t)whole, (long)(fraction * 1e9)}, NULL);
}

/* Once this returns, every rank has submitted the large tensor. The barrier has a high priority, so
 * that it does not wait for that transfer to end. */
static roundel_status synchronize(const priority_test *self, roundel_fault *fault)
{
    roundel_op barrier = {
        .struct_size = sizeof barrier,
        .collective = ROUNDEL_BARRIER,
        .name = "bench.line",
        .priority = HIGH_PRIORITY,
    };

    return from_library(roundel_execute(self->out->group, &barrier), fault);
}

static roundel_status time_run(const priority_test *self, workload *work, double *seconds,
                               roundel_fault *fault)
{
    if (synchronize(self, fault) != ROUNDEL_OK)
        return fault->status;

    double start = clock_now();
    roundel_status status = workload_run(work, fault);
    *seconds = clock_now() - start;
    return status;
}

/* The small tensor starts once the large one has had `head_start` of the time that it needs.
 */
static roundel_status take_sample(priority_test *self, const scenario *scenario, double head_start,
                                  sample *out, roundel_fault *fault)
{
    *out = (sample){0};
    if (!scenario->is_beside)
        return time_run(self, &self->small, &out->small_seconds, fault);
    if (synchronize(self, fault) != ROUNDEL_OK)
        return fault->status;

    double start = clock_now();
    if (workload_start(&self->large, fault) != ROUNDEL_OK)
        return fault->status;
    pause_for(head_start * self->large_seconds_alone);
    if (time_run(self, &self->small, &out->small_seconds, fault) != ROUNDEL_OK)
        return fault->status;
    out->overtook = !workload_is_complete(&self->large);

    roundel_status status = workload_finish(&self->large, fault);
    out->large_seconds = clock_now() - start;
    return status;
}

static roundel_status check(priority_test *self, const scenario *scenario, int64_t *wrong,
                            roundel_fault *fault)
{
    sample ignored;

    for (int i = 0; i < self->out->chosen->checks; i++) {
        if (workload_refill(&self->small, true, fault) != ROUNDEL_OK ||
            (scenario->is_beside && workload_refill(&self->large, true, fault) != ROUNDEL_OK) ||
            take_sample(self, scenario, 0, &ignored, fault) != ROUNDEL_OK ||
            workload_count_wrong(&self->small, wrong, fault) != ROUNDEL_OK ||
            (scenario->is_beside && workload_count_wrong(&self->large, wrong, fault) != ROUNDEL_OK))
            return fault->status;
    }
    return ROUNDEL_OK;
}

static void show(const priority_test *self, const scenario *scenario, int overtook,
                 const measurement *large)
{
    report *out = self->out;
    int runs = out->chosen->iterations;
    double median = timing_median(self->latencies, runs) * 1e6;
    double worst = self->latencies[runs - 1] * 1e6;

    report_print(out, "%8s %8d", scenario->name, scenario->priority);
    report_print_time(out, median);
    report_print_time(out, worst);
    report_print(out, " %8d", overtook);
    report_print_time(out, large->microseconds);
    report_print_wrong(out, large->wrong);
    report_print(out, "\n");
    report_add_row(out,
                   json_pack("{ss si sI sI sf sf si sf so}", "case", scenario->name, "priority",
                             scenario->priority, "small_size", (json_int_t)self->small_bytes,
                             "large_size", (json_int_t)self->large_bytes, "median_us", median,
                             "worst_us", worst, "overtook", overtook, "large_us",
                             large->microseconds, "wrong", report_encode_wrong(out, large->wrong)));
}

static roundel_status measure_row(priority_test *self, const scenario *scenario,
                                  roundel_fault *fault)
{
    report *out = self->out;
    int runs = out->chosen->iterations;
    cost large = {.seconds = scenario->is_beside ? 0 : self->large_seconds_alone};
    double overtook = 0;
    int64_t wrong = 0;
    measurement result;
    sample each;

    workload_set_priority(&self->small, scenario->priority);
    if (workload_refill(&self->small, true, fault) != ROUNDEL_OK)
        return fault->status;
    for (int i = 0; i < out->chosen->warmups; i++)
        if (workload_run(&self->small, fault) != ROUNDEL_OK)
            return fault->status;
    for (int i = 0; i < runs; i++) {
        /* The starts spread over the first half, so that the large one has some way left to go. */
        if (take_sample(self, scenario, 0.5 * i / runs, &each, fault) != ROUNDEL_OK)
            return fault->status;
        self->latencies[i] = each.small_seconds;
        large.seconds += each.large_seconds / runs;
        overtook += each.overtook;
    }
    if (library_reduce(out->group, self->latencies, runs, ROUNDEL_MAX, fault) != ROUNDEL_OK ||
        library_reduce(out->group, &overtook, 1, ROUNDEL_MIN, fault) != ROUNDEL_OK ||
        check(self, scenario, &wrong, fault) != ROUNDEL_OK ||
        report_gather(out, &large, wrong, &result, fault) != ROUNDEL_OK)
        return fault->status;
    show(self, scenario, (int)overtook, &result);
    return ROUNDEL_OK;
}

static roundel_status measure_rows(priority_test *self, roundel_fault *fault)
{
    if (workload_refill(&self->large, true, fault) != ROUNDEL_OK)
        return fault->status;
    /* The first run opens connections and touches the library's memory. */
    for (int i = 0; i < 2; i++)
        if (time_run(self, &self->large, &self->large_seconds_alone, fault) != ROUNDEL_OK)
            return fault->status;
    for (size_t i = 0; i < COUNT_OF(scenarios); i++)
        if (measure_row(self, &scenarios[i], fault) != ROUNDEL_OK)
            return fault->status;
    return ROUNDEL_OK;
}

static roundel_status create(workload *work, roundel_group *group, const trial *test,
                             model_tensor *tensor, roundel_fault *fault)
{
    return workload_create(work, group, test, &(model){tensor, 1, tensor->count}, true, fault);
}

static roundel_status measure(report *out, const trial *test, roundel_fault *fault)
{
    const settings *chosen = out->chosen;
    int64_t width = (int64_t)test->type->bytes;
    model_tensor small = {.name = "bench.small", .count = chosen->small_bytes / width};
    model_tensor large = {.name = "bench.large", .count = chosen->large_bytes / width};
    priority_test self = {
        .out = out,
        .small_bytes = small.count * width,
        .large_bytes = large.count * width,
        .latencies = calloc((size_t)chosen->iterations, sizeof(double)),
    };

    if (!self.latencies)
        return fail_no_memory(fault);

    roundel_status status = create(&self.small, out->group, test, &small, fault);
    if (status == ROUNDEL_OK)
        status = create(&self.large, out->group, test, &large, fault);
    if (status == ROUNDEL_OK)
        status = measure_rows(&self, fault);
    workload_free(&self.small);
    workload_free(&self.large);
    free(self.latencies);
    return status;
}

const benchmark priority_benchmark = {print_heading, measure};
