#include "benchmarks.h"
#include "library.h"

typedef struct barrier {
    roundel_group *group;
    roundel_op op;
} barrier;

static void print_heading(const report *out)
{
    report_print(out, "#%8s%7s\n#%8s\n", "time", "#wrong", "(us)");
}

static roundel_status run_barrier(void *user, roundel_fault *fault)
{
    barrier *self = user;

    return from_library(roundel_execute(self->group, &self->op), fault);
}

/* Returns only once every rank has called it, since each needs the others' values. */
static roundel_status synchronize(const barrier *self, roundel_fault *fault)
{
    return library_reduce(self->group, &(double){0}, 1, ROUNDEL_SUM, fault);
}

/* Hosts share no clock, so one rank enters only after the others have seen that they block. */
static roundel_status check(barrier *self, int late_rank, int64_t *wrong, roundel_fault *fault)
{
    bool is_late = roundel_rank(self->group) == late_rank;
    roundel_request *request = NULL;

    if (!is_late &&
        from_library(roundel_submit(self->group, &self->op, &request), fault) != ROUNDEL_OK)
        return fault->status;

    roundel_status status = synchronize(self, fault);
    if (status == ROUNDEL_OK) {
        if (!is_late && roundel_test(request))
            (*wrong)++;
        status = synchronize(self, fault);
    }
    if (is_late)
        return status == ROUNDEL_OK ? run_barrier(self, fault) : status;

    roundel_status outcome = roundel_wait(request);
    return status == ROUNDEL_OK ? from_library(outcome, fault) : status;
}

static roundel_status measure(report *out, const trial *test, roundel_fault *fault)
{
    barrier self = {
        .group = out->group,
        .op = {.struct_size = sizeof(roundel_op),
               .collective = ROUNDEL_BARRIER,
               .name = "bench.barrier",
               .ordered = test->is_ordered},
    };
    measurement result;
    cost each;
    int64_t wrong = 0;

    if (timing_repeat(out->group, out->chosen, MEAN, run_barrier, &self, &each, fault) !=
        ROUNDEL_OK)
        return fault->status;
    for (int64_t run = 0; run < out->chosen->checks; run++)
        if (check(&self, (int)((test->seed + run) % test->ranks), &wrong, fault) != ROUNDEL_OK)
            return fault->status;
    if (report_gather(out, &each, wrong, &result, fault) != ROUNDEL_OK)
        return fault->status;

    report_print_time(out, result.microseconds);
    report_print_wrong(out, result.wrong);
    report_print(out, "\n");
    report_add_row(out, json_pack("{sf so}", "time_us", result.microseconds, "wrong",
                                  report_encode_wrong(out, result.wrong)));
    return ROUNDEL_OK;
}

const benchmark barrier_benchmark = {print_heading, measure};
