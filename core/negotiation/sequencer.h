/* The root of the tree, which alone decides what runs, in which batch, in which order and how. */
#ifndef NEGOTIATION_SEQUENCER_H
#define NEGOTIATION_SEQUENCER_H

#include "fusion.h"
#include "hub.h"
#include "model/team.h"

typedef struct sequencer {
    hub *hub;
    const roster *roster;
    const team *team;
    algorithm algorithm;
    fusion fusion;
} sequencer;

void sequencer_free(sequencer *self);

/* Acts on what the hub has gathered. Fusion follows the load, with no timer: batches go out at once
 * while this rank's lane is idle, and grow for as long as it is busy. */
void sequencer_decide(sequencer *self, bool lane_is_idle);

#endif
