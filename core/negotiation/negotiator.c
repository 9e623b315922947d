#include "negotiator.h"

#include <stdlib.h>

static bool has_parent(const negotiator *self)
{
    return self->tree.parent >= 0;
}

static bool has_aggregator(const negotiator *self)
{
    return self->tree.child_count > 0;
}

static neighbour *child_at(negotiator *self, int index)
{
    return index == 0 ? &self->own : &self->neighbours[index - 1];
}

static neighbour *parent_of(const negotiator *self)
{
    return &self->neighbours[self->neighbour_count - 1];
}

static bool connect_neighbours(negotiator *self)
{
    int children = self->tree.child_count;

    self->neighbours = calloc((size_t)children + 1, sizeof(neighbour));
    self->aggregator.children = calloc((size_t)children + 1, sizeof(child));
    if (self->neighbours == NULL || self->aggregator.children == NULL)
        return false;

    self->aggregator.child_count = children;
    for (int i = 0; i < children; i++) {
        child_at(self, i)->rank = tree_child_rank(&self->tree, i);
        self->aggregator.children[i].downwards = &child_at(self, i)->outgoing;
    }
    self->neighbour_count = children - has_aggregator(self) + has_parent(self);
    if (has_parent(self)) {
        parent_of(self)->rank = self->tree.parent;
        self->relay.upwards = &parent_of(self)->outgoing;
    }
    self->member.upwards = has_aggregator(self) ? &self->own.incoming : self->relay.upwards;
    return true;
}

bool negotiator_init(negotiator *self, const topology *topology, const team *everyone,
                     int64_t fusion_threshold)
{
    *self = (negotiator){
        .tree = tree_of(topology, everyone),
        .member = {.topology = topology, .rank = everyone->rank, .scopes = &self->scopes},
        .aggregator = {.scopes = &self->scopes, .job_size = topology->size},
        .relay = {.aggregator = &self->aggregator},
        .sequencer = {.aggregator = &self->aggregator,
                      .topology = topology,
                      .fusion_threshold = fusion_threshold},
    };
    return scopes_init(&self->scopes, &self->tree) && connect_neighbours(self);
}

static void neighbour_free(neighbour *self)
{
    buffer_free(&self->incoming);
    buffer_free(&self->outgoing);
    buffer_free(&self->health_messages);
    buffer_free(&self->trace_messages);
}

void negotiator_free(negotiator *self)
{
    member_free(&self->member);
    aggregator_free(&self->aggregator);
    sequencer_free(&self->sequencer);
    scopes_free(&self->scopes);
    for (int i = 0; i < self->neighbour_count; i++)
        neighbour_free(&self->neighbours[i]);
    neighbour_free(&self->own);
    free(self->neighbours);
}

/* The next message that is negotiation's own. */
static bool next_from(negotiator *self, neighbour *sender, buffer *in, int *type, reader *body)
{
    while (buffer_length(in) > 0 && next_message(in, type, body)) {
        if (*type < MESSAGE_HEARTBEAT || *type >= MESSAGE_LIMIT)
            return true;

        bool is_note = *type >= MESSAGE_RECORD;
        buffer *aside = is_note ? &sender->trace_messages : &sender->health_messages;
        size_t mark = begin_message(aside, *type);
        put_bytes(aside, (blob){body->at, (size_t)(body->end - body->at)});
        end_message(aside, mark);
        *(is_note ? &self->has_trace_messages : &self->has_health_messages) = true;
    }
    return false;
}

/* Each of these is false after a message that made no sense. */

static bool read_child(negotiator *self, int index)
{
    neighbour *child = child_at(self, index);
    reader body;
    int type;

    while (!self->aggregator.out_of_memory &&
           next_from(self, child, &child->incoming, &type, &body)) {
        aggregator_receive(&self->aggregator, index, type, &body);
        if (!reader_is_spent(&body) && !self->aggregator.out_of_memory)
            return false;
    }
    return true;
}

static bool read_responses(negotiator *self, neighbour *sender, buffer *incoming, bool for_relay)
{
    reader body;
    int type;

    while (next_from(self, sender, incoming, &type, &body)) {
        if (for_relay ? self->aggregator.closed : member_is_closed(&self->member))
            continue;
        self->has_heard_close |= type == MESSAGE_CLOSE && sender != &self->own && !sender->lost;
        if (for_relay)
            relay_receive(&self->relay, type, &body);
        else
            member_receive(&self->member, type, &body);
        if (!reader_is_spent(&body))
            return false;
    }
    return true;
}

static bool neighbour_ran_out(const neighbour *self)
{
    return self->incoming.failed || self->outgoing.failed || self->health_messages.failed ||
           self->trace_messages.failed;
}

static bool ran_out_of_memory(const negotiator *self)
{
    bool ran_out = self->aggregator.out_of_memory || self->member.out_of_memory ||
                   self->scopes.out_of_memory || neighbour_ran_out(&self->own);

    for (int i = 0; i < self->neighbour_count; i++)
        ran_out |= neighbour_ran_out(&self->neighbours[i]);
    return ran_out;
}

roundel_status negotiator_reject_message(const negotiator *self, const neighbour *sender,
                                         roundel_fault *fault)
{
    return fail(fault, ROUNDEL_ERROR_PROTOCOL, "%s sent a control message that makes no sense",
                topology_label(self->member.topology, sender->rank).string);
}

roundel_status negotiator_turn(negotiator *self, const bool idle[LANE_COUNT], roundel_fault *fault)
{
    for (int i = 0; i < self->aggregator.child_count; i++) {
        if (!read_child(self, i))
            return negotiator_reject_message(self, child_at(self, i), fault);
    }

    if (has_parent(self)) {
        neighbour *parent = parent_of(self);

        relay_report(&self->relay);
        if (!read_responses(self, parent, &parent->incoming, has_aggregator(self)))
            return negotiator_reject_message(self, parent, fault);
    } else {
        sequencer_decide(&self->sequencer, idle);
    }

    if (!read_responses(self, &self->own, &self->own.outgoing, false))
        return negotiator_reject_message(self, &self->own, fault);
    if (self->scopes.any_removed)
        aggregator_purge(&self->aggregator);
    self->scopes.any_removed = false;
    return ran_out_of_memory(self) ? fail_no_memory(fault) : ROUNDEL_OK;
}

void negotiator_lose(neighbour *lost, const roundel_fault *why)
{
    /* Whichever way it faces, a rank that is gone amounts to one that has said CLOSE. */
    buffer_consume(&lost->incoming, buffer_length(&lost->incoming));
    put_close(&lost->incoming, why);
    lost->lost = true;
}

bool negotiator_owes_children(const negotiator *self)
{
    for (int i = 0; i < negotiator_parent_index(self); i++) {
        if (!self->neighbours[i].lost && buffer_length(&self->neighbours[i].outgoing) > 0)
            return true;
    }
    return false;
}
