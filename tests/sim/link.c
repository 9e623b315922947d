#include "link.h"

#include <string.h>

#include "check.h"
#include "heap.h"
#include "mapping.h"
#include "packets.h"
#include "sessions.h"

static roundel_link *peer_of(const roundel_link *link, int peer)
{
    require(!link->closed && peer >= 0 && peer < topology_members(link->network->topology) &&
                peer != link->rank,
            "transport", "rank %d tried rank %d%s", link->rank, peer,
            link->closed ? " after it had closed" : "");
    return &link->network->links[peer];
}

void link_close(roundel_link *link)
{
    for (int peer = 0; !link->closed && peer < topology_members(link->network->topology); peer++) {
        roundel_link *other = &link->network->links[peer];

        link_lose_packets(other, link->rank, -1);
        if (link->outgoing[peer] != NULL || other->outgoing[link->rank] != NULL)
            wake_later(other, 0);
    }
    link->closed = true;
}

static int lost(roundel_fault *fault)
{
    fault_set(fault, ROUNDEL_ERROR_PEER_LOST, "its link has closed");
    return -1;
}

/* How much of `parts` one call moves, if it could move `most`. */
static size_t portion(network *net, const struct iovec *parts, int count, size_t most)
{
    size_t bytes = 0;

    for (int i = 0; i < count; i++)
        bytes += parts[i].iov_len;
    bytes = MIN(bytes, most);
    if (bytes > 1 && net->conditions.fragments && one_in(net->rng, 2))
        return 1 + (size_t)rng_below(net->rng, (int)bytes);
    return bytes;
}

static void copy_parts(const struct iovec *parts, unsigned char *data, size_t bytes, bool to_parts)
{
    for (; bytes > 0; parts++) {
        size_t length = MIN(parts->iov_len, bytes);

        if (length > 0)
            memcpy(to_parts ? parts->iov_base : data, to_parts ? data : parts->iov_base, length);
        data += length;
        bytes -= length;
    }
}

static int64_t link_write(roundel_link *link, int peer, int channel, const struct iovec *parts,
                          int count, roundel_fault *fault)
{
    network *net = link->network;
    roundel_link *to = peer_of(link, peer);

    /* Like a socket, it may swallow what a lost peer will never read. */
    if (to->closed)
        return one_in(net->rng, 2) ? lost(fault) : (int64_t)portion(net, parts, count, SIZE_MAX);

    stream *line = stream_between(link, to, channel);
    size_t bytes = portion(net, parts, count, net->conditions.capacity - line->unread);
    if (bytes > 0 && sessions_carry(link, to))
        bytes = sessions_write(link, to, channel, parts, count, bytes);
    else if (bytes > 0)
        copy_parts(parts, post(link, to, channel, bytes)->data, bytes, false);
    line->unread += bytes;
    return (int64_t)bytes;
}

/* 1 if the stream's first packet has arrived, 0 if one still may, and -1 if none will. */
static int look(const roundel_link *from, const stream *line, roundel_fault *fault)
{
    if (line->head == NULL)
        return from->closed ? lost(fault) : 0;
    return line->head->arrival <= from->network->event_queue->now;
}

static void note_read(const roundel_link *from, stream *line, size_t bytes)
{
    if (line->unread == from->network->conditions.capacity || from->network->conditions.needs_flush)
        wake_later(from, 0);
    line->unread -= bytes;
}

static int64_t link_read(roundel_link *link, int peer, int channel, const struct iovec *parts,
                         int count, roundel_fault *fault)
{
    roundel_link *from = peer_of(link, peer);
    stream *line = stream_between(from, link, channel);

    if (line->session != NULL) {
        size_t got = sessions_read(link, from, channel, parts, count);

        if (got == 0)
            return look(from, line, fault) < 0 ? -1 : 0;
        note_read(from, line, got);
        return (int64_t)got;
    }

    int found = look(from, line, fault);
    packet *first = line->head;
    if (found <= 0)
        return found;

    size_t bytes = portion(link->network, parts, count, first->bytes - first->taken);
    copy_parts(parts, first->data + first->taken, bytes, true);
    note_read(from, line, bytes);
    first->taken += bytes;
    if (first->taken == first->bytes)
        discard(from, channel, &line->head);
    return (int64_t)bytes;
}

static int link_flushed(const roundel_link *link, int channel)
{
    for (int peer = 0; peer < topology_members(link->network->topology); peer++) {
        if (link->outgoing[peer] != NULL && link->outgoing[peer][channel].unread > 0 &&
            !link->network->links[peer].closed)
            return 0;
    }
    return 1;
}

static int link_reserve(roundel_link *link, const int *peers, int count, int channel, size_t bytes,
                        mapped_room *room, roundel_fault *fault)
{
    size_t window = link->network->conditions.window;

    (void)peers;
    (void)count;
    (void)fault;
    require(bytes <= window / 2, "transport",
            "rank %d has_shared_memory %zu bytes of a window of %zu", link->rank, bytes, window);
    if (link->shared_bytes[channel] + bytes > window)
        return 0;
    heap_return(link->room);
    link->room = heap_take(bytes, 1);
    *room = (mapped_room){.data = link->room, .uncached = one_in(link->network->rng, 4)};
    return 1;
}

static void link_release(roundel_link *link, int peer, int channel)
{
    roundel_link *from = peer_of(link, peer);

    discard(from, channel, &stream_between(from, link, channel)->head);
}

static void link_commit(roundel_link *link, const int *peers, int count, int channel, size_t bytes)
{
    shared_buffer *shared = NULL;

    for (int i = 0; i < count; i++) {
        roundel_link *to = peer_of(link, peers[i]);

        if (to->closed)
            continue;
        if (shared == NULL) {
            shared = heap_take(1, sizeof *shared);
            link->shared_bytes[channel] += bytes;
        }

        packet *posted = post(link, to, channel, bytes);
        memcpy(posted->data, link->reused != NULL ? link->reused : link->room, bytes);
        posted->shared_buffer = shared;
        shared->readers++;
    }
    if (link->reused != NULL)
        link_release(link, peers[0], channel);
    link->reused = NULL;
}

static int link_peek(roundel_link *link, int peer, int channel, const void **message,
                     roundel_fault *fault)
{
    roundel_link *from = peer_of(link, peer);
    stream *line = stream_between(from, link, channel);
    int found = look(from, line, fault);

    if (found > 0)
        *message = line->head->data;
    return found;
}

/* The message's memory is the room until it has been committed. */
static bool link_reuse(roundel_link *link, int peer, int channel, size_t bytes)
{
    roundel_link *from = peer_of(link, peer);
    const packet *message = stream_between(from, link, channel)->head;

    if (one_in(link->network->rng, 4) || bytes > message->bytes ||
        link->shared_bytes[channel] + bytes > link->network->conditions.window)
        return false;
    link->reused = message->data;
    return true;
}

#define STREAM_CALLS                                                                               \
    .struct_size = sizeof(roundel_transport), .abi = ROUNDEL_TRANSPORT_ABI, .name = "simulated",   \
    .close = link_close, .write = link_write, .read = link_read

const roundel_transport streams = {STREAM_CALLS};
const roundel_transport flushed_streams = {STREAM_CALLS, .flushed = link_flushed};

static const mapping shared_memory = {link_reserve, link_commit, link_peek,
                                      link_release, link_reuse,  NULL};
const roundel_transport mapped_streams = {STREAM_CALLS, .local_only = 1, .mapping = &shared_memory};
