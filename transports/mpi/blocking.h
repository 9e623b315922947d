/* An MPI call on the worker may never return, so the worker lets go of its task meanwhile. */
#ifndef MPI_BLOCKING_H
#define MPI_BLOCKING_H

#include "library.h"
#include "worker.h"

/* Makes the call and checks its result. After a failure, the task must not be touched again. */
#define BLOCKING(worker, fault, function, ...)                                                     \
    (worker_unlock_subject(worker),                                                                \
     end_blocking_call(worker, function(__VA_ARGS__), #function, fault))

static inline roundel_status end_blocking_call(worker *worker, int code, const char *function,
                                               roundel_fault *fault)
{
    if (!worker_lock_subject(worker))
        return fail(fault, ROUNDEL_ERROR_PEER_LOST, "%s returned after the group had failed",
                    function);
    return library_check(code, function, fault);
}

#endif
