#include "node.h"

#include <inttypes.h>
#include <stdlib.h>

#include "api/validate.h"
#include "check.h"
#include "engine/engine.h"
#include "server/server.h"

_Static_assert((int)MAPPED_CHANNEL_COUNT <= (int)NETWORK_CHANNELS, "the network has every channel");

struct node {
    /* It has the one that its role calls for. */
    engine engine;
    server server;
    /* The engine's own, and the `user` of the latest request that it was called for. */
    piggybacking piggybacking;
    const void *piggybacked;
    meter memory;
    int rank;
    int size;
};

static void note_piggybacked(void *user, request *subject, const char *const inputs[])
{
    node *self = user;

    self->piggybacked = subject->user;
    self->piggybacking.reduce(self->piggybacking.user, subject, inputs);
}

static bool is_server(const node *self)
{
    return self->rank >= self->size;
}

node *node_new(network *network, int rank, tuning tuning)
{
    node *self = heap_take(1, sizeof *self);
    roundel_link *link = network_link(network, rank);
    routes routes = {.topology = network->topology,
                     .rank = rank,
                     .window = network->conditions.window,
                     .hop_bytes = network->conditions.hop_bytes,
                     .is_oversubscribed = tuning.is_oversubscribed};
    engine_config config = {.kernels = kernels_for(kernels_choose(INSTRUCTIONS_AUTO)),
                            .algorithm = tuning.algorithm,
                            .fusion_threshold = tuning.fusion_threshold,
                            .server_rates = tuning.server_rates};

    routes.by[ROUTE_REMOTE] = (route){
        .transport = network->conditions.needs_flush ? &flushed_streams : &streams, .link = link};
    if (tuning.has_shared_memory && rank < network->topology->size)
        routes.by[ROUTE_LOCAL] = (route){.transport = &mapped_streams, .link = link};
    self->rank = rank;
    self->size = network->topology->size;

    heap_charge(&self->memory);
    if (is_server(self)) {
        require(server_init(&self->server, &routes, config.kernels), "simulator", "out of memory");
        heap_charge(NULL);
        return self;
    }
    require(engine_init(&self->engine, &routes, &config), "simulator", "out of memory");
    self->piggybacking = self->engine.negotiator.member.piggybacking;
    self->engine.negotiator.member.piggybacking =
        (piggybacking){self->piggybacking.limit, note_piggybacked, self};
    if (tuning.pair_lanes > 0)
        self->engine.lanes.pairs.limit = tuning.pair_lanes;
    heap_charge(NULL);
    return self;
}

void node_free(node *self)
{
    heap_charge(&self->memory);
    if (is_server(self))
        server_free(&self->server);
    else
        engine_free(&self->engine);
    heap_charge(NULL);
    require(self->memory.bytes == 0, "memory", "rank %d has leaked %" PRId64 " bytes", self->rank,
            self->memory.bytes);
    heap_return(self);
}

static void add_copy(request_queue *submitted, request *borrowed, int group_length)
{
    borrowed->group_length = (size_t)group_length;

    request *copy = request_clone(borrowed);
    require(copy != NULL, "simulator", "out of memory");
    queue_push(submitted, copy);
}

void node_submit(node *self, const roundel_op *ops, int count)
{
    request_queue submitted = {0};

    heap_charge(&self->memory);
    for (int i = 0; i < count; i++) {
        request borrowed;
        roundel_fault fault;

        require(request_from_op(&borrowed, &ops[i], self->rank, self->size, &fault) == ROUNDEL_OK,
                "status", "%s", fault.message);
        add_copy(&submitted, &borrowed, count);
    }
    engine_submit(&self->engine, &submitted);
    heap_charge(NULL);
}

static void submit_set_change(node *self, roundel_collective collective, request change)
{
    static const int64_t no_shape[1];
    request_queue submitted = {0};

    change.key = (key){.name = "", .ordinal = ORDINAL_OF_SET_CHANGE};
    change.signature = (signature){
        .params = {.collective = collective, .dtype = ROUNDEL_UINT8, .prescale = 1, .postscale = 1},
        .shape = no_shape,
        .subject = "",
    };
    heap_charge(&self->memory);
    add_copy(&submitted, &change, 1);
    engine_submit(&self->engine, &submitted);
    heap_charge(NULL);
}

void node_add_set(node *self, const int *ranks, int count, int *id, roundel_callback callback,
                  void *user)
{
    submit_set_change(
        self, COLLECTIVE_ADD_SET,
        (request){
            .input = ranks, .count = count, .output = id, .callback = callback, .user = user});
}

void node_remove_set(node *self, int id, roundel_callback callback, void *user)
{
    submit_set_change(self, COLLECTIVE_REMOVE_SET,
                      (request){.count = id, .callback = callback, .user = user});
}

void node_shut_down(node *self)
{
    heap_charge(&self->memory);
    engine_shut_down(&self->engine);
    heap_charge(NULL);
}

bool node_has_shut_down(const node *self)
{
    return engine_has_shut_down(&self->engine);
}

void node_abandon(node *self)
{
    const roundel_fault crash = {ROUNDEL_ERROR_PEER_LOST, "it has crashed"};

    heap_charge(&self->memory);
    if (is_server(self))
        self->server.end = crash;
    else
        teardown_abandon(&self->engine.teardown, &crash);
    heap_charge(NULL);
}

static bool serve(server *self)
{
    bool moved = self->end.status == ROUNDEL_OK && server_turn(self);

    if (self->end.status != ROUNDEL_OK)
        routes_close(&self->routes);
    return moved;
}

bool node_turn(node *self)
{
    request *completed;

    heap_charge(&self->memory);
    bool moved = is_server(self) ? serve(&self->server) : engine_turn(&self->engine);
    while (!is_server(self) && (completed = engine_take_completed(&self->engine)) != NULL) {
        if (!completed->is_placeholder)
            request_call_back(completed);
        heap_return(completed->message);
        free(completed);
        moved = true;
    }
    heap_charge(NULL);
    return moved;
}

static void visit_lane(const lane *lane, void (*visit)(void *user))
{
    EACH_REQUEST (&lane->batch) {
        if (!lane->comparing && !each->is_placeholder)
            visit(each->user);
    }
}

void node_each_running(const node *self, void (*visit)(void *user))
{
    const lane_set *lanes = &self->engine.lanes;

    visit_lane(&lanes->bulk, visit);
    visit_lane(&lanes->urgent, visit);
    visit_lane(&lanes->ordered, visit);
    visit_lane(&lanes->matched, visit);
    for (int i = 0; i < lanes->pairs.count; i++)
        visit_lane(lanes->pairs.lanes[i], visit);
}

bool node_has_piggybacked(const node *self, const void *user)
{
    return self->piggybacked == user;
}

bool node_keeps_one_order(const node *self)
{
    return self->engine.matcher.team == NULL || engine_cause_of_end(&self->engine) == NULL;
}

uint64_t node_matched_batches(const node *self)
{
    return self->engine.lanes.matched.batches_done;
}

const meter *node_memory(const node *self)
{
    return &self->memory;
}
