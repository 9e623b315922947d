/* NCCL may report a lost peer late or never, so the watchdog polls its errors under deadlines of
 * our own. It keeps the first failure, which ends every communicator once the link has halted. */
#ifndef NCCL_WATCHDOG_H
#define NCCL_WATCHDOG_H

#include "communicators.h"
#include "in_flight.h"
#include "worker.h"

typedef struct watchdog {
    worker *worker;
    communicators *communicators;
    in_flight *in_flight;
    double timeout;
    double start_timeout;
    double stall_timeout;

    /* After this moment, whatever is unfinished fails. It is INFINITY until the link is halted. */
    _Atomic double halt_at;
    /* The fault is written before the flag, and never again. */
    roundel_fault failure;
    atomic_bool has_failed;
    atomic_bool has_aborted;
} watchdog;

/* Says which option limits a wait: ROUNDEL_TIMEOUT or ROUNDEL_START_TIMEOUT. */
typedef enum wait_limit {
    LIMIT_TIMEOUT,
    LIMIT_START_TIMEOUT
} wait_limit;

void watchdog_init(watchdog *self, const roundel_link_config *config, worker *worker,
                   communicators *communicators, in_flight *in_flight);

/* Any thread may call these four. */

/* Whatever is unfinished at that moment fails, and the communicators are then aborted. */
void watchdog_halt_at(watchdog *self, double moment);
bool watchdog_is_halted(const watchdog *self);
/* Returns the first failure, or NULL if there has been none. */
const roundel_fault *watchdog_failure(const watchdog *self);
/* Says whether there was a failure and the aborts have returned. */
bool watchdog_has_aborted(const watchdog *self);

/* The rest are for the worker. */

/* Records `fault` unless there is an earlier failure. Leaves the first in it, and gives its status.
 */
roundel_status watchdog_fail(watchdog *self, roundel_fault *fault);

/* Retires the tasks that have finished, and fails on an error or a missed deadline. */
roundel_status watchdog_poll(watchdog *self, roundel_fault *fault);

/* Polls, and returns the seconds until the next poll is due, which may be INFINITY. */
double watchdog_tick(watchdog *self);

/* Polls until no task is in flight. */
roundel_status watchdog_drain(watchdog *self, roundel_fault *fault);

/* Takes a non-blocking call's result, and waits until the call has taken effect. The caller passes
 * a failure on to watchdog_fail(). */
roundel_status watchdog_await_call(watchdog *self, ncclComm_t handle, nccl_result result,
                                   const char *function, wait_limit limit, roundel_fault *fault);

#endif
