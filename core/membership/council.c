/* What every process does, whoever leads: it answers, votes, and keeps its lease. */
#include "council.h"

#include <math.h>

#include "macros.h"

static const double round_seconds = 0.05;
static const double knock_seconds = 0.1;
static const double idle_seconds = 0.2;
/* An applicant that has not knocked for this long is taken to have gone. */
static const double applicant_seconds = 1;
/* After a timeout, the silent have had their time. Otherwise a rank is only slow, most likely. */
static const double short_grace = 0.4;
static const double long_grace = 5;
/* A member whose group has ended elsewhere finds out within the timeout and this. */
static const double notice_margin = 2;

void council_send(council *self, letter_kind kind, const person *to, uint64_t ballot,
                  const membership *enclosure)
{
    letter *draft = &self->draft;

    memset(draft, 0, offsetof(letter, enclosure.people));
    draft->kind = (int32_t)kind;
    draft->from = self->own;
    draft->to = to->id;
    draft->job = self->members.job;
    draft->epoch = self->members.epoch;
    draft->ballot = ballot;
    draft->stance = self->stance;
    if (enclosure != NULL)
        membership_copy(&draft->enclosure, enclosure);
    self->post(self->user, &to->door, draft);
}

void council_ask(council *self, letter_kind kind, int rank)
{
    colleague *other = &self->colleagues[rank];

    if (rank == self->rank || other->is_dead)
        return;
    other->silent_since = MIN(other->silent_since, self->now);
    council_send(self, kind, &self->members.people[rank],
                 kind == LETTER_DECREE ? self->decreed_under : self->ballot,
                 kind == LETTER_PROPOSE  ? &self->proposal
                 : kind == LETTER_DECREE ? &self->members
                                         : NULL);
}

static double notice_seconds(const council *self)
{
    return self->timeout + notice_margin;
}

static double tick_seconds(const council *self)
{
    return MIN(idle_seconds, self->timeout / 10);
}

/* A process that was suspended takes its group for alive until it has had time to find out. */
static void renew_lease(council *self, bool group_is_alive)
{
    if (self->now - self->last_tick > 3 * tick_seconds(self))
        self->doubt_until = self->now + notice_seconds(self);
    self->last_tick = self->now;
    if (self->state == COUNCIL_RUNNING && group_is_alive && self->now >= self->doubt_until)
        self->lease_until = self->now + self->timeout;
}

void council_adopt(council *self, const membership *decreed, uint64_t ballot)
{
    bool is_seen_off = self->stance.is_initiated || self->stance.is_leaving || decreed->count == 0;

    membership_copy(&self->members, decreed);
    self->decreed_under = ballot;
    self->rank = membership_find(&self->members, self->own.id);
    self->state = self->rank >= 0 ? COUNCIL_FORMING
                  : is_seen_off   ? COUNCIL_DISMISSED
                                  : COUNCIL_APPLYING;
    for (int rank = 0; rank < self->members.count; rank++)
        self->colleagues[rank] = (colleague){.silent_since = INFINITY};
    /* One that was admitted, and then dies, must not seem to be waiting still. */
    for (int i = 0; i < self->applicant_count; i++) {
        if (membership_find(&self->members, self->applicants[i].person.id) >= 0)
            self->applicants[i].heard = -INFINITY;
    }
    self->stance.is_ready = self->is_troubled = false;
    self->stance.promised = self->stance.accepted = self->highest_ballot = self->ballot = 0;
    self->accepted.count = 0;
    self->phase = PHASE_NONE;
    self->last_answer = self->now;
    if (self->members.has_outcast)
        self->closed_until = self->now + notice_seconds(self) + self->timeout;
}

void council_apply(council *self)
{
    self->state = COUNCIL_APPLYING;
    self->rank = -1;
    self->last_tick = self->last_answer = self->last_arrival = self->now;
    self->last_refusal = self->lease_until = self->closed_until = self->doubt_until = -INFINITY;
}

void council_found(council *self, uint64_t job)
{
    council_apply(self);
    self->members.job = job;
    self->members.count = 1;
    self->members.people[0] = self->own;
    council_adopt(self, &self->members, 0);
    council_run(self);
}

void council_run(council *self)
{
    self->stance.is_initiated = true;
    if (self->state == COUNCIL_FORMING)
        self->state = COUNCIL_RUNNING;
    /* The group may end before the next tick. */
    renew_lease(self, true);
}

void council_seek(council *self, bool after_timeout)
{
    if (self->state != COUNCIL_FORMING && self->state != COUNCIL_RUNNING)
        return;
    self->state = COUNCIL_SEEKING;
    self->stance.is_ready = true;
    self->seeking_since = self->next_round = self->now;
    self->grace = MIN(after_timeout ? short_grace : long_grace, self->timeout);
    self->rounds = 0;
    for (int rank = 0; rank < self->members.count; rank++)
        self->colleagues[rank].silent_since = INFINITY;
}

/* Applicants */

bool council_is_waiting_for(const council *self, const applicant *applicant)
{
    return self->now - applicant->heard < applicant_seconds && self->now >= self->closed_until &&
           membership_find(&self->members, applicant->person.id) < 0;
}

int council_count_applicants(const council *self)
{
    int count = 0;

    for (int i = 0; i < self->applicant_count; i++)
        count += council_is_waiting_for(self, &self->applicants[i]);
    return MIN(count, MAX_MEMBERS - self->members.count);
}

static void note_applicant(council *self, const person *person)
{
    int kept = 0;
    bool is_new = true;

    for (applicant *each = self->applicants; each < self->applicants + self->applicant_count;
         each++) {
        is_new &= each->person.id != person->id;
        if (each->person.id != person->id && self->now - each->heard < applicant_seconds)
            self->applicants[kept++] = *each;
    }
    if (kept < MAX_MEMBERS)
        self->applicants[kept++] = (applicant){*person, self->now};
    self->applicant_count = kept;
    self->last_arrival = is_new ? self->now : self->last_arrival;
}

/* Rank 0 hears every knock. While it does not answer, the others can tell what has become of it. */
static void knock(council *self)
{
    const membership *known = &self->members;

    if (known->count > 0)
        council_send(self, LETTER_KNOCK, &known->people[0], 0, NULL);
    if (known->count > 0 && self->now - self->last_answer < 2 * knock_seconds)
        return;
    if (known->count > 1)
        council_send(self, LETTER_KNOCK, &known->people[1 + self->rounds++ % (known->count - 1)], 0,
                     NULL);
    for (int i = 0; i < self->contact_count; i++)
        council_send(self, LETTER_KNOCK, &(person){.door = self->contacts[i]}, 0, NULL);
}

/* Letters */

static void note_death(council *self, int rank)
{
    if (rank >= 0 && rank != self->rank && !self->colleagues[rank].is_dead) {
        self->colleagues[rank].is_dead = true;
        self->is_troubled = true;
        /* The next in line can be asked at once. */
        if (self->state == COUNCIL_SEEKING && rank < self->rank)
            self->next_round = self->now;
    }
}

void council_note_refusal(council *self, const endpoint *door)
{
    self->last_refusal = self->now;
    for (int rank = 0; rank < self->members.count; rank++) {
        const endpoint *known = &self->members.people[rank].door;

        if (known->length == door->length &&
            memcmp(&known->address, &door->address, door->length) == 0)
            note_death(self, rank);
    }
    election_advance(self, false);
}

static void decree_to(council *self, const person *to)
{
    council_send(self, LETTER_DECREE, to, self->decreed_under, &self->members);
}

/* A small quorum knows nothing of what only the dead had accepted, and may have chosen otherwise.
 * A decree of theirs that comes late must not undo that. */
static void hear_decree(council *self, const letter *letter)
{
    const membership *decreed = &letter->enclosure;
    bool is_superseded =
        decreed->epoch == self->members.epoch + 1 && letter->ballot < self->stance.accepted;

    if (self->members.job == 0 || (decreed->epoch > self->members.epoch && !is_superseded))
        council_adopt(self, decreed, letter->ballot);
    else if (decreed->epoch == self->members.epoch)
        self->last_answer = self->now;
}

static void vote(council *self, const letter *letter)
{
    if (letter->ballot < self->stance.promised)
        return;
    self->stance.promised = letter->ballot;
    if (letter->kind == LETTER_PROPOSE) {
        self->stance.accepted = letter->ballot;
        membership_copy(&self->accepted, &letter->enclosure);
    }
}

static void hear_colleague(council *self, int rank, const letter *letter)
{
    colleague *other = &self->colleagues[rank];
    const stance *said = &letter->stance;

    other->silent_since = INFINITY;
    self->is_troubled |= said->is_ready;
    self->highest_ballot = MAX(self->highest_ballot, said->promised);
    if (letter->kind == LETTER_PREPARE || letter->kind == LETTER_PROPOSE)
        vote(self, letter);
    if (letter->kind != LETTER_TELL) {
        council_send(self, LETTER_TELL, &letter->from, 0, &self->accepted);
    }

    /* Only a TELL brings what was accepted, and an old one must not replace a newer. */
    if (letter->kind == LETTER_TELL && said->promised >= other->stance.promised &&
        said->accepted >= other->stance.accepted && said->is_ready >= other->stance.is_ready) {
        other->stance = *said;
        if (self->phase == PHASE_PREPARING && said->accepted > self->proposed_under) {
            self->proposed_under = said->accepted;
            membership_copy(&self->proposal, &letter->enclosure);
        }
    }
}

static void hear_as_member(council *self, const letter *letter)
{
    int rank = membership_find(&self->members, letter->from.id);

    if (letter->kind == LETTER_KNOCK && rank < 0)
        note_applicant(self, &letter->from);
    if (letter->kind == LETTER_KNOCK || letter->epoch < self->members.epoch)
        decree_to(self, &letter->from);
    else if (letter->epoch > self->members.epoch)
        council_send(self, LETTER_ASK, &letter->from, 0, NULL);
    else if (rank >= 0)
        hear_colleague(self, rank, letter);
}

void council_hear(council *self, const letter *letter)
{
    if (letter->to != 0 && letter->to != self->own.id) {
        if (letter->kind != LETTER_GONE)
            council_send(self, LETTER_GONE, &letter->from, letter->to, NULL);
        return;
    }
    if (letter->kind == LETTER_GONE)
        note_death(self, membership_find(&self->members, letter->ballot));
    else if (letter->job != self->members.job && letter->job != 0 && self->members.job != 0)
        return;
    else if (letter->kind == LETTER_DECREE && self->state != COUNCIL_DISMISSED)
        hear_decree(self, letter);
    else if (self->state == COUNCIL_APPLYING && letter->epoch > self->members.epoch)
        council_send(self, LETTER_KNOCK, &letter->from, 0, NULL);
    else if (letter->kind != LETTER_DECREE &&
             (self->rank >= 0 || letter->epoch < self->members.epoch))
        hear_as_member(self, letter);
    election_advance(self, false);
}

/* Time */

double council_tick(council *self, bool group_is_alive)
{
    double period = tick_seconds(self);
    bool is_due = self->now >= self->next_round;

    renew_lease(self, group_is_alive);
    if (self->state == COUNCIL_RUNNING || self->state == COUNCIL_DISMISSED)
        return period;

    if (is_due)
        self->next_round =
            self->now + (self->state == COUNCIL_APPLYING ? knock_seconds : round_seconds);
    if (is_due && self->state == COUNCIL_APPLYING)
        knock(self);
    /* This also finds those that die while the group forms. */
    for (int rank = 0; is_due && self->state == COUNCIL_FORMING && rank < self->members.count;
         rank++) {
        if (self->rank == 0 || rank == 0)
            council_ask(self, LETTER_DECREE, rank);
    }
    election_advance(self, is_due);
    return MIN(self->next_round - self->now, period);
}
