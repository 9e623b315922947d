#include "communicators.h"

#include <stdlib.h>

#include "blocking.h"

void communicators_init(communicators *self, MPI_Comm everyone, worker *worker)
{
    *self = (communicators){.worker = worker, .everyone = everyone};
}

void communicators_free(communicators *self)
{
    for (size_t i = 0; i < self->teams.count; i++)
        MPI_Comm_free(&self->teams.items[i].communicator);
    free(self->teams.items);
}

static team_communicator *find_team(const communicators *self, uint64_t team)
{
    for (size_t i = 0; i < self->teams.count; i++) {
        if (self->teams.items[i].team == team)
            return &self->teams.items[i];
    }
    return NULL;
}

static roundel_status add_team(communicators *self, const roundel_task *task, roundel_fault *fault)
{
    MPI_Comm everyone = self->everyone;
    team_communicator made = {task->team, MPI_COMM_NULL};
    MPI_Group all;
    MPI_Group some;

    if (!array_reserve(&self->teams, self->teams.count + 1))
        return fail_no_memory(fault);
    if (CHECKED(fault, MPI_Comm_group, everyone, &all) != ROUNDEL_OK)
        return fault->status;

    roundel_status status =
        CHECKED(fault, MPI_Group_incl, all, task->member_count, task->members, &some);
    MPI_Group_free(&all);
    if (status != ROUNDEL_OK)
        return status;
    status =
        BLOCKING(self->worker, fault, MPI_Comm_create_group, everyone, some, 0, &made.communicator);
    MPI_Group_free(&some);
    if (status != ROUNDEL_OK)
        return status;
    self->teams.items[self->teams.count++] = made;
    return CHECKED(fault, MPI_Comm_set_errhandler, made.communicator, MPI_ERRORS_RETURN);
}

roundel_status communicators_get(communicators *self, const roundel_task *task, MPI_Comm *out,
                                 roundel_fault *fault)
{
    if (task->team == 0) {
        *out = self->everyone;
        return ROUNDEL_OK;
    }
    if (find_team(self, task->team) == NULL && add_team(self, task, fault) != ROUNDEL_OK)
        return fault->status;
    *out = find_team(self, task->team)->communicator;
    return ROUNDEL_OK;
}

roundel_status communicators_remove(communicators *self, uint64_t team, roundel_fault *fault)
{
    team_communicator *found = find_team(self, team);

    if (found == NULL || library_has_ended())
        return ROUNDEL_OK;

    MPI_Comm communicator = found->communicator;
    *found = self->teams.items[--self->teams.count];
    return BLOCKING(self->worker, fault, MPI_Comm_free, &communicator);
}
