/* One rank's whole part in negotiation. It is pure: messages and requests go in, messages and
 * batches come out, and it knows no socket, clock or thread. */
#ifndef NEGOTIATION_NEGOTIATOR_H
#define NEGOTIATION_NEGOTIATOR_H

#include "control/control.h"
#include "member.h"
#include "relay.h"
#include "sequencer.h"

typedef struct negotiator {
    control *control;
    scopes scopes;
    member member;
    /* A leaf has no aggregator. A rank with one is a relay or the sequencer. */
    aggregator aggregator;
    relay relay;
    sequencer sequencer;
    offers offers;
    /* It has taken an offer, and may not have sent its own side of that yet. */
    bool has_taken_offer;

    /* The aggregator's first child is this rank's own member, and these carry their messages. */
    buffer from_member;
    buffer to_member;
    /* The parent itself has said CLOSE, and was not just lost. */
    bool has_heard_close;
} negotiator;

/* `self` must not move afterwards. False if memory ran out; free it all the same. */
bool negotiator_init(negotiator *self, control *control, int64_t fusion_threshold);
void negotiator_free(negotiator *self);

/* Whether other ranks still need something from this one for an operation that is complete here. */
bool negotiator_owes_neighbours(const negotiator *self);

/* Handles all that has come in. After a failure, it must not be called again. */
roundel_status negotiator_turn(negotiator *self, idle_lanes idle, roundel_fault *fault);

#endif
