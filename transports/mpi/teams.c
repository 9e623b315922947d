/* The worker's side of the link: each team's communicator, and what all its collectives need. */
#include <stdlib.h>

#include "collectives.h"

/* MPI gives an operator no context, but runs it on the thread that is in the blocking call. */
static _Thread_local roundel_link *working_for;

static void combine(void *left, void *right, int *count, MPI_Datatype *type)
{
    roundel_link *link = working_for;

    (void)type;
    if (worker_take_hold(&link->worker))
        link->arithmetic->combine(link->arithmetic, right, left, right, *count);
    worker_let_go(&link->worker);
}

/* MPI's own sum can run in a switch or a network card. Its other operators differ from ours on NaN,
 * and some versions saturate narrow integers. Unsigned sums wrap round as signed ones must. */
operation operation_for(const roundel_link *link, const roundel_task *task)
{
    const roundel_arithmetic *partial = task->arithmetic;

    if (task->reduction != ROUNDEL_SUM && task->reduction != ROUNDEL_AVERAGE)
        return (operation){link->opaque[__builtin_ctzl(partial->bytes)], link->combine};
    if (partial->dtype == ROUNDEL_FLOAT32 || partial->dtype == ROUNDEL_FLOAT64)
        return (operation){partial->bytes == sizeof(float) ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM};
    if (partial->bytes == sizeof(uint32_t) || partial->bytes == sizeof(uint64_t))
        return (operation){partial->bytes == sizeof(uint32_t) ? MPI_UINT32_T : MPI_UINT64_T,
                           MPI_SUM};
    return (operation){link->opaque[__builtin_ctzl(partial->bytes)], link->combine};
}

roundel_status come_back(roundel_link *link, int code, const char *function, roundel_fault *fault)
{
    if (!worker_take_hold(&link->worker))
        return fail(fault, ROUNDEL_ERROR_PEER_LOST, "%s returned after the group had failed",
                    function);
    return library_check(code, function, fault);
}

char *scratch_for(roundel_link *link, int64_t bytes)
{
    size_t wanted = ROUND_UP((size_t)bytes + 1, CACHE_LINE);

    if (wanted > link->scratch_bytes) {
        free(link->scratch);
        link->scratch = aligned_alloc(CACHE_LINE, wanted);
        link->scratch_bytes = link->scratch != NULL ? wanted : 0;
    }
    return link->scratch;
}

static team_communicator *find_team(const roundel_link *link, uint64_t team)
{
    for (size_t i = 0; i < link->teams.count; i++) {
        if (link->teams.items[i].team == team)
            return &link->teams.items[i];
    }
    return NULL;
}

static roundel_status form_team(roundel_link *link, const roundel_task *task, roundel_fault *fault)
{
    MPI_Comm everyone = link->meeting->for_teams;
    team_communicator made = {task->team, MPI_COMM_NULL};
    MPI_Group all;
    MPI_Group some;

    if (!array_reserve(&link->teams, link->teams.count + 1))
        return fail_no_memory(fault);
    if (CHECKED(fault, MPI_Comm_group, everyone, &all) != ROUNDEL_OK)
        return fault->status;

    roundel_status status =
        CHECKED(fault, MPI_Group_incl, all, task->member_count, task->members, &some);
    MPI_Group_free(&all);
    if (status != ROUNDEL_OK)
        return status;
    status = BLOCKING(link, fault, MPI_Comm_create_group, everyone, some, 0, &made.communicator);
    MPI_Group_free(&some);
    if (status != ROUNDEL_OK)
        return status;
    link->teams.items[link->teams.count++] = made;
    return CHECKED(fault, MPI_Comm_set_errhandler, made.communicator, MPI_ERRORS_RETURN);
}

static roundel_status run(roundel_link *link, void *subject, roundel_fault *fault)
{
    static collective *const collectives[] = {
        [ROUNDEL_ALLREDUCE] = run_whole,     [ROUNDEL_REDUCE] = run_whole,
        [ROUNDEL_BROADCAST] = run_whole,     [ROUNDEL_REDUCE_SCATTER] = run_reduce_scatter,
        [ROUNDEL_ALLGATHER] = run_allgather, [ROUNDEL_ALLTOALL] = run_alltoall,
    };
    const roundel_task *task = subject;

    if (library_has_ended())
        return fail(fault, ROUNDEL_ERROR_INVALID, ENDED_TOO_SOON);
    if (task->team != 0 && find_team(link, task->team) == NULL &&
        form_team(link, task, fault) != ROUNDEL_OK)
        return fault->status;

    working_for = link;
    link->communicator =
        task->team != 0 ? find_team(link, task->team)->communicator : link->meeting->for_teams;
    link->arithmetic = task->arithmetic;
    return collectives[task->collective](link, task, fault);
}

int mpi_run(roundel_link *link, const roundel_task *task, roundel_fault *fault)
{
    return worker_do(&link->worker, run, task, fault);
}

static roundel_status forget(roundel_link *link, void *subject, roundel_fault *fault)
{
    team_communicator *found = find_team(link, *(const uint64_t *)subject);

    if (found == NULL || library_has_ended())
        return ROUNDEL_OK;

    MPI_Comm communicator = found->communicator;
    *found = link->teams.items[--link->teams.count];
    return BLOCKING(link, fault, MPI_Comm_free, &communicator);
}

int mpi_forget(roundel_link *link, uint64_t team, roundel_fault *fault)
{
    return worker_do_for_team(&link->worker, forget, team, fault);
}

roundel_status teams_open(roundel_link *link, roundel_fault *fault)
{
    for (size_t i = 0; i < COUNT_OF(link->opaque); i++) {
        if (CHECKED(fault, MPI_Type_contiguous, 1 << i, MPI_BYTE, &link->opaque[i]) != ROUNDEL_OK)
            return fault->status;
        link->opaque_count++;
        if (CHECKED(fault, MPI_Type_commit, &link->opaque[i]) != ROUNDEL_OK)
            return fault->status;
    }
    return CHECKED(fault, MPI_Op_create, combine, true, &link->combine);
}

void teams_close(roundel_link *link)
{
    for (size_t i = 0; i < link->teams.count; i++)
        MPI_Comm_free(&link->teams.items[i].communicator);
    while (link->opaque_count > 0)
        MPI_Type_free(&link->opaque[--link->opaque_count]);
    if (link->combine != MPI_OP_NULL)
        MPI_Op_free(&link->combine);
}
