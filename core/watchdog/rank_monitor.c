#include "rank_monitor.h"

#include "macros.h"

void rank_monitor_init(rank_monitor *self, member *member, int process, double period)
{
    *self = (rank_monitor){.member = member, .process = process, .period = period};
    member->tracker.date = period;
}

/* Some things can take long for good reasons while others move: a join, a send, a receive or a
 * probe while the job does, and an operation that is under way while this rank does. */
static double age_of(const rank_monitor *self, const request *pending)
{
    double age = self->now - pending->entry.since;
    roundel_collective collective = pending->signature.params.collective;

    if (collective == ROUNDEL_JOIN || collective == ROUNDEL_PROBE ||
        traits_of(&pending->signature)->has_peer)
        return MIN(age, self->job_quiet_for);
    return pending->entry.awaits_response ? age : MIN(age, self->now - self->last_progress);
}

static void list_waits(const rank_monitor *self, report *out)
{
    const request *each = self->member->tracker.oldest;

    for (int i = 0; i < REPORTED_WAITS && each != NULL; i++, each = each->entry.later) {
        out->waits[i] = (op_ref){each->signature.params.collective, each->key, each->ordered,
                                 each->entry.awaits_response, age_of(self, each)};
        out->heartbeat.longest_wait = MAX(out->heartbeat.longest_wait, out->waits[i].age);
    }
}

report rank_monitor_report(const rank_monitor *self)
{
    const member *member = self->member;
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
    if (question->collective == ROUNDEL_PROBE)
        return member->probes.head != NULL;
    if (question->ordered)
        return scope->ordered_pending > 0;
    if (scope->joining != NULL || question->collective == ROUNDEL_JOIN)
        return scope->joining != NULL;

    const name *name = names_look_up(&member->names, &question->key);
    return name != NULL && name->references > 0;
}

answer rank_monitor_answer(const rank_monitor *self, const op_ref *question)
{
    const member *member = self->member;
    scope *scope =
        question->collective != 0 ? scopes_open(member->scopes, question->key.scope) : NULL;
    answer found = ANSWER_NONE;

    if (scope != NULL && scope->team != NULL)
        found = has_submitted(member, scope, question) ? ANSWER_HAS_IT : ANSWER_LACKS_IT;
    scopes_release(member->scopes, scope);
    return found;
}

void rank_monitor_tick(rank_monitor *self, double elapsed, activity activity)
{
    op_tracker *tracker = &self->member->tracker;
    bool was_blocked = self->is_blocked;

    self->now += elapsed;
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
