/* The root of the tree, which alone decides what runs, in which batch and in which order. */
#ifndef NEGOTIATION_SEQUENCER_H
#define NEGOTIATION_SEQUENCER_H

#include "aggregator.h"
#include "fusion.h"

typedef struct sequencer {
    aggregator *aggregator;
    const topology *topology;
    int64_t fusion_threshold;
    /* What waits for each of this rank's lanes, and what it has no part in. */
    fusion waiting[LANE_COUNT];
    fusion foreign;
} sequencer;

void sequencer_free(sequencer *self);

/* Acts on what the aggregator has gathered. Fusion follows the load, with no timer: batches go out
 * at once while this rank's lane is idle, and grow for as long as it is busy. */
void sequencer_decide(sequencer *self, const bool idle[LANE_COUNT]);

#endif
