#include "link_monitor.h"

#include <stdlib.h>

#include "fault.h"

bool link_monitor_init(link_monitor *self, const routes *routes, int first, int count)
{
    monitored_peer *peers = count > 0 ? calloc((size_t)count, sizeof *peers) : NULL;

    *self = (link_monitor){routes, first, peers != NULL ? count : 0, peers};
    return self->count == count;
}

void link_monitor_free(link_monitor *self)
{
    free(self->peers);
}

void link_monitor_lose(link_monitor *self, int member, const roundel_fault *why)
{
    const route *remote = &self->routes->by[ROUTE_REMOTE];

    if (link_monitor_loss(self, member) != NULL)
        return;
    self->peers[member - self->first].loss = *why;
    if (remote->transport->disconnect != NULL)
        remote->transport->disconnect(remote->link, member);
}

/* Returns how many it has heard, or -1 with a fault. One that finds no room is not needed. */
static int64_t trade_heartbeats(const route *remote, int member, roundel_fault *fault)
{
    char bytes[256] = {0};
    int64_t heard = 0;
    int64_t more = remote->transport->write(remote->link, member, ROUNDEL_CONTROL_CHANNEL,
                                            &(struct iovec){bytes, 1}, 1, fault);

    while (more >= 0 &&
           (more = remote->transport->read(remote->link, member, ROUNDEL_CONTROL_CHANNEL,
                                           &(struct iovec){bytes, sizeof bytes}, 1, fault)) > 0)
        heard += more;
    return more < 0 ? -1 : heard;
}

static void watch(link_monitor *self, int member, double elapsed, double timeout)
{
    monitored_peer *peer = &self->peers[member - self->first];
    roundel_fault why;
    int64_t heard = trade_heartbeats(&self->routes->by[ROUTE_REMOTE], member, &why);

    peer->silence = heard > 0 ? 0 : peer->silence + elapsed;
    if (heard >= 0 && peer->silence < timeout)
        return;
    if (heard < 0)
        routes_blame(self->routes, member, &why);
    else
        fault_set(
            &why, ROUNDEL_ERROR_TIMEOUT,
            "lost %s: it is frozen or cut off, and has been silent for %g s (ROUNDEL_TIMEOUT)",
            topology_label(self->routes->topology, member).string, timeout);
    link_monitor_lose(self, member, &why);
}

void link_monitor_tick(link_monitor *self, double elapsed, double timeout)
{
    for (int member = self->first; member < self->first + self->count; member++) {
        if (link_monitor_loss(self, member) == NULL)
            watch(self, member, elapsed, timeout);
    }
}
