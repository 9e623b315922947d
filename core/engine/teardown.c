#include "teardown.h"

static member *member_of(const teardown *self)
{
    return &self->negotiator->member;
}

void teardown_shut_down(teardown *self)
{
    roundel_fault why;

    self->is_shutting_down = true;
    self->shutdown_was_late = member_is_closed(member_of(self));
    fault_set(&why, ROUNDEL_ERROR_SHUTDOWN, "%s has shut down",
              topology_label(self->routes->topology, self->routes->rank).string);
    member_ask_to_close(member_of(self), &why);
}

static void fail_shutdown(teardown *self, const roundel_fault *why)
{
    if (self->is_shutting_down && self->shutdown_result.status == ROUNDEL_OK)
        self->shutdown_result = *why;
}

static void halt(teardown *self)
{
    if (!self->is_halted)
        routes_halt(self->routes);
    self->is_halted = true;
}

static void fail_planned(teardown *self, const roundel_fault *why)
{
    halt(self);
    lane_set_add(self->lanes, member_of(self)->planned);
    lane_set_abort(self->lanes, why);
}

static void finish(teardown *self)
{
    if (member_of(self)->cause.status == ROUNDEL_ERROR_TIMEOUT)
        halt(self);
    matcher_stop(self->matcher);
    arena_close(&self->lanes->arena);
    routes_close(self->routes);
    self->is_finished = true;
}

static bool cannot_finish_transfers(const teardown *self)
{
    const member *member = member_of(self);

    /* A peer may be waiting in a batch that this rank never heard of, and so never come to an
     * ordered operation. Only closing the links releases it. */
    bool may_wait_in_vain = member->may_lack_batches && !lane_set_has_planned(self->lanes);

    /* No link breaks for a rank that is frozen or late, so a timeout counts as well. */
    return lane_set_is_broken(self->lanes) || may_wait_in_vain ||
           member->cause.status == ROUNDEL_ERROR_TIMEOUT;
}

bool teardown_is_lingering(const teardown *self)
{
    const negotiator *negotiator = self->negotiator;

    return negotiator->member.cause.status == ROUNDEL_ERROR_PEER_LOST &&
           self->lingers_after_parent && control_parent(negotiator->control) != NULL &&
           !negotiator->has_heard_close;
}

/* Requests complete a turn before the links close, since closing may take a while. */
bool teardown_turn(teardown *self)
{
    const roundel_fault *cause = &member_of(self)->cause;
    bool is_shutdown = cause->status == ROUNDEL_ERROR_SHUTDOWN;
    bool is_transferring = lane_set_is_transferring(self->lanes);

    if (!is_shutdown)
        routes_stop_reconnecting(self->routes);
    if (is_transferring && cannot_finish_transfers(self)) {
        /* A shutdown breaks nothing that was negotiated, so it cannot be the reason for that. */
        bool cause_explains = !is_shutdown || lane_set_has_ordered(self->lanes);

        fail_planned(self, cause_explains ? cause : &self->lanes->breakage);
        return true;
    }
    if (control_owes_children(self->negotiator->control))
        return false;
    /* Closing a link ends the transfers that wait for this rank, but not a transport's tasks. */
    if (!is_shutdown && !self->is_halted && lane_set_awaits_backend(self->lanes)) {
        halt(self);
        return true;
    }
    if (is_transferring || (self->keeps_links && is_shutdown && !self->is_halted) ||
        teardown_is_lingering(self))
        return false;
    if (!self->shutdown_was_late && cause->status == ROUNDEL_ERROR_TIMEOUT)
        fail_shutdown(self, cause);
    if (self->lanes->completed.head == NULL)
        finish(self);
    return true;
}

/* Ranks stop watching each other as the group ends, so one that freezes then is found by this. */
void teardown_tick(teardown *self, double elapsed, bool has_moved_data, double timeout)
{
    const roundel_fault *cause = &member_of(self)->cause;

    if (cause->status == ROUNDEL_OK || has_moved_data)
        self->stalled_for = 0;
    else
        self->stalled_for += elapsed;
    if (self->stalled_for < timeout)
        return;

    roundel_fault why = *cause;
    if (cause->status == ROUNDEL_ERROR_SHUTDOWN)
        fault_set(&why, ROUNDEL_ERROR_TIMEOUT,
                  "%s, and the other ranks then did nothing for %g s (ROUNDEL_TIMEOUT)",
                  cause->message, timeout);
    teardown_abandon(self, &why);
}

void teardown_abandon(teardown *self, const roundel_fault *why)
{
    member_close(member_of(self), why);
    fail_planned(self, why);
    fail_shutdown(self, why);
    finish(self);
}
