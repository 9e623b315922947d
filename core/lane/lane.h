/* Runs batches on one data channel, one after another, in the order that all ranks were given. */
#ifndef LANE_LANE_H
#define LANE_LANE_H

#include "collectives/batch.h"
#include "transfer.h"

typedef struct lane {
    /* The running batch's requests stay at the head until it has finished. */
    request_queue queue;
    batch batch;
    bool running;
    transfer transfer;
    uint64_t batches_done;
} lane;

void lane_init(lane *self, const routes *routes, int channel, const team *team,
               const kernel_set *kernels);
void lane_free(lane *self);

static inline bool lane_is_idle(const lane *self)
{
    return self->queue.head == NULL;
}

/* Does a bounded amount of work, and moves a batch that finishes to `completed`. OUTCOME_DONE means
 * that something moved. After OUTCOME_BROKEN, only lane_abort() and lane_free() may follow. */
outcome lane_advance(lane *self, request_queue *completed, roundel_fault *fault);

/* Gives up every request. Nothing refers to their buffers afterwards. */
void lane_abort(lane *self, request_queue *aborted);

#endif
