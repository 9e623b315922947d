/* One rank's whole part in negotiation. It is pure: bytes and requests go in, bytes and batches
 * come out, and it knows no socket, clock or thread.
 */
#ifndef NEGOTIATION_NEGOTIATOR_H
#define NEGOTIATION_NEGOTIATOR_H

#include "member.h"
#include "relay.h"
#include "sequencer.h"

/* The control stream to one other rank. The caller moves its bytes. */
typedef struct neighbour {
    int rank;
    buffer incoming;
    buffer outgoing;
    /* The messages that have come for the watchdog, which also clears `heard`. */
    buffer health_messages;
    bool heard;
    /* Likewise for the timeline's collector. */
    buffer trace_messages;
    bool owes_events;
    bool lost;
} neighbour;

typedef struct negotiator {
    tree tree;
    scopes scopes;
    member member;
    /* A leaf has no aggregator. A rank with one is a relay or the sequencer. */
    aggregator aggregator;
    relay relay;
    sequencer sequencer;

    /* The aggregator's children after the first, and then any parent. */
    neighbour *neighbours;
    int neighbour_count;
    /* Some neighbour has new health messages, or notes. The caller clears them. */
    bool has_health_messages;
    bool has_trace_messages;
    /* The parent itself has said CLOSE, and was not just lost. */
    bool has_heard_close;
    /* The first child: this rank's own member, as the aggregator sees it. */
    neighbour own;
} negotiator;

/* `self` must not move afterwards. False if memory ran out; free it all the same. */
bool negotiator_init(negotiator *self, const topology *topology, const team *everyone,
                     int64_t fusion_threshold);
void negotiator_free(negotiator *self);

/* Handles all that has come in. After a failure, it must not be called again. */
roundel_status negotiator_turn(negotiator *self, const bool idle[LANE_COUNT], roundel_fault *fault);

/* Nothing more will come from a neighbour, and its last bytes have had their turn. */
void negotiator_lose(neighbour *lost, const roundel_fault *why);

/* Fails with a message that blames the sender. */
roundel_status negotiator_reject_message(const negotiator *self, const neighbour *sender,
                                         roundel_fault *fault);

/* The neighbours before this one are children. */
static inline int negotiator_parent_index(const negotiator *self)
{
    return self->neighbour_count - (self->tree.parent >= 0);
}

/* Whether some child has yet to be sent its responses. */
bool negotiator_owes_children(const negotiator *self);

#endif
