/* The collectives whose sizes are known from the start, and which take one pass. A buffer that this
 * rank does not have is NULL, and makes a hole in the view. */
#include "collectives.h"
#include "moves.h"
#include "served.h"

/* Returns the bytes in all, or -1 if memory ran out. */
static int64_t lay_end_to_end(batch *self, pass *out, bool has_output)
{
    bool has_residuals = batch_params(self)->wire_dtype == ROUNDEL_INT8;
    int64_t position = 0;

    EACH_REQUEST (self) {
        int64_t bytes = request_bytes(each);

        if (!view_add(&out->input, position, each->input, bytes) ||
            (has_output && !view_add(&out->output, position, each->output, bytes)) ||
            (has_residuals && !batch_add_residual(self, out, position, each, (span){0, bytes})))
            return -1;
        position += batch_padded(self, bytes);
    }
    return position;
}

static bool hand_off_whole(batch *self, roundel_collective collective)
{
    piece *inputs = batch_allocate(self, 2, self->length * sizeof *inputs);
    piece *next = inputs;

    if (inputs == NULL)
        return false;
    EACH_REQUEST (self) {
        next[self->length] = (piece){each->output, request_bytes(each)};
        *next++ = (piece){(void *)each->input, request_bytes(each)};
    }
    return self->hooks.move(self, collective, inputs, inputs + self->length, self->length);
}

/* In place, the line has just been read anyway. */
static bool has_cold_output(const batch *self)
{
    int64_t bytes_apart = 0;

    EACH_REQUEST (self)
        bytes_apart +=
            each->output != each->input && each->output != NULL ? request_bytes(each) : 0;
    return batch_output_is_cold(self, bytes_apart) && self->algorithm != ALGORITHM_RING;
}

/* A send is a broadcast between two, in which the root has no output. */
bool schedule_dense(batch *self, pass *out, int64_t bytes)
{
    const op_params *params = batch_params(self);

    if (bytes == 0)
        return true;
    if (served_helps(self, bytes))
        return served_begin(self, out, bytes);
    if (collective_traits_of(params->collective)->reduces) {
        move_reduce(self, out, params, bytes,
                    params->collective == ROUNDEL_REDUCE ? params->root : EVERY_RANK);
        return true;
    }

    workload work = workload_of(self, out, bytes);
    reducer_init_for_bytes(&out->reducer);
    broadcast_by_tree(&out->schedule, &work, params->root,
                      broadcast_fan_out(&work, bytes, self->algorithm),
                      params->collective != ROUNDEL_SEND);
    return true;
}

bool begin_reduce(batch *self, pass *out)
{
    if (self->hooks.move != NULL)
        return hand_off_whole(self, batch_params(self)->collective);

    int64_t bytes = lay_end_to_end(self, out, true);
    if (bytes < 0)
        return false;
    out->output_is_cold = has_cold_output(self);
    return schedule_dense(self, out, bytes);
}

bool begin_broadcast(batch *self, pass *out)
{
    if (self->hooks.move != NULL)
        return hand_off_whole(self, ROUNDEL_BROADCAST);

    int64_t bytes = lay_end_to_end(self, out, batch_params(self)->collective != ROUNDEL_SEND);
    if (bytes < 0)
        return false;
    out->output_is_cold = batch_output_is_cold(self, bytes);
    return schedule_dense(self, out, bytes);
}

/* Reduce-scatter */

/* The bytes of a request's input that a member gets the reduction of. */
static span share_in_bytes(const request *owner, int index)
{
    int64_t row_bytes = signature_row_bytes(&owner->signature);
    span rows = share_of(owner->signature.shape[0], owner->team->size, index);

    return (span){rows.start * row_bytes, rows.count * row_bytes};
}

/* Every member's shares lie together, so that each goes to its owner in one piece. With
 * `fills_output`, the others' shares are holes in the output. Gives where each member's begin, in
 * units, or NULL if memory ran out. */
static int64_t *lay_out_shares(batch *self, pass *out, bool fills_output)
{
    const team *team = self->team;
    int64_t *bounds = batch_allocate(self, team->size + 1, sizeof *bounds);
    int64_t position = 0;

    for (int i = 0; bounds != NULL && i < team->size; i++) {
        EACH_REQUEST (self) {
            span share = share_in_bytes(each, i);
            void *output = i == team->index ? each->output : NULL;

            if (!view_add(&out->input, position, offset_by(each->input, share.start),
                          share.count) ||
                !batch_add_residual(self, out, position, each, share) ||
                ((i == team->index || fills_output) &&
                 !view_add(&out->output, position, output, share.count)))
                return NULL;
            position += batch_padded(self, share.count);
        }
        bounds[i + 1] = position / op_params_unit(batch_params(self));
    }
    return bounds;
}

/* Over several levels it is an all-reduce, of which this rank keeps only its shares. */
static bool scatter(batch *self, pass *out)
{
    const team *team = self->team;
    const op_params *params = batch_params(self);
    const int64_t *bounds = lay_out_shares(self, out, !team_is_one_level(team));

    if (bounds == NULL)
        return false;

    int64_t bytes = bounds[team->size] * op_params_unit(params);
    if (!team_is_one_level(team)) {
        move_reduce(self, out, params, bytes, EVERY_RANK);
        return true;
    }

    workload work = workload_of(self, out, bounds[team->size]);
    out->output_is_cold = batch_output_is_cold(self, bytes / team->size);
    reducer_init(&out->reducer, self->kernels, params, team);
    reduce_scatter_directly(&out->schedule, &work, bounds);
    return true;
}

static bool hand_off_shares(batch *self)
{
    piece *inputs = pieces_new(self, self->length);
    piece *outputs = batch_allocate(self, (int64_t)self->length, sizeof *outputs);
    size_t column = 0;

    if (inputs == NULL || outputs == NULL)
        return false;
    EACH_REQUEST (self) {
        for (int i = 0; i < self->team->size; i++) {
            span share = share_in_bytes(each, i);

            inputs[(size_t)i * self->length + column] =
                (piece){offset_by(each->input, share.start), share.count};
        }
        outputs[column++] = (piece){each->output, share_in_bytes(each, self->team->index).count};
    }
    return self->hooks.move(self, ROUNDEL_REDUCE_SCATTER, inputs, outputs, self->length);
}

bool begin_reduce_scatter(batch *self, pass *out)
{
    EACH_REQUEST (self) {
        span share = share_of(each->signature.shape[0], self->team->size, self->team->index);
        result_form form = {ROUNDEL_RESULT_VALUES, share.count, share.count, true, -share.start};
        char *output = NULL;

        if (!each->is_placeholder && !batch_result(self, each, form, &output))
            return false;
        each->output = output;
    }
    return self->hooks.move != NULL ? hand_off_shares(self) : scatter(self, out);
}
