#include "lane.h"

#include "collectives/collectives.h"
#include "collectives/served.h"
#include "eager_stream.h"
#include "transfer/arena.h"

void lane_init(lane *self, const lane_config *config, int number, backend *backend)
{
    const routes *routes = config->routes;

    *self = (lane){
        .number = number,
        .backend = backend,
        .batch = {.topology = routes->topology,
                  .kernels = config->kernels,
                  .algorithm = config->algorithm,
                  .tick_bytes = routes->window / 2,
                  .hop_bytes = routes->hop_bytes,
                  .is_oversubscribed = routes->is_oversubscribed,
                  .residuals = config->residuals,
                  .stays_in_shared_memory = routes->by[ROUTE_REMOTE].link == NULL},
        .transfer = {.routes = routes, .channel = FIRST_LANE_CHANNEL + MIN(number, LANE_PAIR)},
    };
}

bool lane_use_servers(lane *self, server_pool *servers)
{
    self->batch.served = served_new(servers);
    return self->batch.served != NULL;
}

void lane_free(lane *self)
{
    served_free(self->batch.served);
    batch_free(&self->batch);
    transfer_free(&self->transfer);
}

static void begin_comparing(lane *self, phase *first)
{
    self->comparing = true;
    queue_splice(&self->batch.requests, &self->group_ops);
    batch_begin(&self->batch, first);
}

static void note_start(const lane *self, request *started)
{
    started->history.started = self->now;
    started->history.lane = (unsigned char)self->number;
}

static void note_end(lane *self, request *first)
{
    self->batches_done += !first->is_placeholder;
    first->history.sent_bytes = self->transfer.sent_bytes - self->sent_before;
    first->history.network_bytes = self->transfer.network_bytes - self->network_before;
    self->sent_before = self->transfer.sent_bytes;
    self->network_before = self->transfer.network_bytes;
}

void lane_note_done(lane *self, request *done)
{
    note_start(self, done);
    note_end(self, done);
}

static void begin_group(lane *self)
{
    const request *first = self->queue.head;
    bool is_near = eager_reaches(self->transfer.routes, first->team);
    bool is_streamed = first->ordered && eager_stream_reaches(self->transfer.routes, first->team);
    bool fits = (is_near || is_streamed) && eager_fits(first, self->batch.algorithm) &&
                (self->backend == NULL || !backend_runs_host_collectives(self->backend));

    self->group_ops = queue_pop_group(&self->queue);
    note_start(self, self->group_ops.head);
    if (fits || is_streamed || (is_near && first->ordered))
        self->eager =
            (eager_exchange){first, first->ordered, fits, is_streamed, .digest = first->digest};
    else if (first->ordered)
        begin_comparing(self, compare_order);
}

static outcome advance_eager(lane *self, request_queue *completed, roundel_fault *fault)
{
    outcome result = (self->eager.is_streamed ? eager_stream_advance : eager_advance)(
        &self->eager, &self->transfer, self->batch.kernels, fault);

    if (result != OUTCOME_DONE)
        return result;
    self->eager.subject = NULL;
    if (!self->eager.digests_agree) {
        begin_comparing(self, explain_order_mismatch);
    } else if (self->eager.has_tensor) {
        note_end(self, self->group_ops.head);
        queue_splice(completed, &self->group_ops);
    }
    return OUTCOME_DONE;
}

static bool runs_in_arena(const lane *self, const request *subject)
{
    return self->batch.arena != NULL && subject->arena_place != 0;
}

/* A grouped submit may hold operations that do not fuse. Every member has the same op group, so all
 * cut it alike. */
static void begin_batch(lane *self)
{
    request *first = queue_pop(&self->group_ops);
    request_queue others = {0};
    request *each;

    queue_push(&self->batch.requests, first);
    note_start(self, first);
    while (traits_of(&first->signature)->fuses && (each = queue_pop(&self->group_ops)) != NULL) {
        bool fuses = op_params_fuse(&first->signature.params, &each->signature.params) &&
                     runs_in_arena(self, first) == runs_in_arena(self, each);

        note_start(self, each);
        queue_push(fuses ? &self->batch.requests : &others, each);
    }
    queue_splice(&self->group_ops, &others);
    if (self->backend != NULL)
        backend_begin_batch(self->backend, &self->batch);
    else
        batch_begin(&self->batch, runs_in_arena(self, first)
                                      ? begin_in_arena
                                      : first_phase_of(&first->signature.params));
}

static void end_batch(lane *self, request_queue *completed)
{
    bool goes_on = self->comparing && self->batch.requests.head->status == ROUNDEL_OK;

    if (!self->comparing)
        note_end(self, self->batch.requests.head);
    self->comparing = false;
    if (goes_on)
        batch_end(&self->batch, &self->group_ops);
    else if (self->backend != NULL)
        backend_end_batch(self->backend, &self->batch, completed);
    else
        batch_end(&self->batch, completed);
}

static outcome run_pending_call(batch *batch, roundel_fault *fault)
{
    if (batch->pending_call == NULL)
        return OUTCOME_DONE;

    outcome result = (outcome)batch->pending_call(batch, fault);
    if (result == OUTCOME_DONE)
        batch->pending_call = NULL;
    return result;
}

static phase *take_next_phase(batch *batch)
{
    phase *next = batch->next;

    batch->next = NULL;
    if (next == NULL) {
        next = batch->last;
        batch->last = NULL;
    }
    return next;
}

/* The pass begins once the phase is over, which may be some turns later. */
static outcome run_phase(lane *self, phase *run, pass *pass, roundel_fault *fault)
{
    bool has_memory = run(&self->batch, pass);

    self->transfer.moved = true;
    if (has_memory && batch_is_paused(&self->batch))
        return OUTCOME_WAITING;
    if (has_memory && transfer_start(&self->transfer))
        return OUTCOME_DONE;
    (void)fail_no_memory(fault);
    return OUTCOME_BROKEN;
}

static outcome advance_call_and_pass(lane *self, roundel_fault *fault)
{
    outcome result = run_pending_call(&self->batch, fault);
    bool pass_may_run =
        result == OUTCOME_DONE || (result == OUTCOME_WAITING && self->batch.call_runs_beside_pass);

    if (!pass_may_run || !self->transferring)
        return result;

    outcome of_pass = transfer_advance(&self->transfer, fault);
    return MIN(result, of_pass);
}

static outcome give_back_memory(lane *self)
{
    if (self->batch.mapped_bytes == 0)
        return OUTCOME_DONE;
    batch_unmap_slice(&self->batch);
    self->transfer.moved = true;
    return OUTCOME_WAITING;
}

static outcome run_batch(lane *self, roundel_fault *fault)
{
    outcome result = OUTCOME_DONE;

    if (batch_is_paused(&self->batch))
        result = run_phase(self, batch_resume, &self->transfer.pass, fault);
    while (result == OUTCOME_DONE &&
           (result = advance_call_and_pass(self, fault)) == OUTCOME_DONE) {
        phase *next = take_next_phase(&self->batch);

        self->transferring = next != NULL;
        if (next == NULL)
            return give_back_memory(self);
        result = run_phase(self, next, transfer_prepare(&self->transfer), fault);
    }
    return result;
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
    outcome result = self->eager.subject != NULL ? advance_eager(self, completed, fault)
                                                 : advance_batch(self, completed, fault);
    return result == OUTCOME_WAITING && self->transfer.moved ? OUTCOME_DONE : result;
}

void lane_abort(lane *self, request_queue *aborted)
{
    self->eager.subject = NULL;
    self->batch.pending_call = NULL;
    if (self->batch.requests.head != NULL && runs_in_arena(self, self->batch.requests.head))
        arena_detach(self->batch.arena);
    batch_end(&self->batch, aborted);
    queue_splice(aborted, &self->group_ops);
    queue_splice(aborted, &self->queue);
    self->transferring = false;
    self->transfer.sends.count = 0;
}
