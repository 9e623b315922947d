/* Where rank 0 answers `roundel status`. It is looked at once a tick, so nothing waits on it. */
#ifndef PROGRESS_STATUS_SERVER_H
#define PROGRESS_STATUS_SERVER_H

#include "acceptor.h"
#include "watchdog/stall_inspector.h"

enum {
    MAX_STATUS_CLIENTS = 64
};

/* All zeros is closed. */
typedef struct status_server {
    acceptor *acceptor;
    net_stream clients[MAX_STATUS_CLIENTS];
    int client_count;
} status_server;

/* The job goes on without one, so a failure only leaves it closed. `self` must not move. It draws
 * the job's id if that is 0. */
void status_server_open(status_server *self, const options *options, uint32_t *job);
void status_server_close(status_server *self);

void status_server_serve(status_server *self, stall_inspector *inspector);

#endif
