/* What `roundel status` tells a monitor about one process. In an elastic job it goes on from each
 * group to the next, so that a monitor's series neither restart nor change their labels. */
#ifndef WATCHDOG_METRICS_H
#define WATCHDOG_METRICS_H

#include <stdbool.h>
#include <stdint.h>

#include "status.h"

/* All zeros is that of a process that has been in no group. */
typedef struct metrics {
    /* Rank 0 draws it, unless it has one. The others learn it from a health query, so they have it
     * once any monitor does. */
    uint32_t job;
    /* Its place in its first group, which no other process of the job has had. */
    bool has_place;
    int first_rank;
    uint64_t first_epoch;
    uint64_t counters[COUNTER_COUNT];
} metrics;

/* Adds the counts that are kept above the engine. */
typedef struct counter_source {
    void (*add)(const void *user, uint64_t counters[COUNTER_COUNT]);
    const void *user;
} counter_source;

#endif
