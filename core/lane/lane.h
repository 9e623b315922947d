/* Runs batches on one data channel, one after another, in the order that all ranks were given. */
#ifndef LANE_LANE_H
#define LANE_LANE_H

#include "collectives/collectives.h"
#include "collectives/offload.h"
#include "eager.h"

typedef struct lane {
    /* Op groups, as they were planned. Each is cut into batches of operations that fuse. */
    request_queue queue;
    /* The rest of the op group that has begun. */
    request_queue group_ops;
    eager_exchange eager;
    batch batch;
    transfer transfer;
    bool transferring;
    /* The batch only compares an ordered op group with the other ranks'. */
    bool comparing;
    uint64_t batches_done;
    /* The owner keeps it up to date while a timeline is on. */
    double now;
    /* Requests that the device is working on, oldest first. The lane is free meanwhile. */
    request_queue landing;
} lane;

/* `offload` may be NULL. */
void lane_init(lane *self, const routes *routes, lane_kind kind, const kernel_set *kernels,
               algorithm algorithm, offload *offload);
void lane_free(lane *self);

static inline bool lane_is_idle(const lane *self)
{
    return self->queue.head == NULL && self->group_ops.head == NULL &&
           self->batch.requests.head == NULL;
}

/* Does a bounded amount of work, and moves a batch that finishes to `completed`. OUTCOME_DONE means
 * that something moved. After OUTCOME_BROKEN, only lane_abort() and lane_free() may follow. */
outcome lane_advance(lane *self, request_queue *completed, roundel_fault *fault);

/* The same for the requests that are landing. */
outcome lane_land(lane *self, request_queue *completed, roundel_fault *fault);

/* Gives up every request. If the links have been halted, nothing refers to their buffers. */
void lane_abort(lane *self, request_queue *aborted);

#endif
