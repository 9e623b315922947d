#include "engine.h"

#include "control.h"
#include "ending.h"

bool engine_init(engine *self, const routes *routes, const kernel_set *kernels, policy policy)
{
    const topology *topology = routes->topology;
    algorithm scheduled = policy.algorithm < ALGORITHM_TREE ? policy.algorithm : ALGORITHM_AUTO;

    *self = (engine){.routes = *routes,
                     .offload = {.routes = &self->routes,
                                 .is_native = policy.algorithm == ALGORITHM_NATIVE,
                                 .device_use = policy.device_use,
                                 .options = policy.options}};
    for (lane_kind kind = 0; kind < LANE_COUNT; kind++)
        lane_init(&self->lanes[kind], &self->routes, kind, kernels, scheduled,
                  kind == LANE_BULK ? &self->offload : NULL);
    return team_init(&self->everyone, topology, NULL, topology->size, routes->rank) &&
           negotiator_init(&self->negotiator, topology, &self->everyone, policy.fusion_threshold) &&
           watchdog_init(&self->watchdog, &self->negotiator, policy.options, policy.process);
}

void engine_free(engine *self)
{
    routes_close(&self->routes);
    for (lane_kind kind = 0; kind < LANE_COUNT; kind++)
        lane_free(&self->lanes[kind]);
    offload_free(&self->offload);
    watchdog_free(&self->watchdog);
    negotiator_free(&self->negotiator);
    team_free(&self->everyone);
}

static rank_label own_label(const engine *self)
{
    return topology_label(self->routes.topology, self->routes.rank);
}

static void adopt_port(engine *self, const request_queue *submitted)
{
    for (const request *each = submitted->head; each != NULL && self->routes.port == NULL;
         each = each->next) {
        const port *port = each->berth.port;

        if (port != NULL && !self->finished) {
            self->routes.port = port;
            self->routes.by[ROUTE_DEVICE] = (route){port->transport, port->link};
        }
    }
}

void engine_submit(engine *self, request_queue *submitted)
{
    member *member = &self->negotiator.member;
    roundel_fault why;

    adopt_port(self, submitted);
    while (submitted->head != NULL) {
        if (!request_is_farewell(submitted->head)) {
            member_submit(member, submitted);
            continue;
        }
        self->farewell = queue_pop(submitted);
        self->farewell_was_late = member_is_closed(member);
        fault_set(&why, ROUNDEL_ERROR_SHUTDOWN, "%s has shut down", own_label(self).string);
        member_ask_to_close(member, &why);
    }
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
    if (engine_lane_is_idle(self, kind))
        return false;
    queue_splice(&self->lanes[kind].queue, &self->negotiator.member.planned[kind]);
    return !engine_is_broken(self) &&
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
    if (engine_device_is_busy(self) && !engine_is_broken(self))
        moved |= take_outcome(
            self, lane_land(&self->lanes[LANE_BULK], &self->completed, &self->breakage));
    self->has_moved_data |= moved;
    return moved;
}

void engine_set_time(engine *self, double now)
{
    self->negotiator.aggregator.now = self->negotiator.member.now = now;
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
        idle[kind] = engine_lane_is_idle(self, kind);

    bool moved = control_receive(negotiator, &self->routes);
    if (negotiator_turn(negotiator, idle, &fault) != ROUNDEL_OK ||
        (negotiator->has_health_messages && watchdog_hear(&self->watchdog, &fault) != ROUNDEL_OK)) {
        engine_abandon(self, &fault);
        return true;
    }
    moved |= control_send(negotiator, &self->routes);
    moved |= advance_lanes(self);
    moved |= member_is_closed(&negotiator->member) && ending_turn(self);
    return routes_poll(&self->routes) || moved;
}

static bool runs_planned_work(const engine *self)
{
    return !engine_lane_is_idle(self, LANE_BULK) || !engine_lane_is_idle(self, LANE_URGENT) ||
           engine_device_is_busy(self);
}

void engine_tick(engine *self, double elapsed, bool has_waited)
{
    activity activity = {has_waited, self->has_moved_data, runs_planned_work(self)};
    double before = self->watchdog.now;

    watchdog_tick(&self->watchdog, elapsed, activity);
    ending_tick(self, self->watchdog.now - before);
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
    /* A program may exit once its last call returns, so the others' responses must be out by then.
     */
    if (self->completed.head == NULL ||
        (!self->finished && negotiator_owes_children(&self->negotiator)))
        return NULL;

    request *completed = queue_pop(&self->completed);
    member_retire(member, completed);
    berth_unfence(&completed->berth);
    return completed;
}

bool engine_is_busy(const engine *self)
{
    const member *member = &self->negotiator.member;

    return member->pending > 0 || self->completed.head != NULL || member->failed.head != NULL ||
           self->farewell != NULL || engine_device_is_busy(self) ||
           !routes_have_flushed(&self->routes, ROUNDEL_CONTROL_CHANNEL) ||
           (!self->finished && (member_is_closed(member) || self->negotiator.scopes.serves_others));
}

bool engine_is_transferring(const engine *self)
{
    return runs_planned_work(self) || !engine_lane_is_idle(self, LANE_ORDERED);
}

bool engine_awaits_transport(const engine *self)
{
    return self->lanes[LANE_BULK].batch.errand != NULL || engine_device_is_busy(self);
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
    return !engine_lane_is_idle(self, LANE_URGENT) || !engine_lane_is_idle(self, LANE_ORDERED) ||
           (!engine_lane_is_idle(self, LANE_BULK) && self->lanes[LANE_BULK].batch.errand == NULL);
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
