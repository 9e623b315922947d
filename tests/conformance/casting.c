/* Who takes part in each case, and how it is submitted. */
#include <stdlib.h>

#include "suite.h"

enum {
    LONGEST_GROUP = 7
};

/* Each rank lists the members in an order of its own. */
static party add_party(suite *self, int first, int step, int end)
{
    int *ranks = allocate((size_t)self->job.size * sizeof(int));
    int count = 0;

    for (int rank = first; rank < end; rank += step, count++) {
        int other = pick_alone(self, count + 1);

        ranks[count] = ranks[other];
        ranks[other] = rank;
    }

    party added = party_add(&self->job, ranks, count);
    free(ranks);
    return added;
}

void add_parties(suite *self)
{
    int size = self->job.size;
    int first = pick(self, size);

    self->parties[0] = party_of_all(&self->job);
    /* All but the sequencer, every other rank, and a run of ranks that may be just one. */
    self->parties[1] = add_party(self, size > 1, 1, size);
    self->parties[2] = add_party(self, 0, 2, size);
    self->parties[3] = add_party(self, first, 1, first + 1 + pick(self, size - first));
}

void remove_parties(suite *self)
{
    party_free(&self->parties[0]);
    for (int i = 1; i < PARTIES; i++)
        party_remove(&self->parties[i], &self->job);
}

/* Where there are several members, at least one joins and at least one does not. */
static void choose_who_joins(suite *self, party *members)
{
    int leaving = pick(self, members->count);

    for (int member = 0; member < members->count; member++)
        members->joined[member] = member == leaving || pick(self, 4) == 0;
    if (members->count > 1)
        leaving = (leaving + 1 + pick(self, members->count - 1)) % members->count;
    members->joined[leaving] = false;
}

static int pick_active_rank(suite *self, const party *members)
{
    int member = pick(self, members->count);

    while (members->joined[member])
        member = (member + 1) % members->count;
    return members->ranks[member];
}

/* Half are plain, so that there is plenty to fuse. */
static unit new_unit(suite *self)
{
    static const int priorities[] = {-1, 1, 5};
    unit made = {.first = self->length,
                 .room = 1,
                 .party = &self->parties[self->stage == WHOLE_JOB ? 0 : pick(self, PARTIES)]};

    if (pick(self, 12) == 0)
        made.room = 2 + pick(self, LONGEST_GROUP - 1);
    if (pick(self, 6) == 0)
        made.priority = priorities[pick(self, 3)];
    /* An ordered operation would wait for the ranks that have joined. */
    made.ordered = pick(self, 6) == 0 && self->stage != JOINED_RANKS;
    return made;
}

static unit *unit_for(suite *self, roundel_collective collective)
{
    unit *next = &self->units[self->unit_count];

    if (self->unit_count > 0 && next[-1].length < next[-1].room && collective != ROUNDEL_SEND)
        return next - 1;
    *next = new_unit(self);
    if (collective == ROUNDEL_SEND)
        next->room = 1;
    self->unit_count++;
    return next;
}

void add_case(suite *self, trial wanted)
{
    roundel_collective collective = wanted.op.collective;
    int size = self->job.size;

    for (int i = 0; i < PARTIES && self->length == 0 && self->stage == JOINED_RANKS; i++)
        choose_who_joins(self, &self->parties[i]);

    unit *home = unit_for(self, collective);
    wanted.op.priority = home->priority;
    wanted.op.ordered = home->ordered;
    if (collective == ROUNDEL_SEND) {
        wanted.sender = pick(self, size);
        wanted.op.peer = (wanted.sender + 1 + pick(self, size - 1)) % size;
    } else {
        wanted.party = home->party;
    }
    if (collective == ROUNDEL_BROADCAST || collective == ROUNDEL_REDUCE)
        wanted.op.root = pick_active_rank(self, home->party);

    wanted.seed = random_next(&self->shared_random);
    wanted.in_place = pick_alone(self, 2) == 0;
    wanted.allocated = pick_alone(self, 3) == 0;
    wanted.skew = (size_t)pick_alone(self, 8);
    home->length++;
    self->round[self->length++] = wanted;
    if (self->length == ROUND_LENGTH)
        run_round(self);
}
