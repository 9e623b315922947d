#include "node.h"

#include <inttypes.h>
#include <stdlib.h>

#include "api/validate.h"
#include "check.h"
#include "coordinator/engine.h"

_Static_assert((int)CHANNEL_COUNT <= (int)NETWORK_CHANNELS, "the network has every channel");

struct node {
    engine engine;
    meter memory;
    int rank;
    int size;
};

node *node_new(network *network, int rank, tuning tuning)
{
    node *self = heap_take(1, sizeof *self);
    roundel_link *link = network_link(network, rank);
    routes routes = {
        .topology = network->topology, .rank = rank, .window = network->conditions.window};
    policy policy = {.algorithm = tuning.algorithm, .fusion_threshold = tuning.fusion_threshold};

    routes.by[ROUTE_REMOTE] = (route){.transport = &streams, .link = link};
    if (tuning.lends)
        routes.by[ROUTE_LOCAL] = (route){.transport = &streams_and_loans, .link = link};
    self->rank = rank;
    self->size = network->topology->size;

    heap_charge(&self->memory);
    require(
        engine_init(&self->engine, &routes, kernels_for(kernels_choose(INSTRUCTIONS_AUTO)), policy),
        "simulator", "out of memory");
    heap_charge(NULL);
    return self;
}

void node_free(node *self)
{
    heap_charge(&self->memory);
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

/* For the requests that no roundel_op describes. */
static void submit_bare(node *self, roundel_collective collective, request bare)
{
    static const int64_t no_shape[1];
    request_queue submitted = {0};

    bare.key = (key){.name = "", .ordinal = collective != 0 ? ORDINAL_OF_SET_CHANGE : 0};
    bare.signature = (signature){
        .params = {.collective = collective, .dtype = ROUNDEL_UINT8, .prescale = 1, .postscale = 1},
        .shape = no_shape,
        .subject = "",
    };
    heap_charge(&self->memory);
    add_copy(&submitted, &bare, 1);
    engine_submit(&self->engine, &submitted);
    heap_charge(NULL);
}

void node_add_set(node *self, const int *ranks, int count, int *id, roundel_callback callback,
                  void *user)
{
    submit_bare(
        self, COLLECTIVE_ADD_SET,
        (request){
            .input = ranks, .count = count, .output = id, .callback = callback, .user = user});
}

void node_remove_set(node *self, int id, roundel_callback callback, void *user)
{
    submit_bare(self, COLLECTIVE_REMOVE_SET,
                (request){.count = id, .callback = callback, .user = user});
}

void node_leave(node *self, roundel_callback callback, void *user)
{
    submit_bare(self, 0, (request){.callback = callback, .user = user});
}

void node_abandon(node *self)
{
    heap_charge(&self->memory);
    engine_abandon(&self->engine, &(roundel_fault){ROUNDEL_ERROR_PEER_LOST, "it has crashed"});
    heap_charge(NULL);
}

bool node_turn(node *self)
{
    request *completed;

    heap_charge(&self->memory);
    bool moved = engine_turn(&self->engine);
    while ((completed = engine_take_completed(&self->engine)) != NULL) {
        if (!completed->is_placeholder)
            request_call_back(completed);
        heap_return(completed->message);
        free(completed);
        moved = true;
    }
    heap_charge(NULL);
    return moved;
}

void node_each_running(const node *self, void (*visit)(void *user))
{
    for (const lane *at = self->engine.lanes; at < self->engine.lanes + LANE_COUNT; at++) {
        EACH_REQUEST (&at->batch) {
            if (!at->comparing && !each->is_placeholder)
                visit(each->user);
        }
    }
}

const meter *node_memory(const node *self)
{
    return &self->memory;
}
