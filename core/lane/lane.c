#include "lane.h"

void lane_init(lane *self, const routes *routes, lane_kind kind, const kernel_set *kernels,
               algorithm algorithm)
{
    *self = (lane){
        .batch = {.roster = routes->roster,
                  .kernels = kernels,
                  .algorithm = algorithm,
                  .tick_bytes = routes->window / 2},
        .transfer = {.routes = routes, .channel = FIRST_LANE_CHANNEL + (int)kind},
    };
}

void lane_free(lane *self)
{
    batch_free(&self->batch);
    transfer_free(&self->transfer);
}

static void begin_unit(lane *self)
{
    for (size_t left = self->queue.head->unit_length; left > 0; left--)
        queue_push(&self->unit, queue_pop(&self->queue));

    self->comparing = self->unit.head->ordered;
    if (self->comparing) {
        queue_splice(&self->batch.requests, &self->unit);
        batch_begin(&self->batch, compare_order);
    }
}

/* Every member has the same unit, so all cut the same batches. */
static void begin_batch(lane *self)
{
    request *first = queue_pop(&self->unit);
    request_queue others = {0};
    request *each;

    queue_push(&self->batch.requests, first);
    while (traits_of(&first->signature)->fuses && (each = queue_pop(&self->unit)) != NULL) {
        bool fuses = treatments_fuse(&first->signature.treatment, &each->signature.treatment);

        queue_push(fuses ? &self->batch.requests : &others, each);
    }
    queue_splice(&self->unit, &others);
    batch_begin(&self->batch, first_phase_of(&first->signature.treatment));
}

static void end_batch(lane *self, request_queue *completed)
{
    bool goes_on = self->comparing && self->batch.requests.head->status == ROUNDEL_OK;

    self->batches_done += !self->comparing && !self->batch.requests.head->ghost;
    self->comparing = false;
    batch_end(&self->batch, goes_on ? &self->unit : completed);
}

static outcome run_batch(lane *self, roundel_fault *fault)
{
    for (;;) {
        outcome result =
            self->transferring ? transfer_advance(&self->transfer, fault) : OUTCOME_DONE;
        phase *next = self->batch.next;

        if (result != OUTCOME_DONE)
            return result;
        self->transferring = next != NULL;
        self->batch.next = NULL;
        if (next == NULL)
            return OUTCOME_DONE;

        self->transfer.moved = true;
        if (!next(&self->batch, transfer_prepare(&self->transfer)) ||
            !transfer_start(&self->transfer)) {
            (void)fail_no_memory(fault);
            return OUTCOME_BROKEN;
        }
    }
}

outcome lane_advance(lane *self, request_queue *completed, roundel_fault *fault)
{
    if (lane_is_idle(self))
        return OUTCOME_WAITING;
    if (self->batch.requests.head == NULL && self->unit.head == NULL)
        begin_unit(self);
    if (self->batch.requests.head == NULL)
        begin_batch(self);

    self->transfer.moved = false;
    outcome result = run_batch(self, fault);
    if (result == OUTCOME_DONE)
        end_batch(self, completed);
    return result == OUTCOME_WAITING && self->transfer.moved ? OUTCOME_DONE : result;
}

void lane_abort(lane *self, request_queue *aborted)
{
    batch_end(&self->batch, aborted);
    queue_splice(aborted, &self->unit);
    queue_splice(aborted, &self->queue);
    self->transferring = false;
    self->transfer.outbound.count = 0;
}
