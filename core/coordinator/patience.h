/* How long the engine's holder spins and yields when nothing moves, before it sleeps. */
#ifndef COORDINATOR_PATIENCE_H
#define COORDINATOR_PATIENCE_H

#include "driver.h"

/* Since the engine last moved. Zeros before its first idle turn. */
typedef struct idleness {
    double since;
    double last_yield;
} idleness;

/* Passes a moment. False once it is time to sleep. */
bool patience_linger(driver *driver, bool is_waiter, idleness *idle);

#endif
