#include "eager_stream.h"

#include <string.h>

typedef struct message {
    uint64_t digest;
    uint64_t tensor_bytes;
    char tensor[MAX_EAGER_BYTES + STREAM_ALIGNMENT];
} message;

/* Each array goes by member. */
typedef struct exchange_memory {
    message messages[MAX_EAGER_RANKS];
    io_cursor sends[MAX_EAGER_RANKS];
    io_cursor receives[MAX_EAGER_RANKS];
} exchange_memory;

bool eager_stream_reaches(const routes *routes, const team *team)
{
    if (team->size < 2 || team->size > MAX_EAGER_RANKS || team_has_two_tiers(team))
        return false;
    return team->host_count > 1 || !route_is_mapped(routes_to(routes, team->rank));
}

static int64_t length_of(const message *self)
{
    return ROUND_UP((int64_t)(offsetof(message, tensor) + self->tensor_bytes), STREAM_ALIGNMENT);
}

static void begin(const eager_exchange *self, transfer *transfer, exchange_memory *memory)
{
    const team *team = self->subject->team;
    message *own = &memory->messages[team->index];

    own->digest = self->digest;
    own->tensor_bytes = self->has_tensor ? (uint64_t)request_bytes(self->subject) : 0;
    if (self->has_tensor)
        memcpy(own->tensor, self->subject->input, own->tensor_bytes);
    memset(own->tensor + own->tensor_bytes, 0, STREAM_ALIGNMENT);
    for (int i = 0; i < team->size; i++) {
        memory->sends[i] = (io_cursor){.data = (char *)own, .end = length_of(own)};
        memory->receives[i] =
            (io_cursor){.data = (char *)&memory->messages[i], .end = STREAM_ALIGNMENT};
        if (i != team->index)
            transfer_count_sent(transfer, team->members[i], own->tensor_bytes);
    }
}

static outcome move(transfer *transfer, io_cursor *cursor, direction way, int peer,
                    roundel_fault *fault)
{
    int64_t moved = io_cursor_move(cursor, way, transfer->routes, peer, transfer->channel, fault);

    transfer->moved |= moved > 0;
    return moved < 0 ? OUTCOME_BROKEN : (outcome)io_cursor_is_done(cursor);
}

static outcome receive(transfer *transfer, io_cursor *cursor, int peer, roundel_fault *fault)
{
    const message *heard = (const message *)cursor->data;
    outcome result = move(transfer, cursor, RECEIVING, peer, fault);

    if (result != OUTCOME_DONE)
        return result;
    if (heard->tensor_bytes > MAX_EAGER_BYTES) {
        fault_set(fault, ROUNDEL_ERROR_PROTOCOL, "it sent a message that makes no sense");
        routes_blame(transfer->routes, peer, fault);
        return OUTCOME_BROKEN;
    }
    cursor->end = length_of(heard);
    return move(transfer, cursor, RECEIVING, peer, fault);
}

static outcome trade(transfer *transfer, const team *team, exchange_memory *memory,
                     roundel_fault *fault)
{
    outcome worst = OUTCOME_DONE;

    for (int turn = 0; turn < 2 * team->size && worst != OUTCOME_BROKEN; turn++) {
        int i = turn % team->size;
        int peer = team->members[i];
        outcome result = i == team->index ? OUTCOME_DONE
                         : turn < team->size
                             ? move(transfer, &memory->sends[i], SENDING, peer, fault)
                             : receive(transfer, &memory->receives[i], peer, fault);
        worst = MIN(worst, result);
    }
    if (worst == OUTCOME_DONE && !routes_have_flushed(transfer->routes, transfer->channel))
        return OUTCOME_WAITING;
    return worst;
}

outcome eager_stream_advance(eager_exchange *self, transfer *transfer, const kernel_set *kernels,
                             roundel_fault *fault)
{
    const request *subject = self->subject;
    const team *team = subject->team;
    operand inputs[MAX_EAGER_RANKS];

    if (!scratch_reserve(&transfer->scratch, ROUND_UP(sizeof(exchange_memory), CACHE_LINE))) {
        (void)fail_no_memory(fault);
        return OUTCOME_BROKEN;
    }

    exchange_memory *memory = (exchange_memory *)transfer->scratch.memory;
    if (!self->is_sent)
        begin(self, transfer, memory);
    self->is_sent = true;

    outcome result = trade(transfer, team, memory, fault);
    if (result != OUTCOME_DONE)
        return result;

    self->digests_agree = self->digest != 0;
    for (int i = 0; i < team->size; i++) {
        self->digests_agree &= memory->messages[i].digest == self->digest;
        inputs[i] = (operand){memory->messages[i].tensor, FORM_RAW};
    }
    if (self->has_tensor && self->digests_agree) {
        reducer_init(&transfer->pass.reducer, kernels, &subject->signature.params, team);
        reducer_run(&transfer->pass.reducer, inputs, team->size, FORM_FINAL,
                    &(sinks){.cached = {subject->output}, .count = 1}, (size_t)subject->count);
    }
    return OUTCOME_DONE;
}
