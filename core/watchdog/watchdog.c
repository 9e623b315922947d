#include "watchdog.h"

#include <stdlib.h>

#include "macros.h"

enum {
    TICKS_PER_TIMEOUT = 5,
    /* They would only pile up. Those that were sent will arrive, and restart the exchange. */
    MAX_UNANSWERED_HEARTBEATS = 8
};

/* An error is due within a second of its timeout, and an idle job should cost next to nothing. */
static const double longest_period = 0.5;
static const double shortest_period = 0.01;
static const double suspicion_seconds = 5;

bool watchdog_init(watchdog *self, negotiator *negotiator, const options *options, int process)
{
    *self = (watchdog){.negotiator = negotiator, .options = options, .process = process};
    self->peers = calloc((size_t)negotiator->neighbour_count + 1, sizeof(peer_health));
    if (options == NULL || self->peers == NULL)
        return self->peers != NULL;

    double period = MIN(options->timeout, options->stall_timeout / 2) / TICKS_PER_TIMEOUT;
    self->period = MIN(MAX(period, shortest_period), longest_period);
    negotiator->member.tracker.date = self->period;
    if (negotiator->tree.parent >= 0)
        return true;
    self->inspector = calloc(1, sizeof *self->inspector);
    if (self->inspector == NULL)
        return false;
    self->inspector->options = options;
    self->inspector->topology = negotiator->member.topology;
    return true;
}

void watchdog_free(watchdog *self)
{
    if (self->inspector != NULL)
        stall_inspector_free(self->inspector);
    free(self->inspector);
    free(self->peers);
}

/* This rank */

/* Some things can take long for good reasons while others move: a join, a send or a receive while
 * the job does, and an operation that is under way while this rank does. */
static double age_of(const watchdog *self, const request *pending)
{
    double age = self->now - pending->entry.since;

    if (pending->signature.params.collective == ROUNDEL_JOIN ||
        traits_of(&pending->signature)->has_peer)
        return MIN(age, self->job_quiet_for);
    return pending->entry.awaits_response ? age : MIN(age, self->now - self->last_progress);
}

static void list_waits(const watchdog *self, report *out)
{
    const request *each = self->negotiator->member.tracker.oldest;

    for (int i = 0; i < REPORTED_WAITS && each != NULL; i++, each = each->entry.later) {
        out->waits[i] = (op_ref){each->signature.params.collective, each->key, each->ordered,
                                 each->entry.awaits_response, age_of(self, each)};
        out->heartbeat.longest_wait = MAX(out->heartbeat.longest_wait, out->waits[i].age);
    }
}

static report own_report(const watchdog *self)
{
    const member *member = &self->negotiator->member;
    const op_tracker *tracker = &member->tracker;
    report own = {.rank = member->rank,
                  .process = self->process,
                  .is_blocked = self->is_blocked,
                  .operations = tracker->operations,
                  .pending = tracker->length};

    list_waits(self, &own);
    own.heartbeat.quiet_for = self->now - self->last_progress;
    if (tracker->retired == self->retired_seen)
        own.heartbeat.stuck_for = self->now - self->last_unblocked;
    for (uint64_t i = 0; i < MIN(tracker->operations, RECENT_OPERATIONS); i++) {
        const recent_op *each = &tracker->recent[(tracker->operations - 1 - i) % RECENT_OPERATIONS];

        own.recent[i] = (op_ref){each->collective, .key = each->key};
    }
    return own;
}

static bool has_submitted(const member *member, const scope *scope, const op_ref *question)
{
    if (question->ordered)
        return scope->ordered_pending > 0;
    if (scope->joining != NULL || question->collective == ROUNDEL_JOIN)
        return scope->joining != NULL;

    const name *name = names_look_up(&member->names, &question->key);
    return name != NULL && name->references > 0;
}

static answer answer_to(const member *member, const op_ref *question)
{
    scope *scope =
        question->collective != 0 ? scopes_open(member->scopes, question->key.scope) : NULL;
    answer found = ANSWER_NONE;

    if (scope != NULL && scope->team != NULL)
        found = has_submitted(member, scope, question) ? ANSWER_HAS_IT : ANSWER_LACKS_IT;
    scopes_release(member->scopes, scope);
    return found;
}

static void note_activity(watchdog *self, activity activity)
{
    op_tracker *tracker = &self->negotiator->member.tracker;
    bool was_blocked = self->is_blocked;

    if (activity.has_moved_data || tracker->retired != self->retired_seen)
        self->last_progress = self->now;
    self->retired_seen = tracker->retired;
    self->is_blocked = tracker->length > 0 && (activity.has_waited || tracker->blocking > 0);
    if (!self->is_blocked || !was_blocked || activity.has_planned_work ||
        self->last_progress == self->now)
        self->last_unblocked = self->now;

    /* Rounding up means that no limit is ever reached early. */
    tracker->date = self->now + self->period;
}

/* Health queries */

static void pass_report(watchdog *self, uint64_t serial, int rank, blob body)
{
    if (self->inspector != NULL) {
        stall_inspector_hear(self->inspector, serial, rank, body);
        return;
    }

    buffer *upwards =
        &self->negotiator->neighbours[negotiator_parent_index(self->negotiator)].outgoing;
    size_t mark = begin_message(upwards, MESSAGE_REPORT);
    put_bytes(upwards, body);
    end_message(upwards, mark);
}

static void on_health_query(watchdog *self, uint64_t serial, const op_ref *question)
{
    negotiator *negotiator = self->negotiator;
    report own = own_report(self);
    buffer message = {0};
    reader body;
    int type;

    for (int i = 0; i < negotiator_parent_index(negotiator); i++) {
        if (self->peers[i].silence < MAX_UNANSWERED_HEARTBEATS * self->period)
            put_health_query(&negotiator->neighbours[i].outgoing, serial, question);
    }
    own.answer = answer_to(&negotiator->member, question);
    put_report(&message, serial, &own);
    if (next_message(&message, &type, &body))
        pass_report(self, serial, own.rank, (blob){body.at, (size_t)(body.end - body.at)});
    buffer_free(&message);
}

static void follow_stall_inspector(watchdog *self)
{
    stall_inspector *inspector = self->inspector;

    while (inspector != NULL && inspector->has_new_query) {
        inspector->has_new_query = false;
        on_health_query(self, inspector->serial, &inspector->question);
    }
    if (inspector != NULL && inspector->failure.status != ROUNDEL_OK)
        member_ask_to_close(&self->negotiator->member, &inspector->failure);
}

static void hear(watchdog *self, int index, int type, reader *body)
{
    bool is_child = index < negotiator_parent_index(self->negotiator);
    blob whole = {body->at, (size_t)(body->end - body->at)};
    op_ref question;
    report heard;

    if (type == MESSAGE_HEARTBEAT) {
        self->peers[index].heartbeat = get_heartbeat(body);
    } else if (type == MESSAGE_HEALTH_QUERY && !is_child) {
        uint64_t serial = get_health_query(body, &question);

        if (reader_is_spent(body))
            on_health_query(self, serial, &question);
    } else if (type == MESSAGE_REPORT && is_child) {
        uint64_t serial = get_report(body, self->negotiator->member.topology->size, &heard);

        if (reader_is_spent(body))
            pass_report(self, serial, heard.rank, whole);
    } else {
        body->bad = true;
    }
}

roundel_status watchdog_hear(watchdog *self, roundel_fault *fault)
{
    negotiator *negotiator = self->negotiator;
    reader body;
    int type;

    negotiator->has_health_messages = false;
    for (int i = 0; i < negotiator->neighbour_count; i++) {
        while (next_message(&negotiator->neighbours[i].health_messages, &type, &body)) {
            hear(self, i, type, &body);
            if (!reader_is_spent(&body))
                return negotiator_reject_message(negotiator, &negotiator->neighbours[i], fault);
        }
    }
    follow_stall_inspector(self);
    return ROUNDEL_OK;
}

/* Heartbeats */

static rank_label label_of(const watchdog *self, int rank)
{
    return topology_label(self->negotiator->member.topology, rank);
}

static bool has_lasted(const watchdog *self, const peer_health *peer, double seconds)
{
    return peer->silence + self->period / 2 >= seconds;
}

static void listen_for(const watchdog *self, neighbour *peer, peer_health *health, double elapsed)
{
    double timeout = self->options->timeout;
    double onset = MIN(suspicion_seconds, timeout / 2);
    bool was_suspected = health->is_suspected;

    health->silence = peer->heard ? 0 : health->silence + elapsed;
    health->is_suspected = has_lasted(self, health, onset);
    peer->heard = false;
    if (health->is_suspected && !was_suspected)
        log_line(self->options, LOG_WARNING,
                 "%s has been silent for %g s, and may be frozen or cut off; at %g s it counts as "
                 "dead (ROUNDEL_TIMEOUT)",
                 label_of(self, peer->rank).string, onset, timeout);
    if (was_suspected && !health->is_suspected)
        log_line(self->options, LOG_WARNING, "%s answers again", label_of(self, peer->rank).string);
}

static heartbeat heartbeat_of_subtree(const watchdog *self)
{
    heartbeat all = own_report(self).heartbeat;

    for (int i = 0; i < negotiator_parent_index(self->negotiator); i++) {
        const peer_health *child = &self->peers[i];
        bool is_fresh = child->silence <= 2 * self->period;

        all.longest_wait = MAX(all.longest_wait, child->heartbeat.longest_wait);
        all.quiet_for = MIN(all.quiet_for, child->heartbeat.quiet_for);
        all.stuck_for = MIN(all.stuck_for, is_fresh ? child->heartbeat.stuck_for : 0);
    }
    return all;
}

void watchdog_tick(watchdog *self, double elapsed, activity activity)
{
    negotiator *negotiator = self->negotiator;

    /* If this rank was suspended, the others may have been too, so that time does not count. */
    elapsed = MIN(elapsed, 1.5 * self->period);
    self->now += elapsed;
    note_activity(self, activity);
    for (int i = 0; i < negotiator->neighbour_count; i++) {
        if (!negotiator->neighbours[i].lost)
            listen_for(self, &negotiator->neighbours[i], &self->peers[i], elapsed);
    }

    int parent = negotiator_parent_index(negotiator);
    heartbeat all = heartbeat_of_subtree(self);
    self->job_quiet_for = self->inspector != NULL
                              ? all.quiet_for
                              : MIN(all.quiet_for, self->peers[parent].heartbeat.quiet_for);
    for (int i = 0; i < negotiator->neighbour_count; i++) {
        if (self->peers[i].silence < MAX_UNANSWERED_HEARTBEATS * self->period)
            put_heartbeat_message(&negotiator->neighbours[i].outgoing,
                                  i == parent ? all
                                              : (heartbeat){.quiet_for = self->job_quiet_for});
    }
    if (self->inspector != NULL && !member_is_closed(&negotiator->member)) {
        stall_inspector_tick(self->inspector, all);
        follow_stall_inspector(self);
    }
}

neighbour *watchdog_find_frozen(const watchdog *self, roundel_fault *why)
{
    for (int i = 0; i < self->negotiator->neighbour_count; i++) {
        neighbour *peer = &self->negotiator->neighbours[i];

        if (!peer->lost && has_lasted(self, &self->peers[i], self->options->timeout)) {
            fault_set(
                why, ROUNDEL_ERROR_TIMEOUT,
                "lost %s: it is frozen or cut off, and has been silent for %g s (ROUNDEL_TIMEOUT)",
                label_of(self, peer->rank).string, self->options->timeout);
            return peer;
        }
    }
    return NULL;
}
