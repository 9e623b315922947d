#include "eager.h"

#include <string.h>

bool eager_reaches(const routes *routes, const team *team)
{
    return team->size > 1 && team->size <= MAX_EAGER_RANKS && team->host_count == 1 &&
           route_is_mapped(routes_to(routes, team->rank)) && routes->window / 4 >= MAX_EAGER_BYTES;
}

bool eager_fits(const request *subject, algorithm algorithm)
{
    return algorithm == ALGORITHM_AUTO && request_is_plain_allreduce(subject) &&
           request_bytes(subject) <= MAX_EAGER_BYTES;
}

static size_t tensor_bytes(const eager_exchange *self)
{
    return self->has_tensor ? (size_t)request_bytes(self->subject) : 0;
}

static size_t tensor_offset(const eager_exchange *self)
{
    if (!self->has_digest)
        return 0;
    /* Only the shortest gain from sharing a line with it. */
    return tensor_bytes(self) < CACHE_LINE ? sizeof self->digest : CACHE_LINE;
}

static outcome send_own(const eager_exchange *self, transfer *transfer, roundel_fault *fault)
{
    const team *team = self->subject->team;
    const route *local = &transfer->routes->by[ROUTE_LOCAL];
    size_t bytes = tensor_offset(self) + tensor_bytes(self);
    int others[MAX_EAGER_RANKS];
    int count = team->size - 1;
    mapped_room room;

    for (int i = 0; i < count; i++)
        others[i] = team->members[i + (i >= team->index)];

    outcome result = local->transport->mapping->reserve(local->link, others, count,
                                                        transfer->channel, bytes, &room, fault);
    if (result != OUTCOME_DONE)
        return result;
    if (self->has_digest)
        memcpy(room.data, &self->digest, sizeof self->digest);
    if (self->has_tensor)
        memcpy((char *)room.data + tensor_offset(self), self->subject->input, tensor_bytes(self));
    local->transport->mapping->commit(local->link, others, count, transfer->channel, bytes);
    transfer->sent_bytes += bytes * (size_t)count;
    transfer->moved = true;
    return OUTCOME_DONE;
}

/* Finds every other member's, or none. */
static outcome peek_others(eager_exchange *self, transfer *transfer, operand *inputs,
                           roundel_fault *fault)
{
    const team *team = self->subject->team;
    const route *local = &transfer->routes->by[ROUTE_LOCAL];
    outcome worst = OUTCOME_DONE;

    self->digests_agree = !self->has_digest || self->digest != 0;
    for (int i = 0; i < team->size; i++) {
        const void *message = NULL;

        inputs[i] = (operand){self->subject->input, FORM_RAW};
        if (i == team->index)
            continue;

        outcome result = local->transport->mapping->peek(local->link, team->members[i],
                                                         transfer->channel, &message, fault);
        if (result == OUTCOME_BROKEN) {
            routes_blame(transfer->routes, team->members[i], fault);
            return result;
        }
        worst = MIN(worst, result);
        if (result == OUTCOME_DONE) {
            inputs[i].data = (const char *)message + tensor_offset(self);
            self->digests_agree &=
                !self->has_digest || memcmp(message, &self->digest, sizeof self->digest) == 0;
        }
    }
    return worst;
}

outcome eager_advance(eager_exchange *self, transfer *transfer, const kernel_set *kernels,
                      roundel_fault *fault)
{
    const request *subject = self->subject;
    const route *local = &transfer->routes->by[ROUTE_LOCAL];
    reducer *reducer = &transfer->pass.reducer;
    operand inputs[MAX_EAGER_RANKS];
    outcome result;

    if (!self->is_sent) {
        if ((result = send_own(self, transfer, fault)) != OUTCOME_DONE)
            return result;
        self->is_sent = true;
        if (self->has_tensor)
            reducer_init(reducer, kernels, &subject->signature.params, subject->team);
    }
    if ((result = peek_others(self, transfer, inputs, fault)) != OUTCOME_DONE)
        return result;

    if (self->has_tensor && self->digests_agree)
        reducer_run(reducer, inputs, subject->team->size, FORM_FINAL,
                    &(sinks){.cached = {subject->output}, .count = 1}, (size_t)subject->count);
    for (int i = 0; i < subject->team->size; i++) {
        if (i != subject->team->index)
            local->transport->mapping->release(local->link, subject->team->members[i],
                                               transfer->channel);
    }
    return OUTCOME_DONE;
}
