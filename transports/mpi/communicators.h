/* A communicator for each team, made at the team's first task. Only the worker calls these while it
 * runs. */
#ifndef MPI_COMMUNICATORS_H
#define MPI_COMMUNICATORS_H

#include "array.h"
#include "library.h"
#include "worker.h"

typedef struct team_communicator {
    uint64_t team;
    MPI_Comm communicator;
} team_communicator;

typedef struct communicators {
    worker *worker;
    /* This has all ranks and serves team 0. It stays the caller's. */
    MPI_Comm everyone;
    ARRAY(team_communicator) teams;
} communicators;

void communicators_init(communicators *self, MPI_Comm everyone, worker *worker);
void communicators_free(communicators *self);

/* Making one blocks until all members have come. After a failure the task must not be touched. */
roundel_status communicators_get(communicators *self, const roundel_task *task, MPI_Comm *out,
                                 roundel_fault *fault);

/* Does nothing for a team that has none. */
roundel_status communicators_remove(communicators *self, uint64_t team, roundel_fault *fault);

#endif
