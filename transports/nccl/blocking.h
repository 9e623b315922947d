/* A call into NCCL may never return, so the worker lets go of its task meanwhile. */
#ifndef NCCL_BLOCKING_H
#define NCCL_BLOCKING_H

#include "worker.h"

/* Follows worker_unlock_subject() and a call that gave `status`. After a failure, the task must not
 * be touched again. */
static inline roundel_status end_blocking_call(worker *worker, roundel_status status,
                                               roundel_fault *fault)
{
    if (!worker_lock_subject(worker))
        return fail(fault, ROUNDEL_ERROR_PEER_LOST, "the group has failed");
    return status;
}

#endif
