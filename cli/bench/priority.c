#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "benchmarks.h"
#include "clock.h"
#include "library.h"
#include "macros.h"
#include "workload.h"

enum {
    URGENT = 1
};

typedef struct situation {
    const char *name;
    bool is_beside;
    int priority;
} situation;

static const situation situations[] = {
    {"alone", false, URGENT},
    {"beside", true, URGENT},
    {"beside", true, 0},
};

typedef struct race {
    report *out;
    workload small;
    workload large;
    double large_seconds_alone;
    double *latencies; /* One for each iteration. */
} race;

typedef struct lap {
    double small_seconds;
    double large_seconds;
    bool overtook;
} lap;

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

/* Once this returns, every rank has handed in the large tensor. It is urgent, so that it does not
 * wait for that transfer to end. */
static roundel_status line_up(const race *self, roundel_fault *fault)
{
    roundel_op barrier = {
        .struct_size = sizeof barrier,
        .collective = ROUNDEL_BARRIER,
        .name = "bench.line",
        .priority = URGENT,
    };

    return from_library(roundel_execute(self->out->group, &barrier), fault);
}

static roundel_status time_run(const race *self, workload *work, double *seconds,
                               roundel_fault *fault)
{
    if (line_up(self, fault) != ROUNDEL_OK)
        return fault->status;

    double start = clock_now();
    roundel_status status = workload_run(work, fault);
    *seconds = clock_now() - start;
    return status;
}

/* The small tensor sets out when the large one has had `head_start` of the time that it needs. */
static roundel_status run_lap(race *self, const situation *where, double head_start, lap *out,
                              roundel_fault *fault)
{
    *out = (lap){0};
    if (!where->is_beside)
        return time_run(self, &self->small, &out->small_seconds, fault);
    if (line_up(self, fault) != ROUNDEL_OK)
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

static roundel_status check(race *self, const situation *where, int64_t *wrong,
                            roundel_fault *fault)
{
    lap ignored;

    for (int i = 0; i < self->out->chosen->checks; i++) {
        if (workload_refill(&self->small, true, fault) != ROUNDEL_OK ||
            (where->is_beside && workload_refill(&self->large, true, fault) != ROUNDEL_OK) ||
            run_lap(self, where, 0, &ignored, fault) != ROUNDEL_OK ||
            workload_count_wrong(&self->small, wrong, fault) != ROUNDEL_OK ||
            (where->is_beside && workload_count_wrong(&self->large, wrong, fault) != ROUNDEL_OK))
            return fault->status;
    }
    return ROUNDEL_OK;
}

static void show(const race *self, const situation *where, int overtook, const measurement *large)
{
    report *out = self->out;
    int runs = out->chosen->iterations;
    double median = timing_median(self->latencies, runs) * 1e6;
    double worst = self->latencies[runs - 1] * 1e6;

    report_print(out, "%8s %8d", where->name, where->priority);
    report_print_time(out, median);
    report_print_time(out, worst);
    report_print(out, " %8d", overtook);
    report_print_time(out, large->microseconds);
    report_print_wrong(out, large->wrong);
    report_print(out, "\n");
    report_add_row(
        out,
        json_pack("{ss si sI sI sf sf si sf so}", "case", where->name, "priority", where->priority,
                  "small_size", (json_int_t)self->small.tensors->count * (json_int_t)sizeof(float),
                  "large_size", (json_int_t)self->large.tensors->count * (json_int_t)sizeof(float),
                  "median_us", median, "worst_us", worst, "overtook", overtook, "large_us",
                  large->microseconds, "wrong", report_encode_wrong(out, large->wrong)));
}

static roundel_status measure_row(race *self, const situation *where, roundel_fault *fault)
{
    report *out = self->out;
    int runs = out->chosen->iterations;
    cost large = {.seconds = where->is_beside ? 0 : self->large_seconds_alone};
    double overtook = 0;
    int64_t wrong = 0;
    measurement result;
    lap each;

    self->small.test.priority = where->priority;
    if (workload_refill(&self->small, true, fault) != ROUNDEL_OK)
        return fault->status;
    for (int i = 0; i < out->chosen->warmups; i++)
        if (workload_run(&self->small, fault) != ROUNDEL_OK)
            return fault->status;
    for (int i = 0; i < runs; i++) {
        /* The starts spread over the first half, so that the large one has some way left to go. */
        if (run_lap(self, where, 0.5 * i / runs, &each, fault) != ROUNDEL_OK)
            return fault->status;
        self->latencies[i] = each.small_seconds;
        large.seconds += each.large_seconds / runs;
        overtook += each.overtook;
    }
    if (library_reduce(out->group, self->latencies, runs, ROUNDEL_MAX, fault) != ROUNDEL_OK ||
        library_reduce(out->group, &overtook, 1, ROUNDEL_MIN, fault) != ROUNDEL_OK ||
        check(self, where, &wrong, fault) != ROUNDEL_OK ||
        report_gather(out, &large, wrong, &result, fault) != ROUNDEL_OK)
        return fault->status;
    show(self, where, (int)overtook, &result);
    return ROUNDEL_OK;
}

static roundel_status measure_rows(race *self, roundel_fault *fault)
{
    if (workload_refill(&self->large, true, fault) != ROUNDEL_OK)
        return fault->status;
    /* The first run opens connections and touches the library's memory. */
    for (int i = 0; i < 2; i++)
        if (time_run(self, &self->large, &self->large_seconds_alone, fault) != ROUNDEL_OK)
            return fault->status;
    for (size_t i = 0; i < COUNT_OF(situations); i++)
        if (measure_row(self, &situations[i], fault) != ROUNDEL_OK)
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
    race self = {.out = out, .latencies = calloc((size_t)chosen->iterations, sizeof(double))};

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
