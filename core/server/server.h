/* A reduction server's state. It is to a server what the engine is to a rank: it has no thread and
 * no clock, and never blocks. It takes no part in negotiation, and runs the passes that rank 0
 * tells it of, with the schedules and the transfer that the ranks use. */
#ifndef SERVER_SERVER_H
#define SERVER_SERVER_H

#include "collectives/server_task.h"
#include "transfer/link_monitor.h"
#include "transfer/transfer.h"

/* One of the ranks' lanes for collectives. */
typedef struct server_lane {
    server_task task;
    io_cursor incoming;
    bool is_running;
    transfer transfer;
} server_lane;

typedef struct server {
    routes routes;
    const kernel_set *kernels;
    team ranks;
    link_monitor links;
    server_lane lanes[LANE_PAIR];
    uint64_t passes_done;
    /* Why it has ended, which is the first loss of a rank. Its status is ROUNDEL_OK until then. */
    roundel_fault end;
} server;

/* Takes over the links. `self` must not move afterwards. False if memory ran out; free it all the
 * same. */
bool server_init(server *self, const routes *routes, const kernel_set *kernels);
void server_free(server *self);

/* Does a bounded amount of work. False if it can only wait for a link. */
bool server_turn(server *self);

/* Call it several times within each `timeout`. */
void server_tick(server *self, double elapsed, double timeout);

/* Whether some pass is under way. */
bool server_is_busy(const server *self);

#endif
