/* The NCCL module's table, and its link. Only the worker ever calls NCCL, which is what makes it
 * safe to abort. */
#include <stdlib.h>

#include "blocking.h"
#include "clock.h"
#include "cuda/link.h"
#include "cuda/nvtx.h"
#include "launch.h"
#include "teams.h"

/* After the group has failed, tasks may go on this long, and then an abort may take this long. */
static const double grace_seconds = 0.4;

typedef struct nccl_link {
    roundel_link base;
    communicators communicators;
    in_flight in_flight;
    watchdog watchdog;
    launcher launcher;
} nccl_link;

static nccl_link *nccl_link_of(roundel_link *link)
{
    return (nccl_link *)link;
}

static roundel_status nccl_probe(roundel_fault *fault)
{
    roundel_fault of_driver;

    if (cuda_probe(&of_driver) != ROUNDEL_OK)
        return fault_copy(fault, &of_driver);
    if (nccl_library_load(fault) != ROUNDEL_OK)
        return fault->status;
    return fail(fault, ROUNDEL_OK, "%s; %s", fault->message, of_driver.message);
}

static double poll_between_jobs(roundel_link *link)
{
    return watchdog_tick(&nccl_link_of(link)->watchdog);
}

static roundel_status poll_during_copy(void *link, roundel_fault *fault)
{
    return watchdog_poll(&nccl_link_of(link)->watchdog, fault);
}

/* Finalizing may wait for peers, so after a failure the communicators are aborted instead. */
static void close_on_worker(roundel_link *link)
{
    nccl_link *self = nccl_link_of(link);
    roundel_fault fault = {ROUNDEL_ERROR_SHUTDOWN, "the link is closed"};

    (void)cuda_device_bind(&link->device, &fault);
    while (!watchdog_is_halted(&self->watchdog)) {
        ncclComm_t newest = communicators_newest(&self->communicators);

        if (newest == NULL ||
            team_disconnect(&self->communicators, &self->watchdog, newest, &fault) != ROUNDEL_OK)
            break;
    }
    watchdog_halt_at(&self->watchdog, clock_now());
    watchdog_fail(&self->watchdog, &fault);
    launcher_free(&self->launcher);
}

static void nccl_close(roundel_link *link)
{
    nccl_link *self = nccl_link_of(link);
    double finalize_seconds = watchdog_is_halted(&self->watchdog) ? 0 : link->timeout;

    if (!worker_stop(&link->worker, close_on_worker, finalize_seconds + 5 * grace_seconds))
        return;
    in_flight_free(&self->in_flight);
    communicators_free(&self->communicators);
    cuda_link_close(link);
    free(self);
}

static roundel_status nccl_open(const roundel_link_config *config, roundel_card *card,
                                roundel_link **out, roundel_fault *fault)
{
    nccl_link *self = calloc(1, sizeof *self);

    if (self == NULL)
        return fail_no_memory(fault);

    roundel_link *link = &self->base;
    in_flight_init(&self->in_flight);
    watchdog_init(&self->watchdog, config, &link->worker, &self->communicators, &self->in_flight);
    if (cuda_link_open(link, config, poll_between_jobs, poll_during_copy, card, fault) !=
        ROUNDEL_OK) {
        free(self);
        return fault->status;
    }
    if (launcher_init(&self->launcher, &link->device, &link->worker, &self->watchdog,
                      &self->in_flight, fault) != ROUNDEL_OK) {
        nccl_close(link);
        return fault->status;
    }
    *out = link;
    return ROUNDEL_OK;
}

static size_t nccl_footprint(const roundel_link *link)
{
    return cuda_link_footprint(link) + ((const nccl_link *)link)->launcher.workspace.held_bytes;
}

/* Copies the link's first failure to `fault`, if there has been one. */
static bool has_failed(const nccl_link *self, roundel_fault *fault)
{
    const roundel_fault *failure = watchdog_failure(&self->watchdog);

    if (failure != NULL)
        *fault = *failure;
    return failure != NULL;
}

static roundel_status launch(nccl_link *self, const roundel_task *task, roundel_fault *fault)
{
    ncclComm_t team = communicators_find(&self->communicators, task->team);

    if (fences_wait(&self->base.device, task, fault) != ROUNDEL_OK)
        return fault->status;
    if (team == NULL && team_connect(&self->communicators, &self->base.worker, &self->watchdog,
                                     task, &team, fault) != ROUNDEL_OK)
        return fault->status;
    return launcher_launch(&self->launcher, task, team, fault);
}

static roundel_status run_on_worker(roundel_link *link, void *task, roundel_fault *fault)
{
    nccl_link *self = nccl_link_of(link);

    if (!has_failed(self, fault) && launch(self, task, fault) == ROUNDEL_OK)
        return ROUNDEL_OK;
    worker_unlock_subject(&link->worker);
    return end_blocking_call(&link->worker, watchdog_fail(&self->watchdog, fault), fault);
}

static int nccl_run(roundel_link *link, const roundel_task *task, roundel_fault *fault)
{
    /* The worker may have found a failure between jobs. */
    if (has_failed(nccl_link_of(link), fault))
        return -1;
    return worker_do(&link->worker, run_on_worker, task, fault);
}

static roundel_status invite_on_worker(roundel_link *link, void *invitation, roundel_fault *fault)
{
    if (cuda_device_bind(&link->device, fault) != ROUNDEL_OK)
        return fault->status;
    return team_make_id(&link->worker, &nccl_link_of(link)->watchdog, invitation, fault);
}

static int nccl_invite(roundel_link *link, roundel_card *invitation, roundel_fault *fault)
{
    return worker_do(&link->worker, invite_on_worker, invitation, fault);
}

static roundel_status forget_on_worker(roundel_link *link, void *team, roundel_fault *fault)
{
    nccl_link *self = nccl_link_of(link);
    ncclComm_t handle = communicators_find(&self->communicators, *(const uint64_t *)team);

    if (handle == NULL)
        return ROUNDEL_OK;

    worker_unlock_subject(&link->worker);
    roundel_status status = team_disconnect(&self->communicators, &self->watchdog, handle, fault);
    return end_blocking_call(&link->worker, status, fault);
}

static int nccl_forget(roundel_link *link, uint64_t team, roundel_fault *fault)
{
    return worker_do_for_team(&link->worker, forget_on_worker, team, fault);
}

static int64_t nccl_finished(roundel_link *link, roundel_fault *fault)
{
    nccl_link *self = nccl_link_of(link);

    if (has_failed(self, fault))
        return -1;
    if (link->worker.halted && !in_flight_is_empty(&self->in_flight)) {
        fault_set(fault, ROUNDEL_ERROR_PEER_LOST, "NCCL could not be stopped");
        return -1;
    }
    return in_flight_finished_count(&self->in_flight);
}

/* Also after a failure, since the task's kernels may still be about to run. */
static roundel_status nccl_hold(roundel_link *link, void *stream, int64_t tasks,
                                roundel_fault *fault)
{
    nccl_link *self = nccl_link_of(link);
    cuda_scope scope;

    if (in_flight_finished_count(&self->in_flight) >= tasks)
        return ROUNDEL_OK;

    roundel_status status = cuda_device_enter(&link->device, &scope, fault);
    if (status == ROUNDEL_OK)
        status = in_flight_make_stream_wait(&self->in_flight, stream, tasks, fault);
    cuda_device_leave(&scope);
    return has_failed(self, fault) ? fault->status : status;
}

static bool has_stopped(const nccl_link *self)
{
    if (self->base.worker.state == WORKER_BUSY)
        return false;
    return watchdog_failure(&self->watchdog) != NULL ? watchdog_has_aborted(&self->watchdog)
                                                     : in_flight_is_empty(&self->in_flight);
}

static void nccl_halt(roundel_link *link)
{
    nccl_link *self = nccl_link_of(link);
    double now = clock_now();

    watchdog_halt_at(&self->watchdog, now + grace_seconds);
    while (!has_stopped(self) && clock_now() < now + 2 * grace_seconds)
        clock_sleep(1e-3);
    cuda_link_halt(link, 0);
}

static const roundel_device device = {
    .struct_size = sizeof device,
    .check = cuda_link_check,
    .fence = cuda_link_fence,
    .unfence = cuda_link_unfence,
    .hold = nccl_hold,
    .finished = nccl_finished,
    .download = cuda_link_download,
    .upload = cuda_link_upload,
    .begin_range = nvtx_begin_range,
    .end_range = nvtx_end_range,
    .serves = wire_format_exists,
    .invite = nccl_invite,
    .pin = cuda_link_pin,
    .sends = true,
};

const roundel_transport roundel_module = {
    .struct_size = sizeof(roundel_transport),
    .abi = ROUNDEL_TRANSPORT_ABI,
    .name = "nccl",
    .device = &device,
    .probe = nccl_probe,
    .open = nccl_open,
    .close = nccl_close,
    .footprint = nccl_footprint,
    .run = nccl_run,
    .forget = nccl_forget,
    .halt = nccl_halt,
    .arm = cuda_link_arm,
    .disarm = cuda_link_disarm,
};
