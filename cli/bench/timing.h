/* Timing that the benchmarks share. */
#ifndef CLI_BENCH_TIMING_H
#define CLI_BENCH_TIMING_H

#include "fault.h"
#include "settings.h"

typedef roundel_status timed_action(void *user, roundel_fault *fault);

/* What one run of an action took on this rank. */
typedef struct cost {
    double seconds;
    double batches;
    double sent_bytes;
} cost;

typedef enum statistic {
    MEAN,
    MEDIAN
} statistic;

/* Does the warm-up runs and then the timed ones, between barriers. `summary` applies to the time;
 * the counts are always means. */
roundel_status timing_repeat(roundel_group *group, const settings *chosen, statistic summary,
                             timed_action *action, void *user, cost *out, roundel_fault *fault);

/* Leaves the times in ascending order. */
double timing_median(double *times, int count);

#endif
