/* Tells apart the ways in which a job can stand still.
 *
 * Frozen or cut off: a neighbour in negotiation's tree has sent nothing, not even a heartbeat.
 * Late: an operation has waited long, for ranks whose heartbeats go on.
 * Diverged: every rank is blocked, so none can submit what the others wait for.
 *
 * Like negotiation it is pure, and time is what its ticks add up to. */
#ifndef WATCHDOG_WATCHDOG_H
#define WATCHDOG_WATCHDOG_H

#include "negotiation/negotiator.h"
#include "stall_inspector.h"

typedef struct peer_health {
    double silence;
    bool is_suspected;
    heartbeat heartbeat;
} peer_health;

/* What the rest of a rank has done since the last tick. */
typedef struct activity {
    /* A thread has waited for a request. */
    bool has_waited;
    bool has_moved_data;
    /* A batch that the sequencer planned is running, so every member has submitted it. */
    bool has_planned_work;
} activity;

typedef struct watchdog {
    negotiator *negotiator;
    const options *options;
    int process;
    /* Seconds from one tick to the next. */
    double period;

    double now;
    /* When anything last completed or moved here, and when this rank was last free to go on. */
    double last_progress;
    double last_unblocked;
    double job_quiet_for;
    uint64_t retired_seen;
    bool is_blocked;

    /* One for each of the negotiator's neighbours. */
    peer_health *peers;
    /* Only on rank 0. */
    stall_inspector *inspector;
} watchdog;

/* Without options, it must get no ticks. False if memory ran out; free it all the same. */
bool watchdog_init(watchdog *self, negotiator *negotiator, const options *options, int process);
void watchdog_free(watchdog *self);

/* `elapsed` is the time since the last one. All that has come in has been read. */
void watchdog_tick(watchdog *self, double elapsed, activity activity);

/* Handles the negotiator's health messages. */
roundel_status watchdog_hear(watchdog *self, roundel_fault *fault);

/* A neighbour that has been silent for too long, with the reason, or NULL. */
neighbour *watchdog_find_frozen(const watchdog *self, roundel_fault *why);

#endif
