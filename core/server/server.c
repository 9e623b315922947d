#include "server.h"

#include "fault.h"
#include "schedule/algorithms.h"

static void await_task(server_lane *lane)
{
    lane->incoming = (io_cursor){.data = (char *)&lane->task, .end = sizeof lane->task};
    lane->is_running = false;
}

bool server_init(server *self, const routes *routes, const kernel_set *kernels)
{
    const topology *topology = routes->topology;

    *self = (server){*routes, .kernels = kernels};
    for (int i = 0; i < (int)COUNT_OF(self->lanes); i++) {
        self->lanes[i].transfer =
            (transfer){.routes = &self->routes, .channel = FIRST_LANE_CHANNEL + i};
        await_task(&self->lanes[i]);
    }
    return team_init(&self->ranks, topology, NULL, topology->size, 0) &&
           link_monitor_init(&self->links, &self->routes, 0, topology->size);
}

void server_free(server *self)
{
    routes_close(&self->routes);
    for (size_t i = 0; i < COUNT_OF(self->lanes); i++)
        transfer_free(&self->lanes[i].transfer);
    link_monitor_free(&self->links);
    team_free(&self->ranks);
}

static bool begin_task(const server *self, server_lane *lane)
{
    const server_task *task = &lane->task;
    pass *pass = transfer_prepare(&lane->transfer);

    reducer_init(&pass->reducer, self->kernels, &task->params, &self->ranks);
    serve_share(
        &pass->schedule,
        &(workload){&self->ranks, task->units, &pass->reducer, .tick_bytes = task->tick_bytes},
        task->share);
    return lane->is_running = transfer_start(&lane->transfer);
}

/* OUTCOME_DONE means that something moved. */
static outcome receive_task(server *self, server_lane *lane)
{
    int64_t moved = io_cursor_move(&lane->incoming, RECEIVING, &self->routes, 0,
                                   lane->transfer.channel, &self->end);

    if (moved <= 0)
        return (outcome)moved;
    if (!io_cursor_is_done(&lane->incoming) || begin_task(self, lane))
        return OUTCOME_DONE;
    (void)fail_no_memory(&self->end);
    return OUTCOME_BROKEN;
}

static outcome run_task(server *self, server_lane *lane)
{
    lane->transfer.moved = false;

    outcome result = transfer_advance(&lane->transfer, &self->end);
    if (result == OUTCOME_DONE) {
        self->passes_done++;
        await_task(lane);
    }
    return result == OUTCOME_WAITING && lane->transfer.moved ? OUTCOME_DONE : result;
}

bool server_turn(server *self)
{
    bool moved = false;

    for (size_t i = 0; i < COUNT_OF(self->lanes) && self->end.status == ROUNDEL_OK; i++) {
        server_lane *lane = &self->lanes[i];

        moved |= (lane->is_running ? run_task : receive_task)(self, lane) != OUTCOME_WAITING;
    }
    return routes_poll(&self->routes) || moved;
}

void server_tick(server *self, double elapsed, double timeout)
{
    link_monitor_tick(&self->links, elapsed, timeout);
    for (int rank = 0; rank < self->links.count && self->end.status == ROUNDEL_OK; rank++) {
        if (link_monitor_loss(&self->links, rank) != NULL)
            self->end = *link_monitor_loss(&self->links, rank);
    }
}

bool server_is_busy(const server *self)
{
    bool is_busy = false;

    for (size_t i = 0; i < COUNT_OF(self->lanes); i++)
        is_busy |= self->lanes[i].is_running;
    return is_busy;
}
