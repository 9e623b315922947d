/* One rank's whole part in negotiation. It is pure: bytes and requests go in, bytes and batches
 * come out, and it knows no socket, clock or thread.
 *
 * A host's lowest rank is the parent of its other ranks, and those leaders form a wide tree with
 * rank 0 at the root. So no rank hears from more than a host and a few dozen others. */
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
    bool lost;
} neighbour;

/* Only the sequencer's counts. */
typedef struct policy {
    algorithm algorithm;
    int64_t fusion_threshold;
} policy;

typedef struct negotiator {
    member member;
    /* A rank without children has no hub, and one with a hub is a relay or the sequencer. */
    hub hub;
    relay relay;
    sequencer sequencer;

    /* The children, and then any parent. */
    neighbour *neighbours;
    int neighbour_count;
    int child_count;
    /* Between this rank's member and its hub, as the hub sees it. */
    neighbour own;
} negotiator;

/* `self` must not move afterwards. False if memory ran out; free it all the same. */
bool negotiator_init(negotiator *self, const roster *roster, const team *everyone, policy policy);
void negotiator_free(negotiator *self);

/* Handles all that has come in. After a failure, it must not be called again. */
roundel_status negotiator_turn(negotiator *self, bool lane_is_idle, roundel_fault *fault);

/* Nothing more will come from a neighbour, and its last bytes have had their turn. */
void negotiator_lose(neighbour *lost, const roundel_fault *why);

/* Whether some child has yet to be sent its verdicts. */
bool negotiator_owes_children(const negotiator *self);

#endif
