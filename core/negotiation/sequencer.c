#include "sequencer.h"

#include <stdlib.h>

#include "mismatch.h"
#include "schedule/algorithms.h"

void sequencer_free(sequencer *self)
{
    free(self->fusion.bins.items);
}

static void reject(sequencer *self, tally *tally)
{
    roundel_fault why;

    explain_mismatch(tally, self->roster, &why);
    hub_reject(self->hub, tally, &why);
}

static void admit(sequencer *self, tally *tally)
{
    int64_t shape[ROUNDEL_MAX_DIMENSIONS];
    signature agreed;

    if (tally->disputed ||
        !decode_signature(tally_signature(tally, tally->claims.items), &agreed, shape)) {
        reject(self, tally);
        return;
    }

    int64_t bytes = signature_count(&agreed) * (int64_t)dtype_bytes(agreed.treatment.dtype);
    self->hub->out_of_memory |= !fusion_add(&self->fusion, tally, &agreed.treatment, bytes);
}

static void dispatch(sequencer *self, bin *batch)
{
    tally *each;

    while ((each = tally_pop(&batch->tallies)) != NULL)
        hub_take(self->hub, each);
    hub_run(self->hub, self->algorithm != ALGORITHM_AUTO ? self->algorithm
                                                         : algorithm_for(self->team, batch->bytes));
}

void sequencer_decide(sequencer *self, bool lane_is_idle)
{
    bool closing = self->hub->complaint.status != ROUNDEL_OK;
    tally *complete;

    if (self->hub->closed)
        return;
    while ((complete = tally_pop(&self->hub->complete)) != NULL)
        admit(self, complete);

    if (lane_is_idle || closing) {
        for (size_t i = 0; i < self->fusion.bins.count; i++)
            dispatch(self, &self->fusion.bins.items[i]);
        self->fusion.bins.count = 0;
    }
    if (closing)
        hub_close(self->hub, &self->hub->complaint);
}
