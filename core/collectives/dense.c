/* The collectives whose sizes are known from the start, and which take one pass. A buffer that this
 * rank does not have is NULL, and makes a hole in the view. */
#include "collectives.h"
#include "moves.h"

/* Returns the bytes in all, or -1 if memory ran out. */
static int64_t lay_end_to_end(const batch *self, view *input, view *output)
{
    int64_t position = 0;

    EACH_REQUEST (self) {
        int64_t bytes = request_bytes(each);

        if ((input != NULL && !view_add(input, position, each->input, bytes)) ||
            (output != NULL && !view_add(output, position, each->output, bytes)))
            return -1;
        position += bytes;
    }
    return position;
}

bool begin_reduce(batch *self, pass *out)
{
    const treatment *treatment = batch_treatment(self);
    int64_t bytes = lay_end_to_end(self, &out->input, &out->output);

    if (bytes > 0)
        move_reduce(self, out, treatment, bytes,
                    treatment->collective == ROUNDEL_REDUCE ? treatment->root : EVERY_RANK);
    return bytes >= 0;
}

/* A send is a broadcast between two, in which the root has no output. */
bool begin_broadcast(batch *self, pass *out)
{
    const treatment *treatment = batch_treatment(self);
    bool keeps = treatment->collective != ROUNDEL_SEND;
    int64_t bytes = lay_end_to_end(self, &out->input, keeps ? &out->output : NULL);
    workload work = workload_of(self, out, bytes);

    if (bytes > 0) {
        reducer_init_for_bytes(&out->reducer);
        broadcast_by_tree(&out->schedule, &work, treatment->root,
                          broadcast_fan_out(self->team, bytes, self->algorithm), keeps);
    }
    return bytes >= 0;
}

/* Reduce-scatter */

/* The bytes of a request's input that a member gets the reduction of. */
static span share_in_bytes(const request *owner, int index)
{
    int64_t row_bytes = signature_row_bytes(&owner->signature);
    span rows = share_of(owner->signature.shape[0], owner->team->size, index);

    return (span){rows.start * row_bytes, rows.count * row_bytes};
}

/* Every member's shares lie together, so that each goes to its owner in one piece. */
static bool scatter_directly(batch *self, pass *out)
{
    const team *team = self->team;
    int64_t element_bytes = (int64_t)dtype_bytes(batch_treatment(self)->dtype);
    int64_t *bounds = batch_allocate(self, team->size + 1, sizeof *bounds);
    int64_t position = 0;

    if (bounds == NULL)
        return false;
    for (int i = 0; i < team->size; i++) {
        EACH_REQUEST (self) {
            span share = share_in_bytes(each, i);
            const char *input =
                each->input != NULL ? (const char *)each->input + share.start : NULL;

            if (!view_add(&out->input, position, input, share.count) ||
                (i == team->index && !view_add(&out->output, position, each->output, share.count)))
                return false;
            position += share.count;
        }
        bounds[i + 1] = position / element_bytes;
    }

    workload work = workload_of(self, out, bounds[team->size]);
    reducer_init(&out->reducer, self->kernels, batch_treatment(self), team);
    reduce_scatter_directly(&out->schedule, &work, bounds);
    return true;
}

/* An all-reduce, of which this rank keeps only its shares. */
static bool scatter_by_levels(batch *self, pass *out)
{
    int64_t position = 0;

    EACH_REQUEST (self) {
        span share = share_in_bytes(each, self->team->index);
        int64_t after = share.start + share.count;

        if (!view_add(&out->output, position, NULL, share.start) ||
            !view_add(&out->output, position + share.start, each->output, share.count) ||
            !view_add(&out->output, position + after, NULL, request_bytes(each) - after))
            return false;
        position += request_bytes(each);
    }
    move_reduce(self, out, batch_treatment(self), position, EVERY_RANK);
    return lay_end_to_end(self, &out->input, NULL) >= 0;
}

bool begin_reduce_scatter(batch *self, pass *out)
{
    EACH_REQUEST (self) {
        int64_t rows =
            share_of(each->signature.shape[0], self->team->size, self->team->index).count;

        if (each->ghost)
            continue;
        each->output = batch_result(self, each, ROUNDEL_RESULT_VALUES, rows, rows);
        if (each->output == NULL)
            return false;
    }
    return team_is_one_level(self->team) ? scatter_directly(self, out)
                                         : scatter_by_levels(self, out);
}
