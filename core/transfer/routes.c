#include "routes.h"

#define EACH_OPEN_ROUTE(self)                                                                      \
    for (const route *each = (self)->by; each < (self)->by + ROUTE_COUNT; each++)                  \
        if (each->link != NULL)

void routes_blame(const routes *self, int peer, roundel_fault *fault)
{
    fault_set(fault, fault->status, "%s %s: %s",
              fault->status == ROUNDEL_ERROR_PEER_LOST ? "lost" : "cannot talk to",
              topology_label(self->topology, peer).string, fault->message);
}

bool routes_poll(const routes *self)
{
    bool news = false;

    EACH_OPEN_ROUTE (self)
        news |= each->transport->poll != NULL && each->transport->poll(each->link) != 0;
    return news;
}

int routes_arm(const routes *self, int descriptors[ROUTE_COUNT])
{
    int count = 0;

    EACH_OPEN_ROUTE (self)
        descriptors[count++] = each->transport->arm != NULL ? each->transport->arm(each->link) : -1;
    return count;
}

void routes_disarm(const routes *self)
{
    EACH_OPEN_ROUTE (self) {
        if (each->transport->disarm != NULL)
            each->transport->disarm(each->link);
    }
}

size_t routes_footprint(const routes *self)
{
    size_t bytes = 0;

    EACH_OPEN_ROUTE (self)
        bytes += each->transport->footprint != NULL ? each->transport->footprint(each->link) : 0;
    return bytes;
}

void routes_stop_reconnecting(const routes *self)
{
    EACH_OPEN_ROUTE (self) {
        if (each->transport->stop_reconnecting != NULL)
            each->transport->stop_reconnecting(each->link);
    }
}

void routes_halt(const routes *self)
{
    EACH_OPEN_ROUTE (self) {
        if (each->transport->halt != NULL)
            each->transport->halt(each->link);
    }
}

void routes_close(routes *self)
{
    self->by[ROUTE_BACKEND].link = NULL;
    EACH_OPEN_ROUTE (self)
        each->transport->close(each->link);
    for (int i = 0; i < ROUTE_COUNT; i++)
        self->by[i].link = NULL;
    if (self->meeting != NULL)
        self->meeting_transport->leave(self->meeting);
    self->meeting = NULL;
}
