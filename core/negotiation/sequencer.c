#include "sequencer.h"

#include <stdlib.h>

#include "macros.h"
#include "mismatch.h"
#include "op_group.h"
#include "piggyback.h"

enum {
    /* A shorter wait is not worth a message of its own. */
    NOTABLE_MICROSECONDS = 1000
};

void sequencer_free(sequencer *self)
{
    free(self->bulk.bins.items);
    free(self->urgent.bins.items);
    free(self->immediate.bins.items);
}

static int ranks_present(const ready_entry *ready)
{
    int count = 0;

    for (size_t i = 0; i < ready->claims.count; i++)
        count += ready->claims.items[i].ranks.count;
    return count;
}

static bool is_present(const ready_entry *ready, int rank)
{
    for (size_t i = 0; i < ready->claims.count; i++) {
        rank_run run = ready->claims.items[i].ranks;

        if (rank >= run.first && rank < run.first + run.count)
            return true;
    }
    return false;
}

/* A rank that has joined, and that the operation cannot do without, or -1. */
static int needed_joined_rank(const ready_entry *ready, const signature *agreed)
{
    const collective_traits *traits = traits_of(agreed);
    int rank = 0;

    if ((!traits->has_root && !traits->changes_sets) || ranks_present(ready) == ready->scope->size)
        return -1;
    if (traits->has_root)
        return is_present(ready, agreed->params.root) ? -1 : agreed->params.root;
    while (is_present(ready, rank))
        rank++;
    return rank;
}

/* Returns the op group's length and its last operation, or 0 and the reason why it cannot run. */
static size_t examine(const sequencer *self, ready_entry *ready, decoded_op *last,
                      rejection *rejection)
{
    reader ops = reader_of(ready_entry_ops(ready, ready->claims.items));
    size_t length = ready->disputed ? 0 : get_op_group_length(&ops);

    for (size_t i = 0; i < length && get_op(&ops, last); i++) {
        int absent_rank = needed_joined_rank(ready, &last->signature);

        if (absent_rank >= 0) {
            text out = TEXT_IN(rejection->why.message);

            rejection->item = i;
            rejection->why.status = ROUNDEL_ERROR_INVALID;
            describe_operation(&out, last->signature.params.collective, &ready->name->key);
            text_add(&out, ": it needs %s, which has joined%s",
                     topology_label(self->topology, absent_rank).string,
                     traits_of(&last->signature)->has_root ? " and so cannot be the root" : "");
            return 0;
        }
    }
    if (length > 0 && reader_is_at_end(&ops))
        return length;
    explain_mismatch(ready, self->topology, rejection);
    return 0;
}

static int64_t bytes_for_fusion(const ready_entry *ready, const signature *agreed)
{
    /* The rows are not known yet, so one from each rank stands for them. */
    if (traits_of(agreed)->ragged)
        return (signature_row_bytes(agreed) + (int64_t)sizeof(int64_t)) * ready->scope->size;
    return signature_count(agreed) * (int64_t)dtype_bytes(agreed->params.dtype);
}

static fusion *fusion_for(sequencer *self, const ready_entry *ready, const op_params *params)
{
    lane_kind lane = lane_for(params);

    if (lane == LANE_PAIR || ready->scope->team == NULL)
        return &self->immediate;
    return lane == LANE_URGENT ? &self->urgent : &self->bulk;
}

static ready_timing timing_of(const sequencer *self, const ready_entry *ready)
{
    double kept = MIN((self->aggregator->now - ready->completed) * 1e6, UINT32_MAX);

    return (ready_timing){true, (uint32_t)kept, ready->wait.microseconds};
}

/* False if it has to run as usual. */
static bool answer_with_inputs(const sequencer *self, ready_entry *ready)
{
    aggregator *aggregator = self->aggregator;
    blob inputs = ready_entry_inputs(ready, aggregator->child_count);
    buffer *to_offered = aggregator->children[ready->offered_to].downwards;

    if (ready->offered_to > 0 && inputs.length == 0)
        put_withdrawal(to_offered);
    if (inputs.length == 0)
        return false;
    if (ready->offered_to > 0 && ready->wait.microseconds >= NOTABLE_MICROSECONDS)
        put_waited(to_offered, ready->wait.microseconds);
    aggregator_send_inputs(aggregator, ready, timing_of(self, ready), inputs);
    return true;
}

static void offer_inputs(const sequencer *self)
{
    aggregator *aggregator = self->aggregator;
    ready_entry *ready = aggregator->nearly_complete;
    int last = 0;

    aggregator->nearly_complete = NULL;
    if (ready == NULL || ready->missing != 1 || ready->child_ids[0] == 0 || ready->disputed)
        return;
    while (last < aggregator->child_count - 1 && ready->child_ids[last] != 0)
        last++;
    ready->offered_to = last;
    put_offer(aggregator->children[last].downwards, &ready->name->key,
              ready_entry_ops(ready, ready->claims.items),
              ready_entry_inputs(ready, aggregator->child_count - 1));
}

static void admit(sequencer *self, ready_entry *ready, ready_queue *set_changes)
{
    decoded_op last;
    rejection rejection;
    size_t length = examine(self, ready, &last, &rejection);
    const signature *agreed = &last.signature;

    if (length == 0) {
        aggregator_reject(self->aggregator, ready, &rejection);
    } else if (traits_of(agreed)->changes_sets) {
        ready_queue_push(set_changes, ready);
    } else {
        self->aggregator->out_of_memory |=
            !fusion_add(fusion_for(self, ready, &agreed->params), ready, &agreed->params,
                        bytes_for_fusion(ready, agreed), length == 1 ? self->fusion_threshold : 0);
    }
}

static void dispatch(sequencer *self, ready_queue *batch)
{
    ready_entry *each;

    if (batch->head == NULL)
        return;
    while ((each = ready_queue_pop(batch)) != NULL)
        aggregator_take(self->aggregator, each, timing_of(self, each));
    aggregator_run(self->aggregator);
}

static void dispatch_all(sequencer *self, fusion *waiting)
{
    fusion_sort(waiting);
    for (size_t i = 0; i < waiting->bins.count; i++)
        dispatch(self, &waiting->bins.items[i].entries);
    waiting->bins.count = 0;
}

/* While the device has a task, the next could not begin anyway. A caller that waits has work of its
 * own to put behind them, but then it may be waiting for slower ranks' tensors too. */
static bool may_wait_for_device(const sequencer *self, idle_lanes idle)
{
    const scope *newest = self->bulk.bins.count > 0 ? array_last(&self->bulk.bins)->scope : NULL;

    return idle.device_is_busy && newest != NULL && (!idle.is_awaited || newest->own_unmatched > 0);
}

/* Tensors that wait for a busy device go out only as they fill a batch. */
static void dispatch_full(sequencer *self, fusion *waiting)
{
    size_t due = fusion_count_due_on_device(waiting, self->fusion_threshold);

    if (due == waiting->bins.count) {
        dispatch_all(self, waiting);
        return;
    }
    for (size_t i = 0; i < due; i++)
        dispatch(self, &waiting->bins.items[i].entries);
    fusion_drop_first(waiting, due);
}

static bool has_work(const sequencer *self)
{
    const aggregator *aggregator = self->aggregator;

    return aggregator->complete.head != NULL || aggregator->joined.count > 0 ||
           aggregator->close_reason.status != ROUNDEL_OK || self->bulk.bins.count > 0 ||
           self->urgent.bins.count > 0 || aggregator->nearly_complete != NULL;
}

void sequencer_decide(sequencer *self, idle_lanes idle)
{
    aggregator *aggregator = self->aggregator;
    ready_queue set_changes = {0};
    ready_entry *complete;

    if (aggregator->closed || !has_work(self))
        return;
    while ((complete = ready_queue_pop(&aggregator->complete)) != NULL) {
        if (complete->input_givers == 0 || !answer_with_inputs(self, complete))
            admit(self, complete, &set_changes);
    }

    /* Each of these ends something, and so must be planned after all that was agreed before it. */
    bool closing = aggregator->close_reason.status != ROUNDEL_OK;
    bool flushing = closing || aggregator->joined.count > 0 || set_changes.head != NULL;

    if (idle.urgent || flushing)
        dispatch_all(self, &self->urgent);
    if (flushing || (idle.bulk && !may_wait_for_device(self, idle)))
        dispatch_all(self, &self->bulk);
    else if (idle.bulk)
        dispatch_full(self, &self->bulk);
    dispatch_all(self, &self->immediate);
    for (size_t i = 0; i < aggregator->joined.count; i++)
        aggregator_end_join(aggregator, aggregator->joined.items[i],
                            aggregator->joined.items[i]->joins);
    aggregator->joined.count = 0;
    dispatch(self, &set_changes);
    if (closing)
        aggregator_close(aggregator, &aggregator->close_reason);
    else
        offer_inputs(self);
}
