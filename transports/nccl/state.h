/* What the nccl module adds to a device's link. Only the worker ever calls NCCL, which is what
 * makes it safe to abort. Communicators are non-blocking, so that every wait can have a deadline.
 */
#ifndef NCCL_STATE_H
#define NCCL_STATE_H

#include "cuda/link.h"
#include "plan.h"

typedef struct communicator {
    uint64_t team;
    ncclComm_t handle;
} communicator;

/* A task on the stream. It has begun once its fences are passed, and only then is it timed. */
typedef struct flight {
    struct flight *next;
    cudaEvent_t begun;
    cudaEvent_t ended;
    int64_t number;
} flight;

typedef struct nccl {
    ARRAY(communicator) communicators;
    plan plan;
    char *scratch;
    size_t scratch_bytes;

    /* The worker changes the first two under the link's mutex. */
    flight *oldest;
    flight *newest;
    flight *spare_flights;
    int64_t launched;
    _Atomic int64_t finished;
    /* When the oldest became that, and when it was first seen to have begun, or 0. */
    double oldest_since;
    double begun_at;

    /* After this moment, whatever is unfinished fails. INFINITY until the link is halted. */
    _Atomic double halt_at;
    /* The fault is written first, and never again. */
    roundel_fault failure;
    atomic_bool has_failed;
    /* It has failed, and the aborts have returned. */
    atomic_bool is_aborted;
} nccl;

/* watch.c */

/* Notes the tasks that have finished, and looks for errors and missed deadlines. */
roundel_status nccl_watch(roundel_link *link, roundel_fault *fault);
/* Any failure is the end of every communicator, once the link has halted. This gives the first
 * one's status. */
roundel_status nccl_give_up(roundel_link *link, roundel_fault *fault);
/* Takes a call's result, and waits until the call has taken effect. */
roundel_status nccl_settle(roundel_link *link, ncclComm_t handle, ncclResult_t result,
                           const char *function, bool sets_up, roundel_fault *fault);
worker_chore nccl_chore;

/* launch.c */
worker_job nccl_launch;

/* teams.c */
worker_job nccl_make_invitation;
worker_job nccl_forget_team;
/* Gives the team's communicator, after making it if need be. It lets go of the task meanwhile. */
roundel_status nccl_meet(roundel_link *link, const roundel_task *task, ncclComm_t *out,
                         roundel_fault *fault);
roundel_status nccl_end_last_team(roundel_link *link, roundel_fault *fault);

/* Ends a stretch without hold, whose result is `status`. */
static inline roundel_status nccl_come_back(roundel_link *link, roundel_status status,
                                            roundel_fault *fault)
{
    return worker_take_hold(&link->worker)
               ? status
               : fail(fault, ROUNDEL_ERROR_PEER_LOST, "the group has failed");
}

#endif
