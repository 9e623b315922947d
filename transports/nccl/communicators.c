#include "communicators.h"

#include <stdlib.h>
#include <string.h>

roundel_status nccl_check(nccl_result result, ncclComm_t handle, const char *what,
                          roundel_fault *fault)
{
    if (result == NCCL_SUCCESS || result == NCCL_IN_PROGRESS)
        return ROUNDEL_OK;

    const char *detail = nccl.ncclGetLastError(handle);
    return fail(fault, result == NCCL_REMOTE_ERROR ? ROUNDEL_ERROR_PEER_LOST : ROUNDEL_ERROR_SYSTEM,
                "%s failed: %s%s%.*s", what, nccl.ncclGetErrorString(result),
                detail[0] != '\0' ? ": " : "", (int)strcspn(detail, "\n"), detail);
}

void communicators_free(communicators *self)
{
    free(self->all.items);
}

bool communicators_reserve(communicators *self)
{
    return array_reserve(&self->all, self->all.count + 1);
}

void communicators_add(communicators *self, uint64_t team, ncclComm_t handle)
{
    self->all.items[self->all.count++] = (communicator){team, handle};
}

void communicators_remove(communicators *self, ncclComm_t handle)
{
    size_t kept = 0;

    for (size_t i = 0; i < self->all.count; i++) {
        if (self->all.items[i].handle != handle)
            self->all.items[kept++] = self->all.items[i];
    }
    self->all.count = kept;
}

ncclComm_t communicators_find(const communicators *self, uint64_t team)
{
    for (size_t i = 0; i < self->all.count; i++) {
        if (self->all.items[i].team == team)
            return self->all.items[i].handle;
    }
    return NULL;
}

ncclComm_t communicators_newest(const communicators *self)
{
    return self->all.count > 0 ? array_last(&self->all)->handle : NULL;
}

roundel_status communicators_poll_errors(const communicators *self, roundel_fault *fault)
{
    for (size_t i = 0; i < self->all.count; i++) {
        ncclComm_t handle = self->all.items[i].handle;
        nccl_result latched = NCCL_SUCCESS;
        nccl_result asked = nccl.ncclCommGetAsyncError(handle, &latched);

        if (nccl_check(asked != NCCL_SUCCESS ? asked : latched, handle, "NCCL", fault) !=
            ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}

/* An abort waits for the device, where another communicator's kernel may be stuck. In a group, all
 * are told to stop before any waits. Before 2.22, NCCL still takes them one by one. */
void communicators_abort_all(communicators *self)
{
    if (self->all.count == 0)
        return;
    (void)nccl.ncclGroupStart();
    while (self->all.count > 0)
        (void)nccl.ncclCommAbort(self->all.items[--self->all.count].handle);
    (void)nccl.ncclGroupEnd();
}
