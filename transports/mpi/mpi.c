/* The MPI transport's table, and its link. Bytes go as non-blocking messages, from whichever thread
 * has the link. Collectives are MPI's blocking ones, on a worker: Open MPI's others take twice as
 * long. */
#include <stdlib.h>

#include "bootstrap.h"
#include "collectives.h"
#include "communicators.h"
#include "streams.h"

/* A collective may go on this long after the group has failed, since a peer that has just exited
 * may have done its part. */
static const double grace_seconds = 0.5;

/* A link waits this long for the others to close after the group has failed in mid-transfer. Those
 * that are alive close at about the same time, and MPI never says that the rest are dead. */
static const double close_after_failure_seconds = 2;

struct roundel_link {
    roundel_meeting *meeting;
    double timeout;
    bool is_connected;
    streams *streams;

    worker worker;
    /* These are the worker's while it runs. */
    communicators communicators;
    operators operators;
    scratch scratch;
};

static void free_link(roundel_link *link)
{
    communicators_free(&link->communicators);
    operators_free(&link->operators);
    scratch_free(&link->scratch);
    streams_free(link->streams);
    free(link);
}

static roundel_status check_thread_level(roundel_fault *fault)
{
    int level;

    MPI_Query_thread(&level);
    if (level == MPI_THREAD_MULTIPLE)
        return ROUNDEL_OK;
    return fail(
        fault, ROUNDEL_ERROR_INVALID,
        "Roundel calls MPI from its own threads, but MPI is running at a thread level below "
        "MPI_THREAD_MULTIPLE; ask for that in MPI_Init_thread");
}

static roundel_status start_link(roundel_link *link, const roundel_link_config *config,
                                 roundel_fault *fault)
{
    link->meeting = config->meeting;
    link->timeout = config->timeout;
    communicators_init(&link->communicators, bootstrap_team_communicator(link->meeting),
                       &link->worker);
    if (operators_init(&link->operators, &link->worker, fault) != ROUNDEL_OK)
        return fault->status;

    link->streams =
        streams_new(bootstrap_stream_communicator(link->meeting), config->size, config->channels);
    if (link->streams == NULL || !scratch_init(&link->scratch, config->size))
        return fail_no_memory(fault);
    return worker_start(&link->worker, link, NULL, fault);
}

static roundel_status mpi_open(const roundel_link_config *config, roundel_card *card,
                               roundel_link **out, roundel_fault *fault)
{
    (void)card;
    if (check_thread_level(fault) != ROUNDEL_OK)
        return fault->status;

    roundel_link *link = calloc(1, sizeof *link);
    if (link == NULL)
        return fail_no_memory(fault);
    if (start_link(link, config, fault) != ROUNDEL_OK) {
        free_link(link);
        return fault->status;
    }
    *out = link;
    return ROUNDEL_OK;
}

/* Closing waits for all ranks only once all have a link to close. */
static roundel_status mpi_connect(roundel_link *link, const roundel_card *cards, int round,
                                  roundel_fault *fault)
{
    (void)cards;
    (void)round;
    (void)fault;
    link->is_connected = true;
    return ROUNDEL_OK;
}

static void mpi_close(roundel_link *link)
{
    double seconds =
        link->worker.halted ? MIN(link->timeout, close_after_failure_seconds) : link->timeout;
    bool is_quiet = !link->is_connected || streams_close(link->streams, seconds);

    if (worker_stop(&link->worker, NULL, grace_seconds) && is_quiet)
        free_link(link);
    else
        bootstrap_abandon(link->meeting);
}

static size_t mpi_window(const roundel_link *link)
{
    (void)link;
    return (size_t)STREAM_MOST_SENDS * STREAM_BLOCK_BYTES;
}

static size_t mpi_footprint(const roundel_link *link)
{
    return streams_footprint(link->streams) + link->scratch.bytes;
}

static int64_t mpi_write(roundel_link *link, int peer, int channel, const struct iovec *parts,
                         int count, roundel_fault *fault)
{
    return streams_write(link->streams, peer, channel, parts, count, fault);
}

static int64_t mpi_read(roundel_link *link, int peer, int channel, const struct iovec *parts,
                        int count, roundel_fault *fault)
{
    return streams_read(link->streams, peer, channel, parts, count, fault);
}

static int mpi_flushed(const roundel_link *link, int channel)
{
    return streams_flushed(link->streams, channel);
}

static int mpi_poll(roundel_link *link)
{
    return streams_poll(link->streams);
}

static roundel_status run_on_worker(roundel_link *link, void *subject, roundel_fault *fault)
{
    static collective *const collectives[] = {
        [ROUNDEL_ALLREDUCE] = run_reduce_or_broadcast,
        [ROUNDEL_REDUCE] = run_reduce_or_broadcast,
        [ROUNDEL_BROADCAST] = run_reduce_or_broadcast,
        [ROUNDEL_REDUCE_SCATTER] = run_reduce_scatter,
        [ROUNDEL_ALLGATHER] = run_allgather,
        [ROUNDEL_ALLTOALL] = run_alltoall,
    };
    const roundel_task *task = subject;
    task_context context = {.worker = &link->worker, .scratch = &link->scratch};

    if (library_has_ended())
        return fail(fault, ROUNDEL_ERROR_INVALID, ENDED_TOO_SOON);
    if (communicators_get(&link->communicators, task, &context.communicator, fault) != ROUNDEL_OK)
        return fault->status;
    if (task->arithmetic != NULL)
        context.reduction = operators_select(&link->operators, task);

    roundel_status status = collectives[task->collective](&context, task, fault);
    operators_deselect(&link->operators);
    return status;
}

static int mpi_run(roundel_link *link, const roundel_task *task, roundel_fault *fault)
{
    return worker_do(&link->worker, run_on_worker, task, fault);
}

static roundel_status forget_on_worker(roundel_link *link, void *subject, roundel_fault *fault)
{
    return communicators_remove(&link->communicators, *(const uint64_t *)subject, fault);
}

static int mpi_forget(roundel_link *link, uint64_t team, roundel_fault *fault)
{
    return worker_do_for_team(&link->worker, forget_on_worker, team, fault);
}

static void mpi_halt(roundel_link *link)
{
    worker_halt(&link->worker, grace_seconds);
}

static int mpi_arm(roundel_link *link)
{
    return worker_arm(&link->worker);
}

static void mpi_disarm(roundel_link *link)
{
    worker_disarm(&link->worker);
}

const roundel_transport roundel_module = {
    .struct_size = sizeof(roundel_transport),
    .abi = ROUNDEL_TRANSPORT_ABI,
    .name = "mpi",
    .polls = 1,
    .meet = bootstrap_meet,
    .share = bootstrap_share,
    .leave = bootstrap_leave,
    .probe = library_probe,
    .open = mpi_open,
    .connect = mpi_connect,
    .connect_rounds = 1,
    .close = mpi_close,
    .window = mpi_window,
    .footprint = mpi_footprint,
    .write = mpi_write,
    .read = mpi_read,
    .flushed = mpi_flushed,
    .run = mpi_run,
    .forget = mpi_forget,
    .halt = mpi_halt,
    .poll = mpi_poll,
    .arm = mpi_arm,
    .disarm = mpi_disarm,
};
