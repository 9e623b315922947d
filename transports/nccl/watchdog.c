#include "watchdog.h"

#include <math.h>
#include <sched.h>

#include "clock.h"

/* After a failure, the worker looks this often whether the link has halted. */
static const double halt_poll_seconds = 1e-3;

/* A wait spins this long first, as NCCL's own thread launches in less time than a sleep takes. */
static const double spin_seconds = 200e-6;

void watchdog_init(watchdog *self, const roundel_link_config *config, worker *worker,
                   communicators *communicators, in_flight *in_flight)
{
    *self = (watchdog){
        .worker = worker,
        .communicators = communicators,
        .in_flight = in_flight,
        .timeout = config->timeout,
        .start_timeout = config->start_timeout,
        .stall_timeout = config->stall_timeout,
        .halt_at = INFINITY,
    };
}

void watchdog_halt_at(watchdog *self, double moment)
{
    self->halt_at = moment;
}

bool watchdog_is_halted(const watchdog *self)
{
    return !isinf(self->halt_at);
}

const roundel_fault *watchdog_failure(const watchdog *self)
{
    return self->has_failed ? &self->failure : NULL;
}

bool watchdog_has_aborted(const watchdog *self)
{
    return self->has_aborted;
}

/* To the peers, an abort looks like a lost rank. So it waits for the halt, which comes once all
 * have been told the true cause. */
roundel_status watchdog_fail(watchdog *self, roundel_fault *fault)
{
    if (!self->has_failed) {
        self->failure = *fault;
        self->has_failed = true;
        worker_wake_caller(self->worker);
    }
    if (watchdog_is_halted(self)) {
        communicators_abort_all(self->communicators);
        self->has_aborted = true;
    }
    *fault = self->failure;
    return fault->status;
}

static roundel_status fail_halted(roundel_fault *fault)
{
    return fail(fault, ROUNDEL_ERROR_PEER_LOST, "NCCL was stopped, as the group has failed");
}

/* Heartbeats find a rank that is dead. One that is alive may have any amount of work on its device
 * before it comes to the collective. */
static roundel_status check_deadline(watchdog *self, roundel_fault *fault)
{
    double now = clock_now();
    double running = in_flight_seconds_running(self->in_flight, now);

    if (now >= self->halt_at)
        return fail_halted(fault);
    if (running > 0 && running >= self->stall_timeout)
        return fail(fault, ROUNDEL_ERROR_TIMEOUT,
                    "an NCCL collective did not finish within %g s (ROUNDEL_STALL_TIMEOUT); "
                    "another rank's device is stuck or cannot be reached",
                    self->stall_timeout);
    return ROUNDEL_OK;
}

/* A kernel that has met an error ends too, so errors are looked for after each event. */
static roundel_status poll_tasks(watchdog *self, roundel_fault *fault)
{
    while (!in_flight_is_empty(self->in_flight)) {
        cuda_result state = in_flight_query(self->in_flight);

        if (communicators_poll_errors(self->communicators, fault) != ROUNDEL_OK)
            return fault->status;
        if (state == DRIVER_ERROR_NOT_READY)
            return check_deadline(self, fault);
        if (cuda_check(state, "work on the device", fault) != ROUNDEL_OK)
            return fault->status;
        in_flight_retire(self->in_flight);
        worker_wake_caller(self->worker);
    }
    return ROUNDEL_OK;
}

roundel_status watchdog_poll(watchdog *self, roundel_fault *fault)
{
    if (self->has_failed || poll_tasks(self, fault) != ROUNDEL_OK)
        return watchdog_fail(self, fault);
    return ROUNDEL_OK;
}

double watchdog_tick(watchdog *self)
{
    roundel_fault fault;

    if (watchdog_poll(self, &fault) != ROUNDEL_OK)
        return self->has_aborted ? INFINITY : halt_poll_seconds;
    if (in_flight_is_empty(self->in_flight))
        return INFINITY;
    return in_flight_poll_interval(self->in_flight);
}

roundel_status watchdog_drain(watchdog *self, roundel_fault *fault)
{
    while (!in_flight_is_empty(self->in_flight)) {
        if (watchdog_poll(self, fault) != ROUNDEL_OK)
            return fault->status;
        if (!in_flight_is_empty(self->in_flight))
            clock_sleep(in_flight_poll_interval(self->in_flight));
    }
    return ROUNDEL_OK;
}

roundel_status watchdog_await_call(watchdog *self, ncclComm_t handle, nccl_result result,
                                   const char *function, wait_limit limit, roundel_fault *fault)
{
    bool is_start = limit == LIMIT_START_TIMEOUT;
    double seconds = is_start ? self->start_timeout : self->timeout;
    double since = clock_now();

    while (result == NCCL_IN_PROGRESS) {
        double now = clock_now();

        if (now >= self->halt_at)
            return fail_halted(fault);
        if (now - since >= seconds)
            return fail(fault, ROUNDEL_ERROR_TIMEOUT, "%s did not finish within %g s (%s)",
                        function, seconds, is_start ? "ROUNDEL_START_TIMEOUT" : "ROUNDEL_TIMEOUT");
        if (now - since < spin_seconds) {
            sched_yield();
        } else {
            clock_sleep(cuda_poll_interval(since));
            if (poll_tasks(self, fault) != ROUNDEL_OK)
                return fault->status;
        }

        nccl_result asked = nccl.ncclCommGetAsyncError(handle, &result);
        if (asked != NCCL_SUCCESS)
            result = asked;
    }
    return nccl_check(result, handle, function, fault);
}
