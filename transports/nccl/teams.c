/* A communicator for each team, made at its first task. */
#include <string.h>

#include "clock.h"
#include "state.h"

_Static_assert(sizeof(ncclUniqueId) <= sizeof(roundel_card), "a card holds an id");

roundel_status nccl_make_invitation(roundel_link *link, void *subject, roundel_fault *fault)
{
    ncclUniqueId id;

    if (CUDA(fault, cudaSetDevice, link->device) != ROUNDEL_OK)
        return fault->status;
    worker_let_go(&link->worker);
    if (nccl_come_back(
            link, nccl_settle(link, NULL, ncclGetUniqueId(&id), "ncclGetUniqueId", true, fault),
            fault) != ROUNDEL_OK)
        return fault->status;
    memcpy(subject, &id, sizeof id);
    return ROUNDEL_OK;
}

static communicator *find_team(const nccl *self, uint64_t team)
{
    for (size_t i = 0; i < self->communicators.count; i++) {
        if (self->communicators.items[i].team == team)
            return &self->communicators.items[i];
    }
    return NULL;
}

roundel_status nccl_meet(roundel_link *link, const roundel_task *task, ncclComm_t *out,
                         roundel_fault *fault)
{
    nccl *self = link->nccl;
    const communicator *known = find_team(self, task->team);
    communicator made = {task->team, NULL};
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    int members = task->member_count;
    int own = task->own;
    ncclUniqueId id;

    if (known != NULL) {
        *out = known->handle;
        return ROUNDEL_OK;
    }
    if (!array_reserve(&self->communicators, self->communicators.count + 1))
        return fail_no_memory(fault);
    memcpy(&id, task->invitation, sizeof id);
    config.blocking = 0;

    worker_let_go(&link->worker);
    ncclResult_t result = ncclCommInitRankConfig(&made.handle, members, id, own, &config);
    if (made.handle != NULL)
        self->communicators.items[self->communicators.count++] = made;
    *out = made.handle;
    /* Some versions say that it has succeeded once it has begun. */
    result = result == ncclSuccess ? ncclInProgress : result;
    return nccl_come_back(
        link, nccl_settle(link, made.handle, result, "ncclCommInitRankConfig", true, fault), fault);
}

roundel_status nccl_end_last_team(roundel_link *link, roundel_fault *fault)
{
    nccl *self = link->nccl;
    ncclComm_t handle = array_last(&self->communicators)->handle;

    while (self->oldest != NULL) {
        if (nccl_watch(link, fault) != ROUNDEL_OK)
            return fault->status;
        clock_sleep(cuda_pause(self->oldest_since));
    }

    ncclResult_t result = ncclCommFinalize(handle);
    if (nccl_settle(link, handle, result == ncclSuccess ? ncclInProgress : result,
                    "ncclCommFinalize", false, fault) != ROUNDEL_OK)
        return nccl_give_up(link, fault);
    self->communicators.count--;
    (void)ncclCommDestroy(handle);
    return ROUNDEL_OK;
}

roundel_status nccl_forget_team(roundel_link *link, void *subject, roundel_fault *fault)
{
    nccl *self = link->nccl;
    communicator *found = find_team(self, *(const uint64_t *)subject);

    if (found == NULL)
        return ROUNDEL_OK;

    /* The rest stay in the order of their making, in which all ranks end them too. */
    communicator doomed = *found;
    memmove(found, found + 1, (size_t)(array_last(&self->communicators) - found) * sizeof *found);
    *array_last(&self->communicators) = doomed;

    worker_let_go(&link->worker);
    return nccl_come_back(link, nccl_end_last_team(link, fault), fault);
}
