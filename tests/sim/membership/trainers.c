/* What the rest of the library and a trainer do around a consensus: form the group that it names,
 * take rank 0's state, commit steps, notice the group's end, and ask for a recovery. */
#include <math.h>

#include "world.h"

static process *member(world *self, const membership *members, int rank)
{
    return &self->processes[members->nodes[rank].id - 1];
}

static bool hears(const world *self, const process *one, const process *other)
{
    return is_awake(self, other) && one->side == other->side;
}

static bool have_one_epoch(const consensus *one, const consensus *other)
{
    return membership_bytes(&one->members) == membership_bytes(&other->members) &&
           memcmp(&one->members, &other->members, membership_bytes(&one->members)) == 0;
}

static void try_to_form(world *self, const process *first)
{
    const membership *members = &first->consensus->members;

    for (int rank = 0; rank < members->count; rank++) {
        const process *each = member(self, members, rank);

        if (!hears(self, first, each) || each->consensus->state != CONSENSUS_FORMING ||
            !have_one_epoch(first->consensus, each->consensus))
            return;
    }
    self->groups_formed++;
    for (int rank = 0; rank < members->count; rank++) {
        process *each = member(self, members, rank);

        /* The last word of forming may not reach everyone. */
        if (self->unreliability > 0 && one_in(&self->rng, 4 * self->unreliability)) {
            consensus_recover(each->consensus, false);
            continue;
        }
        consensus_run(each->consensus);
        each->group = self->groups_formed;
    }
}

static bool descends_from(const world *self, int later, int earlier)
{
    while (later > earlier)
        later = self->commits.items[later].parent;
    return later == earlier;
}

/* Nothing can save a step once every process that had it has gone. */
static bool is_saved_anywhere(const world *self, int step)
{
    for (const process *each = self->processes; each < self->processes + self->count; each++) {
        if (each->is_alive && descends_from(self, each->saved, step))
            return true;
    }
    return false;
}

static void end_group_for(world *self, process *each, double delay, bool has_timed_out)
{
    if (self->now + delay < each->notices_at) {
        each->notices_at = self->now + delay;
        each->has_timed_out = has_timed_out;
    }
}

/* Each saves before it commits, and one that saves first may be the only one that does. */
static void take_step(world *self, const process *first)
{
    const membership *members = &first->consensus->members;
    bool is_changing = false;
    bool is_lost = !is_saved_anywhere(self, self->acknowledged);
    int made = (int)self->commits.count;

    if (!array_push(&self->commits, (commit){first->saved}))
        world_fail(self, "memory ran out");

    bool is_cut_short = self->unreliability > 0 && one_in(&self->rng, 8 * self->unreliability);
    for (int rank = 0; rank < members->count; rank++) {
        process *each = member(self, members, rank);

        is_changing |= consensus_wants_change(each->consensus);
        if (!is_cut_short || one_in(&self->rng, 2)) {
            each->saved = made;
            member_status_note_commit(&each->consensus->status, members->epoch);
        }
    }
    for (int rank = 0; rank < members->count && (is_changing || is_cut_short); rank++)
        end_group_for(self, member(self, members, rank), 0, false);
    if (is_cut_short)
        return;

    if (!descends_from(self, made, self->acknowledged) && !is_lost)
        world_fail(self, "a job has committed a step that does not follow from the last one");
    self->has_gone_back |= is_lost;
    self->acknowledged = made;
    self->acknowledged_at = self->now;
}

/* A closed link is noticed at once, and silence after the timeout. True if all is well. */
static bool watch_group(world *self, process *own)
{
    const membership *members = &own->consensus->members;
    bool is_well = own->consensus->state == CONSENSUS_RUNNING && isinf(own->notices_at);

    for (int rank = 0; rank < members->count; rank++) {
        const process *other = member(self, members, rank);
        bool has_gone =
            !other->is_alive || other->group != own->group || self->now >= other->notices_at;

        if ((has_gone && other->side == own->side) || (self->refuses && other->side != own->side))
            end_group_for(self, own, rng_below(&self->rng, 60) * 1e-3, other->has_timed_out);
        else if (!hears(self, own, other))
            end_group_for(self, own, TIMEOUT + rng_below(&self->rng, 1000) * 1e-3, true);
        is_well &= !has_gone && hears(self, own, other) && isinf(other->notices_at);
    }
    return is_well;
}

static void recover(process *own)
{
    consensus_recover(own->consensus, own->has_timed_out);
    own->group = 0;
    own->notices_at = own->recovers_at = own->forming_since = INFINITY;
    own->has_timed_out = false;
}

static void advance(world *self, process *own)
{
    consensus *consensus = own->consensus;

    if (consensus->state == CONSENSUS_FORMING && consensus->rank == 0)
        try_to_form(self, own);
    own->forming_since =
        consensus->state == CONSENSUS_FORMING ? MIN(own->forming_since, self->now) : INFINITY;
    if (own->group != 0 && watch_group(self, own) && consensus->rank == 0 && one_in(&self->rng, 3))
        take_step(self, own);

    /* It may be in the middle of a long computation. */
    if (self->now >= own->notices_at && isinf(own->recovers_at))
        own->recovers_at = self->now + rng_magnitude(&self->rng, 9) * 1e-3;
    if (self->now >= own->recovers_at || self->now > own->forming_since + 3 ||
        (consensus->state == CONSENSUS_FORMING && consensus->is_epoch_over))
        recover(own);
    if (consensus->state == CONSENSUS_REMOVED)
        own->is_alive = false;
}

void trainers_step(world *self)
{
    for (process *each = self->processes; each < self->processes + self->count; each++) {
        if (is_awake(self, each))
            advance(self, each);
    }
}
