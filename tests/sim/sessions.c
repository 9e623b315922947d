#include "sessions.h"

#include <inttypes.h>

#include "check.h"
#include "heap.h"
#include "packets.h"
#include "parts.h"
#include "session.h"

/* One direction of a connection. */
typedef struct direction {
    roundel_link *from;
    roundel_link *to;
    int channel;
    stream *line;
    session *writer;
    session *reader;
} direction;

bool sessions_carry(const roundel_link *from, const roundel_link *to)
{
    const network *net = from->network;

    return net->conditions.carrier != NO_SESSIONS &&
           net->topology->hosts[from->rank] != net->topology->hosts[to->rank];
}

static job_key key_between(const roundel_link *from, const roundel_link *to, int channel)
{
    return (job_key){{(unsigned char)from->rank, (unsigned char)to->rank, (unsigned char)channel}};
}

static session *end_at(roundel_link *own, const roundel_link *peer, int channel)
{
    stream *line = stream_between(own, peer, channel);

    if (line->session == NULL) {
        session_keys keys = {key_between(own, peer, channel), key_between(peer, own, channel)};

        line->session =
            session_new(own->network->conditions.carrier == SEALED_SESSIONS ? &keys : NULL);
        require(line->session != NULL, "simulator", "out of memory");
    }
    return line->session;
}

static direction direction_of(roundel_link *from, roundel_link *to, int channel)
{
    return (direction){from,
                       to,
                       channel,
                       stream_between(from, to, channel),
                       end_at(from, to, channel),
                       end_at(to, from, channel)};
}

/* Packets end anywhere, so a reset can cut a record or its header. */
static void transmit(const direction *way)
{
    const network *net = way->from->network;
    send_buffer *out = session_outgoing(way->writer);
    struct iovec part;

    while (send_buffer_peek(out, &part, 1) == 1) {
        size_t bytes = part.iov_len;

        if (net->conditions.fragments && one_in(net->rng, 3))
            bytes = 1 + (size_t)rng_below(net->rng, (int)bytes);
        memcpy(post(way->from, way->to, way->channel, bytes)->data, part.iov_base, bytes);
        send_buffer_note_sent(out, bytes);
    }
}

static bool has_arrived(const direction *way, const packet *subject)
{
    return subject != NULL && subject->arrival <= way->from->network->event_queue->now;
}

/* It may let go of bytes that the reader's session has yet to take in. */
static void release_acknowledged(const direction *way)
{
    uint64_t position = session_received(way->reader);

    for (const packet *each = way->line->head; has_arrived(way, each); each = each->next)
        position += each->bytes - each->taken;
    send_buffer_release(session_outgoing(way->writer), position);
}

/* Moves bytes of the first packet, which has arrived, to the reader's session. */
static void take_in(const direction *way, size_t wanted)
{
    packet *first = way->line->head;
    struct iovec room = session_make_room(way->reader, wanted);
    size_t bytes = MIN(room.iov_len, first->bytes - first->taken);

    require(room.iov_base != NULL, "simulator", "out of memory");
    memcpy(room.iov_base, first->data + first->taken, bytes);
    session_note_received(way->reader, bytes);
    first->taken += bytes;
    if (first->taken == first->bytes)
        discard(way->from, way->channel, &way->line->head);
}

static void reset_and_resume(const direction *way)
{
    send_buffer *out = session_outgoing(way->writer);

    while (has_arrived(way, way->line->head))
        take_in(way, RECORD_PAYLOAD_BYTES);
    while (way->line->head != NULL)
        discard(way->from, way->channel, &way->line->head);

    uint64_t received = session_received(way->reader);
    way->from->network->resent_bytes += (int64_t)(out->sent - received);
    require(send_buffer_rewind(out, received), "session",
            "rank %d cannot resume channel %d to rank %d from byte %" PRIu64, way->from->rank,
            way->channel, way->to->rank, received);
    transmit(way);
}

/* Only a call that has moved bytes gets here, so resets cannot keep a job awake for ever. */
static void reset_at_random(const direction *way)
{
    network *net = way->from->network;

    if (way->from->closed || way->to->closed || !one_in(net->rng, net->conditions.reset_rarity))
        return;

    direction back = direction_of(way->to, way->from, way->channel);
    net->resets++;
    reset_and_resume(way);
    reset_and_resume(&back);
}

/* No rank pays for the memory of sessions, which is the network's and outlives it. */
size_t sessions_write(roundel_link *from, roundel_link *to, int channel, const struct iovec *parts,
                      int count, size_t most)
{
    meter *owner = heap_charge(NULL);
    direction way = direction_of(from, to, channel);

    release_acknowledged(&way);

    ssize_t taken = session_write(way.writer, parts, count, most);
    require(taken > 0, "session", "rank %d cannot write to rank %d", from->rank, to->rank);
    transmit(&way);
    reset_at_random(&way);
    heap_charge(owner);
    return (size_t)taken;
}

size_t sessions_read(roundel_link *to, roundel_link *from, int channel, const struct iovec *parts,
                     int count)
{
    meter *owner = heap_charge(NULL);
    direction way = direction_of(from, to, channel);

    while (!session_is_readable(way.reader) && has_arrived(&way, way.line->head))
        take_in(&way, parts_length(parts, count));

    ssize_t got = session_read(way.reader, parts, count);
    require(got >= 0, "session", "rank %d has refused a record from rank %d on channel %d",
            to->rank, from->rank, channel);
    if (got > 0)
        reset_at_random(&way);
    heap_charge(owner);
    return (size_t)got;
}

void sessions_free(const roundel_link *link, int peer)
{
    for (int channel = 0; link->outgoing[peer] != NULL && channel < NETWORK_CHANNELS; channel++)
        session_free(link->outgoing[peer][channel].session);
}
