#include "lane.h"

void lane_init(lane *self, const routes *routes, lane_kind kind, const kernel_set *kernels,
               algorithm algorithm, offload *offload)
{
    *self = (lane){
        .batch = {.topology = routes->topology,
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

static void begin_comparing(lane *self, phase *first)
{
    self->comparing = true;
    queue_splice(&self->batch.requests, &self->group_ops);
    batch_begin(&self->batch, first);
}

static uint64_t digest_of(const request_queue *group_ops)
{
    for (const request *each = group_ops->head; each != NULL; each = each->next) {
        if (each->status != ROUNDEL_OK)
            return 0;
    }
    return group_ops->head->digest | 1;
}

static void begin_group(lane *self)
{
    const request *first = self->queue.head;
    const offload *offload = self->batch.offload;
    bool is_near = eager_reaches(self->transfer.routes, first->team);
    bool fits = is_near && eager_fits(first, self->batch.algorithm) &&
                (offload == NULL || !offload->is_native);

    self->group_ops = queue_pop_group(&self->queue);
    self->group_ops.head->history.started = self->now;
    if (fits || (is_near && first->ordered))
        self->eager =
            (eager_exchange){first, first->ordered, fits, .digest = digest_of(&self->group_ops)};
    else if (first->ordered)
        begin_comparing(self, compare_order);
}

static outcome swap_postcards(lane *self, request_queue *completed, roundel_fault *fault)
{
    outcome result = eager_advance(&self->eager, &self->transfer, self->batch.kernels, fault);

    if (result != OUTCOME_DONE)
        return result;
    self->eager.subject = NULL;
    if (!self->eager.digests_agree) {
        begin_comparing(self, explain_order_mismatch);
    } else if (self->eager.has_tensor) {
        self->batches_done++;
        queue_splice(completed, &self->group_ops);
    }
    return OUTCOME_DONE;
}

/* Every member has the same op group, so all cut the same batches. */
static void begin_batch(lane *self)
{
    request *first = queue_pop(&self->group_ops);
    request_queue others = {0};
    request *each;

    queue_push(&self->batch.requests, first);
    first->history.started = self->now;
    while (traits_of(&first->signature)->fuses && (each = queue_pop(&self->group_ops)) != NULL) {
        bool fuses = op_params_fuse(&first->signature.params, &each->signature.params);

        each->history.started = self->now;
        queue_push(fuses ? &self->batch.requests : &others, each);
    }
    queue_splice(&self->group_ops, &others);
    batch_begin(&self->batch, self->batch.offload != NULL
                                  ? begin_with_offload
                                  : first_phase_of(&first->signature.params));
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

    self->batches_done += !self->comparing && !self->batch.requests.head->is_placeholder;
    self->comparing = false;
    if (self->batch.backend != NULL)
        begin_landing(self, completed);
    else
        batch_end(&self->batch, goes_on ? &self->group_ops : completed);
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

static outcome advance_batch(lane *self, request_queue *completed, roundel_fault *fault)
{
    if (self->batch.requests.head == NULL)
        begin_batch(self);

    outcome result = run_batch(self, fault);
    if (result == OUTCOME_DONE)
        end_batch(self, completed);
    return result;
}

outcome lane_advance(lane *self, request_queue *completed, roundel_fault *fault)
{
    if (lane_is_idle(self))
        return OUTCOME_WAITING;
    if (self->batch.requests.head == NULL && self->group_ops.head == NULL)
        begin_group(self);

    self->transfer.moved = false;
    outcome result = self->eager.subject != NULL ? swap_postcards(self, completed, fault)
                                                 : advance_batch(self, completed, fault);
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
    self->eager.subject = NULL;
    self->batch.errand = NULL;
    batch_end(&self->batch, aborted);
    queue_splice(aborted, &self->group_ops);
    queue_splice(aborted, &self->queue);
    self->transferring = false;
    self->transfer.sends.count = 0;
}
