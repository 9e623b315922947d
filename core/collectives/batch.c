#include "batch.h"

#include "schedule/algorithms.h"

/* Returns the bytes in all, or -1 if memory ran out. */
static int64_t lay_end_to_end(const batch *self, pass *out, bool reads_input)
{
    const request *each = self->first;
    int64_t position = 0;

    for (size_t left = self->first->batch_length; left > 0; left--, each = each->next) {
        int64_t bytes = request_bytes(each);

        if ((reads_input && !view_add(&out->input, position, each->input, bytes)) ||
            !view_add(&out->output, position, each->output, bytes))
            return -1;
        position += bytes;
    }
    return position;
}

static bool lay_out_allreduce(const batch *self, pass *out)
{
    const treatment *treatment = &self->first->signature.treatment;
    int64_t bytes = lay_end_to_end(self, out, true);
    span elements = {0, bytes / (int64_t)dtype_bytes(treatment->dtype)};
    workload work = {self->team, elements, out->reducer.bytes, self->tick_bytes};

    if (bytes <= 0)
        return bytes == 0;
    out->reducer = reducer_for(self->kernels, treatment, self->team->size);
    if (self->first->algorithm == ALGORITHM_LATENCY)
        allreduce_by_doubling(&out->schedule, &work);
    else if (self->first->algorithm == ALGORITHM_RING)
        allreduce_by_ring(&out->schedule, &work);
    else
        allreduce_by_parts(&out->schedule, &work);
    return true;
}

static bool lay_out_broadcast(const batch *self, pass *out)
{
    int root = self->first->signature.treatment.root;
    int64_t bytes = lay_end_to_end(self, out, root == self->team->rank);
    workload work = {self->team, {0, bytes}, out->reducer.bytes, self->tick_bytes};

    if (bytes <= 0)
        return bytes == 0;
    out->reducer = reducer_for_bytes();
    broadcast_by_tree(&out->schedule, &work, root,
                      broadcast_fan_out(self->team, self->first->algorithm));
    return true;
}

bool batch_lay_out(const batch *self, pass *out)
{
    switch (self->first->signature.treatment.collective) {
    case ROUNDEL_ALLREDUCE:
        return lay_out_allreduce(self, out);
    case ROUNDEL_BROADCAST:
        return lay_out_broadcast(self, out);
    case ROUNDEL_BARRIER:
        /* That it was planned shows that every rank has arrived. */
        break;
    }
    return true;
}
