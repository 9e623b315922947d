#include "ending.h"

#include "control.h"

static void halt(engine *self)
{
    if (!self->halted)
        routes_halt(&self->routes);
    self->halted = true;
}

static void fail_planned(engine *self, const roundel_fault *why)
{
    request_queue aborted = {0};

    halt(self);
    self->offload.finished = self->offload.given;
    for (lane_kind kind = 0; kind < LANE_COUNT; kind++) {
        lane_abort(&self->lanes[kind], &aborted);
        queue_splice(&aborted, &self->negotiator.member.planned[kind]);
    }
    for (request *each = aborted.head; each != NULL; each = each->next)
        request_fail(each, why->status, why->message);
    queue_splice(&self->completed, &aborted);
}

static void finish(engine *self)
{
    if (self->negotiator.member.cause.status == ROUNDEL_ERROR_TIMEOUT)
        halt(self);
    routes_close(&self->routes);
    self->finished = true;
}

/* A peer may be waiting in a batch that this rank never heard of, and so never come to an ordered
 * operation. Only closing the links releases it. */
static bool may_wait_in_vain(const engine *self)
{
    return self->negotiator.member.may_lack_batches && engine_lane_is_idle(self, LANE_BULK) &&
           engine_lane_is_idle(self, LANE_URGENT);
}

/* Requests complete a turn before the links close, since closing may take a while. */
bool ending_turn(engine *self)
{
    const roundel_fault *cause = &self->negotiator.member.cause;

    /* No link breaks for a rank that is frozen or late. */
    bool is_hopeless =
        engine_is_broken(self) || may_wait_in_vain(self) || cause->status == ROUNDEL_ERROR_TIMEOUT;
    if (is_hopeless && engine_is_transferring(self)) {
        /* A shutdown breaks nothing that was negotiated, so it cannot be the reason for that. */
        bool explains =
            cause->status != ROUNDEL_ERROR_SHUTDOWN || !lane_is_idle(&self->lanes[LANE_ORDERED]);

        fail_planned(self, explains ? cause : &self->breakage);
        return true;
    }
    /* Closing a link ends the transfers that wait for this rank, but not a transport's tasks. */
    if (cause->status != ROUNDEL_ERROR_SHUTDOWN && !self->halted && engine_awaits_transport(self) &&
        !negotiator_owes_children(&self->negotiator)) {
        halt(self);
        return true;
    }
    if (engine_is_transferring(self) || negotiator_owes_children(&self->negotiator) ||
        (self->keeps_links && cause->status == ROUNDEL_ERROR_SHUTDOWN && !self->halted) ||
        engine_is_lingering_orphan(self))
        return false;
    if (self->farewell != NULL && !self->farewell_was_late &&
        cause->status == ROUNDEL_ERROR_TIMEOUT)
        request_fail_verbatim(self->farewell, cause->status, cause->message);
    if (self->completed.head == NULL)
        finish(self);
    return true;
}

/* It is told why, in case it ever wakes. */
static void give_up_on_frozen(engine *self)
{
    neighbour *frozen;
    roundel_fault why;

    while ((frozen = watchdog_find_frozen(&self->watchdog, &why)) != NULL) {
        put_close(&frozen->outgoing, &why);
        control_send(&self->negotiator, &self->routes);
        negotiator_lose(frozen, &why);
    }
}

/* Ranks stop watching each other as the group ends, so one that freezes then is found by this. */
static void limit_lingering(engine *self, double elapsed)
{
    const roundel_fault *cause = &self->negotiator.member.cause;
    double timeout = self->watchdog.options->timeout;
    roundel_fault why = *cause;

    self->lingered =
        cause->status != ROUNDEL_OK && !self->has_moved_data ? self->lingered + elapsed : 0;
    if (self->lingered < timeout)
        return;
    if (cause->status == ROUNDEL_ERROR_SHUTDOWN)
        fault_set(&why, ROUNDEL_ERROR_TIMEOUT,
                  "%s, and the other ranks then did nothing for %g s (ROUNDEL_TIMEOUT)",
                  cause->message, timeout);
    engine_abandon(self, &why);
}

void ending_tick(engine *self, double elapsed)
{
    give_up_on_frozen(self);
    limit_lingering(self, elapsed);
}

void engine_abandon(engine *self, const roundel_fault *why)
{
    member_close(&self->negotiator.member, why);
    fail_planned(self, why);
    if (self->farewell != NULL)
        request_fail_verbatim(self->farewell, why->status, why->message);
    finish(self);
}

bool engine_is_ending(const engine *self)
{
    return member_is_closed(&self->negotiator.member) && engine_lane_is_idle(self, LANE_BULK) &&
           engine_lane_is_idle(self, LANE_URGENT) && self->completed.head == NULL;
}

bool engine_is_lingering_orphan(const engine *self)
{
    const negotiator *negotiator = &self->negotiator;

    return negotiator->member.cause.status == ROUNDEL_ERROR_PEER_LOST && self->lingers_as_orphan &&
           negotiator->tree.parent >= 0 && !negotiator->has_heard_close;
}
