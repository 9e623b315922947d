/* The module's table, and the side of a link that the core calls. */
#include <math.h>
#include <stdlib.h>

#include "clock.h"
#include "state.h"

/* After the group has failed: how long tasks may go on, and then how long an abort may take. */
static const double grace_seconds = 0.4;

enum {
    /* The first with non-blocking communicators. */
    OLDEST_NCCL = NCCL_VERSION(2, 14, 0)
};

static roundel_status nccl_probe(roundel_fault *fault)
{
    int version = 0;

    (void)ncclGetVersion(&version);
    roundel_status status = version < OLDEST_NCCL
                                ? fail(fault, ROUNDEL_ERROR_INVALID, "Roundel needs 2.14 or later")
                                : cuda_probe(fault);
    fault_set(fault, status, "NCCL %d.%d.%d, %s", version / 10000, version / 100 % 100,
              version % 100, fault->message);
    return status;
}

static roundel_status nccl_open(const roundel_link_config *config, roundel_card *card,
                                roundel_link **out, roundel_fault *fault)
{
    roundel_link *link = calloc(1, sizeof *link);
    nccl *self = calloc(1, sizeof *self);

    if (link == NULL || self == NULL) {
        free(link);
        free(self);
        return fail_no_memory(fault);
    }
    self->halt_at = INFINITY;
    link->nccl = self;
    link->watch = nccl_watch;
    if (cuda_start(link, config, nccl_chore, card, fault) != ROUNDEL_OK) {
        free(self);
        return fault->status;
    }
    *out = link;
    return ROUNDEL_OK;
}

static void free_flights(flight *first)
{
    while (first != NULL) {
        flight *next = first->next;

        if (first->begun != NULL)
            (void)cudaEventDestroy(first->begun);
        if (first->ended != NULL)
            (void)cudaEventDestroy(first->ended);
        free(first);
        first = next;
    }
}

/* Finalizing may wait for peers, so after a failure the communicators are aborted instead. */
static void end_everything(roundel_link *link)
{
    nccl *self = link->nccl;
    roundel_fault fault = {ROUNDEL_ERROR_SHUTDOWN, "the link is closed"};

    while (self->communicators.count > 0 && isinf(self->halt_at) &&
           nccl_end_last_team(link, &fault) == ROUNDEL_OK)
        continue;
    self->halt_at = clock_now();
    nccl_give_up(link, &fault);
    if (self->scratch != NULL)
        (void)cudaFreeAsync(self->scratch, link->stream);
}

static void nccl_close(roundel_link *link)
{
    nccl *self = link->nccl;

    if (!worker_stop(&link->worker, end_everything,
                     (isinf(self->halt_at) ? link->timeout : 0) + 5 * grace_seconds))
        return;
    free_flights(self->oldest);
    free_flights(self->spare_flights);
    plan_free(&self->plan);
    free(self->communicators.items);
    free(self);
    cuda_free(link);
}

static int nccl_run(roundel_link *link, const roundel_task *task, roundel_fault *fault)
{
    /* The worker may have found it between jobs. */
    if (link->nccl->has_failed) {
        *fault = link->nccl->failure;
        return -1;
    }
    return worker_do(&link->worker, nccl_launch, task, fault);
}

static int nccl_invite(roundel_link *link, roundel_card *invitation, roundel_fault *fault)
{
    return worker_do(&link->worker, nccl_make_invitation, invitation, fault);
}

static int nccl_forget(roundel_link *link, uint64_t team, roundel_fault *fault)
{
    return worker_do_for_team(&link->worker, nccl_forget_team, team, fault);
}

static bool is_in_flight(roundel_link *link)
{
    pthread_mutex_lock(&link->mutex);
    bool any = link->nccl->oldest != NULL;
    pthread_mutex_unlock(&link->mutex);
    return any;
}

static int64_t nccl_finished(roundel_link *link, roundel_fault *fault)
{
    nccl *self = link->nccl;

    if (self->has_failed)
        *fault = self->failure;
    else if (link->worker.halted && is_in_flight(link))
        fault_set(fault, ROUNDEL_ERROR_PEER_LOST, "NCCL could not be stopped");
    else
        return self->finished;
    return -1;
}

static const flight *find_flight(const nccl *self, int64_t number)
{
    const flight *each = self->oldest;

    while (each != NULL && each->number < number)
        each = each->next;
    return each != NULL && each->number == number ? each : NULL;
}

static roundel_status nccl_hold(roundel_link *link, void *stream, int64_t tasks,
                                roundel_fault *fault)
{
    nccl *self = link->nccl;
    int home;

    if (self->finished >= tasks)
        return ROUNDEL_OK;
    if (self->has_failed)
        return (*fault = self->failure).status;

    roundel_status status = cuda_visit(link, &home, fault);
    pthread_mutex_lock(&link->mutex);
    const flight *awaited = find_flight(self, tasks);
    if (status == ROUNDEL_OK && awaited != NULL)
        status = CUDA(fault, cudaStreamWaitEvent, stream, awaited->ended, 0);
    pthread_mutex_unlock(&link->mutex);
    cuda_return(link, home);
    return status;
}

/* What follows an aborted kernel on the stream still touches the tensors, as do the copies of a job
 * that has failed. */
static bool is_quiet(roundel_link *link)
{
    if (link->worker.state == WORKER_BUSY)
        return false;
    return (link->nccl->has_failed ? link->nccl->is_aborted : !is_in_flight(link)) &&
           cudaStreamQuery(link->stream) != cudaErrorNotReady;
}

static void nccl_halt(roundel_link *link)
{
    double now = clock_now();

    link->nccl->halt_at = now + grace_seconds;
    while (!is_quiet(link) && clock_now() < now + 2 * grace_seconds)
        clock_sleep(1e-3);
    worker_halt(&link->worker, 0);
}

static const roundel_device device = {
    .struct_size = sizeof device,
    .check = cuda_check_buffer,
    .fence = cuda_fence,
    .unfence = cuda_unfence,
    .hold = nccl_hold,
    .finished = nccl_finished,
    .download = cuda_download,
    .upload = cuda_upload,
    .begin_range = cuda_begin_range,
    .end_range = cuda_end_range,
    .serves = recipe_exists,
    .invite = nccl_invite,
};

const roundel_transport roundel_module = {
    .struct_size = sizeof(roundel_transport),
    .abi = ROUNDEL_TRANSPORT_ABI,
    .name = "nccl",
    .device = &device,
    .probe = nccl_probe,
    .open = nccl_open,
    .close = nccl_close,
    .footprint = cuda_footprint,
    .run = nccl_run,
    .forget = nccl_forget,
    .halt = nccl_halt,
    .arm = cuda_arm,
    .disarm = cuda_disarm,
};
