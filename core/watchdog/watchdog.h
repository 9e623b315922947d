/* Tells apart the ways in which a job can stand still.
 *
 * Frozen or cut off: a neighbour in the control tree has sent nothing, not even a heartbeat.
 * Late: an operation has waited long, for ranks whose heartbeats go on.
 * Diverged: every rank is blocked, so none can submit what the others wait for.
 *
 * Like negotiation it is pure, and time is what its ticks add up to. */
#ifndef WATCHDOG_WATCHDOG_H
#define WATCHDOG_WATCHDOG_H

#include "heartbeat.h"
#include "macros.h"
#include "rank_monitor.h"
#include "stall_inspector.h"

typedef struct watchdog {
    control *control;
    member *member;
    /* Seconds from one tick to the next. */
    double period;
    heartbeats heartbeats;
    rank_monitor monitor;
    /* Only on rank 0. */
    stall_inspector *inspector;
    /* The owner may set these: the metrics as the group begins, and the rest of its counters. */
    metrics earlier;
    counter_source source;
} watchdog;

/* Without options, it must get no ticks. False if memory ran out; free it all the same. */
bool watchdog_init(watchdog *self, control *control, member *member, const options *options,
                   int process);
void watchdog_free(watchdog *self);

/* How much of the time since the last tick, or some later moment, counts. If this rank was
 * suspended, the others may have been too. */
static inline double watchdog_time_awake(const watchdog *self, double elapsed)
{
    return MIN(elapsed, 1.5 * self->period);
}

/* `elapsed` is the time since the last tick, and it returns how much of that counts. All that has
 * come in has been read. */
double watchdog_tick(watchdog *self, double elapsed, activity activity);

/* This process's, of this group and the earlier ones. */
metrics watchdog_metrics(const watchdog *self);

/* Replaces the whole job's stall timeout. */
void watchdog_set_stall_timeout(watchdog *self, double seconds);

/* Handles the health messages that control has set aside. */
roundel_status watchdog_receive(watchdog *self, roundel_fault *fault);

#endif
