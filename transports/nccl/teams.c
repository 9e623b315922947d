#include "teams.h"

#include <string.h>

#include "blocking.h"

_Static_assert(sizeof(nccl_unique_id) <= sizeof(roundel_card), "a card holds an id");

/* Some versions of NCCL say that a call has succeeded once it has begun. */
static nccl_result as_in_progress(nccl_result result)
{
    return result == NCCL_SUCCESS ? NCCL_IN_PROGRESS : result;
}

roundel_status team_make_id(worker *worker, watchdog *watchdog, roundel_card *out,
                            roundel_fault *fault)
{
    nccl_unique_id id;

    worker_unlock_subject(worker);
    roundel_status status = watchdog_await_call(watchdog, NULL, nccl.ncclGetUniqueId(&id),
                                                "ncclGetUniqueId", LIMIT_START_TIMEOUT, fault);
    if (end_blocking_call(worker, status, fault) != ROUNDEL_OK)
        return fault->status;
    memcpy(out, &id, sizeof id);
    return ROUNDEL_OK;
}

roundel_status team_connect(communicators *table, worker *worker, watchdog *watchdog,
                            const roundel_task *task, ncclComm_t *out, roundel_fault *fault)
{
    nccl_config config = NCCL_NON_BLOCKING_CONFIG;
    uint64_t team = task->team;
    int members = task->member_count;
    int own = task->own;
    nccl_unique_id id;

    if (!communicators_reserve(table))
        return fail_no_memory(fault);
    memcpy(&id, task->invitation, sizeof id);
    *out = NULL;

    worker_unlock_subject(worker);
    nccl_result result = nccl.ncclCommInitRankConfig(out, members, id, own, &config);
    if (*out != NULL)
        communicators_add(table, team, *out);

    roundel_status status =
        watchdog_await_call(watchdog, *out, as_in_progress(result), "ncclCommInitRankConfig",
                            LIMIT_START_TIMEOUT, fault);
    return end_blocking_call(worker, status, fault);
}

roundel_status team_disconnect(communicators *table, watchdog *watchdog, ncclComm_t handle,
                               roundel_fault *fault)
{
    if (watchdog_drain(watchdog, fault) != ROUNDEL_OK)
        return fault->status;
    if (watchdog_await_call(watchdog, handle, as_in_progress(nccl.ncclCommFinalize(handle)),
                            "ncclCommFinalize", LIMIT_TIMEOUT, fault) != ROUNDEL_OK)
        return watchdog_fail(watchdog, fault);
    communicators_remove(table, handle);
    (void)nccl.ncclCommDestroy(handle);
    return ROUNDEL_OK;
}
