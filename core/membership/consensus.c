#include "consensus.h"

#include <math.h>

#include "macros.h"
#include "next_epoch.h"
#include "slots.h"

static const double round_seconds = 0.05;
static const double join_seconds = 0.1;
/* After a timeout, a silent rank has had its time. Otherwise it is most likely only slow. */
static const double short_grace = 0.4;
static const double long_grace = 5;
/* Links outlast resets for as long. */
static const double refusal_grace = 0.75;

/* Sending */

static void send_message(consensus *self, membership_message_kind kind, const node *to,
                         uint64_t ballot, const membership *enclosed)
{
    membership_message *draft = &self->draft;

    memset(draft, 0, offsetof(membership_message, members.nodes));
    draft->kind = (int32_t)kind;
    draft->from = self->own;
    draft->to = to->id;
    draft->job = self->members.job;
    draft->epoch = self->members.epoch;
    draft->ballot = ballot;
    draft->status = self->status;
    draft->status.waited = self->now - self->began;
    if (enclosed != NULL)
        membership_copy(&draft->members, enclosed);
    self->send(self->user, &to->address, draft);
}

static void send_decision(consensus *self, const node *to)
{
    send_message(self, MEMBERSHIP_DECIDED, to, self->decided_under, &self->members);
}

static void ask(consensus *self, membership_message_kind kind, int rank)
{
    peer *other = &self->peers[rank];

    if (rank == self->rank || other->is_dead)
        return;
    other->silent_since = MIN(other->silent_since, self->now);
    if (kind == MEMBERSHIP_DECIDED)
        send_decision(self, &self->members.nodes[rank]);
    else
        send_message(self, kind, &self->members.nodes[rank], self->ballot,
                     kind == MEMBERSHIP_PROPOSE ? &self->proposal : NULL);
}

/* Changes of state */

static void adopt(consensus *self, const membership *decided, uint64_t ballot)
{
    bool is_removed = self->status.has_run || self->status.is_leaving || decided->count == 0;

    membership_copy(&self->members, decided);
    self->decided_under = ballot;
    self->rank = membership_find(&self->members, self->own.id);
    self->state = self->rank >= 0 ? CONSENSUS_FORMING
                  : is_removed    ? CONSENSUS_REMOVED
                                  : CONSENSUS_JOINING;
    for (int rank = 0; rank < self->members.count; rank++)
        self->peers[rank] = (peer){.silent_since = INFINITY, .refused_since = INFINITY};
    joiners_remove_members(&self->joiners, &self->members);
    self->status.has_been_member |= self->rank >= 0;
    self->status.is_healthy = false;
    self->status.is_ready = self->is_epoch_over = false;
    self->status.promised = self->status.accepted = self->highest_ballot = self->ballot = 0;
    self->accepted.count = 0;
    self->phase = PHASE_NONE;
    if (self->members.has_evicted)
        self->admits_from = self->now + lease_longest_seconds(self->timeout);
}

void consensus_join(consensus *self)
{
    self->state = CONSENSUS_JOINING;
    self->rank = -1;
    self->lease = lease_none(self->now);
    self->began = self->last_answer = self->joiners.last_arrival = self->now;
    self->has_been_answered = false;
    self->last_refusal = self->job_heard_at = self->admits_from = -INFINITY;
}

void consensus_create_job(consensus *self, uint64_t job)
{
    memset(&self->members, 0, offsetof(membership, nodes));
    self->members.job = job;
    self->members.count = self->members.first_newcomer = 1;
    self->members.nodes[0] = self->own;
    self->admits_from = -INFINITY;
    adopt(self, &self->members, 0);
    consensus_run(self);
    consensus_recover(self, false);
}

void consensus_run(consensus *self)
{
    self->status.has_run = true;
    self->status.last_run = self->members.epoch;
    if (self->state == CONSENSUS_FORMING)
        self->state = CONSENSUS_RUNNING;
    /* The group may end before the next tick. */
    lease_tick(&self->lease, self->now, self->timeout, self->state == CONSENSUS_RUNNING);
}

void consensus_recover(consensus *self, bool after_timeout)
{
    if (self->state != CONSENSUS_FORMING && self->state != CONSENSUS_RUNNING)
        return;
    self->state = CONSENSUS_RECOVERING;
    self->status.is_ready = true;
    self->recovering_since = self->next_round = self->now;
    self->grace = MIN(after_timeout ? short_grace : long_grace, self->timeout);
    self->rounds = 0;
    for (int rank = 0; rank < self->members.count; rank++)
        self->peers[rank].silent_since = self->peers[rank].refused_since = INFINITY;
}

bool consensus_wants_change(const consensus *self)
{
    bool admits =
        self->rank == 0 && self->now >= self->admits_from && self->members.count < MAX_MEMBERS;

    return self->status.is_leaving || self->status.is_superseded ||
           (admits && joiners_list(&self->joiners, &self->members, self->now, NULL, 1) > 0);
}

/* The election of the next epoch: a member waits for a lower one, or else leads. */

static const member_status *status_of(const consensus *self, int rank)
{
    return rank == self->rank ? &self->status : &self->peers[rank].status;
}

/* A newcomer has no state until its group has run a collective, which takes every member. */
static bool lacks_state(const consensus *self, int rank)
{
    return rank >= self->members.first_newcomer && self->status.last_run != self->members.epoch;
}

/* A newcomer that is wrongly left out only asks again, so its first refusal will do. */
static bool is_silent(const consensus *self, int rank)
{
    const peer *other = &self->peers[rank];

    return self->now - other->silent_since >= self->grace ||
           self->now - other->refused_since >= (lacks_state(self, rank) ? 0 : refusal_grace);
}

static bool is_overdue(const consensus *self, int rank)
{
    return !status_of(self, rank)->is_ready &&
           self->now - self->recovering_since >= self->ready_timeout;
}

static bool is_given_up(const consensus *self, int rank)
{
    return self->peers[rank].is_dead || is_silent(self, rank) || is_overdue(self, rank);
}

/* It asks twice as many in each round that brings no answer, so that a host's silent ranks use up
 * their grace together, and yet all do not write to all. */
static bool has_other_leader(consensus *self, bool is_new_round)
{
    int first = 0;

    while (first < self->rank && self->peers[first].is_dead)
        first++;

    int leader = first;
    while (leader < self->rank && is_given_up(self, leader))
        leader++;
    if (is_new_round) {
        bool has_answered = leader < self->rank && isinf(self->peers[leader].silent_since);

        self->rounds = has_answered ? 0 : MIN(self->rounds + 1, 10);
        for (int rank = first; rank < MIN(leader + (1 << self->rounds), self->rank); rank++)
            ask(self, MEMBERSHIP_QUERY, rank);
    }
    return leader < self->rank;
}

static bool has_voted(const consensus *self, int rank)
{
    const member_status *status = status_of(self, rank);

    return (self->phase == PHASE_PREPARING ? status->promised : status->accepted) == self->ballot;
}

static bool has_quorum(const consensus *self)
{
    int votes = 0;
    bool are_others_dead = true;

    for (int rank = 0; rank < self->members.count; rank++) {
        votes += has_voted(self, rank);
        are_others_dead &=
            has_voted(self, rank) || self->peers[rank].is_dead ||
            (self->members.has_state && lacks_state(self, rank) && is_silent(self, rank));
    }
    return 2 * votes + has_voted(self, 0) > self->members.count ||
           (are_others_dead && consensus_watches_exits(self) &&
            lease_is_held(&self->lease, self->now));
}

static void ask_all(consensus *self)
{
    for (int rank = 0; rank < self->members.count; rank++)
        ask(self, self->phase == PHASE_PREPARING ? MEMBERSHIP_PREPARE : MEMBERSHIP_PROPOSE, rank);
}

static void prepare(consensus *self)
{
    uint64_t highest = MAX(self->highest_ballot, self->status.promised);

    self->ballot = (highest / MAX_MEMBERS + 1) * MAX_MEMBERS + (uint64_t)self->rank;
    self->status.promised = self->ballot;
    self->proposed_under = self->status.accepted;
    membership_copy(&self->proposal, &self->accepted);
    self->phase = PHASE_PREPARING;
    ask_all(self);
}

static bool is_present(const consensus *self, int rank)
{
    return has_voted(self, rank) && status_of(self, rank)->is_ready && !self->peers[rank].is_dead &&
           !is_silent(self, rank);
}

static bool has_heard_enough(const consensus *self)
{
    for (int rank = 0; rank < self->members.count; rank++) {
        if (!is_present(self, rank) && !is_given_up(self, rank))
            return false;
    }
    return has_quorum(self);
}

static void choose_proposal(consensus *self)
{
    member_report reports[MAX_MEMBERS];

    for (int rank = 0; rank < self->members.count; rank++)
        reports[rank] = (member_report){status_of(self, rank), is_present(self, rank),
                                        self->peers[rank].is_dead,
                                        lacks_state(self, rank) || !consensus_watches_exits(self)};
    next_epoch_choose(&self->members, reports,
                      self->now >= self->admits_from ? &self->joiners : NULL, self->now,
                      &self->proposal);
}

static void propose(consensus *self)
{
    if (self->proposed_under == 0)
        choose_proposal(self);
    self->status.accepted = self->ballot;
    membership_copy(&self->accepted, &self->proposal);
    self->phase = PHASE_PROPOSING;
    ask_all(self);
}

static void decide(consensus *self)
{
    const membership *next = &self->proposal;

    for (int rank = 0; rank < self->members.count; rank++) {
        if (rank != self->rank && !self->peers[rank].is_dead)
            send_message(self, MEMBERSHIP_DECIDED, &self->members.nodes[rank], self->ballot, next);
    }
    for (int rank = 0; rank < next->count; rank++) {
        if (membership_find(&self->members, next->nodes[rank].id) < 0)
            send_message(self, MEMBERSHIP_DECIDED, &next->nodes[rank], self->ballot, next);
    }
    adopt(self, next, self->ballot);
}

/* Does whatever is due. A new round is when to repeat the messages. */
static void advance_election(consensus *self, bool is_new_round)
{
    if (self->state != CONSENSUS_RECOVERING)
        return;

    /* One that is outbid tries again only in its next round, which lets the other finish. */
    bool is_outbid = MAX(self->highest_ballot, self->status.promised) > self->ballot;
    if (has_other_leader(self, is_new_round) || (is_outbid && !is_new_round)) {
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
        decide(self);
}

/* Receiving */

static void note_death(consensus *self, int rank)
{
    if (rank >= 0 && rank != self->rank && !self->peers[rank].is_dead) {
        self->peers[rank].is_dead = true;
        self->is_epoch_over = true;
        /* The next in line can be asked at once. */
        if (self->state == CONSENSUS_RECOVERING && rank < self->rank)
            self->next_round = self->now;
    }
}

void consensus_note_refusal(consensus *self, const endpoint *address)
{
    self->last_refusal = self->now;
    for (int rank = 0; rank < self->members.count; rank++) {
        const endpoint *known = &self->members.nodes[rank].address;

        if (known->length != address->length ||
            memcmp(&known->address, &address->address, address->length) != 0)
            continue;
        self->is_epoch_over = true;
        self->peers[rank].refused_since = MIN(self->peers[rank].refused_since, self->now);
        if (endpoint_same_host(address, &self->own.address))
            note_death(self, rank);
    }
    advance_election(self, false);
}

void consensus_note_exit(consensus *self, int rank)
{
    note_death(self, rank);
    advance_election(self, false);
}

static void note_answer(consensus *self)
{
    self->last_answer = self->now;
    self->has_been_answered = true;
}

/* A small quorum knows nothing of what only the dead had accepted, and may have chosen otherwise.
 * A decision of theirs that comes late must not undo that. */
static void on_decided(consensus *self, const membership_message *message)
{
    const membership *decided = &message->members;
    bool is_outvoted =
        decided->epoch == self->members.epoch + 1 && message->ballot < self->status.accepted;

    if (decided->job != self->members.job || (decided->epoch > self->members.epoch && !is_outvoted))
        adopt(self, decided, message->ballot);
    if (decided->epoch != self->members.epoch)
        return;
    note_answer(self);
    if (membership_find(decided, message->from.id) >= 0) {
        self->job_heard_at = self->now;
        self->is_job_healthy = message->status.is_healthy;
    }
}

/* A creator collects those who could be in its job. Any joiner passes on what it knows better. */
static void on_join_while_joining(consensus *self, const membership_message *message)
{
    const node *from = &message->from;
    bool is_of_other_job = node_shares_slot(from, &self->own) || message->status.has_been_member ||
                           (node_has_slot(from) && from->launch_size != self->own.launch_size);

    if (self->is_creator && !self->status.has_been_member && !is_of_other_job) {
        joiners_add(&self->joiners, from, message->status.waited, self->now);
        send_message(self, MEMBERSHIP_PENDING, from, 0, NULL);
    }
    if (message->job != 0 && message->job != self->members.job && self->members.job != 0)
        return;
    if (message->epoch < self->members.epoch)
        send_decision(self, from);
    else if (message->epoch > self->members.epoch)
        send_message(self, MEMBERSHIP_JOIN, from, 0, NULL);
}

/* Two jobs share a key and a port, as an earlier one's last rank and a new one may. */
static void on_message_of_other_job(consensus *self, const membership_message *message)
{
    if (message->to != 0)
        send_message(self, MEMBERSHIP_GONE, &message->from, message->to, NULL);
    else if (message->kind == MEMBERSHIP_DECIDED && message->status.is_healthy)
        self->status.is_superseded |= slots_show_split(&message->members, &self->members);
}

/* A process that has never been a member may still go to any job. */
static bool is_of_other_job(const consensus *self, const membership_message *message)
{
    return message->job != self->members.job && self->status.has_been_member &&
           (message->kind != MEMBERSHIP_JOIN || message->status.has_been_member);
}

static void vote(consensus *self, const membership_message *message)
{
    if (message->ballot < self->status.promised)
        return;
    self->status.promised = message->ballot;
    if (message->kind == MEMBERSHIP_PROPOSE) {
        self->status.accepted = message->ballot;
        membership_copy(&self->accepted, &message->members);
    }
}

static void on_peer_message(consensus *self, int rank, const membership_message *message)
{
    peer *other = &self->peers[rank];
    const member_status *said = &message->status;

    other->silent_since = other->refused_since = INFINITY;
    self->is_epoch_over |= said->is_ready;
    self->highest_ballot = MAX(self->highest_ballot, said->promised);
    if (message->kind == MEMBERSHIP_PREPARE || message->kind == MEMBERSHIP_PROPOSE)
        vote(self, message);
    if (message->kind != MEMBERSHIP_STATUS) {
        send_message(self, MEMBERSHIP_STATUS, &message->from, 0, &self->accepted);
    }

    /* Only a STATUS brings what was accepted, and an old one must not replace a newer. */
    if (message->kind == MEMBERSHIP_STATUS && said->promised >= other->status.promised &&
        said->accepted >= other->status.accepted && said->is_ready >= other->status.is_ready) {
        other->status = *said;
        if (self->phase == PHASE_PREPARING && said->accepted > self->proposed_under) {
            self->proposed_under = said->accepted;
            membership_copy(&self->proposal, &message->members);
        }
    }
}

static void on_message_to_member(consensus *self, const membership_message *message)
{
    int rank = membership_find(&self->members, message->from.id);

    if (message->kind == MEMBERSHIP_JOIN && rank < 0)
        joiners_add(&self->joiners, &message->from, message->status.waited, self->now);
    if (message->kind == MEMBERSHIP_JOIN || message->epoch < self->members.epoch)
        send_decision(self, &message->from);
    else if (message->epoch > self->members.epoch)
        send_message(self, MEMBERSHIP_QUERY, &message->from, 0, NULL);
    else if (rank >= 0)
        on_peer_message(self, rank, message);
}

void consensus_receive(consensus *self, const membership_message *message)
{
    if (message->to != 0 && message->to != self->own.id) {
        if (message->kind != MEMBERSHIP_GONE)
            send_message(self, MEMBERSHIP_GONE, &message->from, message->to, NULL);
        return;
    }
    if (message->from.id == self->own.id)
        return;
    if (message->kind == MEMBERSHIP_GONE)
        note_death(self, membership_find(&self->members, message->ballot));
    else if (message->kind == MEMBERSHIP_PENDING)
        note_answer(self);
    else if (is_of_other_job(self, message))
        on_message_of_other_job(self, message);
    else if (message->kind == MEMBERSHIP_DECIDED && self->state != CONSENSUS_REMOVED)
        on_decided(self, message);
    else if (message->kind == MEMBERSHIP_JOIN && self->state == CONSENSUS_JOINING)
        on_join_while_joining(self, message);
    else if (self->state == CONSENSUS_JOINING && message->epoch > self->members.epoch)
        send_message(self, MEMBERSHIP_JOIN, &message->from, 0, NULL);
    else if (message->kind != MEMBERSHIP_DECIDED &&
             (self->rank >= 0 || message->epoch < self->members.epoch))
        on_message_to_member(self, message);
    advance_election(self, false);
}

/* Time */

/* Rank 0 gets every JOIN. While it does not answer, the others can tell what has become of it. One
 * with a slot may have heard of an earlier job, so it never stops asking its contacts. */
static void ask_to_join(consensus *self)
{
    const membership *known = &self->members;
    bool is_answered = known->count > 0 && self->now - self->job_heard_at < 2 * join_seconds;

    if (known->count > 0)
        send_message(self, MEMBERSHIP_JOIN, &known->nodes[0], 0, NULL);
    if (is_answered && !node_has_slot(&self->own))
        return;
    if (!is_answered && known->count > 1)
        send_message(self, MEMBERSHIP_JOIN, &known->nodes[1 + self->rounds++ % (known->count - 1)],
                     0, NULL);
    for (int i = 0; i < self->contacts->count; i++)
        send_message(self, MEMBERSHIP_JOIN, &(node){.address = self->contacts->items[i]}, 0, NULL);
}

static bool expects_restarts(const consensus *self)
{
    return self->rank >= 0 && (self->members.vacancy_count > 0 || !self->status.is_healthy) &&
           slots_are_used(&self->members);
}

/* A restarted rank 0 listens at the contacts, and any other on the host where it ran before. */
static void announce(consensus *self)
{
    const membership *own = &self->members;

    self->next_announcement =
        self->now + MIN(ANNOUNCEMENT_SECONDS * (1 + self->rank), SLOWEST_ANNOUNCEMENT_SECONDS);
    for (int i = 0; i < self->contacts->count; i++)
        send_decision(self, &(node){.address = self->contacts->items[i]});
    if (own->vacancy_count == 0)
        return;

    unsigned turn = (unsigned)self->rank + self->announcements++;
    endpoint host = own->nodes[own->count + (int)(turn % (unsigned)own->vacancy_count)].address;
    send_decision(
        self, &(node){.address = endpoint_at_port(host, endpoint_port(&self->contacts->items[0]))});
}

bool consensus_uses_contacts(const consensus *self)
{
    return self->state == CONSENSUS_JOINING || expects_restarts(self);
}

double consensus_tick(consensus *self, bool group_is_alive)
{
    double period = lease_tick_seconds(self->timeout);
    bool is_due = self->now >= self->next_round;

    lease_tick(&self->lease, self->now, self->timeout,
               self->state == CONSENSUS_RUNNING && group_is_alive);
    self->status.is_healthy = self->state == CONSENSUS_RUNNING && group_is_alive &&
                              lease_is_held(&self->lease, self->now);
    if (self->now >= self->next_announcement && expects_restarts(self))
        announce(self);
    if (self->state == CONSENSUS_RUNNING || self->state == CONSENSUS_REMOVED)
        return period;

    if (is_due)
        self->next_round =
            self->now + (self->state == CONSENSUS_JOINING ? join_seconds : round_seconds);
    if (is_due && self->state == CONSENSUS_JOINING)
        ask_to_join(self);
    /* This also finds those that die while the group forms. */
    for (int rank = 0; is_due && self->state == CONSENSUS_FORMING && rank < self->members.count;
         rank++) {
        if (self->rank == 0 || rank == 0)
            ask(self, MEMBERSHIP_DECIDED, rank);
    }
    advance_election(self, is_due);
    return MIN(self->next_round - self->now, period);
}
