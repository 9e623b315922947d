#include "packets.h"

#include "transfer/routes.h"

#include "heap.h"

stream *stream_between(roundel_link *from, const roundel_link *to, int channel)
{
    if (from->outgoing[to->rank] == NULL)
        from->outgoing[to->rank] = heap_take(NETWORK_CHANNELS, sizeof(stream));
    return &from->outgoing[to->rank][channel];
}

int64_t wake_later(const roundel_link *link, int64_t earliest)
{
    network *net = link->network;
    int64_t time = net->event_queue->now + 1 + rng_magnitude(net->rng, net->conditions.delay_bits);

    time = MAX(time, earliest);
    event_queue_wake(net->event_queue, link->rank, time);
    return time;
}

static void count_message(traffic *self, int channel, size_t bytes)
{
    if (channel == ROUNDEL_CONTROL_CHANNEL || channel == PROPOSAL_CHANNEL) {
        self->control_messages++;
        self->control_bytes += (int64_t)bytes;
    } else {
        self->data_messages++;
        self->data_bytes += (int64_t)bytes;
    }
}

packet *post(roundel_link *from, roundel_link *to, int channel, size_t bytes)
{
    stream *line = stream_between(from, to, channel);
    packet *posted = heap_take(1, sizeof *posted + bytes);

    posted->bytes = bytes;
    posted->arrival = wake_later(to, line->head != NULL ? line->tail->arrival : 0);
    if (line->head != NULL)
        line->tail->next = posted;
    else
        line->head = posted;
    line->tail = posted;
    line->used = true;
    from->network->messages++;
    count_message(&from->traffic, channel, bytes);
    count_message(&to->traffic, channel, bytes);
    return posted;
}

void discard(roundel_link *from, int channel, packet **place)
{
    packet *gone = *place;

    if (gone->shared_buffer != NULL && --gone->shared_buffer->readers == 0) {
        from->shared_bytes[channel] -= gone->bytes;
        heap_return(gone->shared_buffer);
        wake_later(from, 0);
    }
    *place = gone->next;
    heap_return(gone);
}

void link_lose_packets(roundel_link *from, int peer, int64_t time)
{
    for (int channel = 0; from->outgoing[peer] != NULL && channel < NETWORK_CHANNELS; channel++) {
        packet **place = &from->outgoing[peer][channel].head;

        while (*place != NULL && (*place)->arrival <= time)
            place = &(*place)->next;
        while (*place != NULL)
            discard(from, channel, place);
    }
}
