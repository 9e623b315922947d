#include "lane.h"

void lane_init(lane *self, const routes *routes, lane_kind kind, const kernel_set *kernels,
               algorithm algorithm, offload *offload)
{
    *self = (lane){
        .batch = {.roster = routes->roster,
                  .kernels = kernels,
                  .algorithm = algorithm,
                  .tick_bytes = routes->window / 2,
                  .stays_in_shared_memory = routes->by[ROUTE_REMOTE].link == NULL,
                  .offload = offload},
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
    self->comparing = self->queue.head->ordered;
    self->unit = queue_pop_unit(&self->queue);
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
    batch_begin(&self->batch, self->batch.offload != NULL
                                  ? begin_with_offload
                                  : first_phase_of(&first->signature.treatment));
}

/* The device has been given the batch. Only what is stream-ordered is complete with that. */
static void begin_landing(lane *self, request_queue *completed)
{
    request_queue given = {0};
    request *each;

    batch_end(&self->batch, &given);
    while ((each = queue_pop(&given)) != NULL) {
        bool lands =
            each->berth.task > 0 && (!each->berth.stream_ordered || each->status != ROUNDEL_OK);

        queue_push(lands ? &self->landing : completed, each);
    }
}

static void end_batch(lane *self, request_queue *completed)
{
    bool goes_on = self->comparing && self->batch.requests.head->status == ROUNDEL_OK;

    self->batches_done += !self->comparing && !self->batch.requests.head->ghost;
    self->comparing = false;
    if (self->batch.backend != NULL)
        begin_landing(self, completed);
    else
        batch_end(&self->batch, goes_on ? &self->unit : completed);
}

static outcome run_errand(batch *batch, roundel_fault *fault)
{
    outcome result = batch->errand != NULL ? (outcome)batch->errand(batch, fault) : OUTCOME_DONE;

    if (result == OUTCOME_DONE)
        batch->errand = NULL;
    return result;
}

static phase *take_next_phase(batch *batch)
{
    phase **slot = batch->next != NULL ? &batch->next : &batch->last;
    phase *next = *slot;

    *slot = NULL;
    return next;
}

static outcome run_batch(lane *self, roundel_fault *fault)
{
    for (;;) {
        outcome result = run_errand(&self->batch, fault);

        if (result == OUTCOME_DONE && self->transferring)
            result = transfer_advance(&self->transfer, fault);
        if (result != OUTCOME_DONE)
            return result;

        phase *next = take_next_phase(&self->batch);
        self->transferring = next != NULL;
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

outcome lane_land(lane *self, request_queue *completed, roundel_fault *fault)
{
    offload *offload = self->batch.offload;
    const port *port = offload->routes->port;
    int64_t before = offload->finished;
    int64_t now = before < offload->given ? port_device(port)->finished(port->link, fault) : before;

    if (now < 0)
        return OUTCOME_BROKEN;

    /* The device may finish a task before run() is asked about it again. */
    offload->finished = MIN(now, offload->given);
    while (self->landing.head != NULL && self->landing.head->berth.task <= now) {
        self->landing.head->berth.task = 0;
        queue_push(completed, queue_pop(&self->landing));
    }
    return offload->finished > before ? OUTCOME_DONE : OUTCOME_WAITING;
}

void lane_abort(lane *self, request_queue *aborted)
{
    for (request *each = self->landing.head; each != NULL; each = each->next)
        each->berth.task = 0;
    queue_splice(aborted, &self->landing);
    self->batch.errand = NULL;
    batch_end(&self->batch, aborted);
    queue_splice(aborted, &self->unit);
    queue_splice(aborted, &self->queue);
    self->transferring = false;
    self->transfer.outbound.count = 0;
}
