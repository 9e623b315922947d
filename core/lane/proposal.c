#include "proposal.h"

#include <string.h>

enum {
    /* A round for so many costs nothing beside them. */
    MOST_DIGESTS = 4096,
    /* Every member reads every input, and writes its own in vain if the ranks disagree. This is
     * where recursive doubling stops being the best, too. */
    MOST_INPUT_BYTES = 64 << 10
};

/* A digest's lowest bit is always set. In a proposal it says whether the op group is in the arena.
 */
#define IN_ARENA UINT64_C(1)

typedef struct message {
    proposal header;
    uint64_t digests[];
} message;

bool proposals_reach(const routes *routes)
{
    const topology *topology = routes->topology;

    return topology->size > 1 && topology->size <= MAX_PROPOSING_RANKS &&
           topology->host_count == 1 && route_is_mapped(routes_to(routes, routes->rank));
}

static size_t largest_message(const lane *lane)
{
    return lane->transfer.routes->window / 2;
}

uint32_t proposal_capacity(const lane *lane)
{
    return (uint32_t)MIN((largest_message(lane) - sizeof(message)) / sizeof(uint64_t),
                         MOST_DIGESTS);
}

/* Only the shortest inputs gain from sharing a line with the digest. */
static size_t input_offset(size_t bytes)
{
    return bytes < CACHE_LINE ? sizeof(message) + sizeof(uint64_t) : CACHE_LINE;
}

/* Members that propose the same find the same. */
static size_t input_bytes(const lane *lane, const team *team, proposal own, const request *first)
{
    if (own.length != 1 || lane->batch.algorithm != ALGORITHM_AUTO ||
        !request_is_plain_allreduce(first))
        return 0;

    size_t bytes = (size_t)request_bytes(first);
    size_t others = (size_t)team->size - 1;
    bool fits = bytes * others * others <= MOST_INPUT_BYTES &&
                input_offset(bytes) + bytes <= largest_message(lane);
    return fits ? bytes : 0;
}

static request *next_group(const request *first)
{
    for (size_t left = first->group_length; left > 1; left--)
        first = first->next;
    return first->next;
}

bool proposal_send(lane *lane, const team *team, proposal own, const request *first)
{
    const route *local = &lane->transfer.routes->by[ROUTE_LOCAL];
    const mapping *mapping = local->transport->mapping;
    size_t input = input_bytes(lane, team, own, first);
    size_t bytes =
        input > 0 ? input_offset(input) + input : sizeof(message) + own.length * sizeof(uint64_t);
    int others[MAX_PROPOSING_RANKS];
    int count = team->size - 1;
    roundel_fault unused;
    mapped_room room;

    for (int i = 0; i < count; i++)
        others[i] = team->members[i + (i >= team->index)];
    if (mapping->reserve(local->link, others, count, PROPOSAL_CHANNEL, bytes, &room, &unused) !=
        OUTCOME_DONE)
        return false;

    message *out = room.data;
    if (input > 0)
        memcpy((char *)out + input_offset(input), first->input, input);
    out->header = own;
    for (uint32_t i = 0; i < own.length; i++, first = next_group(first))
        out->digests[i] = first->digest & ~(first->arena_place == 0 ? IN_ARENA : 0);
    mapping->commit(local->link, others, count, PROPOSAL_CHANNEL, bytes);
    return true;
}

/* `*out` stays NULL unless it has come. */
static outcome peek(const lane *lane, int rank, const message **out)
{
    const route *local = &lane->transfer.routes->by[ROUTE_LOCAL];
    const void *found = NULL;
    roundel_fault unused;
    outcome result =
        local->transport->mapping->peek(local->link, rank, PROPOSAL_CHANNEL, &found, &unused);

    *out = result == OUTCOME_DONE ? found : NULL;
    return result;
}

bool proposal_is_awaited(const lane *lane, const team *team)
{
    const message *theirs;

    for (int i = 0; i < team->size; i++) {
        if (i != team->index && peek(lane, team->members[i], &theirs) == OUTCOME_DONE)
            return true;
    }
    return false;
}

static void leave_arena(request *first)
{
    request *each = first;

    for (size_t left = first->group_length; left > 0; left--, each = each->next)
        each->arena_place = 0;
}

static uint32_t count_alike(const message *theirs, request *first, uint32_t most)
{
    uint32_t alike = 0;

    most = theirs != NULL ? MIN(most, theirs->header.length) : 0;
    for (; alike < most && first->digest == (theirs->digests[alike] | IN_ARENA); alike++) {
        if (first->arena_place != 0 && !(theirs->digests[alike] & IN_ARENA))
            leave_arena(first);
        first = next_group(first);
    }
    return alike;
}

static void reduce(lane *lane, const team *team, const request *subject,
                   const message *const messages[])
{
    size_t bytes = (size_t)request_bytes(subject);
    reducer *reducer = &lane->transfer.pass.reducer;
    operand inputs[MAX_PROPOSING_RANKS];

    for (int i = 0; i < team->size; i++) {
        inputs[i] = (operand){i == team->index ? subject->input
                                               : (const char *)messages[i] + input_offset(bytes),
                              FORM_RAW};
    }
    reducer_init(reducer, lane->batch.kernels, &subject->signature.params, team);
    reducer_run(reducer, inputs, team->size, FORM_FINAL,
                &(sinks){.cached = {subject->output}, .count = 1}, (size_t)subject->count);
    lane->transfer.sent_bytes += bytes * (size_t)(team->size - 1);
}

bool proposals_compare(lane *lane, const team *team, proposal own, request *first, agreement *out)
{
    const route *local = &lane->transfer.routes->by[ROUTE_LOCAL];
    const message *messages[MAX_PROPOSING_RANKS] = {0};

    for (int i = 0; i < team->size; i++) {
        if (i != team->index && peek(lane, team->members[i], &messages[i]) == OUTCOME_WAITING)
            return false;
    }

    *out = (agreement){own.length, .is_reduced = input_bytes(lane, team, own, first) > 0};
    for (int i = 0; i < team->size; i++) {
        if (i != team->index)
            out->length = count_alike(messages[i], first, out->length);
        if (messages[i] == NULL)
            continue;
        out->is_reduced &= messages[i]->header.length == 1;
        out->waited_microseconds =
            MAX(out->waited_microseconds, messages[i]->header.waited_microseconds);
    }
    out->is_reduced &= out->length == 1;
    if (out->is_reduced)
        reduce(lane, team, first, messages);
    for (int i = 0; i < team->size; i++) {
        if (messages[i] != NULL)
            local->transport->mapping->release(local->link, team->members[i], PROPOSAL_CHANNEL);
    }
    return true;
}
