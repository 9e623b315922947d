/* Runs batches on one data channel, one after another, in the order that all ranks were given. */
#ifndef LANE_LANE_H
#define LANE_LANE_H

#include "backend/backend.h"
#include "eager.h"

/* It is the same for all of a rank's lanes. */
typedef struct lane_config {
    const routes *routes;
    const kernel_set *kernels;
    algorithm algorithm;
    residual_table *residuals;
} lane_config;

typedef struct lane {
    /* Its kind or, for the pair lanes, from LANE_PAIR on. */
    int number;
    /* NULL on a lane that runs nothing but schedules. */
    backend *backend;
    /* The owner keeps it up to date while a timeline is on. */
    double now;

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
    /* The transfer's counters when the last batch ended. */
    uint64_t sent_before;
    uint64_t network_before;
} lane;

void lane_init(lane *self, const lane_config *config, int number, backend *backend);
/* For a lane of collectives. False if memory ran out. */
bool lane_use_servers(lane *self, server_pool *servers);
void lane_free(lane *self);

static inline bool lane_is_idle(const lane *self)
{
    return self->queue.head == NULL && self->group_ops.head == NULL &&
           self->batch.requests.head == NULL;
}

/* Does a bounded amount of work, and moves a batch that finishes to `completed`. OUTCOME_DONE means
 * that something moved. After OUTCOME_BROKEN, only lane_abort() and lane_free() may follow. */
outcome lane_advance(lane *self, request_queue *completed, roundel_fault *fault);

/* Counts a request that was done by other means while the lane was idle, as a batch. */
void lane_note_done(lane *self, request *done);

/* Gives up every request. If the links have been halted, nothing refers to their buffers. */
void lane_abort(lane *self, request_queue *aborted);

#endif
