#include "timing.h"

#include <stdlib.h>

#include "clock.h"
#include "library.h"

static int compare_times(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;

    return (difference > 0) - (difference < 0);
}

double timing_median(double *times, int count)
{
    qsort(times, (size_t)count, sizeof *times, compare_times);
    return (times[(count - 1) / 2] + times[count / 2]) / 2;
}

static roundel_status time_mean(int runs, timed_action *action, void *user, double *seconds,
                                roundel_fault *fault)
{
    roundel_status status = ROUNDEL_OK;
    double start = clock_now();

    for (int i = 0; i < runs && status == ROUNDEL_OK; i++)
        status = action(user, fault);
    *seconds = runs > 0 ? (clock_now() - start) / runs : 0;
    return status;
}

static roundel_status time_median(int runs, timed_action *action, void *user, double *seconds,
                                  roundel_fault *fault)
{
    double *times = calloc((size_t)runs, sizeof *times);
    roundel_status status = ROUNDEL_OK;

    if (!times)
        return fail_no_memory(fault);
    for (int i = 0; i < runs && status == ROUNDEL_OK; i++)
        status = time_mean(1, action, user, &times[i], fault);
    *seconds = timing_median(times, runs);
    free(times);
    return status;
}

static roundel_status time_runs(statistic summary, int runs, timed_action *action, void *user,
                                double *seconds, roundel_fault *fault)
{
    if (summary == MEAN)
        return time_mean(runs, action, user, seconds, fault);
    return time_median(runs, action, user, seconds, fault);
}

roundel_status timing_repeat(roundel_group *group, const settings *chosen, statistic summary,
                             timed_action *action, void *user, cost *out, roundel_fault *fault)
{
    int runs = chosen->iterations;
    roundel_counters before;
    roundel_counters after;

    if (time_mean(chosen->warmups, action, user, &out->seconds, fault) != ROUNDEL_OK ||
        from_library(roundel_barrier(group, "bench.start"), fault) != ROUNDEL_OK ||
        library_counters(group, &before, fault) != ROUNDEL_OK ||
        time_runs(summary, runs, action, user, &out->seconds, fault) != ROUNDEL_OK ||
        library_counters(group, &after, fault) != ROUNDEL_OK)
        return fault->status;
    out->batches = (double)(after.batches - before.batches) / runs;
    out->sent_bytes = (double)(after.sent_bytes - before.sent_bytes) / runs;
    /* Whatever comes next would take a core from ranks whose clocks are still running. */
    return from_library(roundel_barrier(group, "bench.stop"), fault);
}
