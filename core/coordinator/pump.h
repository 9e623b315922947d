/* What a thread does while it holds the engine: it feeds in submissions, gives the engine turns,
 * runs callbacks, and decides between spinning and sleeping. */
#ifndef COORDINATOR_PUMP_H
#define COORDINATOR_PUMP_H

#include "driver.h"

/* How long to keep trying when nothing moves, in seconds. */
typedef struct patience {
    double busy;     /* Between offers of the core to others. */
    double yielding; /* In all. */
} patience;

/* What to sleep on. */
typedef struct bed {
    int descriptors[ROUTE_COUNT];
    int count;
    /* At most. It is INFINITY only once the group has ended. */
    double seconds;
} bed;

/* Works until `awaited` is done or, if that is NULL, until a waiter wants the engine; then it
 * returns true. False means that there is nothing to do: the links are armed, and `bed` is made. */
bool pump_run(driver *driver, const request *awaited, bed *bed);

void pump_publish_counters(driver *driver);

#endif
