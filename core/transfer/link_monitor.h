/* Heartbeats between ranks and reduction servers, which are not in the tree of ranks. It keeps
 * which of a run of peers are lost, and has no clock. */
#ifndef TRANSFER_LINK_MONITOR_H
#define TRANSFER_LINK_MONITOR_H

#include "routes.h"

typedef struct monitored_peer {
    double silence;
    /* Its status is ROUNDEL_OK until the peer is lost. */
    roundel_fault loss;
} monitored_peer;

struct link_monitor {
    const routes *routes;
    /* Members of the job, from `first` on. */
    int first;
    int count;
    monitored_peer *peers;
};

/* False if memory ran out. One that is all zeros watches nobody. */
bool link_monitor_init(link_monitor *self, const routes *routes, int first, int count);
void link_monitor_free(link_monitor *self);

/* Sends each peer a heartbeat, and loses those that have gone or have been silent for `timeout`. */
void link_monitor_tick(link_monitor *self, double elapsed, double timeout);

/* It keeps the first reason, which names the peer. */
void link_monitor_lose(link_monitor *self, int member, const roundel_fault *why);

/* NULL unless that member has been lost. */
static inline const roundel_fault *link_monitor_loss(const link_monitor *self, int member)
{
    const roundel_fault *loss = &self->peers[member - self->first].loss;

    return loss->status != ROUNDEL_OK ? loss : NULL;
}

#endif
