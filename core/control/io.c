#include "io.h"

/* A few hundred messages. A buffer that fills up doubles, so a burst is read in few calls. */
enum {
    READ_BYTES = 4096
};

static void note_loss(neighbour *peer, const routes *routes, roundel_fault *why)
{
    routes_blame(routes, peer->rank, why);
    if (why->status != ROUNDEL_ERROR_PEER_LOST)
        fault_set(why, why->status, "%s %s", topology_label(routes->topology, routes->rank).string,
                  why->message);
    neighbour_lose(peer, why);
}

static bool receive_from(neighbour *peer, const routes *routes)
{
    const route *route = routes_for_control(routes, peer->rank);
    buffer *in = &peer->incoming;
    roundel_fault fault;

    if (peer->lost || !buffer_reserve(in, READ_BYTES))
        return false;

    struct iovec room = {in->data + in->end, in->capacity - in->end};
    int64_t got =
        route->transport->read(route->link, peer->rank, ROUNDEL_CONTROL_CHANNEL, &room, 1, &fault);
    if (got < 0)
        note_loss(peer, routes, &fault);
    else
        in->end += (size_t)got;
    peer->heard |= got > 0;
    return got != 0;
}

static bool send_to(neighbour *peer, const routes *routes)
{
    buffer *out = &peer->outgoing;
    roundel_fault fault;

    if (buffer_length(out) == 0)
        return false;

    const route *route = routes_for_control(routes, peer->rank);
    if (!route_is_mapped(route))
        put_padding(out, STREAM_ALIGNMENT);

    struct iovec bytes = {out->data + out->begin, buffer_length(out)};
    int64_t sent = peer->lost ? -1
                              : route->transport->write(route->link, peer->rank,
                                                        ROUNDEL_CONTROL_CHANNEL, &bytes, 1, &fault);

    /* A loss is left for reading to report, after the peer's last message, which may give the
     * cause. */
    if (sent < 0 && !peer->lost && fault.status != ROUNDEL_ERROR_PEER_LOST)
        note_loss(peer, routes, &fault);
    buffer_consume(out, sent < 0 ? bytes.iov_len : (size_t)sent);
    return sent != 0;
}

bool control_receive(control *self, const routes *routes)
{
    bool moved = false;

    for (int i = 0; i < self->neighbour_count; i++)
        moved |= receive_from(&self->neighbours[i], routes);
    return moved;
}

bool control_send(control *self, const routes *routes)
{
    bool moved = false;

    for (int i = 0; i < self->neighbour_count; i++)
        moved |= send_to(&self->neighbours[i], routes);
    return moved;
}
