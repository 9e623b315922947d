/* The table of NCCL communicators, one for each team, in the order of their making. All ranks end
 * them in the reverse of that order. Only the worker calls these. */
#ifndef NCCL_COMMUNICATORS_H
#define NCCL_COMMUNICATORS_H

#include <stdint.h>

#include "array.h"
#include "library.h"

typedef struct communicator {
    uint64_t team;
    ncclComm_t handle;
} communicator;

/* A zeroed one is empty. */
typedef struct communicators {
    ARRAY(communicator) all;
} communicators;

/* A call that is still in progress has not failed. `handle` may be NULL. */
roundel_status nccl_check(nccl_result result, ncclComm_t handle, const char *what,
                          roundel_fault *fault);

/* Frees the table, whose communicators must have been removed or aborted. */
void communicators_free(communicators *self);

/* Makes room for one more, so that adding it cannot fail. Returns false if memory ran out. */
bool communicators_reserve(communicators *self);
void communicators_add(communicators *self, uint64_t team, ncclComm_t handle);
void communicators_remove(communicators *self, ncclComm_t handle);

/* These return NULL if there is none. */
ncclComm_t communicators_find(const communicators *self, uint64_t team);
ncclComm_t communicators_newest(const communicators *self);

/* Fails if NCCL has an asynchronous error for any of them. */
roundel_status communicators_poll_errors(const communicators *self, roundel_fault *fault);

/* Leaves the table empty. */
void communicators_abort_all(communicators *self);

#endif
