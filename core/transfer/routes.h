/* The links of one rank, and which of them reaches each peer. */
#ifndef TRANSFER_ROUTES_H
#define TRANSFER_ROUTES_H

#include <roundel/transport.h>
#include <stdbool.h>

#include "mapping.h"
#include "model/request.h"

/* Control, and then one for each kind of lane. A mapped link has two more, on which ranks match
 * operations among themselves and run them. */
enum {
    FIRST_LANE_CHANNEL = ROUNDEL_CONTROL_CHANNEL + 1,
    STREAM_CHANNEL_COUNT = FIRST_LANE_CHANNEL + LANE_COUNT,
    PROPOSAL_CHANNEL = STREAM_CHANNEL_COUNT,
    MATCHED_CHANNEL,
    MAPPED_CHANNEL_COUNT
};

/* Whatever goes into a stream is padded to a multiple of this. The kernel packs all that a thread
 * sends into the same pages, so one odd length misaligns every later copy, and on AMD processors
 * that makes a third of the receives several times slower. */
enum {
    STREAM_ALIGNMENT = 64
};

typedef struct route {
    const roundel_transport *transport;
    roundel_link *link; /* NULL unless it is open. */
} route;

enum {
    ROUTE_LOCAL,   /* To this host's ranks. Only this one may be mapped. */
    ROUTE_REMOTE,  /* To every rank that the other does not reach. */
    ROUTE_BACKEND, /* It carries no bytes. It is polled with the rest, but not closed with them. */
    ROUTE_COUNT
};

typedef struct link_monitor link_monitor;

typedef struct routes {
    const topology *topology;
    int rank;
    route by[ROUTE_COUNT];
    /* The smallest window of any rank's links, so that all cut the same chunks. */
    size_t window;
    /* What a link between hosts could send in the time of one hop. It is the same on all ranks. */
    int64_t hop_bytes;
    /* Rank 0 has less than a core, so the work of all ranks together counts for more than hops. It
     * is the same on all ranks. */
    bool is_oversubscribed;
    /* The local route is open, but data takes the remote one to every rank. */
    bool local_is_for_control;
    /* On a rank of a job that has servers: which of those are lost. */
    link_monitor *servers;
    /* The transport that formed the job, if one did. */
    const roundel_transport *meeting_transport;
    roundel_meeting *meeting;
} routes;

static inline bool routes_is_near(const routes *self, int peer)
{
    return self->topology->hosts[peer] == self->topology->hosts[self->rank];
}

static inline const route *routes_for_control(const routes *self, int peer)
{
    bool near = routes_is_near(self, peer);

    return &self->by[near && self->by[ROUTE_LOCAL].link != NULL ? ROUTE_LOCAL : ROUTE_REMOTE];
}

/* For data. */
static inline const route *routes_to(const routes *self, int peer)
{
    return self->local_is_for_control ? &self->by[ROUTE_REMOTE] : routes_for_control(self, peer);
}

static inline bool routes_have_flushed(const routes *self, int channel)
{
    const route *remote = &self->by[ROUTE_REMOTE];

    return remote->link == NULL || remote->transport->flushed == NULL ||
           remote->transport->flushed(remote->link, channel);
}

static inline bool route_is_mapped(const route *self)
{
    return self->transport->mapping != NULL;
}

/* Adds the peer's rank and host to a fault that a link reported. */
void routes_blame(const routes *self, int peer, roundel_fault *fault);

/* The transport calls of the same names, on every open link. routes_arm() returns how many
 * descriptors it wrote. */
bool routes_poll(const routes *self);
int routes_arm(const routes *self, int descriptors[ROUTE_COUNT]);
void routes_disarm(const routes *self);
size_t routes_footprint(const routes *self);
void routes_stop_reconnecting(const routes *self);
void routes_halt(const routes *self);
void routes_close(routes *self);

#endif
