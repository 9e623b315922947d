#include "engine.h"

#include "collectives/gathered.h"
#include "control/io.h"

_Static_assert((int)MAX_PIGGYBACK_RANKS <= (int)MAX_GATHERED_RANKS, "their inputs can be reduced");

enum {
    /* A microsecond or two, in which a cache line crosses any machine several times. */
    ROUND_LOOKS = 200
};

static void reduce_piggybacked(void *user, request *subject, const char *const inputs[])
{
    engine *self = user;
    history *history = &subject->history;
    uint64_t bytes = (uint64_t)request_bytes(subject);

    reduce_gathered(self->lanes.config.kernels, subject, inputs);
    history->sent_bytes = bytes * (uint64_t)self->passed_inputs.all;
    history->network_bytes = bytes * (uint64_t)self->passed_inputs.to_network;
    self->piggybacked.batches++;
    self->piggybacked.sent_bytes += history->sent_bytes;
    self->piggybacked.network_bytes += history->network_bytes;
    self->has_moved_data = true;
}

/* Ranks that match operations among themselves have a quicker way than piggybacking. */
static bool start_negotiator(engine *self, const engine_config *config)
{
    const team *everyone = &self->everyone;
    size_t limit = piggyback_limit(everyone->size);
    bool needs_hops = everyone->size > 1 && self->matcher.team == NULL;

    if (!negotiator_init(&self->negotiator, &self->control, config->fusion_threshold))
        return false;
    if (needs_hops && limit > 0 && self->lanes.config.algorithm == ALGORITHM_AUTO &&
        config->algorithm != ALGORITHM_NATIVE) {
        self->negotiator.member.piggybacking = (piggybacking){limit, reduce_piggybacked, self};
        self->passed_inputs = piggyback_count_passed(&self->control.tree);
    }
    return true;
}

bool engine_init(engine *self, const routes *routes, const engine_config *config)
{
    const topology *topology = routes->topology;

    *self = (engine){
        .options = config->options,
        .routes = *routes,
        .teardown = {.routes = &self->routes, &self->negotiator, &self->lanes, &self->matcher}};
    lane_set_init(&self->lanes, &self->routes, config->kernels, config->algorithm,
                  (backend_config){config->algorithm == ALGORITHM_NATIVE, config->device_use,
                                   &self->everyone, config->options});
    if (!team_init(&self->everyone, topology, NULL, topology->size, routes->rank))
        return false;
    matcher_init(&self->matcher, &self->negotiator.member, &self->lanes, &self->everyone,
                 config->fusion_threshold);
    return server_pool_init(&self->servers, &self->routes, config->server_rates, config->options) &&
           (topology->servers == 0 || lane_set_use_servers(&self->lanes, &self->servers)) &&
           control_init(&self->control, topology, &self->everyone) &&
           start_negotiator(self, config) &&
           watchdog_init(&self->watchdog, &self->control, &self->negotiator.member, config->options,
                         config->process);
}

void engine_free(engine *self)
{
    routes_close(&self->routes);
    lane_set_free(&self->lanes);
    server_pool_free(&self->servers);
    watchdog_free(&self->watchdog);
    negotiator_free(&self->negotiator);
    control_free(&self->control);
    team_free(&self->everyone);
}

void engine_submit(engine *self, request_queue *submitted)
{
    if (!self->teardown.is_finished)
        backend_note_submitted(&self->lanes.backend, submitted);
    while (submitted->head != NULL)
        matcher_submit(&self->matcher, submitted);
}

void engine_shut_down(engine *self)
{
    /* What has to be announced goes before the request to close. */
    matcher_turn(&self->matcher);
    teardown_shut_down(&self->teardown);
}

static bool has_completed(const engine *self)
{
    return self->lanes.completed.head != NULL || self->negotiator.member.finished.head != NULL;
}

bool engine_has_shut_down(const engine *self)
{
    return self->teardown.is_shutting_down && self->teardown.is_finished && !has_completed(self);
}

void engine_set_time(engine *self, double now)
{
    self->negotiator.aggregator.now = self->negotiator.member.now = now;
    lane_set_set_time(&self->lanes, now);
}

void engine_advance_timer(engine *self, double elapsed)
{
    double awake = watchdog_time_awake(&self->watchdog, elapsed);

    wait_timer_advance(&self->negotiator.aggregator.timer, awake);
    matcher_advance_timer(&self->matcher, awake);
}

static roundel_status handle_control(engine *self, roundel_fault *fault)
{
    idle_lanes idle = {lane_is_idle(&self->lanes.bulk) && lane_is_idle(&self->lanes.matched),
                       lane_is_idle(&self->lanes.urgent),
                       /* A tick bounds the delay for a caller that only polls. */
                       backend_is_busy(&self->lanes.backend) && !self->has_ticked,
                       self->has_waiters || self->negotiator.member.tracker.blocking > 0};

    self->has_ticked = false;
    if (negotiator_turn(&self->negotiator, idle, fault) != ROUNDEL_OK)
        return fault->status;
    return self->control.has_health_messages ? watchdog_receive(&self->watchdog, fault)
                                             : ROUNDEL_OK;
}

static void report_breakage(engine *self)
{
    roundel_fault *why = &self->lanes.breakage;

    if (why->status != ROUNDEL_ERROR_PEER_LOST)
        fault_set(why, why->status, "%s failed: %s",
                  topology_label(self->routes.topology, self->routes.rank).string, why->message);
    member_ask_to_close(&self->negotiator.member, why);
}

/* Once a rank above is lost, a peer may never hear of an urgent batch, and wait in a bulk one. So
 * priorities count only while the group runs. */
static bool advance_lanes(engine *self)
{
    member *member = &self->negotiator.member;

    /* What was piggybacked was answered before anything that is planned now. */
    queue_splice(&self->lanes.completed, &member->finished);
    lane_set_add(&self->lanes, member->planned);

    outcome result = lane_set_advance(&self->lanes, !member_is_closed(member));
    if (result == OUTCOME_BROKEN)
        report_breakage(self);
    self->has_moved_data |= result != OUTCOME_WAITING;
    return result != OUTCOME_WAITING;
}

bool engine_turn(engine *self)
{
    roundel_fault fault;

    if (self->teardown.is_finished)
        return false;

    bool moved = matcher_turn(&self->matcher);
    moved |= control_receive(&self->control, &self->routes);
    if (handle_control(self, &fault) != ROUNDEL_OK) {
        teardown_abandon(&self->teardown, &fault);
        return true;
    }
    moved |= control_send(&self->control, &self->routes);
    moved |= advance_lanes(self);
    if (member_is_closed(&self->negotiator.member) && !matcher_has_requests(&self->matcher))
        moved |= teardown_turn(&self->teardown);
    moved |= routes_poll(&self->routes);
    /* All the above was done while the proposal was on its way, and is no delay to the caller. */
    if (self->has_waiters && self->may_spin && matcher_await_round(&self->matcher, ROUND_LOOKS)) {
        routes_poll(&self->routes);
        return true;
    }
    return moved;
}

/* Each is told why, in case it ever wakes. */
static void drop_frozen_neighbours(engine *self)
{
    neighbour *frozen;
    roundel_fault why;

    while ((frozen = heartbeats_find_frozen(&self->watchdog.heartbeats, &why)) != NULL) {
        put_close(&frozen->outgoing, &why);
        control_send(&self->control, &self->routes);
        neighbour_lose(frozen, &why);
        self->has_frozen_neighbour = true;
    }
}

void engine_tick(engine *self, double elapsed, bool has_waited)
{
    activity activity = {has_waited, self->has_moved_data,
                         lane_set_has_planned(&self->lanes) ||
                             backend_is_busy(&self->lanes.backend)};
    double counted = watchdog_tick(&self->watchdog, elapsed, activity);

    drop_frozen_neighbours(self);
    if (!self->teardown.is_finished)
        link_monitor_tick(&self->servers.links, counted, self->options->timeout);

    /* A device may work for long without a sign, and its transport has a limit of its own. */
    bool is_moving = self->has_moved_data ||
                     (backend_is_busy(&self->lanes.backend) && !self->has_frozen_neighbour);
    teardown_tick(&self->teardown, counted, is_moving, self->options->timeout);
    self->has_moved_data = false;
    self->has_ticked = true;
}

request *engine_take_completed(engine *self)
{
    member *member = &self->negotiator.member;
    request_queue *completed = &self->lanes.completed;

    queue_splice(completed, &member->finished);
    /* A program may exit once its last call returns, so the others' responses must be out first. */
    if (completed->head == NULL ||
        (!self->teardown.is_finished && negotiator_owes_neighbours(&self->negotiator)))
        return NULL;

    request *taken = queue_pop(completed);
    member_retire(member, taken);
    device_release_request(taken);
    return taken;
}

bool engine_is_ending(const engine *self)
{
    return member_is_closed(&self->negotiator.member) && !lane_set_has_planned(&self->lanes) &&
           !matcher_has_requests(&self->matcher) && self->lanes.completed.head == NULL;
}

bool engine_is_busy(const engine *self)
{
    const member *member = &self->negotiator.member;
    bool has_duties = self->teardown.is_shutting_down || member_is_closed(member) ||
                      self->negotiator.scopes.serves_others;

    return member->pending > 0 || matcher_has_requests(&self->matcher) || has_completed(self) ||
           backend_is_busy(&self->lanes.backend) ||
           !routes_have_flushed(&self->routes, ROUNDEL_CONTROL_CHANNEL) ||
           (has_duties && !self->teardown.is_finished);
}

bool engine_must_poll(const engine *self)
{
    const route *remote = &self->routes.by[ROUTE_REMOTE];

    if (remote->link == NULL || !remote->transport->polls)
        return false;
    for (int i = 0; i < self->control.neighbour_count; i++) {
        if (routes_for_control(&self->routes, self->control.neighbours[i].rank) == remote)
            return true;
    }
    return lane_set_awaits_links(&self->lanes);
}

const in_flight *engine_device_tasks(const engine *self)
{
    return &self->lanes.backend.in_flight;
}

roundel_counters engine_count(const engine *self)
{
    roundel_counters counters = self->piggybacked;

    counters.scratch_bytes = routes_footprint(&self->routes);
    lane_set_count(&self->lanes, &counters);
    return counters;
}
