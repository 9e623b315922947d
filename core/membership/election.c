/* What a member does to get the next epoch chosen: it waits for a lower one, or else leads. */
#include <math.h>
#include <stdlib.h>

#include "council.h"
#include "macros.h"

static const stance *stance_of(const council *self, int rank)
{
    return rank == self->rank ? &self->stance : &self->colleagues[rank].stance;
}

static bool is_silent(const council *self, int rank)
{
    return self->now - self->colleagues[rank].silent_since >= self->grace;
}

static bool is_overdue(const council *self, int rank)
{
    return !stance_of(self, rank)->is_ready && self->now - self->seeking_since >= self->patience;
}

static bool is_given_up(const council *self, int rank)
{
    return self->colleagues[rank].is_dead || is_silent(self, rank) || is_overdue(self, rank);
}

/* It asks twice as many in each round that brings no answer, so that a host's silent ranks use up
 * their grace together, and yet all do not write to all. */
static bool follows_another(council *self, bool is_new_round)
{
    int first = 0;

    while (first < self->rank && self->colleagues[first].is_dead)
        first++;

    int leader = first;
    while (leader < self->rank && is_given_up(self, leader))
        leader++;
    if (is_new_round) {
        bool has_answered = leader < self->rank && isinf(self->colleagues[leader].silent_since);

        self->rounds = has_answered ? 0 : MIN(self->rounds + 1, 10);
        for (int rank = first; rank < MIN(leader + (1 << self->rounds), self->rank); rank++)
            council_ask(self, LETTER_ASK, rank);
    }
    return leader < self->rank;
}

static bool has_voted(const council *self, int rank)
{
    const stance *stance = stance_of(self, rank);

    return (self->phase == PHASE_PREPARING ? stance->promised : stance->accepted) == self->ballot;
}

static bool has_quorum(const council *self)
{
    int votes = 0;
    bool are_others_dead = true;

    for (int rank = 0; rank < self->members.count; rank++) {
        votes += has_voted(self, rank);
        are_others_dead &= has_voted(self, rank) || self->colleagues[rank].is_dead;
    }
    return 2 * votes + has_voted(self, 0) > self->members.count ||
           (are_others_dead && self->now < self->lease_until);
}

static void ask_all(council *self)
{
    for (int rank = 0; rank < self->members.count; rank++)
        council_ask(self, self->phase == PHASE_PREPARING ? LETTER_PREPARE : LETTER_PROPOSE, rank);
}

static void prepare(council *self)
{
    uint64_t highest = MAX(self->highest_ballot, self->stance.promised);

    self->ballot = (highest / MAX_MEMBERS + 1) * MAX_MEMBERS + (uint64_t)self->rank;
    self->stance.promised = self->ballot;
    self->proposed_under = self->stance.accepted;
    membership_copy(&self->proposal, &self->accepted);
    self->phase = PHASE_PREPARING;
    ask_all(self);
}

static bool is_present(const council *self, int rank)
{
    return has_voted(self, rank) && stance_of(self, rank)->is_ready &&
           !self->colleagues[rank].is_dead && !is_silent(self, rank);
}

static bool has_heard_enough(const council *self)
{
    for (int rank = 0; rank < self->members.count; rank++) {
        if (!is_present(self, rank) && !is_given_up(self, rank))
            return false;
    }
    return has_quorum(self);
}

static int compare_seniority(const void *left, const void *right)
{
    int32_t a = ((const person *)left)->seniority;
    int32_t b = ((const person *)right)->seniority;

    return (a > b) - (a < b);
}

static void admit_applicants(const council *self, membership *next)
{
    int old_count = next->count;

    for (int i = 0; i < self->applicant_count && next->count < MAX_MEMBERS; i++) {
        if (council_is_waiting_for(self, &self->applicants[i]))
            next->people[next->count++] = self->applicants[i].person;
    }
    qsort(next->people + old_count, (size_t)(next->count - old_count), sizeof(person),
          compare_seniority);
}

static bool stays(const council *self, int rank, const membership *next)
{
    const stance *stance = stance_of(self, rank);

    return is_present(self, rank) && !stance->is_leaving &&
           (stance->is_initiated || !next->has_outcast);
}

/* Rank 0 is the one that has got furthest, so that it can give the others its state. Without anyone
 * who has the state, the job is over. */
static void draw_up(const council *self, membership *next)
{
    const membership *last = &self->members;
    int furthest = -1;

    memcpy(next, last, offsetof(membership, people));
    next->epoch++;
    next->count = next->has_outcast = 0;
    for (int rank = 0; rank < last->count; rank++) {
        next->has_outcast |= !is_present(self, rank) && !self->colleagues[rank].is_dead;
        next->has_state |= stance_of(self, rank)->progress > 0;
    }
    for (int rank = 0; rank < last->count; rank++) {
        if (stays(self, rank, next) && stance_of(self, rank)->is_initiated &&
            (furthest < 0 || stance_of(self, rank)->progress > stance_of(self, furthest)->progress))
            furthest = rank;
    }
    if (furthest < 0 || (next->has_state && stance_of(self, furthest)->progress == 0))
        return;

    next->people[next->count++] = last->people[furthest];
    for (int rank = 0; rank < last->count; rank++) {
        if (rank != furthest && stays(self, rank, next))
            next->people[next->count++] = last->people[rank];
    }
    if (!next->has_outcast)
        admit_applicants(self, next);
}

static void propose(council *self)
{
    if (self->proposed_under == 0)
        draw_up(self, &self->proposal);
    self->stance.accepted = self->ballot;
    membership_copy(&self->accepted, &self->proposal);
    self->phase = PHASE_PROPOSING;
    ask_all(self);
}

static void decree(council *self)
{
    const membership *next = &self->proposal;

    for (int rank = 0; rank < self->members.count; rank++) {
        if (rank != self->rank && !self->colleagues[rank].is_dead)
            council_send(self, LETTER_DECREE, &self->members.people[rank], self->ballot, next);
    }
    for (int rank = 0; rank < next->count; rank++) {
        if (membership_find(&self->members, next->people[rank].id) < 0)
            council_send(self, LETTER_DECREE, &next->people[rank], self->ballot, next);
    }
    council_adopt(self, next, self->ballot);
}

void election_advance(council *self, bool is_new_round)
{
    if (self->state != COUNCIL_SEEKING)
        return;

    /* One that is outbid tries again only in its next round, which lets the other finish. */
    bool is_outbid = MAX(self->highest_ballot, self->stance.promised) > self->ballot;
    if (follows_another(self, is_new_round) || (is_outbid && !is_new_round)) {
        self->phase = PHASE_NONE;
        return;
    }

    if (self->phase == PHASE_NONE || is_outbid)
        prepare(self);
    else if (is_new_round)
        ask_all(self);
    if (self->phase == PHASE_PREPARING && has_heard_enough(self))
        propose(self);
    if (self->phase == PHASE_PROPOSING && has_quorum(self))
        decree(self);
}
