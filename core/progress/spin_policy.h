/* How long the engine's holder spins and yields when nothing moves, before it sleeps. */
#ifndef PROGRESS_SPIN_POLICY_H
#define PROGRESS_SPIN_POLICY_H

#include "cores.h"
#include "lane/lane_set.h"

typedef struct spin_policy {
    core_supply cores;
    /* Another thread took up the last yield. */
    bool shares_core;
    /* When the present run of idle turns began, or 0. */
    double idle_since;
    double last_yield;
} spin_policy;

/* Something has moved, or another thread has taken the engine. */
static inline void spin_policy_reset(spin_policy *self)
{
    self->idle_since = 0;
}

/* Passes a moment. False once it is time to sleep. */
bool spin_policy_pause(spin_policy *self, bool is_waiter, const lane_set *lanes);

#endif
