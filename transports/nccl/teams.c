#include "teams.h"

#include <string.h>

#include "blocking.h"

_Static_assert(sizeof(ncclUniqueId) <= sizeof(roundel_card), "a card holds an id");

/* Some versions of NCCL say that a call has succeeded once it has begun. */
static ncclResult_t as_in_progress(ncclResult_t result)
{
    return result == ncclSuccess ? ncclInProgress : result;
}

roundel_status team_make_id(worker *worker, watchdog *watchdog, roundel_card *out,
                            roundel_fault *fault)
{
    ncclUniqueId id;

    worker_unlock_subject(worker);
    roundel_status status = watchdog_await_call(watchdog, NULL, ncclGetUniqueId(&id),
                                                "ncclGetUniqueId", LIMIT_START_TIMEOUT, fault);
    if (end_blocking_call(worker, status, fault) != ROUNDEL_OK)
        return fault->status;
    memcpy(out, &id, sizeof id);
    return ROUNDEL_OK;
}

roundel_status team_connect(communicators *table, worker *worker, watchdog *watchdog,
                            const roundel_task *task, ncclComm_t *out, roundel_fault *fault)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    uint64_t team = task->team;
    int members = task->member_count;
    int own = task->own;
    ncclUniqueId id;

    if (!communicators_reserve(table))
        return fail_no_memory(fault);
    memcpy(&id, task->invitation, sizeof id);
    config.blocking = 0;
    *out = NULL;

    worker_unlock_subject(worker);
    ncclResult_t result = ncclCommInitRankConfig(out, members, id, own, &config);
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
    if (watchdog_await_call(watchdog, handle, as_in_progress(ncclCommFinalize(handle)),
                            "ncclCommFinalize", LIMIT_TIMEOUT, fault) != ROUNDEL_OK)
        return watchdog_fail(watchdog, fault);
    communicators_remove(table, handle);
    (void)ncclCommDestroy(handle);
    return ROUNDEL_OK;
}
