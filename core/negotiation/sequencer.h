/* The root of the tree, which alone decides what runs, in which batch and in which order. */
#ifndef NEGOTIATION_SEQUENCER_H
#define NEGOTIATION_SEQUENCER_H

#include "aggregator.h"
#include "fusion.h"

/* Whether this rank's lanes have nothing to do. */
typedef struct idle_lanes {
    bool bulk;
    bool urgent;
    /* A lane is free as soon as a device has been given its batch, long before the device is. */
    bool device_is_busy;
    /* Some caller on this rank is waiting for a request. */
    bool is_awaited;
} idle_lanes;

typedef struct sequencer {
    aggregator *aggregator;
    const topology *topology;
    int64_t fusion_threshold;
    /* What waits for this rank's lanes of those names. */
    fusion bulk;
    fusion urgent;
    /* Sends, and whatever this rank has no part in. Neither waits for it. */
    fusion immediate;
} sequencer;

void sequencer_free(sequencer *self);

/* Acts on what the aggregator has gathered. Fusion follows the load, with no timer: batches go out
 * at once while this rank's lane is idle, and grow for as long as it is busy. */
void sequencer_decide(sequencer *self, idle_lanes idle);

#endif
