/* How a group ends. Whoever leaves, or finds a peer lost, asks the sequencer to close, and it sends
 * the first reason that it hears to everyone. Batches that were planned before then still run. A
 * rank closes its links once they have finished or broken, which breaks any batch that waits for
 * it in turn. So every rank stops, and all give the same cause. */
#include "engine.h"

#include "control.h"

bool engine_init(engine *self, const routes *routes, const kernel_set *kernels, policy policy)
{
    const roster *roster = routes->roster;

    *self = (engine){.routes = *routes};
    lane_init(&self->lane, &self->routes, CHANNEL_BULK, &self->everyone, kernels);
    return team_init(&self->everyone, roster, NULL, roster->size, routes->rank) &&
           negotiator_init(&self->negotiator, roster, &self->everyone, policy);
}

void engine_free(engine *self)
{
    routes_close(&self->routes);
    lane_free(&self->lane);
    negotiator_free(&self->negotiator);
    team_free(&self->everyone);
}

static rank_label own_label(const engine *self)
{
    return roster_label(self->routes.roster, self->routes.rank);
}

void engine_submit(engine *self, request *request)
{
    member *member = &self->negotiator.member;
    roundel_fault why;

    if (request->signature.treatment.collective != 0) {
        member_submit(member, request);
        return;
    }
    self->farewell = request;
    fault_set(&why, ROUNDEL_ERROR_SHUTDOWN, "%s has shut down", own_label(self).string);
    member_ask_to_close(member, &why);
}

static bool is_broken(const engine *self)
{
    return self->breakage.status != ROUNDEL_OK;
}

static bool advance_lane(engine *self)
{
    roundel_fault *why = &self->breakage;

    if (is_broken(self))
        return false;

    outcome result = lane_advance(&self->lane, &self->completed, why);
    if (result == OUTCOME_BROKEN) {
        if (why->status != ROUNDEL_ERROR_PEER_LOST)
            fault_set(why, why->status, "%s failed: %s", own_label(self).string, why->message);
        member_ask_to_close(&self->negotiator.member, why);
    }
    return result != OUTCOME_WAITING;
}

static void fail_planned(engine *self, const roundel_fault *why)
{
    request_queue aborted = {0};

    lane_abort(&self->lane, &aborted);
    queue_splice(&aborted, &self->negotiator.member.planned);
    for (request *each = aborted.head; each != NULL; each = each->next)
        request_fail(each, why->status, why->message);
    queue_splice(&self->completed, &aborted);
}

static void finish(engine *self)
{
    routes_close(&self->routes);
    self->finished = true;
}

/* Requests complete a turn before the links close, since closing may take a while. */
static bool wind_down(engine *self)
{
    const roundel_fault *cause = &self->negotiator.member.cause;

    if (cause->status == ROUNDEL_OK)
        return false;
    if (is_broken(self) && !lane_is_idle(&self->lane)) {
        /* An orderly shutdown breaks nothing, so it cannot be the reason. */
        fail_planned(self, cause->status == ROUNDEL_ERROR_SHUTDOWN ? &self->breakage : cause);
        return true;
    }
    if (!lane_is_idle(&self->lane) || negotiator_owes_children(&self->negotiator))
        return false;
    if (self->completed.head == NULL)
        finish(self);
    return true;
}

bool engine_turn(engine *self)
{
    negotiator *negotiator = &self->negotiator;
    roundel_fault fault;

    if (self->finished)
        return false;

    bool moved = control_receive(negotiator, &self->routes);
    if (negotiator_turn(negotiator, lane_is_idle(&self->lane), &fault) != ROUNDEL_OK) {
        engine_abandon(self, &fault);
        return true;
    }
    moved |= control_send(negotiator, &self->routes);

    queue_splice(&self->lane.queue, &negotiator->member.planned);
    moved |= advance_lane(self);
    moved |= wind_down(self);
    return routes_poll(&self->routes) || moved;
}

request *engine_take_completed(engine *self)
{
    member *member = &self->negotiator.member;

    queue_splice(&self->completed, &member->failed);
    if (self->completed.head == NULL && self->finished && self->farewell != NULL) {
        queue_push(&self->completed, self->farewell);
        self->farewell = NULL;
    }
    /* A program may exit once its last call returns, so the others' verdicts must be out by then.
     */
    if (self->completed.head == NULL ||
        (!self->finished && negotiator_owes_children(&self->negotiator)))
        return NULL;

    request *completed = queue_pop(&self->completed);
    member_retire(member, completed);
    return completed;
}

void engine_abandon(engine *self, const roundel_fault *why)
{
    member_close(&self->negotiator.member, why);
    fail_planned(self, why);
    if (self->farewell != NULL)
        request_fail_verbatim(self->farewell, why->status, why->message);
    finish(self);
}

bool engine_is_busy(const engine *self)
{
    const member *member = &self->negotiator.member;

    return member->pending > 0 || self->completed.head != NULL || member->failed.head != NULL ||
           self->farewell != NULL || (member_is_closed(member) && !self->finished);
}

bool engine_is_transferring(const engine *self)
{
    return !lane_is_idle(&self->lane);
}

size_t engine_scratch_bytes(const engine *self)
{
    return self->lane.transfer.scratch_bytes + routes_footprint(&self->routes);
}
