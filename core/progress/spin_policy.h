/* How long the engine's holder spins and yields when nothing moves, before it sleeps. */
#ifndef PROGRESS_SPIN_POLICY_H
#define PROGRESS_SPIN_POLICY_H

#include "cores.h"
#include "lane/lane_set.h"

typedef struct spin_policy {
    core_supply cores;
    /* Another thread took up the last yield. */
    bool shares_core;
    /* It grows with each brief yield that is taken up, and falls more slowly with the others. Then
     * the value at which this thread moves, and when it last did. */
    int shared_yields;
    int yields_before_moving;
    double moved_at;
    /* When the present run of idle turns began, or 0. */
    double idle_since;
    double last_yield;
} spin_policy;

void spin_policy_init(spin_policy *self, core_supply cores, int rank);

/* Something has moved, or another thread has taken the engine. */
static inline void spin_policy_reset(spin_policy *self)
{
    self->idle_since = 0;
}

/* Passes a moment. False once it is time to sleep. */
bool spin_policy_pause(spin_policy *self, bool is_waiter, const lane_set *lanes);

#endif
