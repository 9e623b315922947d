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
    /* The messages that have come for the vigil, which also clears `heard`. */
    buffer tidings;
    bool heard;
    /* Likewise for the timeline's courier. */
    buffer notes;
    bool owes_notes;
    bool lost;
} neighbour;

typedef struct negotiator {
    lineage lineage;
    scopes scopes;
    member member;
    /* A leaf has no hub. A rank with one is a relay or the sequencer. */
    hub hub;
    relay relay;
    sequencer sequencer;

    /* The hub's children after the first, and then any parent. */
    neighbour *neighbours;
    int neighbour_count;
    /* Some neighbour has new tidings, or notes. The caller clears them. */
    bool has_tidings;
    bool has_notes;
    /* The parent itself has said CLOSE, and was not just lost. */
    bool has_heard_close;
    /* The first child: this rank's own member, as the hub sees it. */
    neighbour own;
} negotiator;

/* `self` must not move afterwards. False if memory ran out; free it all the same. */
bool negotiator_init(negotiator *self, const roster *roster, const team *everyone,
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
    return self->neighbour_count - (self->lineage.parent >= 0);
}

/* Whether some child has yet to be sent its verdicts. */
bool negotiator_owes_children(const negotiator *self);

#endif
