/* Runs sends and receives side by side, on a lane for each peer and direction that has work.
 * Sends into shared memory have only one lane between them, and so do sends over MPI.
 *
 * All share one channel, since each stream of it has only one lane at each end. Lanes are given out
 * in the sequencer's order, so the oldest transfer of the whole job always has one at both ends.
 * That is why running out of lanes delays a transfer, but cannot deadlock. */
#ifndef LANE_PAIR_LANES_H
#define LANE_PAIR_LANES_H

#include "lane.h"

typedef struct pair_lanes {
    const lane_config *config;
    /* Op groups that have no lane yet, as they were planned. The owner adds to it. */
    request_queue queue;
    /* They are made on first use, and kept. */
    lane *lanes[MAX_PAIR_LANES];
    /* What each lane that is not idle is for. */
    scope_id keys[MAX_PAIR_LANES];
    int count;
    /* At most MAX_PAIR_LANES. */
    int limit;
    bool has_running;
} pair_lanes;

/* `config` outlives it. */
void pair_lanes_init(pair_lanes *self, const lane_config *config);
void pair_lanes_free(pair_lanes *self);

static inline bool pair_lanes_are_idle(const pair_lanes *self)
{
    return self->queue.head == NULL && !self->has_running;
}

/* As their namesakes for one lane. */
outcome pair_lanes_advance(pair_lanes *self, double now, request_queue *completed,
                           roundel_fault *fault);
void pair_lanes_abort(pair_lanes *self, request_queue *aborted);

#endif
