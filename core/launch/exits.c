/* What the launcher knows of the other ranks. */
#include <sys/wait.h>

#include "first_exit.h"
#include "launch.h"

bool launch_is_by_roundel_run(const launch *self)
{
    return self->launcher != NULL && !self->is_nested && first_exit_is_offered();
}

roundel_status launch_check_other_ranks(const launch *self, roundel_fault *fault)
{
    first_exit first;

    if (!launch_is_by_roundel_run(self) || !first_exit_read(&first) || first.rank >= self->size)
        return ROUNDEL_OK;

    bool has_exited = WIFEXITED(first.wait_status);
    return fail(fault, ROUNDEL_ERROR_PEER_LOST,
                "rank %d %s %d before it had joined the job; every rank has to call init",
                first.rank, has_exited ? "exited with status" : "was killed by signal",
                has_exited ? WEXITSTATUS(first.wait_status) : WTERMSIG(first.wait_status));
}
