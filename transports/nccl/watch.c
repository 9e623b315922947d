/* NCCL may report a lost peer late or never, so its errors are polled under deadlines of our own.
 */
#include <math.h>
#include <sched.h>
#include <string.h>

#include "clock.h"
#include "state.h"

/* Between a failure and the halt. */
static const double halt_poll_seconds = 1e-3;

static roundel_status check_result(ncclResult_t result, ncclComm_t handle, const char *what,
                                   roundel_fault *fault)
{
    if (result == ncclSuccess || result == ncclInProgress)
        return ROUNDEL_OK;

    const char *detail = ncclGetLastError(handle);
    return fail(fault, result == ncclRemoteError ? ROUNDEL_ERROR_PEER_LOST : ROUNDEL_ERROR_SYSTEM,
                "%s failed: %s%s%.*s", what, ncclGetErrorString(result),
                detail[0] != '\0' ? ": " : "", (int)strcspn(detail, "\n"), detail);
}

/* An abort waits for the device, where another communicator's kernel may be stuck. In a group, all
 * are told to stop before any waits. Before 2.22, NCCL still takes them one by one. */
static void abort_all(nccl *self)
{
    if (self->communicators.count == 0)
        return;
    (void)ncclGroupStart();
    while (self->communicators.count > 0)
        (void)ncclCommAbort(self->communicators.items[--self->communicators.count].handle);
    (void)ncclGroupEnd();
}

/* To the peers, an abort looks like a lost rank. So it waits for the halt, which comes once all
 * have been told the true cause. */
roundel_status nccl_give_up(roundel_link *link, roundel_fault *fault)
{
    nccl *self = link->nccl;

    if (!self->has_failed) {
        self->failure = *fault;
        self->has_failed = true;
        worker_ring(&link->worker);
    }
    if (!isinf(self->halt_at)) {
        abort_all(self);
        self->is_aborted = true;
    }
    *fault = self->failure;
    return fault->status;
}

static void land_oldest(roundel_link *link)
{
    nccl *self = link->nccl;
    flight *landed = self->oldest;

    pthread_mutex_lock(&link->mutex);
    self->oldest = landed->next;
    self->finished = landed->number;
    pthread_mutex_unlock(&link->mutex);

    landed->next = self->spare_flights;
    self->spare_flights = landed;
    self->oldest_since = clock_now();
    self->begun_at = 0;
    worker_ring(&link->worker);
}

static roundel_status poll_errors(const nccl *self, roundel_fault *fault)
{
    for (size_t i = 0; i < self->communicators.count; i++) {
        ncclComm_t handle = self->communicators.items[i].handle;
        ncclResult_t latched = ncclSuccess;
        ncclResult_t asked = ncclCommGetAsyncError(handle, &latched);

        if (check_result(asked != ncclSuccess ? asked : latched, handle, "NCCL", fault) !=
            ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}

static roundel_status check_deadline(roundel_link *link, roundel_fault *fault)
{
    nccl *self = link->nccl;
    double now = clock_now();

    if (self->begun_at == 0 && cudaEventQuery(self->oldest->begun) == cudaSuccess)
        self->begun_at = now;
    if (now >= self->halt_at)
        return fail(fault, ROUNDEL_ERROR_PEER_LOST, "NCCL was stopped, as the group has failed");
    if (self->begun_at != 0 && now - self->begun_at >= link->timeout)
        return fail(fault, ROUNDEL_ERROR_TIMEOUT,
                    "an NCCL collective did not finish within %g s (ROUNDEL_TIMEOUT); another "
                    "rank's device is stuck or cannot be reached",
                    link->timeout);
    return ROUNDEL_OK;
}

/* A kernel that has met an error ends too, so errors are looked for after each event. */
static roundel_status look(roundel_link *link, roundel_fault *fault)
{
    nccl *self = link->nccl;

    while (self->oldest != NULL) {
        cudaError_t state = cudaEventQuery(self->oldest->ended);

        if (poll_errors(self, fault) != ROUNDEL_OK)
            return fault->status;
        if (state == cudaErrorNotReady)
            return check_deadline(link, fault);
        if (cuda_check(state, "work on the device", fault) != ROUNDEL_OK)
            return fault->status;
        land_oldest(link);
    }
    return ROUNDEL_OK;
}

roundel_status nccl_watch(roundel_link *link, roundel_fault *fault)
{
    return !link->nccl->has_failed && look(link, fault) == ROUNDEL_OK ? ROUNDEL_OK
                                                                      : nccl_give_up(link, fault);
}

double nccl_chore(roundel_link *link)
{
    roundel_fault fault;

    if (nccl_watch(link, &fault) != ROUNDEL_OK)
        return link->nccl->is_aborted ? INFINITY : halt_poll_seconds;
    if (link->nccl->oldest == NULL)
        return INFINITY;
    return cuda_pause(link->nccl->begun_at != 0 ? link->nccl->begun_at : link->nccl->oldest_since);
}

/* Launching takes NCCL's own thread some microseconds, which is less than a sleep would. */
static const double spin_seconds = 200e-6;

roundel_status nccl_settle(roundel_link *link, ncclComm_t handle, ncclResult_t result,
                           const char *function, bool sets_up, roundel_fault *fault)
{
    double limit = sets_up ? link->start_timeout : link->timeout;
    double since = clock_now();

    while (result == ncclInProgress) {
        double now = clock_now();

        if (now >= link->nccl->halt_at)
            return fail(fault, ROUNDEL_ERROR_PEER_LOST,
                        "NCCL was stopped, as the group has failed");
        if (now - since >= limit)
            return fail(fault, ROUNDEL_ERROR_TIMEOUT, "%s did not finish within %g s (%s)",
                        function, limit, sets_up ? "ROUNDEL_START_TIMEOUT" : "ROUNDEL_TIMEOUT");
        if (now - since < spin_seconds) {
            sched_yield();
        } else {
            clock_sleep(cuda_pause(since));
            if (look(link, fault) != ROUNDEL_OK)
                return fault->status;
        }

        ncclResult_t asked = ncclCommGetAsyncError(handle, &result);
        result = asked != ncclSuccess ? asked : result;
    }
    return check_result(result, handle, function, fault);
}
