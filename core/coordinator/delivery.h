/* The end of a tensor's way: counting it, and handing it back. For the engine's holder. */
#ifndef COORDINATOR_DELIVERY_H
#define COORDINATOR_DELIVERY_H

#include "driver.h"

/* Runs the callback of each completed request, and marks it done. False if there was none. */
bool delivery_run(driver *driver);

void delivery_publish_counters(driver *driver);

#endif
