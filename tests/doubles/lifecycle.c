/* A communicator's life, and calls that stay in progress. */
#include <stdlib.h>
#include <unistd.h>

#include "communicator.h"

enum {
    MOST_POLLS = 3
};

static const char abort_call[] = "ncclCommAbort";

static void occupy(ncclComm_t self, const char *call)
{
    handle_check(self, HANDLE_COMMUNICATOR, call);
    pthread_mutex_lock(&communicators_lock);
    for (ncclComm_t each = handle_newest(HANDLE_COMMUNICATOR); each != NULL;
         each = (ncclComm_t)each->handle.older) {
        bool aborting = call == abort_call || each->entered_by == abort_call;

        if (each->entered_by != NULL &&
            (each == self || (aborting && each->device == self->device)))
            broken("%s was called while another thread was in %s", call, each->entered_by);
    }
    self->entered_by = call;
    pthread_mutex_unlock(&communicators_lock);
}

ncclResult_t enter(ncclComm_t self, const char *call)
{
    occupy(self, call);
    REQUIRE(self->polls_left == 0, "%s was called while an earlier call was in progress", call);
    return self->error;
}

ncclResult_t leave(ncclComm_t self, ncclResult_t result)
{
    pthread_mutex_lock(&communicators_lock);
    self->entered_by = NULL;
    pthread_mutex_unlock(&communicators_lock);
    return result;
}

static void put_on_stream(launch *work)
{
    ncclComm_t self = work->comm;

    counter_add(DOUBLE_NCCL_LAUNCHES, 1);
    counter_add(DOUBLE_NCCL_CALLS, work->count);
    take_turns(work);
    /* As in NCCL, a communicator's launches run in order whatever their streams. */
    if (self->last_launch.stream != work->stream)
        stream_follow(work->stream, self->last_launch);
    self->last_launch = stream_add(work->stream, run_launch, work);
}

ncclResult_t submit(launch *work)
{
    ncclComm_t self = work->comm;

    self->polls_left = self->blocking ? 0 : draw(MOST_POLLS + 1);
    if (self->polls_left > 0) {
        self->waiting = work;
        return ncclInProgress;
    }
    put_on_stream(work);
    return ncclSuccess;
}

static void join_bootstrap(ncclComm_t self)
{
    if (self->is_bootstrapping)
        pthread_join(self->bootstrap_thread, NULL);
    self->is_bootstrapping = false;
}

static ncclResult_t poll_once(ncclComm_t self)
{
    if (self->error != ncclSuccess) {
        self->polls_left = 0;
        return self->error;
    }
    if (self->polls_left == 0)
        return ncclSuccess;
    if (!self->formed || (self->finalized && !mark_passed(self->last_launch)) ||
        --self->polls_left > 0)
        return ncclInProgress;

    join_bootstrap(self);
    if (self->waiting != NULL)
        put_on_stream(self->waiting);
    self->waiting = NULL;
    return self->error;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    occupy(comm, __func__);
    *asyncError = poll_once(comm);
    return leave(comm, ncclSuccess);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    static const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
    const ncclConfig_t *chosen = config != NULL ? config : &defaults;

    REQUIRE(rank >= 0 && rank < nranks, "there is no rank %d of %d", rank, nranks);
    REQUIRE(chosen->magic == defaults.magic && chosen->size > offsetof(ncclConfig_t, blocking) &&
                chosen->version >= NCCL_VERSION(2, 14, 0),
            "the configuration lacks NCCL_CONFIG_INITIALIZER");
    counter_add(DOUBLE_COMMUNICATORS, 1);

    pthread_mutex_lock(&communicators_lock);
    ncclComm_t self = *comm = handle_new(HANDLE_COMMUNICATOR, sizeof(struct ncclComm));
    self->id = commId;
    self->rank = rank;
    self->size = nranks;
    self->device = current_device();
    self->blocking = setting("NCCL_COMM_BLOCKING", chosen->blocking) != 0;
    self->peers = zeroed((size_t)nranks * sizeof(peer));
    pthread_mutex_unlock(&communicators_lock);

    occupy(self, __func__);
    self->is_bootstrapping = true;
    REQUIRE(pthread_create(&self->bootstrap_thread, NULL, bootstrap, self) == 0,
            "cannot start a thread");
    if (!self->blocking) {
        self->polls_left = 1 + draw(MOST_POLLS);
        return leave(self, ncclInProgress);
    }

    join_bootstrap(self);
    if (self->error == ncclSuccess)
        return leave(self, ncclSuccess);
    /* A blocking call that fails leaves its caller nothing to abort. */
    *comm = NULL;
    close_links(self);
    handle_release(self, HANDLE_COMMUNICATOR, __func__);
    return leave(self, self->error);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    return ncclCommInitRankConfig(comm, nranks, commId, rank, NULL);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    if (enter(comm, __func__) != ncclSuccess)
        return leave(comm, comm->error);

    REQUIRE(!comm->finalized, "a communicator was finalized twice");
    comm->finalized = true;
    if (comm->blocking)
        mark_await(comm->last_launch);
    else
        comm->polls_left = 1 + draw(MOST_POLLS);
    return leave(comm, comm->blocking ? ncclSuccess : ncclInProgress);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    /* It frees nothing then, so the communicator counts as leaked unless it is aborted. */
    if (enter(comm, __func__) != ncclSuccess)
        return leave(comm, comm->error);

    mark_await(comm->last_launch);
    close_links(comm);
    handle_release(comm, HANDLE_COMMUNICATOR, __func__);
    return leave(comm, ncclSuccess);
}

void begin_abort(ncclComm_t self)
{
    occupy(self, abort_call);
    self->aborted = true;
    leave(self, ncclSuccess);
}

/* Like NCCL's, it waits for the stream to get past the communicator's work. */
void finish_abort(ncclComm_t self)
{
    occupy(self, abort_call);
    join_bootstrap(self);
    if (self->waiting != NULL)
        launch_free(self->waiting);
    self->waiting = NULL;
    mark_await(self->last_launch);
    forget_turns(self);
    close_links(self);
    handle_release(self, HANDLE_COMMUNICATOR, abort_call);
    leave(self, ncclSuccess);
}

ncclResult_t ncclGetVersion(int *version)
{
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    switch (result) {
    case ncclSuccess:
        return "no error";
    case ncclInvalidUsage:
        return "invalid usage";
    case ncclRemoteError:
        return "remote process exited or there was a network error";
    case ncclInProgress:
        return "NCCL operation in progress";
    default:
        return "unknown result code";
    }
}

/* As in NCCL, the text is the process's, whichever communicator is named. */
const char *ncclGetLastError(ncclComm_t comm)
{
    for (comm = handle_newest(HANDLE_COMMUNICATOR); comm != NULL;
         comm = (ncclComm_t)comm->handle.older) {
        if (comm->explanation != NULL)
            return comm->explanation;
    }
    return "";
}
