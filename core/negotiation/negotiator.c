#include "negotiator.h"

#include <stdlib.h>

#include "macros.h"

/* Two levels reach a thousand hosts. */
enum {
    HOST_FAN_OUT = 32
};

static bool has_parent(const negotiator *self)
{
    return self->neighbour_count > self->child_count;
}

static bool has_hub(const negotiator *self)
{
    return self->hub.child_count > 0;
}

static void add_neighbour(negotiator *self, int rank)
{
    self->neighbours[self->neighbour_count++].rank = rank;
}

static bool find_neighbours(negotiator *self, const team *team)
{
    int host = team->seat.host;
    int locals = team_host_size(team, host);
    bool leads = team->seat.local == 0;
    int first_below = host * HOST_FAN_OUT + 1;
    int hosts_below = MIN(MAX(team->host_count - first_below, 0), HOST_FAN_OUT);

    self->neighbours = calloc(leads ? (size_t)(locals + hosts_below) : 1, sizeof(neighbour));
    if (self->neighbours == NULL)
        return false;
    if (!leads) {
        add_neighbour(self, team_rank_at(team, host, 0));
        return true;
    }

    for (int local = 1; local < locals; local++)
        add_neighbour(self, team_rank_at(team, host, local));
    for (int i = 0; i < hosts_below; i++)
        add_neighbour(self, team_rank_at(team, first_below + i, 0));
    self->child_count = self->neighbour_count;
    if (host > 0)
        add_neighbour(self, team_rank_at(team, (host - 1) / HOST_FAN_OUT, 0));
    return true;
}

/* The hub's last child is this rank's own member. */
static neighbour *child_at(negotiator *self, int index)
{
    return index < self->child_count ? &self->neighbours[index] : &self->own;
}

static bool build_hub(negotiator *self, int job_size)
{
    int count = self->child_count + 1;

    self->hub.children = calloc((size_t)count, sizeof(child));
    if (self->hub.children == NULL)
        return false;
    self->hub.job_size = job_size;
    self->hub.child_count = count;
    for (int i = 0; i < count; i++)
        self->hub.children[i].downwards = &child_at(self, i)->outgoing;
    return true;
}

bool negotiator_init(negotiator *self, const roster *roster, const team *everyone, policy policy)
{
    *self = (negotiator){
        .member = {.roster = roster, .rank = everyone->rank, .upwards = &self->own.incoming},
        .relay = {.hub = &self->hub},
        .sequencer = {.hub = &self->hub,
                      .roster = roster,
                      .team = everyone,
                      .algorithm = policy.algorithm,
                      .fusion = {.threshold = policy.fusion_threshold}},
        .own = {.rank = everyone->rank},
    };
    if (!find_neighbours(self, everyone))
        return false;

    if (has_parent(self))
        self->relay.upwards = &self->neighbours[self->child_count].outgoing;
    if (has_parent(self) && self->child_count == 0) {
        self->member.upwards = self->relay.upwards;
        return true;
    }
    return build_hub(self, roster->size);
}

static void neighbour_free(neighbour *self)
{
    buffer_free(&self->incoming);
    buffer_free(&self->outgoing);
}

void negotiator_free(negotiator *self)
{
    member_free(&self->member);
    hub_free(&self->hub);
    sequencer_free(&self->sequencer);
    for (int i = 0; i < self->neighbour_count; i++)
        neighbour_free(&self->neighbours[i]);
    neighbour_free(&self->own);
    free(self->neighbours);
}

/* Each of these is false after a message that made no sense. */

static bool hear_child(negotiator *self, int index)
{
    reader body;
    int type;

    while (!self->hub.out_of_memory &&
           next_message(&child_at(self, index)->incoming, &type, &body)) {
        hub_receive(&self->hub, index, type, &body);
        if (!reader_is_spent(&body) && !self->hub.out_of_memory)
            return false;
    }
    return true;
}

static bool hear_verdicts(negotiator *self, buffer *incoming, bool for_relay)
{
    reader body;
    int type;

    while (next_message(incoming, &type, &body)) {
        if (for_relay ? self->hub.closed : member_is_closed(&self->member))
            continue;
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
    return self->incoming.failed || self->outgoing.failed;
}

static bool ran_out_of_memory(const negotiator *self)
{
    bool ran_out = self->hub.out_of_memory || neighbour_ran_out(&self->own);

    for (int i = 0; i < self->neighbour_count; i++)
        ran_out |= neighbour_ran_out(&self->neighbours[i]);
    return ran_out;
}

static roundel_status blame(const negotiator *self, const neighbour *sender, roundel_fault *fault)
{
    return fail(fault, ROUNDEL_ERROR_PROTOCOL, "%s sent a control message that makes no sense",
                roster_label(self->member.roster, sender->rank).string);
}

roundel_status negotiator_turn(negotiator *self, bool lane_is_idle, roundel_fault *fault)
{
    for (int i = 0; i < self->hub.child_count; i++) {
        if (!hear_child(self, i))
            return blame(self, child_at(self, i), fault);
    }

    if (has_parent(self)) {
        neighbour *parent = &self->neighbours[self->child_count];

        relay_report(&self->relay);
        if (!hear_verdicts(self, &parent->incoming, has_hub(self)))
            return blame(self, parent, fault);
    } else {
        sequencer_decide(&self->sequencer, lane_is_idle);
    }

    if (!hear_verdicts(self, &self->own.outgoing, false))
        return blame(self, &self->own, fault);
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
    for (int i = 0; i < self->child_count; i++) {
        if (!self->neighbours[i].lost && buffer_length(&self->neighbours[i].outgoing) > 0)
            return true;
    }
    return false;
}
