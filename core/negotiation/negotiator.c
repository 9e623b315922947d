#include "negotiator.h"

#include <stdlib.h>

static bool has_aggregator(const negotiator *self)
{
    return self->control->tree.child_count > 0;
}

static bool is_closed(const negotiator *self)
{
    return has_aggregator(self) ? self->aggregator.closed : member_is_closed(&self->member);
}

static bool connect_parts(negotiator *self)
{
    control *control = self->control;
    neighbour *parent = control_parent(control);
    child *children = calloc((size_t)control->child_count + 1, sizeof *children);

    if (children == NULL)
        return false;
    children[0].downwards = &self->to_member;
    for (int i = 0; i < control->child_count; i++)
        children[i + 1].downwards = &control->neighbours[i].outgoing;
    self->aggregator.children = children;
    self->aggregator.child_count = control->tree.child_count;
    self->relay.upwards = parent != NULL ? &parent->outgoing : NULL;
    self->relay.offers = &self->offers;
    self->member.offers = has_aggregator(self) ? NULL : &self->offers;
    self->aggregator.probes.upwards = self->relay.upwards;
    self->member.upwards = has_aggregator(self) ? &self->from_member : self->relay.upwards;
    return true;
}

bool negotiator_init(negotiator *self, control *control, int64_t fusion_threshold)
{
    const tree *tree = &control->tree;

    *self = (negotiator){
        .control = control,
        .member = {.topology = tree->topology,
                   .rank = tree->everyone->rank,
                   .scopes = &self->scopes},
        .aggregator = {.scopes = &self->scopes, .job_size = tree->topology->size},
        .relay = {.aggregator = &self->aggregator},
        .sequencer = {.aggregator = &self->aggregator,
                      .topology = tree->topology,
                      .fusion_threshold = fusion_threshold},
    };
    return scopes_init(&self->scopes, tree) && connect_parts(self);
}

void negotiator_free(negotiator *self)
{
    member_free(&self->member);
    aggregator_free(&self->aggregator);
    sequencer_free(&self->sequencer);
    offers_free(&self->offers);
    scopes_free(&self->scopes);
    buffer_free(&self->from_member);
    buffer_free(&self->to_member);
}

static bool next_own(buffer *in, int *type, reader *body)
{
    return buffer_length(in) > 0 && next_message(in, type, body);
}

static bool next_from_child(negotiator *self, int index, int *type, reader *body)
{
    if (index == 0)
        return next_own(&self->from_member, type, body);
    return control_next(self->control, &self->control->neighbours[index - 1], type, body);
}

/* The next five are false after a message that made no sense. */

static bool read_child(negotiator *self, int index, idle_lanes idle)
{
    reader body;
    int type;

    while (!self->aggregator.out_of_memory && next_from_child(self, index, &type, &body)) {
        /* Nothing is answered any more, and a child that has taken an offer cannot know that. */
        if (self->aggregator.closed)
            continue;
        aggregator_receive(&self->aggregator, index, type, &body);
        if (!reader_is_at_end(&body) && !self->aggregator.out_of_memory)
            return false;

        /* A child that has taken an offer may announce the same name in its very next message. */
        const ready_entry *latest = self->aggregator.complete.tail;
        if (latest != NULL && latest->offered_to > 0)
            sequencer_decide(&self->sequencer, idle);
    }
    return true;
}

static bool pass_on(negotiator *self, int type, reader *body)
{
    if (has_aggregator(self))
        relay_receive(&self->relay, type, body);
    else
        member_receive(&self->member, type, body);
    return reader_is_at_end(body);
}

static bool take_offer(negotiator *self)
{
    reader body;

    if (is_closed(self) || !offers_take_answer(&self->offers, &body))
        return true;
    self->has_taken_offer = true;
    return pass_on(self, MESSAGE_INPUTS, &body);
}

static bool read_parent(negotiator *self, neighbour *parent)
{
    reader body;
    int type;

    self->has_taken_offer &= buffer_length(&parent->outgoing) > 0;
    if (!take_offer(self))
        return false;
    while (control_next(self->control, parent, &type, &body)) {
        if (is_closed(self))
            continue;
        self->has_heard_close |= type == MESSAGE_CLOSE && !parent->lost;
        if (type == MESSAGE_OFFER)
            offers_receive(&self->offers, &body);
        else
            offers_note_response(&self->offers, type, body);
        if (type == MESSAGE_OFFER ? !take_offer(self) : !pass_on(self, type, &body))
            return false;
    }
    return true;
}

static bool read_own_aggregator(negotiator *self)
{
    reader body;
    int type;

    while (next_own(&self->to_member, &type, &body)) {
        if (member_is_closed(&self->member))
            continue;
        member_receive(&self->member, type, &body);
        if (!reader_is_at_end(&body))
            return false;
    }
    return true;
}

static bool is_out_of_memory(const negotiator *self)
{
    return self->aggregator.out_of_memory || self->member.out_of_memory ||
           self->scopes.out_of_memory || self->from_member.failed || self->to_member.failed ||
           offers_are_out_of_memory(&self->offers) || control_is_out_of_memory(self->control);
}

bool negotiator_owes_neighbours(const negotiator *self)
{
    const neighbour *parent = self->has_taken_offer ? control_parent(self->control) : NULL;

    return control_owes_children(self->control) ||
           (parent != NULL && !parent->lost && buffer_length(&parent->outgoing) > 0);
}

roundel_status negotiator_turn(negotiator *self, idle_lanes idle, roundel_fault *fault)
{
    control *control = self->control;
    neighbour *parent = control_parent(control);

    self->aggregator.turn++;
    for (int i = 0; i < self->aggregator.child_count; i++) {
        if (!read_child(self, i, idle))
            return control_reject_message(control, tree_child_rank(&control->tree, i), fault);
    }

    if (parent != NULL) {
        relay_report(&self->relay);
        if (!read_parent(self, parent))
            return control_reject_message(control, parent->rank, fault);
    } else {
        sequencer_decide(&self->sequencer, idle);
    }

    if (!read_own_aggregator(self))
        return control_reject_message(control, self->member.rank, fault);
    if (self->scopes.any_removed)
        aggregator_purge(&self->aggregator);
    self->scopes.any_removed = false;
    return is_out_of_memory(self) ? fail_no_memory(fault) : ROUNDEL_OK;
}
