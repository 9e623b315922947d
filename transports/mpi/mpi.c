/* The module's table, and the life of a link. */
#include <stdlib.h>

#include "link.h"
#include "macros.h"

/* How long a collective may go on after the group has failed. A peer that has just exited may have
 * done its part. */
static const double grace_seconds = 0.5;

/* How long a link waits for the others to close after the group has failed in mid-transfer. Those
 * that are alive close at about the same time, and MPI never says that the rest are dead. */
static const double parting_seconds = 2;

static void free_link(roundel_link *link)
{
    for (int peer = 0; link->contacts != NULL && peer < link->size; peer++)
        free(link->contacts[peer].streams);
    for (size_t i = 0; i < link->spare_blocks.count; i++)
        free(link->spare_blocks.items[i]);
    free(link->spare_blocks.items);
    free(link->contacts);
    free(link->requests.items);
    free(link->sent.items);
    free(link->finished.items);
    free(link->statuses.items);
    free(link->unflushed);
    free(link->teams.items);
    free(link->scratch);
    free(link->counts);
    free(link->displacements);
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

static roundel_status mpi_open(const roundel_link_config *config, roundel_card *card,
                               roundel_link **out, roundel_fault *fault)
{
    size_t ranks = (size_t)config->size;

    (void)card;
    if (check_thread_level(fault) != ROUNDEL_OK)
        return fault->status;

    roundel_link *link = malloc(sizeof *link);
    if (link == NULL)
        return fail_no_memory(fault);
    *link = (roundel_link){
        .meeting = config->meeting,
        .size = config->size,
        .channels = config->channels,
        .timeout = config->timeout,
        .contacts = calloc(ranks, sizeof(contact)),
        .unflushed = calloc((size_t)config->channels + 1, sizeof(int)),
        .combine = MPI_OP_NULL,
        .counts = calloc(2 * ranks, sizeof(int)),
        .displacements = calloc(2 * ranks, sizeof(int)),
    };

    roundel_status status = link->contacts != NULL && link->unflushed != NULL &&
                                    link->counts != NULL && link->displacements != NULL
                                ? teams_open(link, fault)
                                : fail_no_memory(fault);
    if (status == ROUNDEL_OK && worker_start(&link->worker, link, NULL, fault) == ROUNDEL_OK) {
        *out = link;
        return ROUNDEL_OK;
    }
    teams_close(link);
    free_link(link);
    return fault->status;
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
    double patience = link->worker.halted ? MIN(link->timeout, parting_seconds) : link->timeout;
    bool is_quiet = !link->is_connected || streams_close(link, patience);

    if (!worker_stop(&link->worker, NULL, grace_seconds) || !is_quiet) {
        link->meeting->unclean = true;
        return;
    }
    teams_close(link);
    free_link(link);
}

static size_t mpi_window(const roundel_link *link)
{
    (void)link;
    return (size_t)4 * BLOCK_BYTES;
}

static size_t mpi_footprint(const roundel_link *link)
{
    return link->block_count * BLOCK_BYTES + link->scratch_bytes;
}

static int mpi_flushed(const roundel_link *link, int channel)
{
    return link->unflushed[channel] == 0 || link->failure.status != ROUNDEL_OK;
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
    .meet = mpi_meet,
    .share = mpi_share,
    .leave = mpi_leave,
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
