/* Every wait has a deadline, so this file uses MPI's non-blocking calls. */
#include "bootstrap.h"

#include <stdlib.h>
#include <string.h>

#include "clock.h"

struct roundel_meeting {
    MPI_Comm for_streams;
    MPI_Comm for_teams;
    double timeout;
    char *records;
    bool is_abandoned;
};

static roundel_status await(roundel_meeting *self, MPI_Request *request, roundel_fault *fault)
{
    double deadline = clock_now() + self->timeout;
    int done = 0;

    while (CHECKED(fault, MPI_Test, request, &done, MPI_STATUS_IGNORE) == ROUNDEL_OK) {
        if (done)
            return ROUNDEL_OK;
        if (clock_now() >= deadline) {
            fault_set(fault, ROUNDEL_ERROR_TIMEOUT,
                      "not all ranks of the MPI communicator called roundel_init within %g s "
                      "(ROUNDEL_START_TIMEOUT)",
                      self->timeout);
            break;
        }
        clock_sleep(50e-6);
    }
    self->is_abandoned = true;
    return fault->status;
}

static roundel_status duplicate(roundel_meeting *self, MPI_Comm original, MPI_Comm *out,
                                roundel_fault *fault)
{
    MPI_Request request;

    if (CHECKED(fault, MPI_Comm_idup, original, out, &request) != ROUNDEL_OK ||
        await(self, &request, fault) != ROUNDEL_OK)
        return fault->status;
    return CHECKED(fault, MPI_Comm_set_errhandler, *out, MPI_ERRORS_RETURN);
}

static roundel_status check_given(MPI_Comm given, roundel_fault *fault)
{
    int is_inter = 0;
    int started;

    MPI_Initialized(&started);
    if (!started || library_has_ended())
        return fail(fault, ROUNDEL_ERROR_INVALID, "the program %s",
                    started ? "has called MPI_Finalize" : "has not called MPI_Init_thread");
    if (given == MPI_COMM_NULL)
        return fail(fault, ROUNDEL_ERROR_INVALID, "it is MPI_COMM_NULL");
    MPI_Comm_test_inter(given, &is_inter);
    return is_inter ? fail(fault, ROUNDEL_ERROR_INVALID, "it is an intercommunicator") : ROUNDEL_OK;
}

roundel_status bootstrap_meet(const void *context, double timeout, int *rank, int *size,
                              roundel_meeting **out, roundel_fault *fault)
{
    MPI_Comm given = context != NULL ? *(const MPI_Comm *)context : MPI_COMM_WORLD;

    if ((context != NULL && check_given(given, fault) != ROUNDEL_OK) ||
        library_enter(*size, fault) != ROUNDEL_OK)
        return fault->status;

    roundel_meeting *self = malloc(sizeof *self);
    if (self == NULL)
        return fail_no_memory(fault);
    *self = (roundel_meeting){MPI_COMM_NULL, MPI_COMM_NULL, .timeout = timeout};
    if (duplicate(self, given, &self->for_streams, fault) != ROUNDEL_OK ||
        duplicate(self, self->for_streams, &self->for_teams, fault) != ROUNDEL_OK) {
        bootstrap_leave(self);
        return fault->status;
    }
    MPI_Comm_rank(self->for_streams, rank);
    MPI_Comm_size(self->for_streams, size);
    *out = self;
    return ROUNDEL_OK;
}

/* The all-gather cannot be cancelled, so it gets memory that can be left to it after a timeout. */
roundel_status bootstrap_share(roundel_meeting *self, const void *record, size_t bytes,
                               void *records, roundel_fault *fault)
{
    MPI_Request request;
    int rank;
    int size;

    MPI_Comm_rank(self->for_streams, &rank);
    MPI_Comm_size(self->for_streams, &size);
    free(self->records);
    self->records = malloc(bytes * (size_t)size);
    if (self->records == NULL)
        return fail_no_memory(fault);

    memcpy(self->records + bytes * (size_t)rank, record, bytes);
    if (CHECKED(fault, MPI_Iallgather, MPI_IN_PLACE, 0, MPI_BYTE, self->records, (int)bytes,
                MPI_BYTE, self->for_streams, &request) != ROUNDEL_OK ||
        await(self, &request, fault) != ROUNDEL_OK)
        return fault->status;
    memcpy(records, self->records, bytes * (size_t)size);
    return ROUNDEL_OK;
}

void bootstrap_leave(roundel_meeting *self)
{
    if (self->is_abandoned)
        return;
    if (!library_has_ended() && self->for_streams != MPI_COMM_NULL)
        MPI_Comm_free(&self->for_streams);
    if (!library_has_ended() && self->for_teams != MPI_COMM_NULL)
        MPI_Comm_free(&self->for_teams);
    free(self->records);
    free(self);
    library_leave();
}

MPI_Comm bootstrap_stream_communicator(const roundel_meeting *self)
{
    return self->for_streams;
}

MPI_Comm bootstrap_team_communicator(const roundel_meeting *self)
{
    return self->for_teams;
}

void bootstrap_abandon(roundel_meeting *self)
{
    self->is_abandoned = true;
}
