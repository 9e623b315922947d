/* How a group ends. Whoever leaves, or finds a peer lost, asks the sequencer to close, and it sends
 * the first reason that it hears to everyone. Batches that were planned before then still run. A
 * rank closes its links once they have finished or broken, which breaks any batch that waits for
 * it in turn. So every rank stops, and all give the same cause. */
#include "engine.h"

#include "control.h"

bool engine_init(engine *self, const routes *routes, const kernel_set *kernels, policy policy)
{
    const roster *roster = routes->roster;
    algorithm scheduled = policy.algorithm < ALGORITHM_TREE ? policy.algorithm : ALGORITHM_AUTO;

    *self = (engine){.routes = *routes,
                     .offload = {.routes = &self->routes,
                                 .is_native = policy.algorithm == ALGORITHM_NATIVE,
                                 .device_use = policy.device_use,
                                 .options = policy.options}};
    for (lane_kind kind = 0; kind < LANE_COUNT; kind++)
        lane_init(&self->lanes[kind], &self->routes, kind, kernels, scheduled,
                  kind == LANE_BULK ? &self->offload : NULL);
    return team_init(&self->everyone, roster, NULL, roster->size, routes->rank) &&
           negotiator_init(&self->negotiator, roster, &self->everyone, policy.fusion_threshold) &&
           vigil_init(&self->vigil, &self->negotiator, policy.options, policy.process);
}

void engine_free(engine *self)
{
    routes_close(&self->routes);
    for (lane_kind kind = 0; kind < LANE_COUNT; kind++)
        lane_free(&self->lanes[kind]);
    offload_free(&self->offload);
    vigil_free(&self->vigil);
    negotiator_free(&self->negotiator);
    team_free(&self->everyone);
}

static rank_label own_label(const engine *self)
{
    return roster_label(self->routes.roster, self->routes.rank);
}

static void adopt_port(engine *self, const request_queue *mail)
{
    for (const request *each = mail->head; each != NULL && self->routes.port == NULL;
         each = each->next) {
        const port *port = each->berth.port;

        if (port != NULL && !self->finished) {
            self->routes.port = port;
            self->routes.by[ROUTE_DEVICE] = (route){port->transport, port->link};
        }
    }
}

void engine_submit(engine *self, request_queue *mail)
{
    member *member = &self->negotiator.member;
    roundel_fault why;

    adopt_port(self, mail);
    while (mail->head != NULL) {
        if (mail->head->signature.treatment.collective != 0) {
            member_submit(member, mail);
            continue;
        }
        self->farewell = queue_pop(mail);
        self->farewell_was_late = member_is_closed(member);
        fault_set(&why, ROUNDEL_ERROR_SHUTDOWN, "%s has shut down", own_label(self).string);
        member_ask_to_close(member, &why);
    }
}

static bool is_idle(const engine *self, lane_kind kind)
{
    return lane_is_idle(&self->lanes[kind]) && self->negotiator.member.planned[kind].head == NULL;
}

static bool is_broken(const engine *self)
{
    return self->breakage.status != ROUNDEL_OK;
}

static bool device_is_busy(const engine *self)
{
    return self->offload.finished < self->offload.given;
}

/* Returns whether anything moved. */
static bool take_outcome(engine *self, outcome result)
{
    roundel_fault *why = &self->breakage;

    if (result == OUTCOME_BROKEN) {
        if (why->status != ROUNDEL_ERROR_PEER_LOST)
            fault_set(why, why->status, "%s failed: %s", own_label(self).string, why->message);
        member_ask_to_close(&self->negotiator.member, why);
    }
    return result != OUTCOME_WAITING;
}

static inline bool advance_lane(engine *self, lane_kind kind)
{
    if (is_idle(self, kind))
        return false;
    queue_splice(&self->lanes[kind].queue, &self->negotiator.member.planned[kind]);
    return !is_broken(self) &&
           take_outcome(self, lane_advance(&self->lanes[kind], &self->completed, &self->breakage));
}

/* Bulk stands aside for urgent work, which cannot deadlock while every peer puts that first too.
 * Once a rank above is lost, a peer may never hear of the urgent batch, and wait in a bulk one. */
static bool advance_lanes(engine *self)
{
    bool moved = advance_lane(self, LANE_URGENT);

    moved |= advance_lane(self, LANE_ORDERED);
    if (lane_is_idle(&self->lanes[LANE_URGENT]) || member_is_closed(&self->negotiator.member))
        moved |= advance_lane(self, LANE_BULK);
    if (device_is_busy(self) && !is_broken(self))
        moved |= take_outcome(
            self, lane_land(&self->lanes[LANE_BULK], &self->completed, &self->breakage));
    self->has_moved_data |= moved;
    return moved;
}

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
    return self->negotiator.member.may_lack_batches && is_idle(self, LANE_BULK) &&
           is_idle(self, LANE_URGENT);
}

/* Requests complete a turn before the links close, since closing may take a while. */
static bool wind_down(engine *self)
{
    const roundel_fault *cause = &self->negotiator.member.cause;

    if (cause->status == ROUNDEL_OK)
        return false;
    /* No link breaks for a rank that is frozen or late. */
    bool is_hopeless =
        is_broken(self) || may_wait_in_vain(self) || cause->status == ROUNDEL_ERROR_TIMEOUT;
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

void engine_set_time(engine *self, double now)
{
    self->negotiator.hub.now = self->negotiator.member.now = now;
    for (lane_kind kind = 0; kind < LANE_COUNT; kind++)
        self->lanes[kind].now = now;
}

bool engine_turn(engine *self)
{
    negotiator *negotiator = &self->negotiator;
    roundel_fault fault;

    if (self->finished)
        return false;

    bool idle[LANE_COUNT];
    for (lane_kind kind = 0; kind < LANE_COUNT; kind++)
        idle[kind] = is_idle(self, kind);

    bool moved = control_receive(negotiator, &self->routes);
    if (negotiator_turn(negotiator, idle, &fault) != ROUNDEL_OK ||
        (negotiator->has_tidings && vigil_hear(&self->vigil, &fault) != ROUNDEL_OK)) {
        engine_abandon(self, &fault);
        return true;
    }
    moved |= control_send(negotiator, &self->routes);
    moved |= advance_lanes(self);
    moved |= wind_down(self);
    return routes_poll(&self->routes) || moved;
}

/* It is told why, in case it ever wakes. */
static void give_up_on_frozen(engine *self)
{
    neighbour *frozen;
    roundel_fault why;

    while ((frozen = vigil_find_frozen(&self->vigil, &why)) != NULL) {
        put_close(&frozen->outgoing, &why);
        control_send(&self->negotiator, &self->routes);
        negotiator_lose(frozen, &why);
    }
}

/* Ranks stop watching each other as the group ends, so one that freezes then is found by this. */
static void limit_lingering(engine *self, double elapsed)
{
    const roundel_fault *cause = &self->negotiator.member.cause;
    double timeout = self->vigil.options->timeout;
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

void engine_tick(engine *self, double elapsed, bool has_waited)
{
    activity activity = {has_waited, self->has_moved_data,
                         !is_idle(self, LANE_BULK) || !is_idle(self, LANE_URGENT) ||
                             device_is_busy(self)};
    double before = self->vigil.now;

    if (self->finished)
        return;
    vigil_tick(&self->vigil, elapsed, activity);
    give_up_on_frozen(self);
    limit_lingering(self, self->vigil.now - before);
    self->has_moved_data = false;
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
    berth_unfence(&completed->berth);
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
           self->farewell != NULL || device_is_busy(self) ||
           !routes_have_flushed(&self->routes, ROUNDEL_CONTROL_CHANNEL) ||
           (!self->finished && (member_is_closed(member) || self->negotiator.scopes.serves_others));
}

bool engine_is_transferring(const engine *self)
{
    return !is_idle(self, LANE_BULK) || !is_idle(self, LANE_URGENT) ||
           !is_idle(self, LANE_ORDERED) || device_is_busy(self);
}

bool engine_is_ending(const engine *self)
{
    return member_is_closed(&self->negotiator.member) && is_idle(self, LANE_BULK) &&
           is_idle(self, LANE_URGENT) && self->completed.head == NULL;
}

bool engine_is_lingering_orphan(const engine *self)
{
    const negotiator *negotiator = &self->negotiator;

    return negotiator->member.cause.status == ROUNDEL_ERROR_PEER_LOST && self->lingers_as_orphan &&
           negotiator->lineage.parent >= 0 && !negotiator->has_heard_close;
}

bool engine_awaits_transport(const engine *self)
{
    return self->lanes[LANE_BULK].batch.errand != NULL || device_is_busy(self);
}

bool engine_must_poll(const engine *self)
{
    const route *remote = &self->routes.by[ROUTE_REMOTE];

    if (remote->link == NULL || !remote->transport->polls)
        return false;
    for (int i = 0; i < self->negotiator.neighbour_count; i++) {
        if (routes_for_control(&self->routes, self->negotiator.neighbours[i].rank) == remote)
            return true;
    }
    return !is_idle(self, LANE_URGENT) || !is_idle(self, LANE_ORDERED) ||
           (!is_idle(self, LANE_BULK) && self->lanes[LANE_BULK].batch.errand == NULL);
}

void engine_count(const engine *self, roundel_counters *counters)
{
    counters->batches = counters->sent_bytes = counters->network_bytes = 0;
    counters->scratch_bytes = routes_footprint(&self->routes);
    for (const lane *each = self->lanes; each < self->lanes + LANE_COUNT; each++) {
        counters->batches += each->batches_done;
        counters->scratch_bytes += each->transfer.scratch_bytes;
        counters->sent_bytes += each->transfer.sent_bytes;
        counters->network_bytes += each->transfer.network_bytes;
    }
}
