#include "matcher.h"

#include "negotiation/op_group.h"

void matcher_init(matcher *self, member *member, lane_set *lanes, const team *everyone,
                  int64_t fusion_threshold)
{
    bool reaches =
        proposals_reach(lanes->config.routes) && !backend_runs_host_collectives(&lanes->backend);

    *self =
        (matcher){member, lanes, reaches ? everyone : NULL, .fusion_threshold = fusion_threshold};
}

/* Nothing else has to wait for a round, since its end may depend on them. */
static bool is_negotiated_by_all(const request *first)
{
    return first->key.scope == ROUNDEL_ALL_RANKS && !first->ordered &&
           first->signature.params.collective != ROUNDEL_PROBE;
}

static bool needs_sequencer(const request *first)
{
    const request *each = first;

    for (size_t left = first->group_length; left > 0; left--, each = each->next) {
        const op_params *params = &each->signature.params;

        if (params->memory != ROUNDEL_MEMORY_HOST || params->priority != 0 ||
            traits_of(&each->signature)->changes_sets)
            return true;
    }
    return false;
}

static bool may_run_in_arena(const request *subject)
{
    const op_params *params = &subject->signature.params;

    return params->collective == ROUNDEL_ALLREDUCE && subject->input == subject->output &&
           params->reduction != ROUNDEL_ADASUM && params->wire_dtype == 0 &&
           !params->skips_zero_rows;
}

/* One flag in a proposal stands for an op group, so all of it is in the arena or none. */
static void find_in_arena(arena *arena, const request_queue *ops)
{
    request *each = ops->head;

    while (each != NULL && may_run_in_arena(each) &&
           (each->arena_place = arena_place_of(arena, each->output, (size_t)request_bytes(each))) !=
               0)
        each = each->next;
    for (request *found = ops->head; each != NULL && found != each; found = found->next)
        found->arena_place = 0;
}

static void hold(matcher *self, request_queue ops)
{
    if (ops.head == NULL)
        return;
    ops.head->digest = needs_sequencer(ops.head) ? 0 : op_group_digest(ops.head);
    self->must_announce |= ops.head->digest == 0;
    if (self->lanes->arena.is_in_use && ops.head->digest != 0)
        find_in_arena(&self->lanes->arena, &ops);
    queue_splice(&self->held, &ops);
}

void matcher_submit(matcher *self, request_queue *submitted)
{
    const request *first = submitted->head;

    if (self->team == NULL || !is_negotiated_by_all(first)) {
        member_submit(self->member, submitted);
    } else if (self->deferred.head != NULL || first->signature.params.collective == ROUNDEL_JOIN) {
        request_queue ops = queue_pop_group(submitted);

        queue_splice(&self->deferred, &ops);
        self->must_announce = true;
    } else {
        hold(self, member_admit(self->member, submitted));
    }
}

static bool announce_all(matcher *self)
{
    bool has_requests = matcher_has_requests(self);

    while (self->held.head != NULL)
        member_announce(self->member, queue_pop_group(&self->held));
    while (self->deferred.head != NULL)
        member_submit(self->member, &self->deferred);
    self->must_announce = false;
    return has_requests;
}

bool matcher_stop(matcher *self)
{
    self->team = NULL;
    self->is_in_round = false;
    return announce_all(self);
}

/* A wait begins at the first reading of the clock at which it is seen. */
void matcher_advance_timer(matcher *self, double elapsed)
{
    bool is_waiting = self->is_in_round && self->own.length > 0;
    bool is_late = !self->is_in_round && self->team != NULL &&
                   proposal_is_awaited(&self->lanes->matched, self->team);

    if (self->is_timed && is_waiting)
        self->waited += elapsed;
    else if (self->is_timed && is_late)
        self->late_by += elapsed;
    self->is_timed = is_waiting || is_late;
}

/* As many op groups as one batch should have. */
static uint32_t count_to_propose(const matcher *self)
{
    uint32_t most = proposal_capacity(&self->lanes->matched);
    uint32_t count = 0;
    int64_t bytes = 0;

    for (const request *each = self->held.head; each != NULL && count < most; count++) {
        for (size_t left = each->group_length; left > 0; left--, each = each->next)
            bytes += request_bytes(each);
        if (count > 0 && (bytes > self->fusion_threshold || self->fusion_threshold == 0))
            break;
    }
    return count;
}

static void run_agreed(matcher *self, agreement agreed)
{
    lane *lane = &self->lanes->matched;
    request *first = self->held.head;
    request_queue batch = {0};
    size_t length = 0;

    for (uint32_t i = 0; i < agreed.length && self->held.head != NULL; i++) {
        request_queue ops = queue_pop_group(&self->held);

        for (request *each = ops.head; each != NULL; each = each->next, length++) {
            each->entry.awaits_response = false;
            each->history.planned = lane->now;
            each->history.came_last = self->came_last;
        }
        queue_splice(&batch, &ops);
    }
    first->group_length = length;
    if (agreed.is_reduced)
        lane_note_done(lane, first);
    queue_splice(agreed.is_reduced ? &self->lanes->completed : &lane->queue, &batch);
}

/* The last rank sees the others wait only if its coordinator happens to look. So it counts what it
 * has seen at once, and the rest when they tell it in the next round. */
static void count_lateness(matcher *self, uint64_t waited_before, bool came_last)
{
    if (self->came_last && waited_before > self->counted_microseconds)
        self->member->waited_for += waited_before - self->counted_microseconds;
    self->came_last = came_last;
    self->counted_microseconds = came_last ? (uint64_t)(self->late_by * 1e6) : 0;
    self->member->waited_for += self->counted_microseconds;
    self->late_by = 0;
    self->is_timed = false;
}

static bool end_round(matcher *self, bool has_just_begun)
{
    agreement agreed;

    if (!proposals_compare(&self->lanes->matched, self->team, self->own, self->held.head, &agreed))
        return false;
    self->is_in_round = false;
    count_lateness(self, agreed.waited_microseconds, has_just_begun && self->own.length > 0);
    if (agreed.length > 0 && self->held.head != NULL)
        run_agreed(self, agreed);
    else if (self->own.length > 0)
        announce_all(self);
    return true;
}

static bool begin_round(matcher *self, uint32_t length)
{
    proposal own = {length, (uint32_t)MIN(self->waited * 1e6, UINT32_MAX)};

    if (!proposal_send(&self->lanes->matched, self->team, own, self->held.head))
        return false;
    self->own = own;
    self->is_in_round = true;
    self->is_timed = false;
    self->waited = 0;
    end_round(self, true);
    return true;
}

/* What this rank has given the sequencer has to run before what it submitted later. A rank that
 * shuts down may leave operations behind for which the others are ready, so those still go on. */
static bool may_propose(const matcher *self)
{
    roundel_status cause = self->member->cause.status;

    return !self->must_announce && !member_awaits_sequencer(self->member) &&
           !lane_set_has_sequenced(self->lanes) &&
           (cause == ROUNDEL_OK || cause == ROUNDEL_ERROR_SHUTDOWN);
}

static bool must_decline(const matcher *self)
{
    return (member_awaits_sequencer(self->member) || member_is_closed(self->member)) &&
           proposal_is_awaited(&self->lanes->matched, self->team);
}

bool matcher_await_round(matcher *self, int looks)
{
    while (self->is_in_round && self->own.length > 0 && looks-- > 0) {
        if (end_round(self, false))
            return true;
    }
    return false;
}

bool matcher_turn(matcher *self)
{
    bool moved = false;

    if (self->team == NULL)
        return false;
    /* A frozen rank would never end the round, and broken lanes run nothing more. */
    if (self->member->cause.status == ROUNDEL_ERROR_TIMEOUT || lane_set_is_broken(self->lanes))
        return matcher_stop(self);

    if (self->is_in_round)
        moved = end_round(self, false);
    if (self->is_in_round && self->own.length > 0)
        return false;
    if (matcher_has_requests(self) && (self->is_in_round || !may_propose(self)))
        moved |= announce_all(self);

    if (self->is_in_round)
        return moved;
    if (self->held.head == NULL)
        return (must_decline(self) && begin_round(self, 0)) || moved;
    /* While the lane is busy, the next batch grows. */
    return (lane_is_idle(&self->lanes->matched) && begin_round(self, count_to_propose(self))) ||
           moved;
}
