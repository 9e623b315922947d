#include "network.h"

#include "heap.h"
#include "packets.h"
#include "sessions.h"

void network_open(network *self)
{
    size_t size = (size_t)topology_members(self->topology);

    self->links = heap_take(size, sizeof *self->links);
    for (int rank = 0; rank < topology_members(self->topology); rank++) {
        self->links[rank] = (roundel_link){
            .network = self, .rank = rank, .outgoing = heap_take(size, sizeof(stream *))};
    }
}

void network_free(network *self)
{
    for (roundel_link *link = self->links; link < self->links + topology_members(self->topology);
         link++) {
        for (int peer = 0; peer < topology_members(self->topology); peer++) {
            link_lose_packets(link, peer, -1);
            sessions_free(link, peer);
            heap_return(link->outgoing[peer]);
        }
        heap_return(link->outgoing);
        heap_return(link->room);
    }
    heap_return(self->links);
}

roundel_link *network_link(const network *self, int rank)
{
    return &self->links[rank];
}

void network_cut(network *self, int rank)
{
    for (int peer = 0; peer < topology_members(self->topology); peer++) {
        if (one_in(self->rng, 2))
            link_lose_packets(&self->links[rank], peer, self->event_queue->now);
    }
    link_close(&self->links[rank]);
}

traffic *network_traffic(const network *self, int rank)
{
    return &self->links[rank].traffic;
}

static bool has_carried(const roundel_link *from, int peer, int channel)
{
    return from->outgoing[peer] != NULL && from->outgoing[peer][channel].used;
}

int network_connections(const network *self, int rank)
{
    int count = 0;

    for (int peer = 0; peer < topology_members(self->topology); peer++) {
        bool remote = self->topology->hosts[peer] != self->topology->hosts[rank];

        for (int channel = 0; remote && channel < NETWORK_CHANNELS; channel++) {
            count += has_carried(&self->links[rank], peer, channel) ||
                     has_carried(&self->links[peer], rank, channel);
        }
    }
    return count;
}
