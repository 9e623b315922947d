#include "parallel.h"

#include "complain.h"

bool succeeded(roundel_status status)
{
    return status == ROUNDEL_OK || complain("%s\n", roundel_last_error());
}

share parallel_share(const roundel_group *group, int total)
{
    int64_t rank = roundel_rank(group);
    int first = (int)(total * rank / roundel_size(group));
    int end = (int)(total * (rank + 1) / roundel_size(group));

    return (share){.first = first, .count = end - first};
}

bool parallel_broadcast_weights(roundel_group *group, network *net)
{
    for (layer *self = net->layers; self < net->layers + LAYERS; self++) {
        if (!succeeded(roundel_broadcast(group, self->name, self->parameters, (int64_t)self->count,
                                         ROUNDEL_FLOAT32, 0)))
            return false;
    }
    return true;
}

static bool submit_gradient(roundel_group *group, layer *self, int batch, roundel_request **out)
{
    /* A sum over images, divided by their number. ROUNDEL_AVERAGE of each rank's mean would give
     * too much weight to the images of the ranks with the smaller shares. */
    roundel_op op = {
        .struct_size = sizeof op,
        .collective = ROUNDEL_ALLREDUCE,
        .name = self->name,
        .input = self->gradient,
        .output = self->gradient,
        .count = (int64_t)self->count,
        .dtype = ROUNDEL_FLOAT32,
        .reduction = ROUNDEL_SUM,
        .postscale = 1.0 / batch,
    };

    return succeeded(roundel_submit(group, &op, out));
}

bool parallel_backward(roundel_group *group, network *net, int batch)
{
    roundel_request *requests[LAYERS];
    int submitted = 0;

    /* Each layer's gradient travels while the layers below it are computed. */
    for (int index = LAYERS - 1; index >= 0; index--) {
        network_backward(net, index);
        if (!submit_gradient(group, &net->layers[index], batch, &requests[submitted]))
            break;
        submitted++;
    }

    /* Even after a failure: a buffer is Roundel's until its request has been waited for. */
    bool ok = submitted == LAYERS;
    for (int i = 0; i < submitted; i++) {
        roundel_status status = roundel_wait(requests[i]);

        ok = ok && succeeded(status);
    }
    return ok;
}

bool parallel_sum(roundel_group *group, const char *name, double *value)
{
    return succeeded(roundel_allreduce(group, name, value, value, 1, ROUNDEL_FLOAT64, ROUNDEL_SUM));
}
