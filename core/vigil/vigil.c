#include "vigil.h"

#include <stdlib.h>

#include "macros.h"

enum {
    TICKS_PER_TIMEOUT = 5,
    /* They would only pile up. Those that were sent will arrive, and restart the exchange. */
    MAX_UNANSWERED_BEATS = 8
};

/* An error is due within a second of its timeout, and an idle job should cost next to nothing. */
static const double longest_period = 0.5;
static const double shortest_period = 0.01;
static const double suspicion_seconds = 5;

bool vigil_init(vigil *self, negotiator *negotiator, const options *options, int process)
{
    *self = (vigil){.negotiator = negotiator, .options = options, .process = process};
    self->watches = calloc((size_t)negotiator->neighbour_count + 1, sizeof(watch));
    if (options == NULL || self->watches == NULL)
        return self->watches != NULL;

    double period = MIN(options->timeout, options->stall_timeout / 2) / TICKS_PER_TIMEOUT;
    self->period = MIN(MAX(period, shortest_period), longest_period);
    negotiator->member.ledger.date = self->period;
    if (negotiator->lineage.parent >= 0)
        return true;
    self->inquiry = calloc(1, sizeof *self->inquiry);
    if (self->inquiry == NULL)
        return false;
    self->inquiry->options = options;
    self->inquiry->roster = negotiator->member.roster;
    return true;
}

void vigil_free(vigil *self)
{
    if (self->inquiry != NULL)
        inquiry_free(self->inquiry);
    free(self->inquiry);
    free(self->watches);
}

/* This rank */

/* Some things can take long for good reasons while others move: a join, a send or a receive while
 * the job does, and an operation that is under way while this rank does. */
static double age_of(const vigil *self, const request *pending)
{
    double age = self->now - pending->entry.since;

    if (pending->signature.treatment.collective == ROUNDEL_JOIN ||
        traits_of(&pending->signature)->has_peer)
        return MIN(age, self->job_quiet_for);
    return pending->entry.awaits_verdict ? age : MIN(age, self->now - self->last_progress);
}

static void list_waits(const vigil *self, report *out)
{
    const request *each = self->negotiator->member.ledger.oldest;

    for (int i = 0; i < REPORTED_WAITS && each != NULL; i++, each = each->entry.later) {
        out->waits[i] = (mention){each->signature.treatment.collective, each->key, each->ordered,
                                  each->entry.awaits_verdict, age_of(self, each)};
        out->pulse.longest_wait = MAX(out->pulse.longest_wait, out->waits[i].age);
    }
}

static report own_report(const vigil *self)
{
    const member *member = &self->negotiator->member;
    const ledger *ledger = &member->ledger;
    report own = {.rank = member->rank,
                  .process = self->process,
                  .is_blocked = self->is_blocked,
                  .operations = ledger->operations,
                  .pending = ledger->length};

    list_waits(self, &own);
    own.pulse.quiet_for = self->now - self->last_progress;
    if (ledger->retired == self->retired_seen)
        own.pulse.stuck_for = self->now - self->last_freedom;
    for (uint64_t i = 0; i < MIN(ledger->operations, RECENT_OPERATIONS); i++) {
        const memory_of_operation *each =
            &ledger->recent[(ledger->operations - 1 - i) % RECENT_OPERATIONS];

        own.recent[i] = (mention){each->collective, .key = each->key};
    }
    return own;
}

static bool has_submitted(const member *member, const scope *scope, const mention *question)
{
    if (question->ordered)
        return scope->ordered_pending > 0;
    if (scope->joining != NULL || question->collective == ROUNDEL_JOIN)
        return scope->joining != NULL;

    const name *name = names_look_up(&member->names, &question->key);
    return name != NULL && name->references > 0;
}

static answer answer_to(const member *member, const mention *question)
{
    scope *scope =
        question->collective != 0 ? scopes_open(member->scopes, question->key.scope) : NULL;
    answer found = ANSWER_NONE;

    if (scope != NULL && scope->team != NULL)
        found = has_submitted(member, scope, question) ? ANSWER_HAS_IT : ANSWER_LACKS_IT;
    scopes_release(member->scopes, scope);
    return found;
}

static void note_activity(vigil *self, activity activity)
{
    ledger *ledger = &self->negotiator->member.ledger;
    bool was_blocked = self->is_blocked;

    if (activity.has_moved_data || ledger->retired != self->retired_seen)
        self->last_progress = self->now;
    self->retired_seen = ledger->retired;
    self->is_blocked = ledger->length > 0 && (activity.has_waited || ledger->blocking > 0);
    if (!self->is_blocked || !was_blocked || activity.has_planned_work ||
        self->last_progress == self->now)
        self->last_freedom = self->now;

    /* Rounding up means that no limit is ever reached early. */
    ledger->date = self->now + self->period;
}

/* Roll calls */

static void pass_report(vigil *self, uint64_t serial, int rank, blob body)
{
    if (self->inquiry != NULL) {
        inquiry_hear(self->inquiry, serial, rank, body);
        return;
    }

    buffer *upwards =
        &self->negotiator->neighbours[negotiator_parent_index(self->negotiator)].outgoing;
    size_t mark = begin_message(upwards, MESSAGE_REPORT);
    put_bytes(upwards, body);
    end_message(upwards, mark);
}

static void on_roll_call(vigil *self, uint64_t serial, const mention *question)
{
    negotiator *negotiator = self->negotiator;
    report own = own_report(self);
    buffer message = {0};
    reader body;
    int type;

    for (int i = 0; i < negotiator_parent_index(negotiator); i++) {
        if (self->watches[i].silence < MAX_UNANSWERED_BEATS * self->period)
            put_roll_call(&negotiator->neighbours[i].outgoing, serial, question);
    }
    own.answer = answer_to(&negotiator->member, question);
    put_report(&message, serial, &own);
    if (next_message(&message, &type, &body))
        pass_report(self, serial, own.rank, (blob){body.at, (size_t)(body.end - body.at)});
    buffer_free(&message);
}

static void follow_inquiry(vigil *self)
{
    inquiry *inquiry = self->inquiry;

    while (inquiry != NULL && inquiry->is_calling) {
        inquiry->is_calling = false;
        on_roll_call(self, inquiry->serial, &inquiry->question);
    }
    if (inquiry != NULL && inquiry->verdict.status != ROUNDEL_OK)
        member_ask_to_close(&self->negotiator->member, &inquiry->verdict);
}

static void hear(vigil *self, int index, int type, reader *body)
{
    bool is_child = index < negotiator_parent_index(self->negotiator);
    blob whole = {body->at, (size_t)(body->end - body->at)};
    mention question;
    report heard;

    if (type == MESSAGE_BEAT) {
        self->watches[index].pulse = get_beat(body);
    } else if (type == MESSAGE_ROLL_CALL && !is_child) {
        uint64_t serial = get_roll_call(body, &question);

        if (reader_is_spent(body))
            on_roll_call(self, serial, &question);
    } else if (type == MESSAGE_REPORT && is_child) {
        uint64_t serial = get_report(body, self->negotiator->member.roster->size, &heard);

        if (reader_is_spent(body))
            pass_report(self, serial, heard.rank, whole);
    } else {
        body->bad = true;
    }
}

roundel_status vigil_hear(vigil *self, roundel_fault *fault)
{
    negotiator *negotiator = self->negotiator;
    reader body;
    int type;

    negotiator->has_tidings = false;
    for (int i = 0; i < negotiator->neighbour_count; i++) {
        while (next_message(&negotiator->neighbours[i].tidings, &type, &body)) {
            hear(self, i, type, &body);
            if (!reader_is_spent(&body))
                return negotiator_reject_message(negotiator, &negotiator->neighbours[i], fault);
        }
    }
    follow_inquiry(self);
    return ROUNDEL_OK;
}

/* Heartbeats */

static rank_label label_of(const vigil *self, int rank)
{
    return roster_label(self->negotiator->member.roster, rank);
}

static bool has_lasted(const vigil *self, const watch *watch, double seconds)
{
    return watch->silence + self->period / 2 >= seconds;
}

static void listen_for(const vigil *self, neighbour *peer, watch *watch, double elapsed)
{
    double timeout = self->options->timeout;
    double onset = MIN(suspicion_seconds, timeout / 2);
    bool was_suspected = watch->is_suspected;

    watch->silence = peer->heard ? 0 : watch->silence + elapsed;
    watch->is_suspected = has_lasted(self, watch, onset);
    peer->heard = false;
    if (watch->is_suspected && !was_suspected)
        log_line(self->options, LOG_WARNING,
                 "%s has been silent for %g s, and may be frozen or cut off; at %g s it counts as "
                 "dead (ROUNDEL_TIMEOUT)",
                 label_of(self, peer->rank).string, onset, timeout);
    if (was_suspected && !watch->is_suspected)
        log_line(self->options, LOG_WARNING, "%s answers again", label_of(self, peer->rank).string);
}

static pulse pulse_of_subtree(const vigil *self)
{
    pulse all = own_report(self).pulse;

    for (int i = 0; i < negotiator_parent_index(self->negotiator); i++) {
        const watch *child = &self->watches[i];
        bool is_fresh = child->silence <= 2 * self->period;

        all.longest_wait = MAX(all.longest_wait, child->pulse.longest_wait);
        all.quiet_for = MIN(all.quiet_for, child->pulse.quiet_for);
        all.stuck_for = MIN(all.stuck_for, is_fresh ? child->pulse.stuck_for : 0);
    }
    return all;
}

void vigil_tick(vigil *self, double elapsed, activity activity)
{
    negotiator *negotiator = self->negotiator;

    /* If this rank was suspended, the others may have been too, so that time does not count. */
    elapsed = MIN(elapsed, 1.5 * self->period);
    self->now += elapsed;
    note_activity(self, activity);
    for (int i = 0; i < negotiator->neighbour_count; i++) {
        if (!negotiator->neighbours[i].lost)
            listen_for(self, &negotiator->neighbours[i], &self->watches[i], elapsed);
    }

    int parent = negotiator_parent_index(negotiator);
    pulse all = pulse_of_subtree(self);
    self->job_quiet_for = self->inquiry != NULL
                              ? all.quiet_for
                              : MIN(all.quiet_for, self->watches[parent].pulse.quiet_for);
    for (int i = 0; i < negotiator->neighbour_count; i++) {
        if (self->watches[i].silence < MAX_UNANSWERED_BEATS * self->period)
            put_beat(&negotiator->neighbours[i].outgoing,
                     i == parent ? all : (pulse){.quiet_for = self->job_quiet_for});
    }
    if (self->inquiry != NULL && !member_is_closed(&negotiator->member)) {
        inquiry_tick(self->inquiry, all);
        follow_inquiry(self);
    }
}

neighbour *vigil_find_frozen(const vigil *self, roundel_fault *why)
{
    for (int i = 0; i < self->negotiator->neighbour_count; i++) {
        neighbour *peer = &self->negotiator->neighbours[i];

        if (!peer->lost && has_lasted(self, &self->watches[i], self->options->timeout)) {
            fault_set(
                why, ROUNDEL_ERROR_TIMEOUT,
                "lost %s: it is frozen or cut off, and has been silent for %g s (ROUNDEL_TIMEOUT)",
                label_of(self, peer->rank).string, self->options->timeout);
            return peer;
        }
    }
    return NULL;
}
