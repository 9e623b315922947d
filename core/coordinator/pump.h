/* What a thread does while it holds the engine: it feeds in submissions and the time, and gives
 * the engine turns until there is nothing to do. */
#ifndef COORDINATOR_PUMP_H
#define COORDINATOR_PUMP_H

#include "driver.h"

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

#endif
