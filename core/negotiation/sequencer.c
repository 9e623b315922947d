#include "sequencer.h"

#include <stdlib.h>

#include "macros.h"
#include "mismatch.h"
#include "units.h"

void sequencer_free(sequencer *self)
{
    for (int lane = 0; lane < LANE_COUNT; lane++)
        free(self->waiting[lane].bins.items);
    free(self->foreign.bins.items);
}

static int ranks_present(const tally *tally)
{
    int count = 0;

    for (size_t i = 0; i < tally->claims.count; i++)
        count += tally->claims.items[i].ranks.count;
    return count;
}

static bool is_present(const tally *tally, int rank)
{
    for (size_t i = 0; i < tally->claims.count; i++) {
        rank_run run = tally->claims.items[i].ranks;

        if (rank >= run.first && rank < run.first + run.count)
            return true;
    }
    return false;
}

/* A rank that has joined, and that the operation cannot do without, or -1. */
static int needed_absentee(const tally *tally, const signature *agreed)
{
    const collective_traits *traits = traits_of(agreed);
    int rank = 0;

    if ((!traits->has_root && !traits->changes_sets) || ranks_present(tally) == tally->scope->size)
        return -1;
    if (traits->has_root)
        return is_present(tally, agreed->treatment.root) ? -1 : agreed->treatment.root;
    while (is_present(tally, rank))
        rank++;
    return rank;
}

/* Returns the unit's length and its last operation, or 0 and the reason why it cannot run. */
static size_t examine(const sequencer *self, tally *tally, entry *last, rejection *rejection)
{
    reader unit = reader_of(tally_unit(tally, tally->claims.items));
    size_t length = tally->disputed ? 0 : get_unit_length(&unit);

    for (size_t i = 0; i < length && get_entry(&unit, last); i++) {
        int absentee = needed_absentee(tally, &last->signature);

        if (absentee >= 0) {
            text out = TEXT_IN(rejection->why.message);

            rejection->item = i;
            rejection->why.status = ROUNDEL_ERROR_INVALID;
            describe_operation(&out, last->signature.treatment.collective, &tally->name->key);
            text_add(&out, ": it needs %s, which has joined%s",
                     roster_label(self->roster, absentee).string,
                     traits_of(&last->signature)->has_root ? " and so cannot be the root" : "");
            return 0;
        }
    }
    if (length > 0 && reader_is_spent(&unit))
        return length;
    explain_mismatch(tally, self->roster, rejection);
    return 0;
}

static int64_t bytes_for_fusion(const tally *tally, const signature *agreed)
{
    /* The rows are not known yet, so one from each rank stands for them. */
    if (traits_of(agreed)->ragged)
        return (signature_row_bytes(agreed) + (int64_t)sizeof(int64_t)) * tally->scope->size;
    return signature_count(agreed) * (int64_t)dtype_bytes(agreed->treatment.dtype);
}

static void admit(sequencer *self, tally *tally, tally_queue *set_changes)
{
    entry last;
    rejection rejection;
    size_t length = examine(self, tally, &last, &rejection);
    const signature *agreed = &last.signature;

    if (length == 0) {
        hub_reject(self->hub, tally, &rejection);
    } else if (traits_of(agreed)->changes_sets) {
        tally_push(set_changes, tally);
    } else {
        lane_kind lane = lane_for(&agreed->treatment);

        self->hub->out_of_memory |=
            !fusion_add(tally->scope->team != NULL ? &self->waiting[lane] : &self->foreign, tally,
                        &agreed->treatment, bytes_for_fusion(tally, agreed),
                        length == 1 ? self->fusion_threshold : 0);
    }
}

static void dispatch(sequencer *self, tally_queue *batch)
{
    tally *each;

    if (batch->head == NULL)
        return;
    while ((each = tally_pop(batch)) != NULL) {
        double kept = MIN((self->hub->now - each->completed) * 1e6, UINT32_MAX);

        hub_take(self->hub, each, (remark){true, (uint32_t)kept});
    }
    hub_run(self->hub);
}

static void dispatch_all(sequencer *self, fusion *waiting)
{
    fusion_sort(waiting);
    for (size_t i = 0; i < waiting->bins.count; i++)
        dispatch(self, &waiting->bins.items[i].tallies);
    waiting->bins.count = 0;
}

static bool has_business(const sequencer *self)
{
    const hub *hub = self->hub;

    return hub->complete.head != NULL || hub->joined.count > 0 ||
           hub->complaint.status != ROUNDEL_OK || self->waiting[LANE_BULK].bins.count > 0 ||
           self->waiting[LANE_URGENT].bins.count > 0;
}

void sequencer_decide(sequencer *self, const bool idle[LANE_COUNT])
{
    hub *hub = self->hub;
    tally_queue set_changes = {0};
    tally *complete;

    if (hub->closed || !has_business(self))
        return;
    while ((complete = tally_pop(&hub->complete)) != NULL)
        admit(self, complete, &set_changes);

    /* Each of these ends something, and so must follow all that was agreed before it. */
    bool closing = hub->complaint.status != ROUNDEL_OK;
    bool flushing = closing || hub->joined.count > 0 || set_changes.head != NULL;

    for (int lane = LANE_COUNT - 1; lane >= 0; lane--) {
        if (self->waiting[lane].bins.count > 0 && (idle[lane] || flushing))
            dispatch_all(self, &self->waiting[lane]);
    }
    dispatch_all(self, &self->foreign);
    for (size_t i = 0; i < hub->joined.count; i++)
        hub_end_join(hub, hub->joined.items[i], hub->joined.items[i]->joins);
    hub->joined.count = 0;
    dispatch(self, &set_changes);
    if (closing)
        hub_close(hub, &hub->complaint);
}
