#include "lane.h"

void lane_init(lane *self, const routes *routes, int channel, const team *team,
               const kernel_set *kernels)
{
    *self = (lane){
        .batch = {.team = team, .kernels = kernels, .tick_bytes = routes->window / 2},
        .transfer = {.routes = routes, .channel = channel},
    };
}

void lane_free(lane *self)
{
    transfer_free(&self->transfer);
}

static bool start_batch(lane *self)
{
    self->batch.first = self->queue.head;
    self->running = true;
    return batch_lay_out(&self->batch, transfer_prepare(&self->transfer)) &&
           transfer_start(&self->transfer);
}

static void finish_batch(lane *self, request_queue *completed)
{
    for (size_t left = self->batch.first->batch_length; left > 0; left--)
        queue_push(completed, queue_pop(&self->queue));
    self->running = false;
    self->batches_done++;
}

outcome lane_advance(lane *self, request_queue *completed, roundel_fault *fault)
{
    if (lane_is_idle(self))
        return OUTCOME_WAITING;
    if (!self->running && !start_batch(self)) {
        (void)fail_no_memory(fault);
        return OUTCOME_BROKEN;
    }

    self->transfer.moved = false;
    outcome result = transfer_advance(&self->transfer, fault);
    if (result == OUTCOME_DONE)
        finish_batch(self, completed);
    return result == OUTCOME_WAITING && self->transfer.moved ? OUTCOME_DONE : result;
}

void lane_abort(lane *self, request_queue *aborted)
{
    queue_splice(aborted, &self->queue);
    self->running = false;
    self->transfer.outbound.count = 0;
}
